"""The triggers that guard the log and keep the tables of totals. They are plain SQL, which SQLModel cannot write.

Totals are kept by triggers so that they stay right whoever writes, even an older release that still has the store open.
A row of `jobs` is replaced whole or updated, and a row of `attempts` is replaced whole. A job that has ended never
changes its outcome or its times.

Only `store rebuild` deletes rows, and it works the totals out again afterwards. There must be no DELETE trigger: with
one, SQLite empties a table row by row, which fails if the table is damaged.
"""

_OLD_JOB = "jobs WHERE number = NEW.number AND task = NEW.task"
_OLD_ATTEMPT = "attempts a WHERE a.number = NEW.number AND a.task = NEW.task AND a.attempt = NEW.attempt"

APPEND_ONLY = [
    f"CREATE TRIGGER events_no_{verb.lower()} BEFORE {verb} ON events\n"
    "BEGIN SELECT RAISE(ABORT, 'the event log is append-only'); END"
    for verb in ("UPDATE", "DELETE")
]

_COUNT_JOB = """INSERT INTO daily_usage VALUES (
        NEW.user, NEW.ended_at / 86400000, 1, NEW.state = 'SUCCEEDED', NEW.state IN ('FAILED', 'TIMEOUT'),
        0, 0, 0, 0, 0, 0, 0
    ) ON CONFLICT (user, day) DO UPDATE SET
        jobs = jobs + 1, succeeded = succeeded + excluded.succeeded, failed = failed + excluded.failed;"""
# These compare the new row with the one that it replaces, in order to count it only once.
_DAILY_USAGE = [
    f"""CREATE TRIGGER jobs_roll_up BEFORE INSERT ON jobs
WHEN NEW.ended_at IS NOT NULL
    AND NOT EXISTS (SELECT 1 FROM {_OLD_JOB} AND +ended_at IS NOT NULL)
BEGIN
    {_COUNT_JOB}
END""",
    """CREATE TRIGGER attempts_roll_up BEFORE INSERT ON attempts
WHEN NEW.ended_at IS NOT NULL AND NEW.started_at IS NOT NULL
BEGIN
    INSERT INTO daily_usage SELECT
        NEW.user, NEW.ended_at / 86400000, 0, 0, 0, fresh, span, fresh * span, newly_failed * span,
        1.0 * fresh * span * NEW.cpus, 1.0 * fresh * span * NEW.mem, 1.0 * fresh * span * NEW.gpus
    FROM (
        SELECT NEW.ended_at - NEW.started_at AS span, count(ended_at) = 0 AS fresh,
            NEW.failed AND NOT total(failed) AS newly_failed
        FROM attempts WHERE number = NEW.number AND task = NEW.task AND attempt = NEW.attempt
    ) WHERE fresh OR newly_failed
    ON CONFLICT (user, day) DO UPDATE SET
        attempts = attempts + excluded.attempts, longest = max(longest, excluded.longest),
        run_time = run_time + excluded.run_time, failed_time = failed_time + excluded.failed_time,
        cpu_time = cpu_time + excluded.cpu_time, mem_time = mem_time + excluded.mem_time,
        gpu_time = gpu_time + excluded.gpu_time;
END""",
]
_DAILY_USAGE_ON_UPDATE = f"""CREATE TRIGGER jobs_roll_up_update AFTER UPDATE OF ended_at ON jobs
WHEN NEW.ended_at IS NOT NULL AND OLD.ended_at IS NULL
BEGIN
    {_COUNT_JOB}
END"""
# An attempt that was stopped at its time limit has not failed after all, if its log shows that it had just succeeded.
_DAILY_USAGE_ON_SUCCESS = f"""CREATE TRIGGER attempts_not_failed BEFORE INSERT ON attempts
WHEN NOT NEW.failed AND NEW.ended_at > NEW.started_at
    AND (SELECT failed FROM {_OLD_ATTEMPT})
BEGIN
    UPDATE daily_usage SET failed_time = failed_time - (NEW.ended_at - NEW.started_at)
    WHERE user = NEW.user AND day = NEW.ended_at / 86400000;
END"""

_DAILY_SUBMISSIONS = """CREATE TRIGGER submissions_roll_up AFTER INSERT ON submissions
BEGIN
    INSERT INTO daily_submissions SELECT at / 86400000, NEW.number, NEW.number
    FROM events WHERE stream = 'job/' || NEW.number AND version = 1
    ON CONFLICT (day) DO UPDATE SET
        first_number = min(first_number, NEW.number), last_number = max(last_number, NEW.number);
END"""

_ADD_TASK = """INSERT INTO task_totals SELECT
        NEW.number, NEW.phase, NEW.state, 1, NEW.attempt_count, NEW.elapsed, NULL, NULL, NULL, NULL
    WHERE NEW.phase != 'live'
    ON CONFLICT (number, stage) DO UPDATE SET
        tasks = tasks + 1, attempts = attempts + NEW.attempt_count, elapsed = elapsed + NEW.elapsed;
    INSERT INTO task_totals SELECT
        NEW.number, NEW.state, NEW.state, 1, NEW.attempt_count, NEW.elapsed,
        NEW.task, NEW.started_at, NEW.ended_at, NEW.ended_at
    WHERE NEW.phase IS NULL
    ON CONFLICT (number, stage) DO UPDATE SET
        tasks = tasks + 1, attempts = attempts + NEW.attempt_count, elapsed = elapsed + NEW.elapsed,
        first_task = min(first_task, NEW.task),
        first_start = coalesce(min(first_start, NEW.started_at), first_start, NEW.started_at),
        first_end = min(first_end, NEW.ended_at), last_end = max(last_end, NEW.ended_at);"""
# The new row is added before the old one is taken off, so that a task that stays in its stage never empties it.
# An upsert takes it off with one search of `jobs`, where an UPDATE would need two.
_TASK_TOTALS = [
    f"""CREATE TRIGGER tasks_roll_up BEFORE INSERT ON jobs
WHEN NEW.task >= 0
BEGIN
    {_ADD_TASK}
    INSERT INTO task_totals SELECT
        number, coalesce(phase, state), state, -1, -attempt_count, -elapsed, NULL, NULL, NULL, NULL
    FROM {_OLD_JOB} AND +phase IS NOT 'live'
    ON CONFLICT (number, stage) DO UPDATE SET
        tasks = tasks - 1, attempts = attempts + excluded.attempts, elapsed = elapsed + excluded.elapsed;
END""",
    f"""CREATE TRIGGER tasks_roll_up_update AFTER UPDATE ON jobs
WHEN NEW.task >= 0
BEGIN
    {_ADD_TASK}
    UPDATE task_totals SET tasks = tasks - 1, attempts = attempts - OLD.attempt_count, elapsed = elapsed - OLD.elapsed
    WHERE number = OLD.number AND stage = coalesce(OLD.phase, OLD.state);
END""",
    """CREATE TRIGGER task_totals_empty AFTER UPDATE OF tasks ON task_totals
WHEN NEW.tasks = 0
BEGIN
    DELETE FROM task_totals WHERE number = NEW.number AND stage = NEW.stage;
END""",
]


def account_columns(a: str) -> str:
    """The row of `account_attempts` for the attempt with the alias `a`."""
    return f"""coalesce((SELECT account FROM jobs WHERE number = {a}.number LIMIT 1), ''),
        {a}.ended_at, {a}.number, {a}.task, {a}.attempt, {a}.started_at, {a}.ended_at - {a}.started_at,
        {a}.waited, {a}.failed, {a}.cpus, {a}.mem, {a}.gpus"""


def used_by_pods(resource: str, now: str | None = None) -> str:
    """The amount times the milliseconds, summed over each `pod` of an attempt's detail, or null if they are all alike.

    `now` is needed only if the attempt may be running.
    """
    span = "json_extract(pod.value, '$.held.span')"
    if now:
        span = f"coalesce({span}, max({now} - json_extract(pod.value, '$.held.since'), 0))"
    return f"sum(1.0 * json_extract(pod.value, '$.held.{resource}') * {span})"


def node_columns(a: str) -> str:
    """The row of `node_attempts`, in a query that groups each `pod` of the attempt `a` by its node."""
    span = f"1.0 * ({a}.ended_at - {a}.started_at) * count(*) / json_array_length({a}.detail, '$.pods')"
    held = (f"coalesce({used_by_pods(name)}\n            / ({span}), {a}.{name})" for name in ("cpus", "mem", "gpus"))
    amounts = ",\n        ".join(held)
    return f"""json_extract(pod.value, '$.node') AS node_name,
        {a}.ended_at, {a}.number, {a}.task, {a}.attempt, {a}.started_at,
        {span},
        {a}.waited, {a}.failed,
        {amounts},
        json_extract({a}.detail, '$.state') IS 'SUCCEEDED',
        {a}.failed AND coalesce(max(json_extract(pod.value, '$.name') = json_extract({a}.detail, '$.pod')), 1)"""


# An attempt is written again whenever its job changes. It can also change after its end, when its result turns out to
# be a failure, or give its number to a new one, when its image had no shell. Its amounts change when another release,
# which counts them differently, writes it.
ENDED_ATTEMPTS = f"""CREATE TRIGGER attempts_copy BEFORE INSERT ON attempts
WHEN coalesce(
    (
        SELECT coalesce(ended_at, NEW.ended_at) IS NOT NULL
            AND (ended_at, started_at, waited, failed, cpus, mem, gpus, detail)
            IS NOT (NEW.ended_at, NEW.started_at, NEW.waited, NEW.failed, NEW.cpus, NEW.mem, NEW.gpus, NEW.detail)
        FROM {_OLD_ATTEMPT}
    ),
    NEW.ended_at IS NOT NULL
)
BEGIN
    UPDATE daily_usage SET (cpu_time, mem_time, gpu_time) = (
        SELECT cpu_time + 1.0 * (ended_at - started_at) * (NEW.cpus - cpus),
            mem_time + 1.0 * (ended_at - started_at) * (NEW.mem - mem),
            gpu_time + 1.0 * (ended_at - started_at) * (NEW.gpus - gpus)
        FROM {_OLD_ATTEMPT}
    ) WHERE user = NEW.user AND day = NEW.ended_at / 86400000 AND (
        SELECT (started_at, ended_at) = (NEW.started_at, NEW.ended_at)
            AND (cpus, mem, gpus) != (NEW.cpus, NEW.mem, NEW.gpus)
        FROM {_OLD_ATTEMPT}
    );
    DELETE FROM account_attempts
    WHERE ended_at = (SELECT ended_at FROM {_OLD_ATTEMPT})
        AND account = coalesce((SELECT account FROM jobs WHERE number = NEW.number LIMIT 1), '')
        AND number = NEW.number AND task = NEW.task AND attempt = NEW.attempt;
    DELETE FROM node_attempts
    WHERE ended_at = (SELECT ended_at FROM {_OLD_ATTEMPT})
        AND node IN (
            SELECT json_extract(value, '$.node') FROM json_each(
                (SELECT detail FROM {_OLD_ATTEMPT}), '$.pods'
            )
        ) AND number = NEW.number AND task = NEW.task AND attempt = NEW.attempt;
    INSERT OR REPLACE INTO account_attempts SELECT
        {account_columns("NEW")}
    WHERE NEW.ended_at IS NOT NULL AND NEW.started_at IS NOT NULL;
    INSERT OR REPLACE INTO node_attempts SELECT
        {node_columns("NEW")}
    FROM json_each(NEW.detail, '$.pods') pod
    WHERE NEW.ended_at IS NOT NULL AND node_name IS NOT NULL GROUP BY node_name;
END"""

SINCE_FORMAT_2 = [_DAILY_USAGE_ON_UPDATE, _DAILY_USAGE_ON_SUCCESS, _DAILY_SUBMISSIONS, *_TASK_TOTALS, ENDED_ATTEMPTS]
TRIGGERS = [*APPEND_ONLY, *_DAILY_USAGE, *SINCE_FORMAT_2]
