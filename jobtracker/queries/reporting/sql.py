"""The SQL that cuts jobs and attempts to the period from :since to :until."""

from collections.abc import Iterable, Mapping

from jobtracker.queries.conditions import Conditions
from jobtracker.queries.view import StoreView
from jobtracker.store.triggers import used_by_pods

# For :longest, which bounds how much later than a moment an attempt that was running then can have ended.
LONGEST = "SELECT coalesce(max(longest), 0) FROM daily_usage"
# What has not ended counts as ending now.
ENDS_INSIDE = "coalesce({0}.ended_at, :now) >= :since AND coalesce({0}.ended_at, :now) < :until"
# An attempt has no start while it is suspended in the cluster, and is left out until it goes on.
RUNNING = "ended_at IS NULL AND started_at < :until"
JOB_COUNTS = "count(*), total(state = 'SUCCEEDED'), total(state IN ('FAILED', 'TIMEOUT'))"
SPAN = "max(min(coalesce(a.ended_at, :now), :until) - max(a.started_at, :since), 0)"
TIMES = "total(span), total(span * failed), total(span * cpus), total(1.0 * span * mem), total(span * gpus)"
WAIT = f"CASE WHEN {ENDS_INSIDE.format('a')} THEN a.waited END"
ENDED_INSIDE = "ended_at >= :since AND ended_at < :until"
NOW_INSIDE = ":now >= :since AND :now < :until"
# Most of a period's attempts lie wholly inside it, and are summed as they stand. The rest have to be cut to it.
WHOLE = f"{ENDED_INSIDE} AND started_at >= :since"
CUT = (
    "ended_at >= :since AND ended_at < min(:until, :since + :longest) AND started_at < :since",
    "ended_at >= :until AND ended_at < :until + :longest AND started_at < :until",
    RUNNING,
)
WHOLE_OR_CUT = (WHOLE, *CUT)
JOBS_INSIDE = (ENDED_INSIDE, f"ended_at IS NULL AND {NOW_INSIDE}")
HAS_TYPE = "gpu_type = :gpu_type"
CUT_OF_TYPE = tuple(f"{HAS_TYPE} AND {where}" for where in CUT)
OF_TYPE = tuple(
    f"{HAS_TYPE} AND {where}"
    for where in ("ended_at >= :since AND ended_at < :until + :longest AND started_at < :until", RUNNING)
)


def of_job(query: Conditions, dimension: str) -> str:
    """The name of the group that the job `j` is in."""
    if not dimension.startswith("label:"):
        return f"j.{dimension}"
    return f"(SELECT value FROM json_each(labels) WHERE key = {query.bind(dimension[6:])})"


def any_of(table: str, conditions: Iterable[str], columns: str = "*") -> str:
    """The rows of `jobs` or `attempts` that meet one of the conditions on their end, found by index."""
    selects = (
        f"SELECT {columns} FROM {table} INDEXED BY {table}_by_{'gpu_type' if HAS_TYPE in where else 'end'} "
        f"WHERE {where}"
        for where in conditions
    )
    return f"({' UNION ALL '.join(selects)})"


def mean_held(resource: str) -> str:
    """The `cpus`, `mem` or `gpus` of the attempt `a`, on average until :now. Its row has only a bound until it ends."""
    so_far = f"""
        SELECT {used_by_pods(resource, ":now")} / (:now - a.started_at)
        FROM attempts own, json_each(own.detail, '$.pods') pod
        WHERE own.number = a.number AND own.task = a.task AND own.attempt = a.attempt AND instr(own.detail, '"held"')
    """
    return f"CASE WHEN a.ended_at IS NULL THEN coalesce(({so_far}), a.{resource}) ELSE a.{resource} END"


RESOURCES = ("cpus", "mem", "gpus")
HELD = ", ".join(f"{mean_held(name)} AS {name}" for name in RESOURCES)


def matching_attempts(query: Conditions, conditions: Iterable[str], column: str) -> str:
    """Those whose jobs match, cut to the period."""
    return f"""
        SELECT {column}, {SPAN} AS span, a.failed, {HELD}, {WAIT} AS wait
        FROM {any_of("attempts", conditions)} a
        CROSS JOIN (SELECT * FROM jobs j WHERE {query.where}) j USING (number, task)
    """


def names_in_period(view: StoreView, rows: str, column: str, values: Mapping[str, object]) -> list[str]:
    """`rows` ends in a condition, and has an index on `column` and `ended_at`. This steps from name to name in it."""
    select = f"""
        WITH RECURSIVE names(value) AS (
            SELECT min({column}) FROM {rows}
            UNION ALL SELECT (SELECT min({column}) FROM {rows} AND {column} > value) FROM names WHERE value NOT NULL
        )
        SELECT value FROM names WHERE EXISTS (SELECT 1 FROM {rows} AND {column} = value AND {ENDED_INSIDE})
    """
    return [name for (name,) in view.rows(select, values)]
