"""The SQL that keeps `measured_attempts` and `measured_totals` from the `usage` in each attempt's detail.

It is plain text, which the triggers, `totals.py` and reports share.
"""

from jobtracker.domain.units import DAY, HOUR

# The dimension of the totals over everything. They go by the hour, so that they also serve for local days.
EVERYTHING = "all"
STEPS = {"user": DAY, "account": DAY, "node": DAY, EVERYTHING: HOUR}


def _of_run(key: str) -> str:
    return f"json_extract(run.value, '$.{key}')"


def of_gpus(key: str) -> str:
    """The sum over the GPUs of `run`, which is an entry of an attempt's usage."""
    return f"(SELECT total(json_extract(gpu.value, '$.{key}')) FROM json_each(run.value, '$.gpus') gpu)"


_MEM_SPAN = f"max(coalesce({_of_run('cpu_span')}, 1), 1.0)"
# One run's part of each of the sums in `Used`, as `added_up` has it. A product is null if a factor was not measured.
_OF_A_RUN = {
    "cpu_used": f"{_of_run('cpu_time')} * ({_of_run('cpus_requested')} > 0)",
    "cpu_requested": f"1.0 * {_of_run('cpus_requested')} * {_of_run('cpu_span')}",
    "mem_used": f"1.0 * {_of_run('mem_peak')} * ({_of_run('mem_requested')} > 0)\n            * {_MEM_SPAN}",
    "mem_requested": f"1.0 * {_of_run('mem_requested')} * ({_of_run('mem_peak')} >= 0)\n            * {_MEM_SPAN}",
    "gpu_measured": of_gpus("measured"),
    "gpu_busy": of_gpus("busy"),
    "gpu_idle": of_gpus("idle"),
}
SUMS = tuple(_OF_A_RUN)
SUMMED = ", ".join(f"total({name})" for name in SUMS)


def has_usage(a: str) -> str:
    """Whether the attempt with the alias `a` has its usage on record. Searching is far quicker than parsing."""
    return f"""instr({a}.detail, '"usage":[')"""


def _last_at(a: str) -> str:
    return f"max({a}.ended_at - 1, {a}.started_at)"


def _attempt_rows(a: str, source: str, where: str) -> str:
    sums = ",\n        ".join(f"total({part}) AS {name}" for name, part in _OF_A_RUN.items())
    return f"""SELECT
        {_last_at(a)} AS last_at, {a}.number, {a}.task, {a}.attempt,
        coalesce({_of_run("node")}, '') AS node, {a}.started_at, {a}.user AS user,
        coalesce((SELECT account FROM jobs WHERE number = {a}.number LIMIT 1), '') AS account,
        {sums}
    FROM {source}json_each({a}.detail, '$.usage') run WHERE {where}
    GROUP BY 2, 3, 4, 5 HAVING cpu_requested + mem_requested + gpu_measured > 0"""


def _total_rows(attempts: str, where: str) -> str:
    dimensions = " UNION ALL ".join(f"SELECT '{name}' AS dimension, {step} AS step" for name, step in STEPS.items())
    names = " ".join(f"WHEN '{name}' THEN {name}" for name in STEPS if name != EVERYTHING)
    return f"""SELECT
        dimension, CASE dimension {names} ELSE '' END,
        last_at / step * step, {SUMMED}
    FROM {attempts} CROSS JOIN (
        {dimensions}
    ) WHERE {where} GROUP BY 1, 2, 3"""


def _rows_of(last_at: str) -> str:
    return f"last_at = {last_at} AND number = NEW.number AND task = NEW.task AND attempt = NEW.attempt"


# What the two tables should hold, in no order.
ATTEMPT_ROWS = _attempt_rows(
    "a", "attempts a CROSS JOIN ", f"{has_usage('a')} AND json_valid(a.detail) AND {_last_at('a')} IS NOT NULL"
)
TOTAL_ROWS = _total_rows(f"({ATTEMPT_ROWS})", "1")

_NEW_ROWS = _rows_of(_last_at("NEW"))
_ADD = ",\n        ".join(f"{name} = {name} + excluded.{name}" for name in SUMS)
# An attempt is written again whenever its job changes, and is counted only the first time.
_COUNT = f"""CREATE TRIGGER attempts_measured AFTER INSERT ON attempts
WHEN {_last_at("NEW")} IS NOT NULL AND {has_usage("NEW")} AND NOT EXISTS (
    SELECT 1 FROM measured_attempts
    WHERE {_NEW_ROWS}
)
BEGIN
    INSERT INTO measured_attempts {_attempt_rows("NEW", "", "1")};
    INSERT INTO measured_totals {_total_rows("measured_attempts", _NEW_ROWS)}
    ON CONFLICT (dimension, name, start) DO UPDATE SET
        {_ADD};
END"""

_OLD = "attempts a WHERE a.number = NEW.number AND a.task = NEW.task AND a.attempt = NEW.attempt"
_OLD_LAST_AT = f"(\n        SELECT {_last_at('a')}\n        FROM {_OLD}\n    )"
_OLD_DAY = f"{_OLD_LAST_AT} / {DAY} * {DAY}"
_IN_OLD_DAY = f"last_at >= {_OLD_DAY} AND last_at < {DAY} + {_OLD_DAY}"
# It is all but unknown for usage on record to change. The day is added up again, since subtracting floats would leave a
# little where nothing was measured.
_UNCOUNT = f"""CREATE TRIGGER attempts_measured_changed BEFORE INSERT ON attempts
WHEN EXISTS (
    SELECT 1 FROM {_OLD}
        AND {has_usage("a")} AND (a.started_at, a.ended_at, json_extract(a.detail, '$.usage'))
        IS NOT (NEW.started_at, NEW.ended_at, json_extract(NEW.detail, '$.usage'))
)
BEGIN
    DELETE FROM measured_attempts WHERE {_rows_of(_OLD_LAST_AT)};
    DELETE FROM measured_totals WHERE start / {DAY} * {DAY} = {_OLD_DAY};
    INSERT INTO measured_totals {_total_rows("measured_attempts", _IN_OLD_DAY)};
END"""

MEASURED_TRIGGERS = [_UNCOUNT, _COUNT]
