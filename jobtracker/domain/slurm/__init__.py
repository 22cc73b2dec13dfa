"""Slurm's model of a job, where it differs from the tracker's: ids, options, tasks and variables."""

# The release of Slurm whose grammar and output are followed.
VERSION = "22.05.8"
