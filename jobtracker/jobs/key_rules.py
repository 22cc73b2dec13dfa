"""What some job keys need of the others: `code`, `grid`, `signal`, `retry_mem`, `collect`, and `run`'s attachment."""

import posixpath
import re
from dataclasses import replace

from jobtracker.backends.kubernetes.rendering.wrapper import is_wrapped
from jobtracker.domain.arrays import parse_array
from jobtracker.domain.draft import INPUT_IF_POSSIBLE, Draft
from jobtracker.domain.errors import UserError, quote
from jobtracker.domain.grid_axes import task_count
from jobtracker.domain.grids import placeholders_in
from jobtracker.domain.json import Json
from jobtracker.domain.spec import INPUT, LOCAL, TERMINAL, Code, Spec
from jobtracker.domain.states import Reason
from jobtracker.domain.units import format_duration
from jobtracker.formats.keys import climbs_out

_UNWRAPPED = (
    "the tracker's wrapper, which an image's own entrypoint, a manifest of kind Job and a few others do not get "
    "(docs/clusters.md lists them)"
)


def code_fields(own: Json, draft: Draft) -> Json:
    """The spec's `code`, and its `workdir` within that. The site's `workdir` is for jobs without."""
    match draft.snapshot:
        case {"digest": str(digest), "size": int(size), **rest} if re.fullmatch("[0-9a-f]{64}", digest):
            commit, dirty = str(rest.get("commit") or ""), rest.get("dirty")
            is_known = re.fullmatch("[0-9a-f]{40,64}", commit) is not None
            code = Code(digest, size, commit if is_known else None, dirty if isinstance(dirty, bool) else None)
        case _:
            raise UserError("code: it names a folder that only you can read. Submit with the command or from Python.")
    workdir = own.get("workdir", ".")
    if posixpath.isabs(workdir) or climbs_out(workdir):
        raise UserError(f"workdir: {quote(workdir)} is outside the job's code. Name a folder within it, such as `.`.")
    return {"code": code, "workdir": None if (inside := posixpath.normpath(workdir)) == "." else inside}


def with_grid_as_array(keys: Json, own: Json) -> Json:
    """`array` chooses among a grid's tasks, or only throttles them."""
    grid, array = keys.get("grid"), keys.get("array", "")
    if not grid:
        if array.startswith("%"):
            raise UserError(f"array: {quote(array)} is not an array. Write it like 0-999{array}, or add --grid.")
        return keys
    if both := sorted(grid.keys() & own.get("params", {}).keys()):
        raise UserError(f"grid: {both[0]} is also given as a param. Give it in one of the two.")
    last = task_count(grid) - 1
    array = f"0-{last}{array}" if array[:1] in ("", "%") else array
    if parse_array(array).indexes[-1] > last:
        raise UserError(f"array: the grid's tasks go from 0 to {last}. Choose among those, or give only %N.")
    params = {name: text for name, text in keys.get("params", {}).items() if name not in grid}
    return keys | {"array": array, "params": params}


def with_rules_applied(spec: Spec, own: Json, attached: str | None, longest: int) -> tuple[Spec, list[str]]:
    """The spec, and notes. A key that cannot work is refused, or if it is only the site's default, left out."""
    if spec.batch and not _has_wrapper(spec):
        raise UserError(f"A batch job needs {_UNWRAPPED}. Use another partition, or `jobtracker submit --script`.")
    spec, notes = _with_timely_warning(spec, spec.time or longest)
    for key, objection in (
        ("signal", _objection_to_signal(spec, spec.time or longest, attached)),
        ("retry_mem", _objection_to_retry_mem(spec)),
        ("collect", f"it needs {_UNWRAPPED}. Give a command." if spec.collect and not _has_wrapper(spec) else None),
    ):
        if objection and key in own:
            raise UserError(f"{key}: {objection}")
        if objection:
            notes.append(f"not used: the config's {key}, since {objection.partition('. ')[0]}")
            spec = replace(spec, **{key: getattr(Spec("", ""), key)})
    if own.get("continue_") and not (spec.time or longest):
        raise UserError("continue: the job has no time limit to go on from. Add --time.")
    if own.get("idle_gpu") and not spec.demand.gpus:
        notes.append("idle_gpu does nothing, since the job has no GPUs")
    if spec.grid:
        unknown = sorted(set(placeholders_in(spec)) - spec.grid.keys() - spec.params.keys())
        notes += [f"{{params.{name}}} stays as typed, since there is no such param" for name in unknown]
    elif spec.params:
        known = sorted(set(placeholders_in(spec)) & spec.params.keys())
        notes += [f"{{params.{name}}} stays as typed, since the job has no --grid" for name in known]
    return _with_attachment(spec, own, attached), notes


def _has_wrapper(spec: Spec) -> bool:
    return spec.backend == LOCAL or is_wrapped(spec)


def _with_timely_warning(spec: Spec, limit: int) -> tuple[Spec, list[str]]:
    """Slurm takes a warning that is due before the start, and tools ask for one. It would end them at once."""
    if not (spec.signal and spec.signal.to and 0 < limit <= spec.signal.before):
        return spec, []
    note = f"--signal: its time is not within the limit, so it comes {format_duration(limit // 2)} before the end"
    return replace(spec, signal=replace(spec.signal, before=limit // 2)), [note]


def _objection_to_signal(spec: Spec, limit: int, attached: str | None) -> str | None:
    if spec.signal is None:
        return None
    if attached == TERMINAL:
        return "an interactive job is sent no signals. Leave it out."
    if not limit:
        return None if spec.signal.to else "the job has no time limit to be warned of. Add --time."
    if spec.signal.before >= limit:
        return f"the warning would come before the start, as the limit is {format_duration(limit)}. Shorten it."
    return None


def _objection_to_retry_mem(spec: Spec) -> str | None:
    if spec.retry_mem is None:
        return None
    if spec.manifest:
        return "a manifest's pods keep the memory that it gives them. Use `rerun --mem` after a kill."
    if not spec.mem:
        return "the job asks for no memory that could be raised. Add --mem."
    if spec.retries == 0 or (spec.retry_on is not None and Reason.OUT_OF_MEMORY not in spec.retry_on):
        return "the job is not retried after OutOfMemory. Allow that with --retries and --retry-on."
    return None


def _with_attachment(spec: Spec, own: Json, attached: str | None) -> Spec:
    if attached is None:
        return spec
    if attached not in (INPUT, INPUT_IF_POSSIBLE, TERMINAL):
        raise UserError(f"attached: {quote(attached)} is not known. Leave it out.")
    obstacle = _obstacle_to_attaching(spec, attached)
    if obstacle and attached == INPUT:
        raise UserError(f"The piped input cannot reach this job: {obstacle}. Add --no-input to run it without.")
    if obstacle and attached == TERMINAL:
        raise UserError(f"--pty: {obstacle}. Submit it, and use `jobtracker shell`.")
    if attached != TERMINAL:
        return spec if obstacle else replace(spec, attached=INPUT)
    if given := sorted(key.rstrip("_") for key in own.keys() & {"retries", "retry_on", "continue_", "stall", "result"}):
        raise UserError(f"--pty: an interactive job has one attempt and no log, so it takes no {given[0]}. Remove it.")
    return replace(spec, attached=TERMINAL, retry_on=(), retry_mem=None, continue_=0, stall=None, result=None)


def _obstacle_to_attaching(spec: Spec, attached: str) -> str | None:
    if spec.array:
        return "an array has many tasks"
    if spec.key:
        return "with a key, the job may be one that has started before"
    if attached == TERMINAL and spec.pod_count > 1 and not spec.batch:
        return "the job has several pods"
    return None if _has_wrapper(spec) else f"that needs {_UNWRAPPED}"
