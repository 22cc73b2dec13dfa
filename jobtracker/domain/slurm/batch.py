"""What a job from `sbatch` or `srun` has beyond the job keys. It is stored, so a default must never change."""

from dataclasses import dataclass, field

# Whom a signal is for: the script's own shell, the tasks that `srun` started, or every process.
SHELL, STEPS, ALL = "shell", "steps", "all"


@dataclass(frozen=True, slots=True)
class Batch:
    # By node, how many tasks it has.
    tasks: tuple[int, ...] = (1,)
    # What each node has for them. A pod's request is the same, and a local job counts this many.
    cpus_on_node: int = 1
    # The SLURM_* variables that are settled at submission. Those of a task or an attempt are added as it starts.
    variables: dict[str, str] = field(default_factory=dict)
    # Absolute paths, with Slurm's % patterns. With no `error`, both streams go to `output`. With neither, as for an
    # `srun` from the head node, there is only the log.
    output: str | None = None
    error: str | None = None
    input: str | None = None
    append: bool = False
    umask: int = 0o022
    # The profile's, which runs before the script.
    prologue: str | None = None
    # Whether the store has a file of the submitter's variables for it. See `files/environments.py`.
    inherits: bool = False
    may_requeue: bool = True
    # Names of the cluster's nodes that its pods must be on, or keep off.
    required_nodes: tuple[str, ...] = ()
    excluded_nodes: tuple[str, ...] = ()
    # Only for Slurm's commands to show. `script_path` is None for a script from `--wrap` or standard input.
    partition: str = "default"
    script_path: str | None = None
    comment: str | None = None
    qos: str | None = None
    features: str | None = None
    wckey: str | None = None
