"""What the reconciler does inside pods: it sends them their code, collects their files, and signals their processes."""

import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from signal import Signals

from jobtracker.backends.contract import BlockedError, code_not_sent
from jobtracker.backends.kubernetes.connection.api import Api, ApiError
from jobtracker.backends.kubernetes.connection.exec import PodChannel
from jobtracker.backends.kubernetes.rendering import batch, wrapper
from jobtracker.backends.kubernetes.rendering.scripts import LET_GO, SH, SIGNAL
from jobtracker.domain.channel import ChannelError
from jobtracker.domain.errors import some_of
from jobtracker.domain.facts import Observed, Pod, PodState, Signalled, Wait
from jobtracker.domain.job import Job
from jobtracker.domain.json import Json
from jobtracker.domain.podspec import CODE_CONTAINER, WORK_PATH
from jobtracker.domain.policy import PodSettings
from jobtracker.domain.signals import FOR_HANDLERS
from jobtracker.domain.slurm.batch import ALL, SHELL
from jobtracker.domain.states import Reason
from jobtracker.files.archive import Log
from jobtracker.files.home import Home
from jobtracker.steps.runtime import signal_command
from jobtracker.transfers.code import DamagedError, send_code
from jobtracker.transfers.collection import collect
from jobtracker.transfers.script import NOT_FOUND, ScriptError, Shell, run

# A pod's status shows within this time that it has been let go on.
_REPORTING_SECONDS = 5
_AT_ONCE = 16
NO_EXEC = "the tracker lacks the permission pods/exec, or a gateway refuses WebSockets"


class PodErrands:
    """Each method is about a job's latest attempt. `present` holds those of its pods that are in the cache."""

    def __init__(self, api: Api, home: Home, settings: PodSettings, most_collected: int) -> None:
        self._api, self._home, self._settings, self._most_collected = api, home, settings, most_collected
        # By job: when each container was let go on, and the last signal.
        self._let_go: dict[str, dict[tuple[str, str], float]] = {}
        self._signalled: dict[str, tuple[int, Signalled]] = {}

    def with_waiting_pods(self, job: Job, seen: Observed) -> Observed:
        """With the pods that wait for the tracker, and with what became of the last signal."""
        attempt, signalled = self._signalled.get(job.key, (0, None))
        if attempt == job.attempt.number:
            seen = replace(seen, signalled=signalled)
        if not (job.spec.code or job.spec.collect):
            return seen
        let_go, since = self._let_go.get(job.key, {}), time.monotonic() - _REPORTING_SECONDS
        for_code = (pod for pod in seen.pods if _awaits_code(pod) and let_go.get((pod.name, CODE_CONTAINER), 0) < since)
        for_files = (
            pod
            for pod in seen.pods
            if job.spec.collect and pod.is_at_work and let_go.get((pod.name, pod.main), 0) < since
            if Log(self._home, job.key, job.attempt.number, pod.name, pod.main).path("waits").exists()
        )
        names = (tuple(pod.name for pod in pods) for pods in (for_code, for_files))
        return replace(seen, awaiting_code=next(names), awaiting_collection=next(names))

    def send_code(self, job: Job, names: Sequence[str]) -> None:
        def send(pod: Pod) -> None:
            shell, with_tools = self._shell(pod.name, CODE_CONTAINER, "sh"), self._settings.tools_image is not None
            send_code(shell, WORK_PATH, self._home, job, pod.rank, for_other_user=with_tools)
            self._let_go.setdefault(job.key, {})[pod.name, CODE_CONTAINER] = time.monotonic()

        try:
            _in_each([pod for pod in job.attempt.pods if pod.name in names], send)
        except DamagedError as error:
            raise code_not_sent(str(error), for_good=True) from None
        except ScriptError as error:
            if error.code == NOT_FOUND:
                raise code_not_sent(
                    f"{error} in its image; cluster.tools_image can lend it one", for_good=True
                ) from None
            raise code_not_sent(str(error)) from None
        except (ApiError, ChannelError) as error:
            raise code_not_sent(_cause(error)) from None

    def collect(self, job: Job, names: Sequence[str], present: Mapping[str, Json]) -> None:
        def take(pod: Pod) -> None:
            shell = self._shell(pod.name, pod.main, wrapper.wrapper_shell(present[pod.name], pod.main) or SH)
            collect(shell, self._home, job, pod.rank, self._most_collected)
            # It may end before the answer is sent. If it has not been reached, it is found waiting again.
            with suppress(ScriptError, ChannelError, ApiError):
                run(shell, LET_GO)
            self._let_go.setdefault(job.key, {})[pod.name, pod.main] = time.monotonic()

        try:
            _in_each([pod for pod in job.attempt.pods if pod.name in names and pod.name in present], take)
        except (ApiError, ChannelError) as error:
            raise BlockedError(
                Wait(Reason.STARTING, f"ended; its files wait to be collected: {_cause(error)}")
            ) from None

    def signal(self, job: Job, number: int, present: Mapping[str, Json]) -> None:
        """A pod that cannot be reached is not tried again, since the others would get the signal twice.

        MPI's workers are left to `mpirun`, which passes signals on.
        """
        request, problems = job.attempt.signals[number - 1], []
        name = request.name
        # Tasks that `srun` has started can be in any pod.
        pods = job.attempt.pods if job.spec.batch and request.to != SHELL else job.deciding_pods
        mask = 1 << (Signals[f"SIG{name}"] - 1) if name in FOR_HANDLERS else 0

        def send(pod: Pod) -> None:
            own = wrapper.wrapper_shell(present[pod.name], pod.main) if pod.name in present else None
            words = [SIGNAL, name, str(mask), "wrapped" if own else ""]
            if job.spec.batch:
                words = ['exec "$@"', *signal_command(batch.place_of(job), name, request.to or ALL)]
            try:
                run(self._shell(pod.name, pod.main, own or SH), *words)
            except (ScriptError, ChannelError, ApiError, BlockedError) as error:
                problems.append(f"rank {pod.rank}: {_cause(error)}" if len(job.attempt.pods) > 1 else _cause(error))

        _in_each([pod for pod in pods if pod.is_at_work], send)
        starting = (pod for pod in pods if pod.main_run is None and pod.state is not PodState.ENDED)
        problems += (f"rank {pod.rank} had not started" for pod in starting)
        problem = f"{name}: {some_of(sorted(problems), 3, '; ')}" if problems else None
        self._signalled[job.key] = job.attempt.number, Signalled(number, problem)

    def forget(self, job: Job) -> None:
        self._let_go.pop(job.key, None)
        self._signalled.pop(job.key, None)

    def _shell(self, pod: str, container: str, program: str) -> Shell:
        return lambda script, words: PodChannel(self._api, pod, container, [program, "-c", script, "sh", *words])


def _awaits_code(pod: Pod) -> bool:
    runs = (run for run in pod.containers if run.name == CODE_CONTAINER and run.exit_code is None)
    return pod.state is PodState.WAITING and any(runs)


def _in_each(pods: Sequence[Pod], work: Callable[[Pod], None]) -> None:
    """The first failure is raised once all have been tried."""
    if len(pods) == 1:
        return work(pods[0])
    with ThreadPoolExecutor(_AT_ONCE) as threads:
        tries = [threads.submit(work, pod) for pod in pods]
    for one in tries:
        one.result()
    return None


def _cause(error: Exception) -> str:
    return NO_EXEC if isinstance(error, ApiError) and error.status == 403 else str(error)
