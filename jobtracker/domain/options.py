"""The job keys as users give them: their types in the Python API, and their flags on the command line.

A new key gets a line here, its check in `formats/keys.py` and its field in `domain/spec.py`. Commands import this
module as they start, so it must stay free of pydantic and dataclasses.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Annotated, Any, NamedTuple, Protocol, TypedDict


class _PathLike(Protocol):
    """`os.PathLike[str]`, since the domain does not import `os`."""

    def __fspath__(self) -> str: ...


Duration = str | timedelta
Size = str | int
TextOrPath = str | _PathLike
OneOrMore = str | Sequence[str]


class Flag(NamedTuple):
    """A key's command-line option. `names` are separated by spaces, and a switch has no `metavar`."""

    names: str
    metavar: str | None
    help: str
    repeatable: bool = False

    @property
    def name(self) -> str:
        """The first long name, which messages use."""
        return next(name for name in self.names.split() if name.startswith("--"))


class _CommonOptions(TypedDict, total=False):
    """The keys that any job can have, in the order of `--help`."""

    script: Annotated[str, Flag("--script", "FILE", "A script, stored now and run by its #! line or sh.")]
    args: Annotated[
        Sequence[TextOrPath],
        Flag("--arg", "WORD", "An argument for the script or the image's entrypoint.", repeatable=True),
    ]
    name: Annotated[str, Flag("-J --name --job-name", "TEXT", "Default: the command's name.")]
    account: Annotated[str, Flag("-A --account", "TEXT", "What its usage is charged to.")]
    profile: Annotated[str, Flag("-p --profile", "NAME", "Job keys from the config.")]
    labels: Annotated[Mapping[str, str], Flag("--label", "K=V", "A label for `history` and `report`.", repeatable=True)]
    params: Annotated[
        Mapping[str, TextOrPath],
        Flag("--param", "K=V", "Fills the site's {params.K}, and sets JOBTRACKER_PARAM_K.", repeatable=True),
    ]
    key: Annotated[str, Flag("--key", "TEXT", "Submitting again with this key gives the same id.")]
    backend: Annotated[str, Flag("--backend", "local|kubernetes", "Default: kubernetes if there is an image.")]
    env: Annotated[
        Mapping[str, TextOrPath],
        Flag("-e --env", "K[=V]", "A variable; K alone takes its current value.", repeatable=True),
    ]
    workdir: Annotated[TextOrPath, Flag("--workdir", "DIR", "The working folder.")]
    code: Annotated[TextOrPath, Flag("--code", "DIR", "Run in a snapshot of this folder, less what git ignores.")]
    collect: Annotated[
        TextOrPath | Sequence[TextOrPath],
        Flag("--collect", "GLOB", "Keep these files when an attempt ends, for `fetch`.", repeatable=True),
    ]
    cpus: Annotated[float, Flag("-c --cpus", "N", "CPUs for each pod.")]
    mem: Annotated[Size, Flag("--mem", "SIZE", "Memory for each pod, such as 4G.")]
    time: Annotated[
        Duration, Flag("-t --time", "D", "The limit on an attempt's running time: 90s, 2h, 1:30:00, or minutes.")
    ]
    grace: Annotated[Duration, Flag("--grace", "D", "From SIGTERM to SIGKILL. Default: 30s.")]
    stall: Annotated[Duration, Flag("--stall", "D", "Fail it if its log is silent for this long.")]
    idle_gpu: Annotated[Duration, Flag("--idle-gpu", "D", "Warn, then fail it, if all its GPUs stay idle this long.")]
    keep: Annotated[Duration, Flag("--keep", "D", "Leave its objects in the cluster for this long after its end.")]
    begin: Annotated[str | datetime, Flag("--begin", "TIME", "Start no sooner: 22:00, tomorrow, now+2h.")]
    retries: Annotated[int, Flag("--retries", "N", "Further attempts after a failure of the work.")]
    retry_on: Annotated[
        OneOrMore, Flag("--retry-on", "REASONS", "Retry for these reasons only, or `none`.", repeatable=True)
    ]
    retry_mem: Annotated[
        str | float, Flag("--retry-mem", "FACTOR", "After an out-of-memory kill, retry with more memory: 2x.")
    ]
    continue_: Annotated[int, Flag("--continue", "N", "Further attempts after the time limit, with no delay.")]
    signal: Annotated[str, Flag("--signal", "NAME@D", "Warn it this long before its time limit: USR1@5m.")]
    array: Annotated[str, Flag("-a --array", "SPEC", "Tasks, such as 0-999%20.")]
    grid: Annotated[
        Mapping[str, str | Sequence[str | float]],
        Flag("--grid", "K=VALUES", "A task for each combination: lr=1e-3,1e-2 or seed=0..4.", repeatable=True),
    ]
    dependency: Annotated[
        OneOrMore,
        Flag("-d --dependency", "SPEC", "afterok:ID, afternotok, afterany, aftercorr or singleton.", repeatable=True),
    ]
    priority: Annotated[int, Flag("--priority", "N", "Higher starts sooner. Default: 0.")]
    hold: Annotated[bool, Flag("--hold", None, "Submit it suspended.")]
    result: Annotated[str, Flag("--result", "last-line", "Read a JSON result from the log's last line.")]
    notify: Annotated[OneOrMore, Flag("--notify", "NAME", "A receiver from the config.", repeatable=True)]


class _ClusterOptions(TypedDict, total=False):
    """The keys that a local job cannot have, but for `gpus` under `[local] gpus`. In the order of `--help`."""

    image: Annotated[str, Flag("--image", "IMAGE", "Run on the cluster, in this image.")]
    gpus: Annotated[
        int | str,
        Flag("-G --gpus", "[TYPE:]N", "GPUs for each pod: 2, or a100:2 for a type. With no image, of [local] gpus."),
    ]
    shm: Annotated[Size, Flag("--shm", "SIZE", "The size of /dev/shm.")]
    nodes: Annotated[int, Flag("-N --nodes", "N", "Pods that run together.")]
    launcher: Annotated[str, Flag("--launcher", "torch|mpi", "How the pods find each other.")]
    procs_per_node: Annotated[int, Flag("--procs-per-node", "N", "Processes in each pod. Default: its GPUs.")]
    volumes: Annotated[OneOrMore, Flag("--volume", "NAME", "A volume from the config.", repeatable=True)]
    secret_env: Annotated[
        Mapping[str, str], Flag("--secret-env", "K=SECRET/KEY", "A variable from a Secret.", repeatable=True)
    ]
    node_selector: Annotated[
        Mapping[str, str], Flag("--node-selector", "K=V", "Run only on nodes with this label.", repeatable=True)
    ]
    metadata: Mapping[str, Mapping[str, str]]
    pod: Mapping[str, Any]


class JobOptions(_CommonOptions, _ClusterOptions, total=False):
    """Every job key but `command`, with the values that a job file takes."""


_HINTS: dict[str, Any] = JobOptions.__annotations__

FLAGS: dict[str, Flag] = {key: hint.__metadata__[0] for key, hint in _HINTS.items() if hasattr(hint, "__metadata__")}
_TYPES = {key: hint.__origin__ if key in FLAGS else hint for key, hint in _HINTS.items()}

# What `update` takes.
UPDATABLE = ("time", "priority", "account", "begin", "dependency", "cpus", "mem", "gpus", "shm", "nodes")
CLUSTER_ONLY = tuple(_ClusterOptions.__annotations__)
MAP_KEYS = tuple(key for key, kind in _TYPES.items() if getattr(kind, "__origin__", None) is Mapping)
