"""What runs inside a job from `sbatch`: its start, `srun` and `scontrol`, in POSIX sh. `runtime.py` fills them in."""
