"""Slurm's commands, as a translation onto the service. They keep no state and have no rules of their own.

Each has a module of its name with `main(connection, words)`, which prints its answer and returns its exit code.
"""

COMMANDS = {
    "sbatch": "Submit a script, with its #SBATCH lines.",
    "srun": "Run a command as a job, or within a job as its tasks.",
    "squeue": "List the jobs that wait or run.",
    "sacct": "List jobs from the history.",
    "seff": "Show how much of its CPUs and memory a job has used.",
    "scancel": "Cancel or signal jobs.",
    "scontrol": "Show, hold, release, requeue or change jobs.",
    "sinfo": "List partitions and nodes.",
    "sacctmgr": "List accounts, users and QOS.",
}
