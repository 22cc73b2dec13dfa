"""The output of an attempt's containers: their logs, their result, and when they last printed."""

from contextlib import suppress
from dataclasses import replace

from jobtracker.backends.contract import BlockedError, describe_logs
from jobtracker.backends.kubernetes.connection import exec
from jobtracker.backends.kubernetes.connection.api import Api, ApiError
from jobtracker.backends.kubernetes.logs import notes
from jobtracker.backends.kubernetes.logs.copier import LogCopier, Reading, Source
from jobtracker.backends.kubernetes.logs.transcript import OnAppeal
from jobtracker.backends.kubernetes.observing.cache import GONE, statuses
from jobtracker.backends.kubernetes.observing.pods import is_over, sidecars
from jobtracker.backends.kubernetes.rendering import scripts, wrapper
from jobtracker.domain.facts import ContainerRun, LogReport, Pod, PodState
from jobtracker.domain.job import Job
from jobtracker.domain.json import Json
from jobtracker.domain.last_words import last_words, log_lines
from jobtracker.domain.podspec import CODE_CONTAINER, container_named
from jobtracker.domain.states import Reason
from jobtracker.domain.units import SECOND, Millis
from jobtracker.files import disk
from jobtracker.files.archive import Log, job_folder
from jobtracker.files.home import Home, clock, replace_file
from jobtracker.files.removal import remove_logs

PodsByName = dict[str, Json]

# The kubelet's limits on a container's termination message, and on those of a pod together, which share it equally.
_MESSAGE_BYTES, _POD_MESSAGE_BYTES = 4096, 12 * 1024
_MOST_PROBLEMS = 20
# How long a flushed line is given to reach the log.
_FLUSH_DELAY = 3 * SECOND


class AttemptOutput:
    """Each method is about a job's latest attempt. `present` holds those of its pods that are in the cache."""

    def __init__(self, api: Api, home: Home, log_cap: int, on_appeal: OnAppeal = lambda _: None) -> None:
        self._api, self._home = api, home
        self._copier = LogCopier(api, log_cap, on_appeal)
        # By job: when its logs were last written, by this machine's clock and by the cluster's.
        self._written_at: dict[str, tuple[Millis, Millis]] = {}

    def keep_up(self, job: Job, present: PodsByName, *, follow: bool) -> None:
        """Keep each container's log flowing into the archive: with `follow` by a thread, and otherwise by one read."""
        for source in self._sources(job, present):
            self._copier.keep_up(source, follow=follow)

    def read(self, job: Job, present: PodsByName) -> LogReport:
        """Bring every log up to date. Once the attempt has an outcome, the report also has its result."""
        attempt = job.attempt
        if not attempt.outcome and not disk.logs_have_room(self._home):
            return LogReport(unreadable=("the disk has no room for its log",))
        flush = self._flush_unfinished_lines(job, present) if job.spec.stall and not attempt.outcome else LogReport()
        readings = {source: self._copier.read(source) for source in self._sources(job, present)}
        lost = [f"{source.pod}/{source.container}: {found.lost}" for source, found in readings.items() if found.lost]
        # Only its Job's status told of the pod.
        unread = not attempt.pods and attempt.outcome is not None and attempt.outcome.exit_code is not None
        if unread:
            lost.append("its pod was deleted before the log was read")
        for pod in _may_have_run_unseen(job, present):
            lost.append(f"{pod.name}: deleted as it was starting, so it may have run unseen")
        unreadable = [f"{source.pod}: {found.unreadable}" for source, found in readings.items() if found.unreadable]
        report = describe_logs(self._home, job)
        report = replace(
            report,
            lost=(*report.lost, *lost)[:_MOST_PROBLEMS],
            unreadable=tuple(unreadable[:_MOST_PROBLEMS]),
            flushing=flush.flushing,
            unflushed=flush.unflushed,
            end_cut=unread or report.end_cut,
        )
        report = _with_unarchived_end(report, job, readings)
        if not attempt.outcome or not (chief := job.chief) or not (run := chief.main_run) or not run.started_at:
            return report
        log = self._log(job, chief, run)
        found = next(found for source, found in readings.items() if source.log.name == log.name)
        unarchived = found.ending.notes if found.ending else {}
        exited = notes.EXITED in unarchived or log.path("exited").exists()
        if job.spec.is_gang:
            # Its pods may have been stopped while they only waited for their files to be collected.
            ranks = (pod.main_run and self._log(job, pod, pod.main_run) for pod in job.deciding_pods)
            exited = bool(job.spec.collect) and all(log and log.path("exited").exists() for log in ranks)
        ended_first = attempt.stop is not None and exited
        wants_requeue = self.wants_requeue(job) or (_may_requeue_itself(job) and notes.REQUEUE in unarchived)
        report = replace(
            report, end_cut=report.end_cut or found.cut, ended_first=ended_first, wants_requeue=wants_requeue
        )
        if whole := unarchived.get(notes.RESULT):
            return replace(report, result_file=whole)
        return _with_result(report, job, log, present.get(chief.name), chief)

    def wants_requeue(self, job: Job) -> bool:
        """Whether what has been read of its log says so."""
        if not _may_requeue_itself(job) or not (chief := job.chief) or not chief.main_run:
            return False
        return self._log(job, chief, chief.main_run).path("requeue").exists()

    def last_output_at(self, job: Job, present: PodsByName, now: Millis) -> Millis:
        """When the job last printed, by the cluster's clock. It is `now` unless one of its containers is running."""
        starts = [run.started_at or 0 for _, run in _running_containers(job, present)]
        if not starts:
            return now
        written_at = max((source.log.last_written_at() or 0 for source in self._sources(job, present)), default=0)
        known_write, by_cluster = self._written_at.get(job.key, (None, 0))
        if written_at != known_write:
            # Each write's time is converted once, so that a later jump of this machine's clock does not move it.
            by_cluster = min(written_at + now - clock(), now)
            self._written_at[job.key] = written_at, by_cluster
        # An unfinished line shows only at the wrapper's next tick.
        return max(*starts, by_cluster) + scripts.tick_interval(job.spec.stall or 0)

    def copy_owed(self, job: Job, present: PodsByName) -> bool:
        """Copy what a full disk has kept out of the archive. Returns False if the pods are still needed for that."""
        if not job.attempt.log_gaps:
            return True
        return all([self._copier.copy_owed(source) for source in self._sources(job, present)])  # noqa: C419

    def forget(self, job: Job) -> None:
        """Stop following its logs."""
        self._copier.forget(job.key)
        if job.redacted:
            # A log that was not read to its end in time has been followed until now, and may have been written again.
            remove_logs(job_folder(self._home, job.key))
        self._written_at.pop(job.key, None)

    def close(self) -> None:
        self._copier.close()

    def _log(self, job: Job, pod: Pod, run: ContainerRun) -> Log:
        return Log(self._home, job.key, job.attempt.number, pod.name, run.name, run.run)

    def _sources(self, job: Job, present: PodsByName) -> list[Source]:
        sources = []
        for pod in job.attempt.pods:
            raw = present.get(pod.name)
            gone = raw is None or GONE in raw or (pod.state is PodState.ENDED and not is_over(raw))
            being_deleted = gone or (raw is not None and "deletionTimestamp" in raw["metadata"])
            current_run = {status["name"]: status.get("restartCount", 0) for status in statuses(raw or {})}
            for run in pod.containers:
                if run.started_at is None or run.name == CODE_CONTAINER:
                    continue
                runs_since = current_run.get(run.name, run.run) - run.run
                wrapped = raw is not None and wrapper.wrapper_shell(raw, run.name) is not None
                source = Source(
                    self._log(job, pod, run),
                    pod.name,
                    run.name,
                    ended=run.exit_code is not None or job.attempt.outcome is not None,
                    previous=runs_since == 1,
                    being_deleted=being_deleted,
                    gone=gone or runs_since > 1,
                    started_at=run.started_at,
                    wrapped=wrapped,
                    # Only a signal ends the wrapper early.
                    closed_by_wrapper=wrapped and run.exit_code is not None and run.exit_code <= 128,
                    sampled=raw is not None and wrapper.takes_samples(raw, run.name),
                )
                sources.append(source)
        return sources

    def _flush_unfinished_lines(self, job: Job, present: PodsByName) -> LogReport:
        """Before work is judged stalled, make the containers that have no wrapper show their unfinished lines."""
        problem, flushing = None, False
        for pod, run in _running_containers(job, present):
            if wrapper.wrapper_shell(present[pod.name], run.name):
                continue
            log = self._log(job, pod, run)
            # This file tells later passes of the flush. It holds when the log was last written, a space, and why
            # the flush failed if it did. Its own time is that of the flush.
            record, last_written = log.path("flushed"), str(log.last_written_at())
            text = record.read_text(errors="replace") if record.exists() else ""
            flushed_after, _, failure = text.partition(" ")
            if flushed_after != last_written:
                try:
                    failure = self._flush_one(pod, run)
                except (ApiError, BlockedError):
                    return LogReport(flushing=True)
                log.folder.mkdir(parents=True, exist_ok=True)
                replace_file(record, f"{last_written} {failure}".encode())
            elif abs(clock() - record.stat().st_mtime * SECOND) >= _FLUSH_DELAY:
                problem = problem or failure or None
                continue
            flushing = True
        return LogReport(flushing=flushing, unflushed=problem)

    def _flush_one(self, pod: Pod, run: ContainerRun) -> str:
        """Returns why the container cannot be flushed, or nothing if it has been."""
        try:
            done = exec.run(self._api, pod.name, run.name, scripts.FLUSH)
        except ApiError as error:
            if error.is_transient:
                raise
            return "seeing an unfinished one needs the permission pods/exec, and a way for WebSockets"
        return "" if done.output else "an unfinished one cannot be seen in an image with no shell"


def _may_requeue_itself(job: Job) -> bool:
    return job.spec.batch is not None and job.spec.may_requeue


def _running_containers(job: Job, present: PodsByName) -> list[tuple[Pod, ContainerRun]]:
    """Those that do the job's work, which leaves out sidecars and the tracker's own."""
    return [
        (pod, run)
        for pod in job.attempt.pods
        if pod.state is PodState.RUNNING and pod.name in present
        for run in pod.containers
        if run.started_at and run.exit_code is None
        if not wrapper.is_trackers(run.name) and run.name not in sidecars(present[pod.name])
    ]


def _may_have_run_unseen(job: Job, present: PodsByName) -> list[Pod]:
    """The kubelet may start a container that it has been told to delete, and then reports neither it nor its log."""
    attempt, outcome = job.attempt, job.attempt.outcome
    # A pod that got its node after the stop was past whatever it had waited for.
    was_stuck = attempt.stuck_on and not (attempt.stop and (attempt.placed_at or 0) > attempt.stop_at)
    if outcome is None or outcome.no_shell or was_stuck or outcome.reason == Reason.IMAGE_PULL:
        return []
    undeleted = {
        name for name, raw in present.items() if GONE not in raw and "deletionTimestamp" not in raw["metadata"]
    }
    return [
        pod
        for pod in attempt.pods
        if pod.node and not pod.containers and pod.name not in undeleted and not job.spec.code
    ]


def _with_unarchived_end(report: LogReport, job: Job, readings: dict[Source, Reading]) -> LogReport:
    """If the archive lacks the end of the log that decided the outcome, take the last words from the cluster's copy."""
    outcome, pods = job.attempt.outcome, job.attempt.pods
    if outcome is None or not pods:
        return report
    pod = next((pod for pod in pods if pod.name == outcome.pod), job.chief or pods[0])
    deciding = pod.name, outcome.container or pod.main
    found = next((readings[one] for one in reversed(readings) if (one.pod, one.container) == deciding), Reading())
    if found.ending is None:
        return replace(report, last_words=None) if found.no_room else report
    tail = found.ending.tail
    last_line = tail.rstrip().rpartition(b"\n")[2].rpartition(b"\r")[2]
    return replace(report, last_words=last_words(log_lines(tail)), last_line=last_line, end_cut=found.cut)


def _with_result(report: LogReport, job: Job, log: Log, raw: Json | None, chief: Pod) -> LogReport:
    """Add the result file. A long one comes through the log, as a note; a short one is the termination message."""
    with suppress(FileNotFoundError):
        if whole := log.path("result").read_bytes():
            return replace(report, result_file=whole)
    if raw is None:
        return report
    status = next((status for status in statuses(raw) if status["name"] == chief.main), {})
    ended = status.get("state", {}).get("terminated", {})
    message = str(ended.get("message", "")).encode(errors="replace")
    if message.startswith(wrapper.NOT_FOUND.encode()):
        return report
    # The termination message of a job that was not written for it is often prose, or a copy of the log.
    policy = container_named(raw["spec"], chief.main).get("terminationMessagePolicy", "File")
    may_be_prose = job.spec.manifest is not None or job.spec.result is not None or policy != "File"
    most_kept = min(_MESSAGE_BYTES, _POD_MESSAGE_BYTES // max(len(statuses(raw)), 1))
    if len(message) >= most_kept:
        if may_be_prose and not (message.lstrip().startswith(b"{") or message.rstrip().endswith(b"}")):
            return report
        wrapped = wrapper.wrapper_shell(raw, chief.main)
        cause = (
            "its whole copy did not reach the log" if wrapped else "more needs a command, and sh or cluster.tools_image"
        )
        return replace(report, result_cut=f"Kubernetes kept {len(message):,} bytes of the result file; {cause}")
    return report if may_be_prose and not message.lstrip().startswith(b"{") else replace(report, result_file=message)
