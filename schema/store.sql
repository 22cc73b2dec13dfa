-- Store format 1. Written by scripts/write-schema.

CREATE TABLE events (
    seq INTEGER NOT NULL,
    stream VARCHAR NOT NULL,
    version INTEGER NOT NULL,
    at INTEGER NOT NULL,
    type VARCHAR NOT NULL,
    format INTEGER NOT NULL,
    actor VARCHAR NOT NULL,
    data VARCHAR NOT NULL,
    PRIMARY KEY (seq),
    UNIQUE (stream, version)
);

CREATE TABLE submissions (
    number INTEGER NOT NULL,
    uid VARCHAR NOT NULL,
    user VARCHAR NOT NULL,
    "key" VARCHAR,
    adopted_uid VARCHAR,
    depends_on VARCHAR,
    PRIMARY KEY (number)
);

CREATE UNIQUE INDEX submissions_adopted ON submissions (adopted_uid) WHERE adopted_uid IS NOT NULL;

CREATE UNIQUE INDEX submissions_by_key ON submissions (user, "key") WHERE key IS NOT NULL;

CREATE TABLE jobs (
    number INTEGER NOT NULL,
    task INTEGER NOT NULL,
    version INTEGER NOT NULL,
    state VARCHAR NOT NULL,
    user VARCHAR NOT NULL,
    ended_at INTEGER,
    submitted_at INTEGER NOT NULL,
    changed_at INTEGER NOT NULL,
    started_at INTEGER,
    elapsed INTEGER NOT NULL,
    running_since INTEGER,
    time_limit INTEGER,
    name VARCHAR NOT NULL,
    account VARCHAR,
    backend VARCHAR NOT NULL,
    image VARCHAR,
    labels VARCHAR NOT NULL,
    reason VARCHAR,
    exit_code INTEGER,
    attempt_count INTEGER NOT NULL,
    nodes INTEGER NOT NULL,
    cpus NUMERIC,
    mem INTEGER,
    gpus INTEGER NOT NULL,
    node_names VARCHAR NOT NULL,
    phase VARCHAR,
    due_at INTEGER,
    lane VARCHAR,
    rank INTEGER NOT NULL,
    message VARCHAR,
    result VARCHAR,
    PRIMARY KEY (number, task)
)
 WITHOUT ROWID;

CREATE INDEX jobs_by_end ON jobs (ended_at, state, user);

CREATE INDEX jobs_by_phase ON jobs (phase, number, task, version) WHERE phase IS NOT NULL;

CREATE INDEX jobs_by_user ON jobs (user, number, task, state, ended_at);

CREATE INDEX jobs_due ON jobs (due_at) WHERE due_at IS NOT NULL;

CREATE INDEX jobs_queue ON jobs (lane, rank, number, task) WHERE lane IS NOT NULL;

CREATE TABLE attempts (
    number INTEGER NOT NULL,
    task INTEGER NOT NULL,
    attempt INTEGER NOT NULL,
    user VARCHAR NOT NULL,
    started_at INTEGER,
    ended_at INTEGER,
    waited INTEGER,
    failed BOOLEAN NOT NULL,
    cpus NUMERIC NOT NULL,
    mem INTEGER NOT NULL,
    gpus INTEGER NOT NULL,
    detail VARCHAR NOT NULL,
    PRIMARY KEY (number, task, attempt)
)
 WITHOUT ROWID;

CREATE INDEX attempts_by_end ON attempts (ended_at, started_at, user, cpus, mem, gpus, failed, waited);

CREATE INDEX attempts_by_wait ON attempts (user, waited, ended_at) WHERE waited IS NOT NULL;

CREATE TABLE daily_usage (
    user VARCHAR NOT NULL,
    day INTEGER NOT NULL,
    jobs INTEGER NOT NULL,
    succeeded INTEGER NOT NULL,
    failed INTEGER NOT NULL,
    attempts INTEGER NOT NULL,
    longest INTEGER NOT NULL,
    run_time INTEGER NOT NULL,
    failed_time INTEGER NOT NULL,
    cpu_time FLOAT NOT NULL,
    mem_time FLOAT NOT NULL,
    gpu_time FLOAT NOT NULL,
    PRIMARY KEY (user, day)
)
 WITHOUT ROWID;

CREATE INDEX daily_usage_by_longest ON daily_usage (longest);

CREATE TRIGGER events_no_update BEFORE UPDATE ON events
BEGIN SELECT RAISE(ABORT, 'the event log is append-only'); END;

CREATE TRIGGER events_no_delete BEFORE DELETE ON events
BEGIN SELECT RAISE(ABORT, 'the event log is append-only'); END;

CREATE TRIGGER jobs_roll_up BEFORE INSERT ON jobs
WHEN NEW.ended_at IS NOT NULL
    AND NOT EXISTS (SELECT 1 FROM jobs WHERE number = NEW.number AND task = NEW.task AND +ended_at IS NOT NULL)
BEGIN
    INSERT INTO daily_usage VALUES (
        NEW.user, NEW.ended_at / 86400000, 1, NEW.state = 'SUCCEEDED', NEW.state IN ('FAILED', 'TIMEOUT'),
        0, 0, 0, 0, 0, 0, 0
    ) ON CONFLICT (user, day) DO UPDATE SET
        jobs = jobs + 1, succeeded = succeeded + excluded.succeeded, failed = failed + excluded.failed;
END;

CREATE TRIGGER attempts_roll_up BEFORE INSERT ON attempts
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
END;
