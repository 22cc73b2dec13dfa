"""What an attempt's containers put out: their logs, their result, and how lately they have printed."""

from contextlib import suppress
from dataclasses import replace

from jobtracker.backends.contract import BlockedError, describe_logs
from jobtracker.backends.kubernetes.connection import exec
from jobtracker.backends.kubernetes.connection.api import Api, ApiError
from jobtracker.backends.kubernetes.logs.copier import LogCopier, Source
from jobtracker.backends.kubernetes.observing.cache import GONE
from jobtracker.backends.kubernetes.observing.pods import is_over, sidecars, statuses
from jobtracker.backends.kubernetes.rendering import inside
from jobtracker.domain.facts import ContainerRun, LogReport, Pod, PodState
from jobtracker.domain.job import Job
from jobtracker.domain.json import Json
from jobtracker.domain.podspec import container_named
from jobtracker.domain.states import Reason
from jobtracker.domain.units import SECOND, Millis
from jobtracker.files.archive import Log
from jobtracker.files.home import Home, clock, replace_file

# The raw pods that the cluster still shows, by name.
Present = dict[str, Json]

# The kubelet keeps the end of a termination message, and then the start of that if the pod's are too long together.
_MESSAGE_BYTES, _POD_MESSAGE_BYTES = 4096, 12 * 1024
_MOST_TOLD = 20
_TO_REACH_THE_LOG = 3 * SECOND


class Output:
    def __init__(self, api: Api, home: Home, log_cap: int) -> None:
        self._api, self._home = api, home
        self._copier = LogCopier(api, log_cap)
        # By job: when its logs were last written by this machine's clock, and by the cluster's.
        self._written_at: dict[str, tuple[Millis, Millis]] = {}

    def keep_up(self, job: Job, present: Present, *, follow: bool) -> None:
        for source in self._sources(job, present):
            self._copier.keep_up(source, follow=follow)

    def read(self, job: Job, present: Present) -> LogReport:
        attempt = job.attempt
        hidden = LogReport() if attempt.outcome else self._flush(job, present)
        readings = {source: self._copier.read(source) for source in self._sources(job, present)}
        lost = [f"{source.pod}/{source.container}: {found.lost}" for source, found in readings.items() if found.lost]
        unread = not attempt.pods and attempt.outcome is not None and attempt.outcome.exit_code is not None
        lost += ["its pod was deleted before the log was read"] * unread
        lost += [f"{pod.name}: deleted as it was starting, so it may have run unseen" for pod in _unseen(job, present)]
        unreadable = [f"{source.pod}: {found.unreadable}" for source, found in readings.items() if found.unreadable]
        report = describe_logs(self._home, job)
        report = replace(
            report,
            lost=(*report.lost, *lost)[:_MOST_TOLD],
            unreadable=(*unreadable, *hidden.unreadable)[:_MOST_TOLD],
            unflushed=hidden.unflushed,
            end_cut=unread or report.end_cut,
        )
        if not attempt.outcome or not (chief := job.chief) or not (run := chief.main_run) or not run.started_at:
            return report
        log = self._log(job, chief, run)
        found = next(found for source, found in readings.items() if source.log.name == log.name)
        ended_first = attempt.stop is not None and not job.spec.is_gang and log.path("exited").exists()
        report = replace(report, end_cut=report.end_cut or found.cut, ended_first=ended_first)
        return _with_result(report, job, log, present.get(chief.name), chief)

    def last_output_at(self, job: Job, present: Present, now: Millis) -> Millis:
        """By the cluster's clock. Silence counts only while a container of the job's own is running."""
        working = [run.started_at or 0 for _, run in _working(job, present)]
        if not working:
            return now
        written_at = max((source.log.last_written_at() or 0 for source in self._sources(job, present)), default=0)
        if self._written_at.get(job.key, (None,))[0] != written_at:
            self._written_at[job.key] = written_at, min(written_at + now - clock(), now)
        # An unfinished line shows only at the wrapper's next tick.
        return max(*working, self._written_at[job.key][1]) + inside.tick_interval(job.spec.stall or 0)

    def forget(self, job: Job) -> None:
        self._copier.forget(job.key)
        self._written_at.pop(job.key, None)

    def close(self) -> None:
        self._copier.close()

    def _log(self, job: Job, pod: Pod, run: ContainerRun) -> Log:
        return Log(self._home, job.key, job.attempt.number, pod.name, run.name, run.run)

    def _sources(self, job: Job, present: Present) -> list[Source]:
        sources = []
        for pod in job.attempt.pods:
            raw = present.get(pod.name)
            gone = raw is None or GONE in raw or (pod.state is PodState.ENDED and not is_over(raw))
            doomed = gone or "deletionTimestamp" in (raw or {})["metadata"]
            current = {status["name"]: status.get("restartCount", 0) for status in statuses(raw or {})}
            for run in pod.containers:
                if run.started_at is None:
                    continue
                age = current.get(run.name, run.run) - run.run
                ended = run.exit_code is not None or job.attempt.outcome is not None
                wrapped = raw is not None and inside.wrapper_shell(raw, run.name) is not None
                source = Source(self._log(job, pod, run), pod.name, run.name, ended, age == 1, doomed, gone or age > 1)
                # Only a kill ends the wrapper early.
                closed = wrapped and run.exit_code is not None and run.exit_code <= 128
                sources.append(source._replace(started_at=run.started_at, wrapped=wrapped, closed_by_wrapper=closed))
        return sources

    def _flush(self, job: Job, present: Present) -> LogReport:
        """Before work is called silent, bring out the unfinished lines of the containers that have no wrapper."""
        problem, waiting = None, []
        for pod, run in _working(job, present):
            if inside.wrapper_shell(present[pod.name], run.name):
                continue
            # A line takes a moment to reach the log. The file tells a later read, or pass, that it has had that time.
            log = self._log(job, pod, run)
            flushed, before = log.path("flushed"), f"{log.last_written_at()} "
            found = flushed.read_text(errors="replace") if flushed.exists() else ""
            if not found.startswith(before):
                try:
                    found = before + self._flush_one(pod, run)
                except (ApiError, BlockedError) as error:
                    return LogReport(unreadable=(str(error),))
                log.folder.mkdir(parents=True, exist_ok=True)
                replace_file(flushed, found.encode())
            elif abs(clock() - flushed.stat().st_mtime * SECOND) >= _TO_REACH_THE_LOG:
                problem = problem or found.removeprefix(before) or None
                continue
            waiting.append(f"{pod.name}: an unfinished line may be on its way")
        return LogReport(unreadable=tuple(waiting), unflushed=problem)

    def _flush_one(self, pod: Pod, run: ContainerRun) -> str:
        """Returns why it cannot be done, or nothing."""
        try:
            done = exec.run(self._api, pod.name, run.name, inside.FLUSH)
        except ApiError as error:
            if error.can_pass:
                raise
            return "seeing an unfinished one needs the permission pods/exec, and a way for WebSockets"
        return "" if done.output else "an unfinished one cannot be seen in an image with no shell"


def _working(job: Job, present: Present) -> list[tuple[Pod, ContainerRun]]:
    return [
        (pod, run)
        for pod in job.attempt.pods
        if pod.state is PodState.RUNNING and pod.name in present
        for run in pod.containers
        if run.started_at and run.exit_code is None
        if not inside.is_own(run.name) and run.name not in sidecars(present[pod.name])
    ]


def _unseen(job: Job, present: Present) -> list[Pod]:
    """The kubelet may start a container that it has been told to delete, and then reports neither it nor its log."""
    attempt, outcome = job.attempt, job.attempt.outcome
    if outcome is None or outcome.no_shell or attempt.stuck_on or outcome.reason == Reason.IMAGE_PULL:
        return []
    undeleted = {
        name for name, raw in present.items() if GONE not in raw and "deletionTimestamp" not in raw["metadata"]
    }
    return [pod for pod in attempt.pods if pod.node and not pod.containers and pod.name not in undeleted]


def _with_result(report: LogReport, job: Job, log: Log, raw: Json | None, chief: Pod) -> LogReport:
    """A long result comes through the log, from the wrapper, and a short one as the termination message."""
    with suppress(FileNotFoundError):
        if whole := log.path("result").read_bytes():
            return replace(report, result_file=whole)
    if raw is None:
        return report
    status = next((status for status in statuses(raw) if status["name"] == chief.main), {})
    ended = status.get("state", {}).get("terminated", {})
    message = str(ended.get("message", "")).encode(errors="replace")
    if message.startswith(inside.NOT_FOUND.encode()):
        return report
    # The termination message of a job that was not written for it is often prose, or a copy of the log.
    policy = container_named(raw["spec"], chief.main).get("terminationMessagePolicy", "File")
    may_be_prose = job.spec.manifest is not None or job.spec.result is not None or policy != "File"
    if len(message) >= min(_MESSAGE_BYTES, _POD_MESSAGE_BYTES // len(statuses(raw) or "1")):
        if may_be_prose and not (message.lstrip().startswith(b"{") or message.rstrip().endswith(b"}")):
            return report
        wrapped = inside.wrapper_shell(raw, chief.main)
        cause = (
            "its whole copy did not reach the log" if wrapped else "more needs a command, and sh or cluster.tools_image"
        )
        return replace(report, result_cut=f"Kubernetes kept {len(message):,} bytes of the result file; {cause}")
    return report if may_be_prose and not message.lstrip().startswith(b"{") else replace(report, result_file=message)
