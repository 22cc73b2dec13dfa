-- Store format 4. Written by scripts/write-schema.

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
    result VARCHAR, total_gpus INTEGER,
    PRIMARY KEY (number, task)
)
 WITHOUT ROWID;

CREATE INDEX jobs_by_account ON jobs (account, ended_at, state) WHERE ended_at IS NOT NULL;

CREATE INDEX jobs_by_end ON jobs (ended_at, state, user);

CREATE INDEX jobs_by_phase ON jobs (phase, number, task, version) WHERE phase IS NOT NULL;

CREATE INDEX jobs_by_user ON jobs (user, number, task, state, ended_at);

CREATE INDEX jobs_due ON jobs (due_at) WHERE due_at IS NOT NULL;

CREATE INDEX jobs_long_lived ON jobs (changed_at, submitted_at) WHERE changed_at - submitted_at > 86400000;

CREATE INDEX jobs_outdated ON jobs (number) WHERE total_gpus IS NULL;

CREATE INDEX jobs_queue ON jobs (lane, rank, number, task) WHERE lane IS NOT NULL;

CREATE INDEX jobs_requeued ON jobs (number, phase, started_at) WHERE phase != 'live' AND started_at > 0;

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
    detail VARCHAR NOT NULL, gpu_type VARCHAR,
    PRIMARY KEY (number, task, attempt)
)
 WITHOUT ROWID;

CREATE INDEX attempts_by_end ON attempts (ended_at, started_at, user, cpus, mem, gpus, failed, waited);

CREATE INDEX attempts_by_gpu_type ON attempts (gpu_type, ended_at, started_at, user, gpus) WHERE gpu_type IS NOT NULL;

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

CREATE TABLE daily_submissions (
    day INTEGER NOT NULL,
    first_number INTEGER NOT NULL,
    last_number INTEGER NOT NULL,
    PRIMARY KEY (day)
);

CREATE TABLE task_totals (
    number INTEGER NOT NULL,
    stage VARCHAR NOT NULL,
    state VARCHAR NOT NULL,
    tasks INTEGER NOT NULL,
    attempts INTEGER NOT NULL,
    elapsed INTEGER NOT NULL,
    first_task INTEGER,
    first_start INTEGER,
    first_end INTEGER,
    last_end INTEGER,
    PRIMARY KEY (number, stage)
)
 WITHOUT ROWID;

CREATE TABLE account_attempts (
    account VARCHAR NOT NULL,
    ended_at INTEGER NOT NULL,
    number INTEGER NOT NULL,
    task INTEGER NOT NULL,
    attempt INTEGER NOT NULL,
    started_at INTEGER NOT NULL,
    span INTEGER NOT NULL,
    waited INTEGER,
    failed BOOLEAN NOT NULL,
    cpus NUMERIC NOT NULL,
    mem INTEGER NOT NULL,
    gpus INTEGER NOT NULL,
    PRIMARY KEY (account, ended_at, number, task, attempt)
)
 WITHOUT ROWID;

CREATE TABLE node_attempts (
    node VARCHAR NOT NULL,
    ended_at INTEGER NOT NULL,
    number INTEGER NOT NULL,
    task INTEGER NOT NULL,
    attempt INTEGER NOT NULL,
    started_at INTEGER,
    span NUMERIC,
    waited INTEGER,
    failed BOOLEAN NOT NULL,
    cpus NUMERIC NOT NULL,
    mem INTEGER NOT NULL,
    gpus INTEGER NOT NULL,
    succeeded BOOLEAN NOT NULL,
    failed_here BOOLEAN NOT NULL,
    PRIMARY KEY (node, ended_at, number, task, attempt)
)
 WITHOUT ROWID;

CREATE TABLE measured_attempts (
    last_at INTEGER NOT NULL,
    number INTEGER NOT NULL,
    task INTEGER NOT NULL,
    attempt INTEGER NOT NULL,
    node VARCHAR NOT NULL,
    started_at INTEGER NOT NULL,
    user VARCHAR NOT NULL,
    account VARCHAR NOT NULL,
    cpu_used FLOAT NOT NULL,
    cpu_requested FLOAT NOT NULL,
    mem_used FLOAT NOT NULL,
    mem_requested FLOAT NOT NULL,
    gpu_measured FLOAT NOT NULL,
    gpu_busy FLOAT NOT NULL,
    gpu_idle FLOAT NOT NULL,
    PRIMARY KEY (last_at, number, task, attempt, node)
)
 WITHOUT ROWID;

CREATE TABLE measured_totals (
    dimension VARCHAR NOT NULL,
    name VARCHAR NOT NULL,
    start INTEGER NOT NULL,
    cpu_used FLOAT NOT NULL,
    cpu_requested FLOAT NOT NULL,
    mem_used FLOAT NOT NULL,
    mem_requested FLOAT NOT NULL,
    gpu_measured FLOAT NOT NULL,
    gpu_busy FLOAT NOT NULL,
    gpu_idle FLOAT NOT NULL,
    PRIMARY KEY (dimension, name, start)
)
 WITHOUT ROWID;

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

CREATE TRIGGER jobs_roll_up_update AFTER UPDATE OF ended_at ON jobs
WHEN NEW.ended_at IS NOT NULL AND OLD.ended_at IS NULL
BEGIN
    INSERT INTO daily_usage VALUES (
        NEW.user, NEW.ended_at / 86400000, 1, NEW.state = 'SUCCEEDED', NEW.state IN ('FAILED', 'TIMEOUT'),
        0, 0, 0, 0, 0, 0, 0
    ) ON CONFLICT (user, day) DO UPDATE SET
        jobs = jobs + 1, succeeded = succeeded + excluded.succeeded, failed = failed + excluded.failed;
END;

CREATE TRIGGER attempts_not_failed BEFORE INSERT ON attempts
WHEN NOT NEW.failed AND NEW.ended_at > NEW.started_at
    AND (SELECT failed FROM attempts a WHERE a.number = NEW.number AND a.task = NEW.task AND a.attempt = NEW.attempt)
BEGIN
    UPDATE daily_usage SET failed_time = failed_time - (NEW.ended_at - NEW.started_at)
    WHERE user = NEW.user AND day = NEW.ended_at / 86400000;
END;

CREATE TRIGGER submissions_roll_up AFTER INSERT ON submissions
BEGIN
    INSERT INTO daily_submissions SELECT at / 86400000, NEW.number, NEW.number
    FROM events WHERE stream = 'job/' || NEW.number AND version = 1
    ON CONFLICT (day) DO UPDATE SET
        first_number = min(first_number, NEW.number), last_number = max(last_number, NEW.number);
END;

CREATE TRIGGER tasks_roll_up BEFORE INSERT ON jobs
WHEN NEW.task >= 0
BEGIN
    INSERT INTO task_totals SELECT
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
        first_end = min(first_end, NEW.ended_at), last_end = max(last_end, NEW.ended_at);
    INSERT INTO task_totals SELECT
        number, coalesce(phase, state), state, -1, -attempt_count, -elapsed, NULL, NULL, NULL, NULL
    FROM jobs WHERE number = NEW.number AND task = NEW.task AND +phase IS NOT 'live'
    ON CONFLICT (number, stage) DO UPDATE SET
        tasks = tasks - 1, attempts = attempts + excluded.attempts, elapsed = elapsed + excluded.elapsed;
END;

CREATE TRIGGER tasks_roll_up_update AFTER UPDATE ON jobs
WHEN NEW.task >= 0
BEGIN
    INSERT INTO task_totals SELECT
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
        first_end = min(first_end, NEW.ended_at), last_end = max(last_end, NEW.ended_at);
    UPDATE task_totals SET tasks = tasks - 1, attempts = attempts - OLD.attempt_count, elapsed = elapsed - OLD.elapsed
    WHERE number = OLD.number AND stage = coalesce(OLD.phase, OLD.state);
END;

CREATE TRIGGER task_totals_empty AFTER UPDATE OF tasks ON task_totals
WHEN NEW.tasks = 0
BEGIN
    DELETE FROM task_totals WHERE number = NEW.number AND stage = NEW.stage;
END;

CREATE TRIGGER attempts_copy BEFORE INSERT ON attempts
WHEN coalesce(
    (
        SELECT coalesce(ended_at, NEW.ended_at) IS NOT NULL
            AND (ended_at, started_at, waited, failed, cpus, mem, gpus, detail)
            IS NOT (NEW.ended_at, NEW.started_at, NEW.waited, NEW.failed, NEW.cpus, NEW.mem, NEW.gpus, NEW.detail)
        FROM attempts a WHERE a.number = NEW.number AND a.task = NEW.task AND a.attempt = NEW.attempt
    ),
    NEW.ended_at IS NOT NULL
)
BEGIN
    UPDATE daily_usage SET (cpu_time, mem_time, gpu_time) = (
        SELECT cpu_time + 1.0 * (ended_at - started_at) * (NEW.cpus - cpus),
            mem_time + 1.0 * (ended_at - started_at) * (NEW.mem - mem),
            gpu_time + 1.0 * (ended_at - started_at) * (NEW.gpus - gpus)
        FROM attempts a WHERE a.number = NEW.number AND a.task = NEW.task AND a.attempt = NEW.attempt
    ) WHERE user = NEW.user AND day = NEW.ended_at / 86400000 AND (
        SELECT (started_at, ended_at) = (NEW.started_at, NEW.ended_at)
            AND (cpus, mem, gpus) != (NEW.cpus, NEW.mem, NEW.gpus)
        FROM attempts a WHERE a.number = NEW.number AND a.task = NEW.task AND a.attempt = NEW.attempt
    );
    DELETE FROM account_attempts
    WHERE ended_at = (SELECT ended_at FROM attempts a WHERE a.number = NEW.number AND a.task = NEW.task AND a.attempt = NEW.attempt)
        AND account = coalesce((SELECT account FROM jobs WHERE number = NEW.number LIMIT 1), '')
        AND number = NEW.number AND task = NEW.task AND attempt = NEW.attempt;
    DELETE FROM node_attempts
    WHERE ended_at = (SELECT ended_at FROM attempts a WHERE a.number = NEW.number AND a.task = NEW.task AND a.attempt = NEW.attempt)
        AND node IN (
            SELECT json_extract(value, '$.node') FROM json_each(
                (SELECT detail FROM attempts a WHERE a.number = NEW.number AND a.task = NEW.task AND a.attempt = NEW.attempt), '$.pods'
            )
        ) AND number = NEW.number AND task = NEW.task AND attempt = NEW.attempt;
    INSERT OR REPLACE INTO account_attempts SELECT
        coalesce((SELECT account FROM jobs WHERE number = NEW.number LIMIT 1), ''),
        NEW.ended_at, NEW.number, NEW.task, NEW.attempt, NEW.started_at, NEW.ended_at - NEW.started_at,
        NEW.waited, NEW.failed, NEW.cpus, NEW.mem, NEW.gpus
    WHERE NEW.ended_at IS NOT NULL AND NEW.started_at IS NOT NULL;
    INSERT OR REPLACE INTO node_attempts SELECT
        json_extract(pod.value, '$.node') AS node_name,
        NEW.ended_at, NEW.number, NEW.task, NEW.attempt, NEW.started_at,
        1.0 * (NEW.ended_at - NEW.started_at) * count(*) / json_array_length(NEW.detail, '$.pods'),
        NEW.waited, NEW.failed,
        coalesce(sum(1.0 * json_extract(pod.value, '$.held.cpus') * json_extract(pod.value, '$.held.span'))
            / (1.0 * (NEW.ended_at - NEW.started_at) * count(*) / json_array_length(NEW.detail, '$.pods')), NEW.cpus),
        coalesce(sum(1.0 * json_extract(pod.value, '$.held.mem') * json_extract(pod.value, '$.held.span'))
            / (1.0 * (NEW.ended_at - NEW.started_at) * count(*) / json_array_length(NEW.detail, '$.pods')), NEW.mem),
        coalesce(sum(1.0 * json_extract(pod.value, '$.held.gpus') * json_extract(pod.value, '$.held.span'))
            / (1.0 * (NEW.ended_at - NEW.started_at) * count(*) / json_array_length(NEW.detail, '$.pods')), NEW.gpus),
        json_extract(NEW.detail, '$.state') IS 'SUCCEEDED',
        NEW.failed AND coalesce(max(json_extract(pod.value, '$.name') = json_extract(NEW.detail, '$.pod')), 1)
    FROM json_each(NEW.detail, '$.pods') pod
    WHERE NEW.ended_at IS NOT NULL AND node_name IS NOT NULL GROUP BY node_name;
END;

CREATE TRIGGER attempts_measured_changed BEFORE INSERT ON attempts
WHEN EXISTS (
    SELECT 1 FROM attempts a WHERE a.number = NEW.number AND a.task = NEW.task AND a.attempt = NEW.attempt
        AND instr(a.detail, '"usage":[') AND (a.started_at, a.ended_at, json_extract(a.detail, '$.usage'))
        IS NOT (NEW.started_at, NEW.ended_at, json_extract(NEW.detail, '$.usage'))
)
BEGIN
    DELETE FROM measured_attempts WHERE last_at = (
        SELECT max(a.ended_at - 1, a.started_at)
        FROM attempts a WHERE a.number = NEW.number AND a.task = NEW.task AND a.attempt = NEW.attempt
    ) AND number = NEW.number AND task = NEW.task AND attempt = NEW.attempt;
    DELETE FROM measured_totals WHERE start / 86400000 * 86400000 = (
        SELECT max(a.ended_at - 1, a.started_at)
        FROM attempts a WHERE a.number = NEW.number AND a.task = NEW.task AND a.attempt = NEW.attempt
    ) / 86400000 * 86400000;
    INSERT INTO measured_totals SELECT
        dimension, CASE dimension WHEN 'user' THEN user WHEN 'account' THEN account WHEN 'node' THEN node ELSE '' END,
        last_at / step * step, total(cpu_used), total(cpu_requested), total(mem_used), total(mem_requested), total(gpu_measured), total(gpu_busy), total(gpu_idle)
    FROM measured_attempts CROSS JOIN (
        SELECT 'user' AS dimension, 86400000 AS step UNION ALL SELECT 'account' AS dimension, 86400000 AS step UNION ALL SELECT 'node' AS dimension, 86400000 AS step UNION ALL SELECT 'all' AS dimension, 3600000 AS step
    ) WHERE last_at >= (
        SELECT max(a.ended_at - 1, a.started_at)
        FROM attempts a WHERE a.number = NEW.number AND a.task = NEW.task AND a.attempt = NEW.attempt
    ) / 86400000 * 86400000 AND last_at < 86400000 + (
        SELECT max(a.ended_at - 1, a.started_at)
        FROM attempts a WHERE a.number = NEW.number AND a.task = NEW.task AND a.attempt = NEW.attempt
    ) / 86400000 * 86400000 GROUP BY 1, 2, 3;
END;

CREATE TRIGGER attempts_measured AFTER INSERT ON attempts
WHEN max(NEW.ended_at - 1, NEW.started_at) IS NOT NULL AND instr(NEW.detail, '"usage":[') AND NOT EXISTS (
    SELECT 1 FROM measured_attempts
    WHERE last_at = max(NEW.ended_at - 1, NEW.started_at) AND number = NEW.number AND task = NEW.task AND attempt = NEW.attempt
)
BEGIN
    INSERT INTO measured_attempts SELECT
        max(NEW.ended_at - 1, NEW.started_at) AS last_at, NEW.number, NEW.task, NEW.attempt,
        coalesce(json_extract(run.value, '$.node'), '') AS node, NEW.started_at, NEW.user AS user,
        coalesce((SELECT account FROM jobs WHERE number = NEW.number LIMIT 1), '') AS account,
        total(json_extract(run.value, '$.cpu_time') * (json_extract(run.value, '$.cpus_requested') > 0)) AS cpu_used,
        total(1.0 * json_extract(run.value, '$.cpus_requested') * json_extract(run.value, '$.cpu_span')) AS cpu_requested,
        total(1.0 * json_extract(run.value, '$.mem_peak') * (json_extract(run.value, '$.mem_requested') > 0)
            * max(coalesce(json_extract(run.value, '$.cpu_span'), 1), 1.0)) AS mem_used,
        total(1.0 * json_extract(run.value, '$.mem_requested') * (json_extract(run.value, '$.mem_peak') >= 0)
            * max(coalesce(json_extract(run.value, '$.cpu_span'), 1), 1.0)) AS mem_requested,
        total((SELECT total(json_extract(gpu.value, '$.measured')) FROM json_each(run.value, '$.gpus') gpu)) AS gpu_measured,
        total((SELECT total(json_extract(gpu.value, '$.busy')) FROM json_each(run.value, '$.gpus') gpu)) AS gpu_busy,
        total((SELECT total(json_extract(gpu.value, '$.idle')) FROM json_each(run.value, '$.gpus') gpu)) AS gpu_idle
    FROM json_each(NEW.detail, '$.usage') run WHERE 1
    GROUP BY 2, 3, 4, 5 HAVING cpu_requested + mem_requested + gpu_measured > 0;
    INSERT INTO measured_totals SELECT
        dimension, CASE dimension WHEN 'user' THEN user WHEN 'account' THEN account WHEN 'node' THEN node ELSE '' END,
        last_at / step * step, total(cpu_used), total(cpu_requested), total(mem_used), total(mem_requested), total(gpu_measured), total(gpu_busy), total(gpu_idle)
    FROM measured_attempts CROSS JOIN (
        SELECT 'user' AS dimension, 86400000 AS step UNION ALL SELECT 'account' AS dimension, 86400000 AS step UNION ALL SELECT 'node' AS dimension, 86400000 AS step UNION ALL SELECT 'all' AS dimension, 3600000 AS step
    ) WHERE last_at = max(NEW.ended_at - 1, NEW.started_at) AND number = NEW.number AND task = NEW.task AND attempt = NEW.attempt GROUP BY 1, 2, 3
    ON CONFLICT (dimension, name, start) DO UPDATE SET
        cpu_used = cpu_used + excluded.cpu_used,
        cpu_requested = cpu_requested + excluded.cpu_requested,
        mem_used = mem_used + excluded.mem_used,
        mem_requested = mem_requested + excluded.mem_requested,
        gpu_measured = gpu_measured + excluded.gpu_measured,
        gpu_busy = gpu_busy + excluded.gpu_busy,
        gpu_idle = gpu_idle + excluded.gpu_idle;
END;
