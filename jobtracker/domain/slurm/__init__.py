"""Slurm's model of a job, where it differs from the tracker's: ids, options, tasks and variables."""
