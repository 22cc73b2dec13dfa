"""The options of `sbatch` and `srun` that shape a job, and how Slurm reads their values.

`Draft.batch["options"]` has them as text, by their long names. The commands read them to report a mistake as Slurm
would, and the service reads them again, since a draft may come from any program.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from jobtracker.domain.errors import UserError, quote, suggest
from jobtracker.domain.signals import parse_signal
from jobtracker.domain.slurm.batch import SHELL, STEPS
from jobtracker.domain.slurm.refusals import BAD_GRES, RefusedError, refused_as
from jobtracker.domain.spec import Notice
from jobtracker.domain.units import MIB, MINUTE, SECOND, Millis, parse_duration

MAIL_IN_ALL = ("BEGIN", "END", "FAIL", "INVALID_DEPEND", "REQUEUE", "STAGE_OUT")
MAIL_TYPES = (*MAIL_IN_ALL, "TIME_LIMIT", "TIME_LIMIT_90", "TIME_LIMIT_80", "TIME_LIMIT_50")
MEMORY_OPTIONS = ("mem", "mem-per-cpu", "mem-per-gpu")
BAD_VALUE = 255
_LONGEST_WARNING, _LONGEST_TEXT, _LONGEST_PATH, _LONGEST_LIST = 65535, 1000, 4096, 64 * 1024


class Gpus(NamedTuple):
    number: int
    type: str | None = None

    def __str__(self) -> str:
        return f"{self.type}:{self.number}" if self.type else str(self.number)


class Options(NamedTuple):
    """Sizes are in bytes, where 0 stands for all of a node's memory."""

    # The least and the most.
    nodes: tuple[int, int] | None = None
    ntasks: int | None = None
    ntasks_per_node: int | None = None
    ntasks_per_gpu: int | None = None
    cpus_per_task: int | None = None
    cpus_per_gpu: int | None = None
    mincpus: int | None = None
    overcommit: bool = False
    exclusive: bool = False
    mem: int | None = None
    mem_per_cpu: int | None = None
    mem_per_gpu: int | None = None
    gres: Gpus | None = None
    gpus: Gpus | None = None
    gpus_per_node: Gpus | None = None
    gpus_per_task: Gpus | None = None
    nodelist: str = ""
    exclude: str = ""
    partition: str | None = None
    constraint: str = ""
    qos: str = ""
    clusters: str = ""
    image: str = ""
    job_name: str = ""
    account: str = ""
    comment: str = ""
    wckey: str = ""
    time: Millis | None = None
    signal: Notice | None = None
    # In UTC, as the submitter's own time zone may not be the service's.
    begin: str = ""
    hold: bool = False
    array: str | None = None
    dependency: str = ""
    nice: int = 0
    priority: int | None = None
    no_requeue: bool = False
    mail_type: tuple[str, ...] = ()
    mail_user: str = ""
    chdir: str = ""
    output: str = ""
    error: str = ""
    input: str = ""
    # "a" or "t".
    open_mode: str = ""
    get_user_env: bool = False
    test_only: bool = False
    # These only set their variables.
    ntasks_per_core: int | None = None
    ntasks_per_socket: int | None = None
    threads_per_core: int | None = None
    distribution: str = ""
    gpu_bind: str = ""


def read_options(texts: Mapping[str, str]) -> Options:
    if unknown := texts.keys() - READERS.keys():
        raise UserError(f"{quote(min(unknown))} is not an option of a batch job. {suggest(min(unknown), READERS)}")
    if clash := clash_in(texts):
        raise RefusedError("Give one of them.", clash)
    if "cpus-per-task" in texts and "cpus-per-gpu" in texts:
        raise RefusedError("Give one of them.", "--cpus-per-gpu is mutually exclusive with --cpus-per-task", BAD_GRES)
    return Options(**{name.replace("-", "_"): read_value(name, text) for name, text in texts.items()})


def clash_in(texts: Mapping[str, str]) -> str | None:
    """Slurm's words for options that it takes as fatal together."""
    if len(texts.keys() & MEMORY_OPTIONS) > 1:
        return "--mem, --mem-per-cpu, and --mem-per-gpu are mutually exclusive."
    if "gpus-per-task" in texts and "ntasks-per-gpu" in texts:
        return "--gpus-per-task is mutually exclusive with --ntasks-per-gpu and SLURM_NTASKS_PER_GPU"
    return None


def read_value(name: str, text: str) -> Any:
    """A switch's text is empty."""
    if READERS[name] is _count:
        with refused_as(f'Invalid numeric value "{text[:100]}" for --{name}.'):
            return _count(text)
    with refused_as(f"Invalid --{name} specification", code=BAD_VALUE):
        return READERS[name](text)


def _count(text: str) -> int:
    if not re.fullmatch(r" *\+?0*[1-9][0-9]{0,8}", text):
        raise UserError("Give a whole number, 1 or more.")
    return int(text)


def _whole(text: str) -> int:
    if not re.fullmatch(r"[-+]?[0-9]{1,10}", text):
        raise UserError(f"{quote(text)} is not a whole number. Write it like 100.")
    return int(text)


def _nodes(text: str) -> tuple[int, int]:
    remedy = "Give a number of nodes, 1 or more, or a range like 2-4."
    if not (match := re.fullmatch("0*([1-9][0-9]{0,8})([kK]?)(?:-([0-9]{1,9})([kK]?))?", text)):
        raise RefusedError(remedy, f'"{text[:100]}" is not a valid node count', code=BAD_VALUE)
    least = int(match[1]) * (1024 if match[2] else 1)
    most = int(match[3]) * (1024 if match[4] else 1) if match[3] else least
    if most < least:
        raise RefusedError(remedy, f"Maximum node count {most} is less than minimum node count {least}", code=BAD_VALUE)
    return least, most


def _size(text: str) -> int:
    """Rounded up to whole MiB."""
    if not (match := re.fullmatch("([0-9]{1,12})(?:([kmgt])b?)?", text.lower())):
        raise UserError(f"{quote(text)} is not a size. Give a whole number with K, M, G or T, like 1500M.")
    size: int = int(match[1]) * 1024 ** ("kmgt".index(match[2] or "m") + 1)
    return -(-size // MIB) * MIB


def _time(text: str) -> Millis:
    """Rounded up to whole minutes. 0 is no limit."""
    if text.lower() in ("-1", "infinite", "unlimited"):
        return 0
    if not re.fullmatch("[0-9]{1,9}(-[0-9]{1,9})?(:[0-9]{1,9}){0,2}", text):
        raise UserError(f"{quote(text)} is not a time limit. Give minutes, or write it like 1:30:00 or 2-12:00.")
    return -(-parse_duration(text, bare=MINUTE) // MINUTE) * MINUTE


def _signal(text: str) -> Notice:
    """R: is about reservations, of which there are none."""
    match = re.fullmatch("(?:(b|r|br|rb):)?([a-z0-9]+)(?:@([0-9]{1,5}))?", text.lower())
    if not match or int(match[3] or 0) > _LONGEST_WARNING:
        raise UserError(f"Write it like USR1@90 or B:USR1@90, with up to {_LONGEST_WARNING} seconds.")
    if (name := parse_signal(match[2])) in ("KILL", "STOP"):
        raise UserError(f"{name} would leave the job no time to act. Write it like USR1@90.")
    return Notice(name, max(int(match[3] or 60), 1) * SECOND, SHELL if "b" in (match[1] or "") else STEPS)


def _gpus(text: str) -> Gpus | None:
    """[TYPE:]N, or a type alone for one GPU. Of a list, the last one counts."""
    found = []
    for item in text.split(","):
        kind, _, count = item.rpartition(":")
        if not re.fullmatch("[0-9]{1,9}", count):
            kind, count = item, "1"
        if not item or (kind and not re.fullmatch("[A-Za-z0-9][-A-Za-z0-9_.]{0,62}", kind)):
            raise RefusedError(f"{quote(text)} is not a number of GPUs. Write it like 2 or a100:2.", BAD_GRES)
        found.append(Gpus(int(count), kind or None))
    if len({one.type for one in found}) > 1:
        raise RefusedError("A job's GPUs are all of one type. Name one.", BAD_GRES)
    return found[-1]


def _gres(text: str) -> Gpus | None:
    if text.lower() in ("", "none"):
        return None
    items = [item.removeprefix("gres:").partition(":") for item in text.split(",")]
    if other := [name for name, _, _ in items if name != "gpu"]:
        raise RefusedError(f"--gres: {quote(other[0])} is not supported. Ask only for gpu, as in gpu:2.", BAD_GRES)
    return _gpus(",".join(rest if colon else "1" for _, colon, rest in items))


def _mail_types(text: str) -> tuple[str, ...]:
    words = [word.strip().upper() for word in text.split(",")]
    known = (*MAIL_TYPES, "ALL", "NONE", "ARRAY_TASKS")
    # Slurm passes over a word that it does not know, if it knows another.
    if not set(words) & set(known):
        raise UserError(f"{quote(text)} is not a type of mail. {suggest(words[0], known)}")
    return () if "NONE" in words else tuple(dict.fromkeys(filter(None, words)))


def _open_mode(text: str) -> str:
    if (letter := text[:1].lower()) not in ("a", "t"):
        raise UserError("Give append or truncate.")
    return letter


def _image(text: str) -> str:
    """Also as Pyxis and Shifter write it."""
    if text.startswith(("/", ".")) or text.endswith((".sqsh", ".sif")):
        raise UserError(f"{quote(text)} is a file. Name an image in a registry.")
    return re.sub("^docker:(//|(?=.*[:/]))", "", _text(text)).replace("#", "/")


def _text_of(longest: int) -> Callable[[str], str]:
    def read(text: str) -> str:
        if len(text) > longest:
            raise UserError(f"{quote(text)} is longer than {longest:,} characters. Shorten it.")
        return text

    return read


def _switch(text: str) -> bool:
    if text:
        raise UserError("It takes no value. Leave that out.")
    return True


_text = _text_of(_LONGEST_TEXT)
_COUNTS = (
    "ntasks ntasks-per-node ntasks-per-gpu cpus-per-task cpus-per-gpu mincpus ntasks-per-core ntasks-per-socket "
    "threads-per-core"
)
_TEXTS = "partition constraint qos clusters job-name account comment wckey begin mail-user distribution gpu-bind"
READERS: dict[str, Callable[[str], object]] = {
    **dict.fromkeys(_COUNTS.split(), _count),
    **dict.fromkeys(_TEXTS.split(), _text),
    **dict.fromkeys(("chdir", "output", "error", "input"), _text_of(_LONGEST_PATH)),
    **dict.fromkeys(("nodelist", "exclude", "array", "dependency"), _text_of(_LONGEST_LIST)),
    **dict.fromkeys(("overcommit", "exclusive", "hold", "no-requeue", "get-user-env", "test-only"), _switch),
    **dict.fromkeys(MEMORY_OPTIONS, _size),
    **dict.fromkeys(("gpus", "gpus-per-node", "gpus-per-task"), _gpus),
    **dict.fromkeys(("nice", "priority"), _whole),
    "gres": _gres,
    "nodes": _nodes,
    "time": _time,
    "signal": _signal,
    "mail-type": _mail_types,
    "open-mode": _open_mode,
    "image": _image,
}
