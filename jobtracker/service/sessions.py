"""The request that reaches into a running job: who may, which pod it is, and what is started there."""

import json
import os
import time
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING

from jobtracker.backends.contract import BlockedError
from jobtracker.backends.entrance import Entrance
from jobtracker.domain import events as ev
from jobtracker.domain.channel import (
    END_OF_INPUT,
    STATUS,
    STDIN,
    STDOUT,
    Channel,
    ChannelError,
    Frame,
    Terminal,
    status_frame,
)
from jobtracker.domain.decide import session_variables
from jobtracker.domain.errors import DeniedError, NotFoundError, NotRunningError, TrackerError, UserError, quote
from jobtracker.domain.facts import Pod
from jobtracker.domain.job import Job
from jobtracker.domain.requests import sessions as r
from jobtracker.domain.spec import INPUT, LOCAL, TERMINAL
from jobtracker.domain.states import NO_TASK, JobId, State
from jobtracker.formats import values as v
from jobtracker.service.context import Service
from jobtracker.store import lookups, replay
from jobtracker.transfers import attachment
from jobtracker.transfers.script import ScriptError, run

if TYPE_CHECKING:
    from jobtracker.backends.kubernetes.connection.api import Api

_BEST_SHELL = "command -v bash >/dev/null 2>&1 && exec bash; PATH=$PATH:/bin; exec sh"
# A cluster takes the command in a URL.
_LONGEST_COMMAND = 64 * 1024
_API_LIFETIME_SECONDS = 60


class SessionService(Service, r.SessionRequests):
    def open_session(self, id: JobId, body: r.Session) -> Channel:
        self.context.view.require_access(id)
        kind, port = body["kind"], body.get("port")
        _check(body)
        job = self._job(id, kind)
        pod = _running_pod(job, body)
        entrance = self._entrance(job, pod)
        self._record(job, ev.SessionOpened(kind, job.attempt.number, pod.rank, port))
        terminal = Terminal(**body["terminal"]) if "terminal" in body else None
        if kind == r.EXEC:
            return entrance.start([*entrance.within, *body["command"]], terminal)
        if kind == r.SHELL and entrance.within:
            return entrance.start([*entrance.within, "/bin/sh", "-c", _BEST_SHELL], terminal)
        if kind == r.SHELL:
            return entrance.start_script(_BEST_SHELL, [], terminal)
        if kind == TERMINAL:
            return entrance.start_script(attachment.RUN_ON_TERMINAL, [entrance.work, *entrance.program], terminal)
        if kind == INPUT:
            return _Input(entrance)
        assert port
        return entrance.connect(port) if kind == r.CONNECTION else _Ended()

    def _job(self, job_id: JobId, kind: str) -> Job:
        context = self.context
        with context.lend_store() as store:
            if job_id.task == NO_TASK and (first := lookups.tasks(store.db, job_id)[0]) != job_id:
                raise UserError(f"Job {job_id} is an array. Name one of its tasks, such as {first}.")
            job = store.load(job_id)
        if not job.spec.managed:
            raise UserError(f"Job {job_id} was adopted, and is only watched. Use kubectl.")
        if job.spec.backend == LOCAL and kind in (r.EXEC, r.SHELL, TERMINAL, INPUT) and not context.caller.is_owner:
            raise DeniedError(
                f"Job {job_id} is local, so this would run as the daemon's own account. Use that account."
            )
        if kind in (INPUT, TERMINAL):
            if job.spec.attached != kind:
                raise UserError(f"Job {job_id} takes no {kind} from `run`. Use `jobtracker exec` or `shell`.")
            if job.attempts and job.attempt.no_shell and not context.config.cluster.tools_image:
                raise TrackerError(f"Job {job_id} got no {kind}, as its image has no shell", "Set cluster.tools_image.")
        return job

    def _entrance(self, job: Job, pod: Pod) -> Entrance:
        if job.spec.backend == LOCAL:
            from jobtracker.backends.local.inside import LocalEntrance

            return LocalEntrance(self.context.home, job)
        from jobtracker.backends.kubernetes.inside.entrance import PodEntrance
        from jobtracker.backends.kubernetes.rendering.batch import place_of
        from jobtracker.steps.runtime import within_command

        cluster, age = self.context.config.cluster, int(time.monotonic() // _API_LIFETIME_SECONDS)
        try:
            api = _recent_api(cluster.namespace, cluster.context, os.environ.get("KUBECONFIG"), age)
        except BlockedError as error:
            raise TrackerError(f"Cannot use the cluster: {error}", "`jobtracker doctor` checks the set-up.") from None
        if api.target != job.attempt.target:
            raise TrackerError(f"Job {job.id} runs on {job.attempt.target}", "Point KUBECONFIG and the config there.")
        return PodEntrance(api, pod, session_variables(job), within_command(place_of(job)) if job.spec.batch else ())

    def _record(self, job: Job, opened: ev.SessionOpened) -> None:
        """A page can make hundreds of connections to a port, so those add nothing to what is on record."""
        if opened.kind == r.CONNECTION:
            opened, caller = ev.SessionOpened(r.PORT, opened.attempt, opened.rank, opened.port), self.context.caller
            with self.context.lend_store() as store:
                if any(
                    (one.event, one.actor) == (opened, caller.name)
                    for one in replay.read_stream(store.db, job.id.stream)
                ):
                    return
        with self.context.transaction() as transaction:
            if not (job := transaction.store.load(job.id)).live:
                raise NotRunningError(f"Job {job.id} has just ended", f"See `jobtracker why {job.id}`.")
            transaction.append(job, [opened])


@lru_cache(maxsize=1)
def _recent_api(namespace: str | None, context: str | None, _kubeconfig: str | None, _age: int) -> "Api":
    """Logging in can take a second, and a forwarded port has a session for each connection."""
    from jobtracker.backends.kubernetes.connection.api import Api

    return Api(namespace, context)


def _check(body: r.Session) -> None:
    kind, command = body["kind"], v.words(body.get("command", []))
    if kind not in (r.EXEC, r.SHELL, r.PORT, r.CONNECTION, INPUT, TERMINAL):
        raise UserError(f"{quote(kind)} is not a kind of session. Use exec, shell or port.")
    if kind == r.EXEC and not (command and command[0]):
        raise UserError("There is nothing to run. Give a command after --, or use `jobtracker shell`.")
    if sum(len(word.encode()) for word in command) > _LONGEST_COMMAND:
        raise UserError(f"The command is longer than {_LONGEST_COMMAND // 1024} KiB. Pipe it to `sh` instead.")
    if (kind in (r.PORT, r.CONNECTION)) != (0 < body.get("port", 0) < 2**16):
        raise UserError(f"{body.get('port')} is not a port for this. Give a number from 1 to 65535.")
    if "terminal" in body:
        v.line(body["terminal"]["name"])


def _running_pod(job: Job, body: r.Session) -> Pod:
    rank, pods = body.get("rank"), job.attempt.pods if job.live and not job.attempt.outcome else ()
    ranks = max([job.spec.pod_count, *(pod.rank + 1 for pod in pods)])
    if rank is not None and not 0 <= rank < ranks:
        raise NotFoundError(f"Job {job.id} has no rank {rank}. Its ranks go from 0 to {ranks - 1}.")
    # A manifest's Job has no chief that lasts, so there any pod will do.
    wanted = (None if job.spec.is_native_job else 0) if rank is None else rank
    for pod in pods if body.get("attempt", len(job.attempts)) == len(job.attempts) else ():
        if pod.is_at_work and wanted in (None, pod.rank):
            return pod
    if job.outcome:
        raise NotRunningError(f"Job {job.id} has ended", f"`jobtracker logs {job.id}` has its output.")
    what = (
        f"Rank {wanted or 0} of job {job.id} is not"
        if job.state is State.RUNNING
        else f"Job {job.id} is {job.state}, not"
    )
    raise NotRunningError(f"{what} running", f"`jobtracker why {job.id}` says how it stands.")


class _Ended:
    """A channel with nothing to say."""

    def send(self, kind: int, data: bytes = b"") -> None:
        pass

    def receive(self, seconds: float) -> Frame | None:
        return status_frame({"exit_code": 0})

    def close(self) -> None:
        pass


class _Input:
    """Passes input to the job. The job sees its end only if the client has said so, and all of it has arrived."""

    def __init__(self, entrance: Entrance) -> None:
        self._entrance, self._is_whole = entrance, False
        self._sent, self._arrived = 0, b""
        self._channel = entrance.start_script(attachment.PASS_INPUT, [entrance.work])

    def send(self, kind: int, data: bytes = b"") -> None:
        self._is_whole |= kind == END_OF_INPUT
        self._sent += len(data) if kind == STDIN else 0
        self._channel.send(kind, data)

    def receive(self, seconds: float) -> Frame | None:
        frame = self._channel.receive(seconds)
        if frame and frame.kind == STDOUT:
            self._arrived = (self._arrived + frame.data)[-30:]
        code = json.loads(frame.data).get("exit_code") if frame and frame.kind == STATUS else None
        if code == attachment.NO_PIPE:
            return status_frame({"error": "its image has no mkfifo"})
        if code == 0 and not (self._is_whole and self._arrived.strip() == b"%d" % self._sent):
            raise ChannelError("not all of it arrived")
        if code == 0:
            # The job may end as soon as its input has, before this has its answer.
            with suppress(ScriptError):
                run(self._entrance.start_script, attachment.END_INPUT, self._entrance.work)
        return frame

    def close(self) -> None:
        self._channel.close()
