"""The POSIX sh that runs within a job from `sbatch`: its start, `srun` and `scontrol`. Both backends use it."""
