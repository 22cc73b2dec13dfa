"""An attempt is billed for what each of its pods held, for as long as it held it."""

import json
from contextlib import closing
from dataclasses import replace

import pytest

from jobtracker.domain import events as ev
from jobtracker.domain.facts import SUCCESS, ContainerRun, Pod, PodState
from jobtracker.domain.filters import JobFilter
from jobtracker.domain.spec import KUBERNETES, Manifest, Role, Spec
from jobtracker.domain.units import DAY, GIB, SECOND
from jobtracker.queries.report import Site, report
from jobtracker.queries.view import StoreView
from jobtracker.store.writer import Store

START = 20_000 * DAY
PARALLEL = Spec(
    "job", KUBERNETES, gpus=1, nodes=4, manifest=Manifest("Job", (Role(count=4, cpus=2, gpus=1),), job_spec={})
)
GANG = Spec("job", KUBERNETES, nodes=2, gpus=4, cpus=1, mem=GIB)
ROLES = (Role("launcher", cpus=1), Role("worker", 2, cpus=8, gpus=4, decides=False))
MPI = Spec("job", KUBERNETES, nodes=3, gpus=4, cpus=8, manifest=Manifest("MPIJob", ROLES))


def at(seconds):
    return None if seconds is None else START + seconds * SECOND


def pod(start, end, node="n1", **fields):
    state = PodState.RUNNING if end is None else PodState.ENDED
    runs = (ContainerRun(started_at=at(start), ended_at=at(end)),)
    return replace(Pod("", state, node=node, gpus=1, containers=runs), **fields)


def run(lab, spec, pods, end, *between):
    """The attempt's row, as a dict."""
    pods = tuple(replace(one, name=f"p{rank}", rank=rank) for rank, one in enumerate(pods))
    events = [ev.AttemptPlanned(), ev.PodsChanged(pods), ev.Started(START), *between]
    events += [] if end is None else [ev.WorkEnded(at(end), SUCCESS), ev.Finished(at(end), SUCCESS)]
    with closing(Store(lab.home)) as store:
        with store.transaction("ann", START) as transaction:
            transaction.append(transaction.submit(ev.Submitted("uid", "ann", spec)).job(-1), events)
        cursor = store.db.execute("SELECT * FROM attempts")
        return dict(zip((column[0] for column in cursor.description), cursor.fetchone(), strict=True))


def seconds(lab, by, key="gpu_hours", now=1000, **filters):
    with closing(StoreView(lab.home)) as view:
        return {
            row[by]: round(row[key] * 3600, 3)
            for row in report(view, by, JobFilter(**filters), Site(), at(now))["rows"]
        }


VANISHED = {"state": PodState.ENDED}
CASES = {
    "five completions, four at a time": (PARALLEL, [*[pod(0, 10)] * 4, pod(11, 21)], 21, 50),
    "a rank that ends early": (GANG, [pod(0, 100), pod(0, 10)], 100, 440),
    "a rank that started before the others": (GANG, [pod(-50, 100), pod(0, 100)], 100, 800),
    "a rank that never got a node": (GANG, [pod(0, 10), Pod("", PodState.ENDED)], 10, 40),
    "a pod that is still pulling its image": (PARALLEL, [pod(0, 10), Pod("", PodState.WAITING, node="n2")], 10, 10),
    "a container that outlives the work": (GANG, [pod(0, 100), pod(0, 10, state=PodState.RUNNING)], 100, 800),
    "a node whose clock is behind": (GANG, [pod(0, 100), pod(-500, -490, skew=500 * SECOND)], 100, 440),
    "a pod that vanished": (PARALLEL, [pod(0, None, gone_at=at(5), **VANISHED), pod(0, 10)], 10, 15),
    "pods that vanished, nobody knows when": (PARALLEL, [pod(0, None, **VANISHED)] * 9, 9, 36),
    "no time at all": (PARALLEL, [pod(0, 0)], 0, 0),
}


@pytest.mark.parametrize(("spec", "pods", "end", "gpu_seconds"), CASES.values(), ids=list(CASES))
def test_the_row_and_every_report_give_what_was_held(lab, spec, pods, end, gpu_seconds):
    row = run(lab, spec, pods, end)
    assert (row["ended_at"] - row["started_at"]) * row["gpus"] / SECOND == pytest.approx(gpu_seconds)
    for by in ("user", "account", "name", "node", "day"):
        for filters in ({}, {"users": ["ann"]}):
            assert sum(seconds(lab, by, **filters).values()) == pytest.approx(gpu_seconds)


@pytest.mark.parametrize("kind", ["containers", "initContainers"])
@pytest.mark.parametrize("resource", ["nvidia.com/gpu", "nvidia.com/a100", "nvidia.com/mig-1g.10gb", "amd.com/gpu"])
def test_gpus_are_billed_in_whichever_container_and_by_whichever_name(lab, kind, resource):
    asked = {kind: [{"name": "other", "resources": {"limits": {resource: 4}}}]}
    run(lab, Spec("job", KUBERNETES, pod=asked), [pod(0, 10)], 10)
    assert seconds(lab, "user") == {"ann": 40}


def test_time_for_which_a_job_was_suspended_is_not_billed(lab):
    pods = [pod(0, 10), pod(0, 10), pod(100, 120)]
    run(lab, PARALLEL, pods, 120, ev.SuspendedInCluster(at(10)), ev.ResumedInCluster(at(100)))
    assert (seconds(lab, "user"), seconds(lab, "user", "run_hours")) == ({"ann": 40}, {"ann": 30})


@pytest.mark.parametrize("filters", [{}, {"users": ["ann"]}])
@pytest.mark.parametrize("end", [10, None], ids=["ended", "running"])
def test_each_node_is_billed_for_the_roles_that_it_had(lab, end, filters):
    pods = [pod(0, end, "head", role="launcher"), pod(0, end, "a", role="worker"), pod(0, 5, "b", role="worker")]
    run(lab, MPI, pods, end)
    assert seconds(lab, "node", now=10, **filters) == {"head": 0, "a": 40, "b": 20}
    assert seconds(lab, "node", "cpu_hours", now=10, **filters) == {"head": 10, "a": 80, "b": 40}


@pytest.mark.parametrize("by", ["user", "account", "name", "day"])
def test_a_running_attempt_is_reported_exactly_and_its_row_never_says_less(lab, by):
    row = run(lab, GANG, [pod(0, None), pod(0, 10)], None)
    assert (list(seconds(lab, by, now=100).values()), row["gpus"]) == ([440], 8)


def test_a_running_attempts_row_counts_the_pods_that_have_only_just_started(lab):
    assert run(lab, PARALLEL, [pod(0, None), *[pod(1, None)] * 3], None)["gpus"] == 4


def test_the_gpus_asked_for_and_the_most_held_at_once_stay_whole(lab):
    detail = json.loads(run(lab, PARALLEL, [pod(0, 10), pod(0, 10), pod(10, 20), pod(10, 15)], 20)["detail"])
    assert (detail["gpus_requested"], detail["gpus_allocated"]) == (4, 2)


def test_history_gives_the_gpus_of_all_roles_together(lab):
    run(lab, MPI, [], None)
    (job,) = lab.json("history")
    assert (job["gpus"], job["nodes"], job["total_gpus"]) == (4, 3, 8)
    titles, cells = lab.run("history").out.splitlines()
    assert cells[titles.index("GPUS") :].split()[0] == "8"
