"""The store's tables. `events` is the truth; each of the others can be rebuilt from it.

Times and durations are in milliseconds. A change here needs a step in `migrations.py`.
The triggers are plain SQL, because SQLModel has no statement for them.
"""

from sqlalchemy import Index, Numeric, Table, UniqueConstraint, text
from sqlalchemy.dialects import sqlite
from sqlalchemy.schema import CreateIndex, CreateTable
from sqlmodel import Field, SQLModel

_CLUSTERED = {"sqlite_with_rowid": False}


class EventRow(SQLModel, table=True):
    __tablename__ = "events"
    __table_args__ = (UniqueConstraint("stream", "version"),)

    seq: int = Field(primary_key=True)
    stream: str
    version: int
    at: int
    type: str
    format: int
    actor: str
    data: str


class SubmissionRow(SQLModel, table=True):
    __tablename__ = "submissions"
    __table_args__ = (
        Index("submissions_by_key", "user", "key", unique=True, sqlite_where=text("key IS NOT NULL")),
        Index("submissions_adopted", "adopted_uid", unique=True, sqlite_where=text("adopted_uid IS NOT NULL")),
    )

    number: int = Field(primary_key=True)
    uid: str
    user: str
    key: str | None
    adopted_uid: str | None
    # JSON: the numbers of the jobs that it depends on, 0 standing for `singleton`.
    depends_on: str | None


class JobRow(SQLModel, table=True):
    __tablename__ = "jobs"
    __table_args__ = (
        Index("jobs_by_user", "user", "number", "task", "state", "ended_at"),
        Index("jobs_by_end", "ended_at", "state", "user"),
        Index("jobs_by_phase", "phase", "number", "task", "version", sqlite_where=text("phase IS NOT NULL")),
        Index("jobs_due", "due_at", sqlite_where=text("due_at IS NOT NULL")),
        Index("jobs_queue", "lane", "rank", "number", "task", sqlite_where=text("lane IS NOT NULL")),
        _CLUSTERED,
    )

    number: int = Field(primary_key=True)
    task: int = Field(primary_key=True)
    version: int
    state: str
    user: str
    ended_at: int | None
    submitted_at: int
    changed_at: int
    started_at: int | None
    # The running time of the attempts that have ended, and the start of the one that has not.
    elapsed: int
    running_since: int | None
    time_limit: int | None
    name: str
    account: str | None
    backend: str
    image: str | None
    labels: str
    reason: str | None
    exit_code: int | None
    attempt_count: int
    nodes: int
    cpus: float | None = Field(sa_type=Numeric)
    mem: int | None
    gpus: int
    node_names: str
    # What the reconciler needs: what comes next, when, and the job's place in the queue.
    phase: str | None
    due_at: int | None
    lane: str | None
    rank: int
    message: str | None
    result: str | None


class AttemptRow(SQLModel, table=True):
    __tablename__ = "attempts"
    __table_args__ = (
        Index("attempts_by_end", "ended_at", "started_at", "user", "cpus", "mem", "gpus", "failed", "waited"),
        Index("attempts_by_wait", "user", "waited", "ended_at", sqlite_where=text("waited IS NOT NULL")),
        _CLUSTERED,
    )

    number: int = Field(primary_key=True)
    task: int = Field(primary_key=True)
    attempt: int = Field(primary_key=True)
    user: str
    started_at: int | None
    ended_at: int | None
    waited: int | None
    failed: bool
    # For all its pods together.
    cpus: float = Field(sa_type=Numeric)
    mem: int
    gpus: int
    # JSON: its outcome, pods and gaps in its logs.
    detail: str


class DailyUsageRow(SQLModel, table=True):
    """Totals of the jobs and attempts that ended on one UTC day, which make a year's report quick."""

    __tablename__ = "daily_usage"
    __table_args__ = (Index("daily_usage_by_longest", "longest"), _CLUSTERED)

    user: str = Field(primary_key=True)
    day: int = Field(primary_key=True)
    jobs: int
    succeeded: int
    failed: int
    attempts: int
    longest: int
    run_time: int
    failed_time: int
    cpu_time: float
    mem_time: float
    gpu_time: float


EVENTS, SUBMISSIONS, JOBS, ATTEMPTS, DAILY_USAGE = (
    SQLModel.metadata.tables[name] for name in ("events", "submissions", "jobs", "attempts", "daily_usage")
)
PROJECTIONS = (SUBMISSIONS, JOBS, ATTEMPTS, DAILY_USAGE)

_APPEND_ONLY = [
    f"CREATE TRIGGER events_no_{verb.lower()} BEFORE {verb} ON events\n"
    "BEGIN SELECT RAISE(ABORT, 'the event log is append-only'); END"
    for verb in ("UPDATE", "DELETE")
]
# These keep `daily_usage` up to date. Each change replaces a job's or an attempt's whole row, so they compare the new
# row with the old one, in order to count it only once.
_ROLL_UP = [
    """CREATE TRIGGER jobs_roll_up BEFORE INSERT ON jobs
WHEN NEW.ended_at IS NOT NULL
    AND NOT EXISTS (SELECT 1 FROM jobs WHERE number = NEW.number AND task = NEW.task AND +ended_at IS NOT NULL)
BEGIN
    INSERT INTO daily_usage VALUES (
        NEW.user, NEW.ended_at / 86400000, 1, NEW.state = 'SUCCEEDED', NEW.state IN ('FAILED', 'TIMEOUT'),
        0, 0, 0, 0, 0, 0, 0
    ) ON CONFLICT (user, day) DO UPDATE SET
        jobs = jobs + 1, succeeded = succeeded + excluded.succeeded, failed = failed + excluded.failed;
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


def table_statements(table: Table) -> list[str]:
    """The SQL that creates a table and its indexes."""
    indexes = sorted(table.indexes, key=lambda index: str(index.name))
    elements: list[CreateTable | CreateIndex] = [CreateTable(table), *map(CreateIndex, indexes)]
    texts = (str(element.compile(dialect=sqlite.dialect())).strip() for element in elements)
    return ["\n".join(line.rstrip() for line in statement.expandtabs(4).splitlines()) for statement in texts]


def schema_statements() -> list[str]:
    """The SQL that creates an empty store."""
    tables = [statement for table in (EVENTS, *PROJECTIONS) for statement in table_statements(table)]
    return tables + _APPEND_ONLY + _ROLL_UP
