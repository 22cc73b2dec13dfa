"""`{pod}` and `{namespace}` in `server.dashboard_url`."""

import subprocess
import sys
from contextlib import closing

import pytest

from jobtracker.domain import events as ev
from jobtracker.domain.facts import ContainerRun, Outcome, Pod, PodState
from jobtracker.domain.spec import KUBERNETES, MAIN, Manifest, Role, Spec
from jobtracker.domain.states import NO_TASK, Reason, State
from jobtracker.store.writer import Store
from tests.support.jobs import T0

SITE = "https://grafana.example/"
BOTH, NAMESPACE = "{namespace}/{pod}", "{namespace}"
ENDED = ev.WorkEnded(T0, Outcome(State.FAILED, Reason.EXIT_CODE)), ev.LogsArchived(), ev.Requeued(), ev.Reaped()
NO_SHELL = ev.WorkEnded(T0, Outcome(State.PENDING, no_shell=True)), *ENDED[1:]
NATIVE = {"manifest": Manifest("Job", (Role(MAIN, 1),), job_name="j", job_spec={})}


def pod(name, exit_code=None, **fields):
    state = PodState.RUNNING if exit_code is None else PodState.ENDED
    return Pod(name, state, containers=(ContainerRun(started_at=T0, exit_code=exit_code),), **fields)


def attempt(namespace, *pods):
    planned = ev.AttemptPlanned(f"https://cluster.example namespace {namespace}"), ev.AttemptCreated({MAIN: "uid"})
    return (*planned, ev.PodsChanged(pods)) if pods else planned


CASES = {
    "no attempt": (NAMESPACE, {}, (), None),
    "no pod yet": (BOTH, {}, attempt("lab"), None),
    "a namespace needs no pod": (NAMESPACE, {}, attempt("lab"), "lab"),
    "other fields need neither": ("{id}", {}, (), "1"),
    "the chief": (BOTH, {"nodes": 2}, attempt("lab", pod("b", rank=1), pod("a")), "lab/a"),
    "a retry after a retarget": (BOTH, {}, (*attempt("old", pod("a")), *ENDED, *attempt("new", pod("b"))), "new/b"),
    "a retry with no pod yet": (BOTH, {}, (*attempt("old", pod("a")), *ENDED, *attempt("new")), "old/a"),
    "an attempt made again": (BOTH, {}, (*attempt("old", pod("a")), *NO_SHELL, *attempt("new", pod("b"))), "new/b"),
    "a Job that has replaced a pod": (BOTH, NATIVE, attempt("lab", pod("a", 1), pod("b")), "lab/b"),
}


def record(lab, events, task=NO_TASK, **keys):
    with closing(Store(lab.home)) as store, store.transaction("ann", T0) as transaction:
        submission = transaction.submit(ev.Submitted("uid", "ann", Spec("job", KUBERNETES, **keys)))
        if events:
            transaction.append(submission.job(task), list(events))


def link(lab, job, template=BOTH):
    lab.configure(server={"dashboard_url": SITE + template})
    url = lab.json("show", job).get("links", {}).get("dashboard")
    return url and url.removeprefix(SITE)


@pytest.mark.parametrize(("template", "keys", "events", "wanted"), CASES.values(), ids=list(CASES))
def test_the_link_names_where_the_job_ran_or_is_left_out(lab, template, keys, events, wanted):
    record(lab, events, **keys)
    assert link(lab, "1", template) == wanted


def test_a_task_has_a_link_and_its_array_and_a_local_job_have_none(lab):
    record(lab, attempt("lab", pod("a")), task=2, array="1-2")
    assert [link(lab, job) for job in ("1", "1_1", "1_2")] == [None, None, "lab/a"]
    lab.run("cancel", "1_1")
    lab.run("run", "true")
    assert link(lab, "2", "{pod}") is None


def test_show_still_loads_no_heavy_library(lab):
    record(lab, attempt("lab", pod("a")))
    assert link(lab, "1") == "lab/a"
    command = [sys.executable, "-X", "importtime", "-m", "jobtracker", "show", "1"]
    done = subprocess.run(command, env=lab.env, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "jobtracker.queries.place" in loaded and not loaded & {"pydantic", "sqlmodel", "kubernetes"}


@pytest.mark.parametrize("receiver", [{"url": SITE + "{pod}"}, {"url": SITE, "body": {"in": ["{namespace}"]}}])
def test_a_receiver_cannot_name_them(lab, receiver):
    lab.configure(notify={"portal": receiver})
    assert "is filled only in server.dashboard_url" in lab.run("submit", "true", code=2).err


def test_the_link_names_the_real_pod_even_after_it_is_reaped(cluster):
    job = cluster.sh("echo $HOSTNAME; sleep 1")
    cluster.run("reconcile")
    name = cluster.pod(job)["metadata"]["name"]
    cluster.settle()
    assert link(cluster, job) == f"{cluster.tenant.namespace}/{name}"
