"""Slurm gives each task of an array a number of its own, which tools turn into ports and pass back to its commands."""

from jobtracker.domain.states import NO_TASK, JobId

# What Slurm puts for %a outside an array.
NO_ARRAY_TASK = 2**32 - 2
_TASKS_PER_JOB = 10**9


def raw_id(job_id: JobId, last_task: int) -> int:
    """As in Slurm, the array's last task has the array's own number."""
    if job_id.task in (NO_TASK, last_task):
        return job_id.number
    return job_id.number * _TASKS_PER_JOB + job_id.task


def from_raw_id(number: int) -> JobId:
    """An array's own number stands for the whole array, as it does in Slurm."""
    return JobId(*divmod(number, _TASKS_PER_JOB)) if number >= _TASKS_PER_JOB else JobId(number)
