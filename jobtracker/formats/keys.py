"""How each job key is checked and parsed, whether it comes from a job file, a flag, `[defaults]` or a profile."""

import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import Annotated, NamedTuple

from pydantic import Field

from jobtracker.domain.arrays import parse_array
from jobtracker.domain.dependencies import parse_dependencies
from jobtracker.domain.errors import UserError, quote
from jobtracker.domain.grids import check_grid, grid_values
from jobtracker.domain.json import Json
from jobtracker.domain.limits import MAX_TEXT_BYTES
from jobtracker.domain.retries import RETRYABLE
from jobtracker.domain.signals import parse_notice
from jobtracker.domain.spec import KUBERNETES, LOCAL, Dependency, Notice
from jobtracker.domain.states import parse_reason
from jobtracker.domain.times import parse_time
from jobtracker.domain.units import SECOND
from jobtracker.formats import values as v
from jobtracker.formats.pods import check_pod

_ANY_TIME = 2**40
_MOST_GLOBS, _LONGEST_GLOBS, _LARGEST_FACTOR = 100, 4000, 16
_LABEL_PART = "[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_label_key = v.matching(rf"(?!jobtracker/)([a-z0-9][-a-z0-9.]{{0,252}}/)?{_LABEL_PART}", "a Kubernetes label name")
_label_value = v.matching(f"({_LABEL_PART})?", "a Kubernetes label value: up to 63 letters, digits, '-', '_' or '.'")
_variable_name = v.matching("[!-<>-~]{1,255}", "a variable's name: ASCII, with no space or '='")
_secret_source = v.matching("[a-z0-9][-a-z0-9.]{0,252}/[-A-Za-z0-9_.]{1,253}", "the form SECRET/KEY")


gpu_type_name = v.matching(
    "[A-Za-z0-9][-A-Za-z0-9_.]{0,62}", "up to 63 letters, digits, '-', '_' or '.' for a GPU type"
)
_gpu_count = v.whole(0, 1024)


class TypedGpus(NamedTuple):
    """`gpus` in the form TYPE:N."""

    type: str
    number: int


def _gpus(value: object) -> int | TypedGpus:
    name, colon, number = v.text(value).strip().rpartition(":")
    if ":" in name or not number or number[0].isalpha():
        raise UserError(f"{quote(value)} is not allowed. Give a number, or a type and a number, like a100:2.")
    return TypedGpus(gpu_type_name(name.strip()), _gpu_count(number)) if colon else _gpu_count(value)


def _array(text: str) -> str:
    """A throttle alone, such as %4, is for a grid."""
    parse_array(f"0{text}" if re.fullmatch(" *%[0-9 ]+", text) else text)
    return text.replace(" ", "")


def _grid(value: object) -> dict[str, list[str]]:
    def values(given: object) -> list[str]:
        items = given if isinstance(given, list | tuple) else [item.strip() for item in v.text(given).split(",")]
        if not items or not all(v.text(item).strip() for item in items):
            raise UserError(f"{quote(given)} has an empty value. Write it like 1e-3,1e-2 or 0..4.")
        if isinstance(given, str) and any(map(_is_left_open, items[:-1])):
            raise UserError(f"{quote(given)} has a comma within a value. Give the values as a list, in a job file.")
        return grid_values(map(_param, items))

    return check_grid(v.map_of(v.line, values)(value))


def _is_left_open(item: str) -> bool:
    return item.count('"') % 2 == 1 or sum(map(item.count, "([{")) > sum(map(item.count, ")]}"))


def _without_braces(glob: str) -> Iterator[str]:
    """`*.{png,pdf}` is two globs, as in bash. A pod's sh does not know that form."""
    if not (match := re.search(r"\{([^{},]*,[^{}]*)\}", glob)):
        yield glob
        return
    for choice in match[1].split(","):
        yield from _without_braces(glob[: match.start()] + choice + glob[match.end() :])


def _collect(value: object) -> tuple[str, ...]:
    typed = list(dict.fromkeys(map(v.line, value if isinstance(value, list | tuple) else [value])))
    too_many = UserError(f"give at most {_MOST_GLOBS} globs, of {_LONGEST_GLOBS:,} characters in all. Name a folder.")
    if sum(map(len, typed)) > _LONGEST_GLOBS or any(glob.count("{") > _MOST_GLOBS for glob in typed):
        raise too_many
    globs = tuple(islice(chain.from_iterable(map(_without_braces, typed)), _MOST_GLOBS + 1))
    for glob in globs:
        if climbs_out(glob) or not glob.isprintable() or glob.startswith("~"):
            raise UserError(f"{quote(glob)} has '..', '~' or a control character. Give a path below the job's folder.")
    if len(globs) > _MOST_GLOBS or sum(map(len, globs)) > _LONGEST_GLOBS:
        raise too_many
    return tuple(dict.fromkeys(filter(None, globs)))


def _factor(text: str) -> float:
    match = re.fullmatch(r"x?([0-9]{1,3}(?:\.[0-9]{1,3})?) ?x?", text.strip().lower())
    if not match or not 1 < float(match[1]) <= _LARGEST_FACTOR:
        raise UserError(f"{quote(text)} is not a factor above 1 and up to {_LARGEST_FACTOR}. Write it like 2x or 1.5x.")
    return float(match[1])


def _begin(text: str) -> str:
    """Kept as text, since `now+1h` in a profile counts from each submission."""
    parse_time(text, _ANY_TIME, ahead=True)
    return text


def _retry_on(value: object) -> tuple[str, ...]:
    names = v.names(value)
    if [name.lower() for name in names] == ["none"]:
        return ()
    return tuple(parse_reason(name, RETRYABLE) for name in names)


def _dependency(value: object) -> tuple[Dependency, ...]:
    return tuple(dict.fromkeys(found for name in v.names(value) for found in parse_dependencies(name)))


def _env(value: object) -> dict[str, str]:
    variables = v.map_of(_variable_name, v.text)(value)
    for name, text in variables.items():
        if len(f"{name}={text}".encode()) > MAX_TEXT_BYTES:
            raise v.KeyedError(name, "with its name, it is longer than 128 KiB. Keep it in a file on a volume.")
    return variables


def _param(value: object) -> str:
    text = v.line(value)
    if climbs_out(text) or not text.isprintable():
        raise UserError(f"{quote(text)} could lead out of a path. Remove the '..' or the control character.")
    return text


def climbs_out(path: str) -> bool:
    """Whether it has a `..` part, between either kind of slash."""
    return ".." in path.replace("\\", "/").split("/")


def _pod(value: object) -> Json:
    pod = check_pod(v.passed_through(value))
    for field, key in (("restartPolicy", "retries"), ("activeDeadlineSeconds", "time")):
        if field in pod:
            raise v.KeyedError(field, f"the tracker sets it. Use the job key `{key}` instead.")
    return pod


Labels = Annotated[dict[str, str], v.checked_by(v.map_of(_label_key, _label_value)), v.A_MAP]


class Metadata(v.Section):
    labels: Labels = Field(default_factory=dict)
    annotations: Annotated[dict[str, str], v.checked_by(v.map_of(_label_key, v.text)), v.A_MAP] = Field(
        default_factory=dict
    )


class JobKeys(v.Section):
    """A job for jobtracker. Every key is optional, and defaults come from the config."""

    name: v.Line | None = None
    account: v.Line | None = None
    profile: v.Line | None = None
    labels: v.TextMap | None = None
    params: Annotated[dict[str, str], v.checked_by(v.map_of(v.line, _param)), v.A_MAP] | None = None
    key: v.Line | None = None
    backend: Annotated[str, v.checked_by(v.one_of(LOCAL, KUBERNETES)), v.A_SCALAR] | None = None
    command: v.Words | None = None
    args: v.Words | None = None
    script: v.Text | None = None
    env: Annotated[dict[str, str], v.checked_by(_env), v.A_MAP] | None = None
    workdir: v.Line | None = None
    code: v.Line | None = None
    collect: Annotated[tuple[str, ...], v.checked_by(_collect), v.A_LIST] | None = None
    cpus: v.Cpus | None = None
    mem: v.Size | None = None
    time: v.TimeLimit | None = None
    grace: v.Duration | None = None
    stall: v.Duration | None = None
    idle_gpu: v.Duration | None = None
    keep: v.Duration | None = None
    begin: Annotated[str, v.parsed_by(_begin), v.A_SCALAR] | None = None
    retries: Annotated[int, v.checked_by(v.whole(0, 1000)), v.A_SCALAR] | None = None
    retry_on: Annotated[tuple[str, ...], v.checked_by(_retry_on), v.A_LIST] | None = None
    retry_mem: Annotated[float, v.parsed_by(_factor), v.A_SCALAR] | None = None
    continue_: Annotated[int, v.checked_by(v.whole(0, 1000)), v.A_SCALAR] | None = Field(default=None, alias="continue")
    signal: Annotated[Notice, v.parsed_by(parse_notice), v.A_SCALAR] | None = None
    array: Annotated[str, v.parsed_by(_array), v.A_SCALAR] | None = None
    grid: Annotated[dict[str, list[str]], v.checked_by(_grid), v.AN_OBJECT] | None = None
    dependency: Annotated[object, v.checked_by(_dependency), v.A_LIST] | None = None
    priority: Annotated[int, v.checked_by(v.whole(-(10**9), 10**9)), v.A_SCALAR] | None = None
    hold: v.Switch | None = None
    result: Annotated[str, v.checked_by(v.one_of("last-line")), v.A_SCALAR] | None = None
    notify: v.Names | None = None
    image: v.Image | None = None
    gpus: Annotated[object, v.checked_by(_gpus), v.A_SCALAR] | None = None
    shm: v.Size | None = None
    nodes: Annotated[int, v.checked_by(v.whole(1, 4096)), v.A_SCALAR] | None = None
    launcher: Annotated[str, v.checked_by(v.one_of("torch", "mpi")), v.A_SCALAR] | None = None
    procs_per_node: v.Positive | None = None
    volumes: v.Names | None = None
    secret_env: Annotated[dict[str, str], v.checked_by(v.map_of(_variable_name, _secret_source)), v.A_MAP] | None = None
    node_selector: Labels | None = None
    metadata: Metadata | None = None
    pod: Annotated[Json, v.checked_by(_pod), v.AN_OBJECT] | None = None

    def given(self) -> Json:
        keys = super().given() | ({"metadata": self.metadata.given()} if self.metadata else {})
        # Rendering overwrites terminationGracePeriodSeconds with `grace`, so a value in `pod` is taken as `grace`.
        seconds = (self.pod or {}).get("terminationGracePeriodSeconds")
        return keys if seconds is None else {"grace": max(seconds, 0) * SECOND} | keys
