"""The store's tables. `events` is the truth; each of the others can be rebuilt from it.

Times and durations are in milliseconds. A change here needs a step in `migrations.py`.
"""

from sqlalchemy import Index, Integer, Numeric, Table, UniqueConstraint, text
from sqlalchemy.dialects import sqlite
from sqlalchemy.schema import CreateIndex, CreateTable
from sqlmodel import Field, SQLModel

from jobtracker.domain.units import DAY
from jobtracker.store.measured import MEASURED_TRIGGERS
from jobtracker.store.triggers import TRIGGERS

_CLUSTERED = {"sqlite_with_rowid": False}
# Those that a migration adds with ALTER TABLE.
ADDED_COLUMNS = (("jobs", "total_gpus INTEGER"), ("attempts", "gpu_type VARCHAR"))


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
        Index("jobs_by_account", "account", "ended_at", "state", sqlite_where=text("ended_at IS NOT NULL")),
        Index("jobs_long_lived", "changed_at", "submitted_at", sqlite_where=text(f"changed_at - submitted_at > {DAY}")),
        Index(
            "jobs_requeued", "number", "phase", "started_at", sqlite_where=text("phase != 'live' AND started_at > 0")
        ),
        Index("jobs_by_phase", "phase", "number", "task", "version", sqlite_where=text("phase IS NOT NULL")),
        Index("jobs_due", "due_at", sqlite_where=text("due_at IS NOT NULL")),
        Index("jobs_queue", "lane", "rank", "number", "task", sqlite_where=text("lane IS NOT NULL")),
        Index("jobs_outdated", "number", sqlite_where=text("total_gpus IS NULL")),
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
    # For each pod of its largest role.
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
    # What all its pods ask for together. An earlier release leaves it null: see `outdated.py`.
    total_gpus: int | None


class AttemptRow(SQLModel, table=True):
    __tablename__ = "attempts"
    __table_args__ = (
        Index("attempts_by_end", "ended_at", "started_at", "user", "cpus", "mem", "gpus", "failed", "waited"),
        Index("attempts_by_wait", "user", "waited", "ended_at", sqlite_where=text("waited IS NOT NULL")),
        Index(
            "attempts_by_gpu_type",
            *("gpu_type", "ended_at", "started_at", "user", "gpus"),
            sqlite_where=text("gpu_type IS NOT NULL"),
        ),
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
    # What all its pods held together, on average from its start to its end. See `mean_held`.
    cpus: float = Field(sa_type=Numeric)
    mem: int
    # SQLite keeps a fraction as it is, also in a column of integers.
    gpus: float = Field(sa_type=Integer)
    # JSON: its outcome, pods and gaps in its logs.
    detail: str
    gpu_type: str | None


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


class DailySubmissionsRow(SQLModel, table=True):
    """The numbers given out on each UTC day. The clock can be set back, so numbers are not in order of time."""

    __tablename__ = "daily_submissions"

    day: int = Field(primary_key=True)
    first_number: int
    last_number: int


class TaskTotalsRow(SQLModel, table=True):
    """Totals of an array's tasks that wait or have ended, so that a summary reads only the live ones."""

    __tablename__ = "task_totals"
    __table_args__ = (_CLUSTERED,)

    number: int = Field(primary_key=True)
    # The phase of tasks that wait, or the state of those that have ended.
    stage: str = Field(primary_key=True)
    state: str
    tasks: int
    attempts: int
    elapsed: int
    # Nothing can be taken out of a minimum, so tasks that wait have none of these.
    first_task: int | None
    first_start: int | None
    first_end: int | None
    last_end: int | None


class AccountAttemptRow(SQLModel, table=True):
    """The attempts that have run and ended, by account. A median cannot be had from totals, so each keeps a row."""

    __tablename__ = "account_attempts"
    __table_args__ = (_CLUSTERED,)

    # Empty for none.
    account: str = Field(primary_key=True)
    ended_at: int = Field(primary_key=True)
    number: int = Field(primary_key=True)
    task: int = Field(primary_key=True)
    attempt: int = Field(primary_key=True)
    started_at: int
    span: int
    waited: int | None
    failed: bool
    cpus: float = Field(sa_type=Numeric)
    mem: int
    gpus: float = Field(sa_type=Integer)


class NodeAttemptRow(SQLModel, table=True):
    """The attempts that have ended, once for each node on which they had pods."""

    __tablename__ = "node_attempts"
    __table_args__ = (_CLUSTERED,)

    node: str = Field(primary_key=True)
    ended_at: int = Field(primary_key=True)
    number: int = Field(primary_key=True)
    task: int = Field(primary_key=True)
    attempt: int = Field(primary_key=True)
    started_at: int | None
    # The running time, times this node's share of the pods.
    span: float | None = Field(sa_type=Numeric)
    waited: int | None
    failed: bool
    # Times `span`, these are what it used of this node.
    cpus: float = Field(sa_type=Numeric)
    mem: float = Field(sa_type=Integer)
    gpus: float = Field(sa_type=Integer)
    succeeded: bool
    # It failed, and either through a pod on this node or through none in particular.
    failed_here: bool


class MeasuredAttemptRow(SQLModel, table=True):
    """What the attempts that have ended were measured to use, once for each node on which anything was."""

    __tablename__ = "measured_attempts"
    __table_args__ = (_CLUSTERED,)

    # The last millisecond of its time. One that took no time has that in which it started.
    last_at: int = Field(primary_key=True)
    number: int = Field(primary_key=True)
    task: int = Field(primary_key=True)
    attempt: int = Field(primary_key=True)
    # It is empty for none, and so is `account`.
    node: str = Field(primary_key=True)
    started_at: int
    user: str
    account: str
    # As in `Used`.
    cpu_used: float
    cpu_requested: float
    mem_used: float
    mem_requested: float
    gpu_measured: float
    gpu_busy: float
    gpu_idle: float


class MeasuredTotalsRow(SQLModel, table=True):
    """Totals of the rows of `measured_attempts` whose `last_at` is in one UTC day or hour: see `measured.STEPS`."""

    __tablename__ = "measured_totals"
    __table_args__ = (_CLUSTERED,)

    dimension: str = Field(primary_key=True)
    name: str = Field(primary_key=True)
    start: int = Field(primary_key=True)
    cpu_used: float
    cpu_requested: float
    mem_used: float
    mem_requested: float
    gpu_measured: float
    gpu_busy: float
    gpu_idle: float


EVENTS, SUBMISSIONS, JOBS, ATTEMPTS, DAILY_USAGE = (
    SQLModel.metadata.tables[name] for name in ("events", "submissions", "jobs", "attempts", "daily_usage")
)
DAILY_SUBMISSIONS, TASK_TOTALS, ACCOUNT_ATTEMPTS, NODE_ATTEMPTS = (
    SQLModel.metadata.tables[name] for name in ("daily_submissions", "task_totals", "account_attempts", "node_attempts")
)
MEASURED_ATTEMPTS, MEASURED_TOTALS = (
    SQLModel.metadata.tables[name] for name in ("measured_attempts", "measured_totals")
)
PROJECTIONS = (
    SUBMISSIONS,
    JOBS,
    ATTEMPTS,
    DAILY_USAGE,
    DAILY_SUBMISSIONS,
    TASK_TOTALS,
    ACCOUNT_ATTEMPTS,
    NODE_ATTEMPTS,
    MEASURED_ATTEMPTS,
    MEASURED_TOTALS,
)


def table_statements(table: Table) -> list[str]:
    """The SQL that creates a table and its indexes."""
    indexes = sorted(table.indexes, key=lambda index: str(index.name))
    elements: list[CreateTable | CreateIndex] = [CreateTable(table), *map(CreateIndex, indexes)]
    texts = (str(element.compile(dialect=sqlite.dialect())).strip() for element in elements)
    statements = ["\n".join(line.rstrip() for line in statement.expandtabs(4).splitlines()) for statement in texts]
    # ALTER TABLE puts a column on the line of the one before it, and a new store is to equal a migrated one.
    for column in (column for name, column in ADDED_COLUMNS if name == table.name):
        statements[0] = statements[0].replace(f",\n    {column}", f", {column}")
    return statements


def schema_statements() -> list[str]:
    """The SQL that creates an empty store."""
    tables = [statement for table in (EVENTS, *PROJECTIONS) for statement in table_statements(table)]
    return tables + TRIGGERS + MEASURED_TRIGGERS
