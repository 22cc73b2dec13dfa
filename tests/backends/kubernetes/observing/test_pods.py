"""What one pod's status means."""

import pytest

from jobtracker.backends.kubernetes.observing.cache import GONE
from jobtracker.backends.kubernetes.observing.pods import has_started
from jobtracker.backends.kubernetes.rendering.wrapper import NOT_FOUND
from jobtracker.domain.facts import ContainerRun, Outlook, PodState
from tests.backends.kubernetes.observing.shapes import (
    UNKNOWN,
    could_not_start,
    disruption,
    evicted,
    exited,
    ms,
    past_deadline,
    pod,
    running,
    stamp,
    summary,
    unscheduled,
    view_of,
    waiting,
)

SUCCEEDED = ("SUCCEEDED", None, 0)

# A pod that nothing interrupted, and its state, reason and exit code; None while it has no outcome.
EXITS = {
    "running": (pod("Running", running()), None),
    "exit 0": (pod("Succeeded", exited(0)), SUCCEEDED),
    "exit 3": (pod("Failed", exited(3)), ("FAILED", "ExitCode", 3)),
    "an exit counts only once the phase is final": (pod("Running", exited(0)), None),
    "a kill is not taken for lack of memory": (pod("Failed", exited(137)), ("FAILED", "ExitCode", 137)),
    "out of memory": (pod("Failed", exited(137, "OOMKilled")), ("FAILED", "OutOfMemory", 137)),
    "a script that outlives a kill for memory": (pod("Succeeded", exited(0, "OOMKilled")), SUCCEEDED),
    "the runtime cannot start it": (pod("Failed", could_not_start("no such file")), ("FAILED", "StartError", 128)),
    "the wrapper finds no command": (pod("Failed", exited(128, message=NOT_FOUND)), ("FAILED", "StartError", 128)),
    "the node restarted under it": (pod("Failed", exited(255, "Unknown")), ("FAILED", "NodeLost", 255)),
    "the kubelet lost the container": (pod("Failed", UNKNOWN), ("FAILED", "NodeLost", 137)),
    "a final phase with no container": (pod("Succeeded"), ("FAILED", "Lost", None)),
    "an init container runs": (pod("Pending", waiting(), init=running()), None),
    "an init container has finished": (pod("Pending", waiting(), init=exited(0)), None),
    "an init container fails": (pod("Failed", waiting(), init=exited(4)), ("FAILED", "ExitCode", 4)),
    "an init container is out of memory": (
        pod("Failed", waiting(), init=exited(137, "OOMKilled")),
        ("FAILED", "OutOfMemory", 137),
    ),
    "a sidecar is killed after the work": (pod("Succeeded", exited(0), sidecar=exited(137)), SUCCEEDED),
    "a sidecar is not blamed for an init container": (
        pod("Failed", waiting(), sidecar=exited(137), init=exited(4)),
        ("FAILED", "ExitCode", 4),
    ),
    "another container runs on": (pod("Running", exited(3), other=running()), ("FAILED", "ExitCode", 3)),
    "another container fails while the work runs": (pod("Running", running(), other=exited(1)), None),
    "another container fails after the work": (pod("Failed", exited(0), other=exited(1)), SUCCEEDED),
    "the deadline ends only the other container": (
        past_deadline(exited(0, end=10), other=exited(143, end=60), deadline=60),
        SUCCEEDED,
    ),
    "an eviction that was called off": (
        pod("Succeeded", exited(0), conditions=[disruption("EvictionByEvictionAPI")]),
        SUCCEEDED,
    ),
    "an eviction that has not begun": (
        pod("Running", running(), conditions=[disruption("PreemptionByScheduler")]),
        None,
    ),
    "a disruption that is no longer true": (
        pod("Failed", exited(3), conditions=[disruption("EvictionByEvictionAPI", "False")]),
        ("FAILED", "ExitCode", 3),
    ),
    "a reason that comes before the final phase": (pod("Running", running(), reason="Evicted"), None),
    "the deadline has not been confirmed": (pod("Running", exited(0, end=60), deadline=60), None),
    "removed after it had finished": (pod("Succeeded", exited(0)) | {GONE: 1}, SUCCEEDED),
}

INTERRUPTIONS = {
    "the deadline": (past_deadline(exited(143)), ("TIMEOUT", "TimeLimit", 143)),
    "the deadline, and exit 0 on SIGTERM": (past_deadline(exited(0)), ("TIMEOUT", "TimeLimit", 0)),
    "the deadline, before it started": (past_deadline(UNKNOWN), ("TIMEOUT", "TimeLimit", None)),
    "the deadline, in an init container": (past_deadline(UNKNOWN, init=exited(143)), ("TIMEOUT", "TimeLimit", 143)),
    "the deadline, while another container lingers": (
        pod("Running", exited(0, end=60), other=running(), deadline=60),
        ("TIMEOUT", "TimeLimit", 0),
    ),
    "being deleted": (pod("Running", running(), deleted=True), ("FAILED", "Lost", None)),
    "deleted": (pod("Failed", exited(143), deleted=True), ("FAILED", "Lost", 143)),
    "deleted, and exit 0 on SIGTERM": (pod("Succeeded", exited(0), deleted=True), ("FAILED", "Lost", 0)),
    "removed while it ran": (pod("Running", running()) | {GONE: 1}, ("FAILED", "Lost", None)),
    "evicted by the API": (evicted(exited(143)), ("FAILED", "Evicted", 143)),
    "preempted, and exit 0 on SIGTERM": (
        pod("Succeeded", exited(0), deleted=True, conditions=[disruption("PreemptionByScheduler")]),
        ("FAILED", "Evicted", 0),
    ),
    "evicted by the kubelet": (pod("Failed", exited(143), reason="Evicted"), ("FAILED", "Evicted", 143)),
    "refused by a full node": (pod("Failed", reason="OutOfcpu"), ("FAILED", "Evicted", None)),
    "refused for a broken device": (pod("Failed", reason="UnexpectedAdmissionError"), ("FAILED", "NodeLost", None)),
    "its node stopped answering": (
        pod("Running", running(), deleted=True, conditions=[disruption("DeletionByTaintManager")]),
        ("FAILED", "NodeLost", None),
    ),
    "its node was deleted": (
        pod("Failed", running(), conditions=[disruption("DeletionByPodGC")]),
        ("FAILED", "NodeLost", None),
    ),
    "its node shut down": (
        pod("Failed", exited(143), reason="Terminated", conditions=[disruption("TerminationByKubelet")]),
        ("FAILED", "NodeLost", 143),
    ),
}

# The same, in a manifest's own Job.
WHEN_ALL_CONTAINERS_DECIDE = {
    "another container runs on": (pod("Running", exited(0), other=running()), None),
    "all succeed": (pod("Succeeded", exited(0), other=exited(0)), SUCCEEDED),
    "another container fails": (pod("Failed", exited(0), other=exited(5)), ("FAILED", "ExitCode", 5)),
    "both fail": (pod("Failed", exited(3), other=exited(5)), ("FAILED", "ExitCode", 3)),
    "a sidecar is killed": (pod("Succeeded", exited(0), sidecar=exited(137)), SUCCEEDED),
}


def cases(names, table):
    return pytest.mark.parametrize(names, table.values(), ids=list(table))


@cases(("raw", "expected"), EXITS)
def test_a_pod_that_is_left_alone_ends_as_its_main_container_does(raw, expected):
    view = view_of(raw)
    assert (summary(view.outcome), view.interrupted) == (expected, False)


@cases(("raw", "expected"), INTERRUPTIONS)
def test_an_interruption_overrules_the_exit_code(raw, expected):
    view = view_of(raw)
    assert (summary(view.outcome), view.interrupted, view.outcome.pod) == (expected, True, "pod-0")


@cases(("raw", "expected"), WHEN_ALL_CONTAINERS_DECIDE)
def test_a_native_jobs_pod_ends_with_its_last_container(raw, expected):
    assert summary(view_of(raw, main_decides=False).outcome) == expected


MESSAGES = {
    "a signal": (pod("Failed", exited(139)), "exit code 139 (signal SIGSEGV)", None),
    "a copy of the log is left out": (pod("Failed", exited(3, message="Traceback")), "exit code 3", None),
    "memory": (pod("Failed", exited(137, "OOMKilled")), "killed for using more memory than it may", None),
    "an init container": (pod("Failed", waiting(), init=exited(4)), "container fetch: exit code 4", "fetch"),
    "no command": (pod("Failed", exited(128, message=f"{NOT_FOUND}fit\n")), "fit: no such executable file", None),
    "the runtime's error": (pod("Failed", could_not_start("permission denied")), "permission denied", None),
    "the kubelet's eviction": (pod("Failed", reason="Evicted", message="low on disk"), "low on disk", None),
}


@cases(("raw", "message", "container"), MESSAGES)
def test_a_failure_says_what_happened_and_where(raw, message, container):
    outcome = view_of(raw).outcome
    assert (outcome.message, outcome.container) == (message, container)


@pytest.mark.parametrize(
    ("main", "no_shell"),
    [
        (could_not_start('exec: "/bin/sh": stat /bin/sh: no such file or directory'), True),
        (waiting("CreateContainerError", "executable file `/bin/sh` not found"), True),
        (could_not_start('error mounting "/data"'), False),
        (exited(1, message='"/bin/sh"'), False),
    ],
    ids=["containerd", "CRI-O", "another start error", "the job's own words"],
)
def test_an_attempt_is_put_back_only_if_the_wrappers_shell_is_missing(main, no_shell):
    raw = pod("Pending" if "waiting" in main else "Failed", main)
    raw["spec"]["containers"][0]["command"] = ["/bin/sh", "-c", "the wrapper", "jobtracker", "fit"]
    outcome = view_of(raw).outcome
    assert (outcome.no_shell, outcome.state) == (no_shell, "PENDING" if no_shell else "FAILED")


NO_GPU = "0/9 nodes are available: 9 Insufficient nvidia.com/gpu."
WAITS = {
    "not yet seen by the scheduler": (pod("Pending"), None),
    "gated": (unscheduled("Scheduling is blocked", "SchedulingGated"), None),
    "no GPU": (unscheduled(NO_GPU), ("Unschedulable", Outlook.OPEN)),
    "no claim": (unscheduled('persistentvolumeclaim "x" not found'), ("Volume", Outlook.MENDABLE)),
    "an unbound claim": (unscheduled("pod has unbound immediate PersistentVolumeClaims"), ("Volume", Outlook.MENDABLE)),
    "being created": (pod("Pending", waiting("ContainerCreating")), None),
    "a failed pull": (pod("Pending", waiting("ErrImagePull")), ("ImagePull", Outlook.MENDABLE)),
    "between pulls": (pod("Pending", waiting("ImagePullBackOff")), ("ImagePull", Outlook.MENDABLE)),
    "an image that may not be pulled": (pod("Pending", waiting("ErrImageNeverPull")), ("ImagePull", Outlook.MENDABLE)),
    "a malformed image name": (pod("Pending", waiting("InvalidImageName")), ("ImagePull", Outlook.HOPELESS)),
    "no Secret": (pod("Pending", waiting("CreateContainerConfigError")), ("ContainerConfig", Outlook.MENDABLE)),
    "an init container's image": (
        pod("Pending", waiting(), init=waiting("ErrImagePull")),
        ("ImagePull", Outlook.MENDABLE),
    ),
    "another container's image, once the work runs": (pod("Pending", running(), other=waiting("ErrImagePull")), None),
    "deleted while it waited": (pod("Pending", waiting("ErrImagePull"), deleted=True), None),
}


@cases(("raw", "expected"), WAITS)
def test_why_a_pod_waits(raw, expected):
    wait = view_of(raw).wait
    assert (wait and (wait.reason, wait.outlook)) == expected


def test_a_wait_has_the_clusters_message_without_the_schedulers_details():
    raw = unscheduled(f"{NO_GPU} no new claims to deallocate, preemption: 0/9 nodes are available")
    assert view_of(raw).wait.message == NO_GPU
    assert view_of(pod("Pending", waiting("ErrImagePull", "no such tag"))).wait.message == "no such tag"


# Its state, and the seconds at which its work started and ended.
TIMES = {
    "waiting": (pod("Pending", waiting()), PodState.WAITING, None, None),
    "a sidecar is not the work": (pod("Pending", waiting(), sidecar=running()), PodState.WAITING, None, None),
    "an init container is": (pod("Pending", waiting(), init=running(1)), PodState.RUNNING, 1, None),
    "from the init container to the main one's end": (
        pod(
            "Succeeded", exited(0, start=5, end=9), init=exited(0, start=1, end=4), sidecar=exited(137, start=0, end=20)
        ),
        PodState.ENDED,
        1,
        9,
    ),
    "another container runs on": (pod("Running", exited(0, end=9), other=running()), PodState.RUNNING, 2, 9),
    "a start error is not dated 1970": (pod("Failed", could_not_start("no")), PodState.ENDED, None, 10),
    "a node whose clock is behind": (pod("Succeeded", exited(0, start=-100, end=-93)), PodState.ENDED, 0, 7),
}


@cases(("raw", "state", "start", "end"), TIMES)
def test_when_a_pods_work_ran(raw, state, start, end):
    view = view_of(raw)
    expected = [None if second is None else ms(second) for second in (start, end)]
    assert [view.pod.state, view.started_at, view.ended_at] == [state, *expected]


# A pod whose phase is final while a container shows as running; its outcome, and whether it has ended.
EARLY_PHASES = {
    "the deadline": (past_deadline(running()), ("TIMEOUT", "TimeLimit", None), False),
    "in an init container": (past_deadline(waiting(), init=running()), ("TIMEOUT", "TimeLimit", None), False),
    "the kubelet's eviction": (pod("Failed", running(), reason="Evicted"), ("FAILED", "Evicted", None), False),
    "a sidecar": (pod("Succeeded", exited(0), sidecar=running()), SUCCEEDED, False),
    "only its exit can give the outcome": (pod("Succeeded", running()), None, False),
    "it has been removed": (past_deadline(running()) | {GONE: 1}, ("TIMEOUT", "TimeLimit", None), True),
    "its node shut down": (pod("Failed", running(), reason="Terminated"), ("FAILED", "NodeLost", None), True),
    "its node was deleted": (
        pod("Failed", running(), conditions=[disruption("DeletionByPodGC")]),
        ("FAILED", "NodeLost", None),
        True,
    ),
}


@cases(("raw", "expected", "has_ended"), EARLY_PHASES)
def test_a_final_phase_ends_no_pod_whose_exit_may_still_be_reported(raw, expected, has_ended):
    view = view_of(raw)
    assert (summary(view.outcome), view.pod.state is PodState.ENDED) == (expected, has_ended)
    assert has_ended or (view.told_to_stop and view.wait is None)


def test_an_exit_is_waited_for_until_a_minute_after_the_grace_period():
    raw = pod("Succeeded", running(), conditions=[{"type": "Ready", "lastTransitionTime": stamp(100)}])
    raw["spec"]["terminationGracePeriodSeconds"] = 30
    before, after = view_of(raw, second=189), view_of(raw, second=190)
    assert (before.pod.state, before.outcome) == (PodState.RUNNING, None)
    assert (after.pod.state, summary(after.outcome)) == (PodState.ENDED, ("FAILED", "Lost", None))
    assert view_of(raw, after.pod, second=189) == after


@pytest.mark.parametrize(("main", "started"), [(None, False), (waiting(), False), (running(), True), (exited(0), True)])
def test_a_pod_has_started_once_a_container_has_left_the_waiting_state(main, started):
    assert has_started(pod("Pending", main)) == started


def test_the_trackers_own_init_container_is_not_the_work():
    raw = pod("Pending", waiting(), init=running())
    raw["spec"]["initContainers"][0]["name"] = raw["status"]["initContainerStatuses"][0]["name"] = "jobtracker-shell"
    assert (view_of(raw).pod.state, view_of(raw).started_at) == (PodState.WAITING, None)


def test_every_run_of_a_restarting_container_is_kept_though_the_kubelet_forgets_it():
    def restarted(state, last, count):
        raw = pod("Running", state)
        raw["status"]["containerStatuses"][0] |= {"lastState": last, "restartCount": count, "imageID": "fit@sha256:1"}
        return raw

    first, second = exited(1, start=2, end=3), exited(137, "OOMKilled", start=4, end=5)
    recorded = view_of(restarted(waiting("CrashLoopBackOff"), first, 0)).pod
    assert view_of(restarted(running(6), second, 2), recorded).pod.containers == (
        ContainerRun("main", 0, False, ms(2), ms(3), 1, "sha256:1"),
        ContainerRun("main", 1, False, ms(4), ms(5), 137, "sha256:1", out_of_memory=True),
        ContainerRun("main", 2, False, ms(6), None, None, "sha256:1"),
    )


@pytest.mark.parametrize(
    ("options", "told"), [({}, False), ({"deadline": 600}, False), ({"deadline": 1}, True), ({"deleted": True}, True)]
)
def test_a_deadline_of_1_or_a_deletion_means_that_it_was_told_to_stop(options, told):
    assert view_of(pod("Running", running(), **options)).told_to_stop == told
