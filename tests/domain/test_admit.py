from dataclasses import replace

import pytest

from jobtracker.domain.policy import Allowance
from jobtracker.domain.queue.capacity import Capacity, Node, Quota
from jobtracker.domain.queue.order import Pause
from jobtracker.domain.spec import LOCAL
from jobtracker.domain.states import JobId
from jobtracker.domain.units import DAY, GIB, HOUR, MINUTE, SECOND
from scripts.benchmarks.simulated_queue import GPU, gpu_nodes
from tests.support.jobs import T0
from tests.support.queues import Scene

EIGHT_GPUS = Allowance(gpus=8)
# A time limit counts from a start that Kubernetes gives in whole seconds.
AN_HOUR_ON = HOUR + SECOND


def busy_node(**limits):
    """Seven of its eight GPUs are in use for an hour."""
    return Scene(gpu_nodes(1), **limits).run({"user": "cy", "gpus": 7, "time": HOUR, "on": ["node-0"]})


def test_a_huge_array_does_not_starve_anothers_single_job():
    assert Scene(room=3).wait({"tasks": 10_000}, {"user": "bob"}).starts == "1_0 2 1_1"


def test_priority_comes_first_and_then_whoever_has_used_least():
    scene = Scene().wait({}, {"user": "bob"}, {"user": "cy", "priority": 1})
    assert scene.when(usage={"ann": HOUR, "cy": 9 * HOUR}).starts == "3 2 1"


def test_limits_per_user_and_per_account():
    scene = Scene(per_user=Allowance(cpus=5)).wait({"tasks": 100, "cpus": 2})
    assert (scene.starts, scene.waits) == ("1_0 1_1", {1: "user ann is limited to 5 CPUs"})
    scene = Scene(per_account=Allowance(jobs=1))
    scene.wait({"account": "a"}, {"account": "a", "user": "bob"}, {"account": "b", "user": "cy"})
    assert (scene.starts, scene.waits) == ("1 3", {2: "account a is limited to 1 running job"})


@pytest.mark.parametrize("backend", [LOCAL, "kubernetes"])
def test_memory_is_limited(backend):
    scene = Scene(per_user=Allowance(mem=3 * GIB)).wait({"tasks": 3, "mem": 2 * GIB, "cpus": 0.1, "backend": backend})
    assert (scene.starts, scene.waits) == ("1_0", {1: "user ann is limited to 3Gi of memory"})


@pytest.mark.parametrize("capacity", [gpu_nodes(1), Capacity(quotas=(Quota("q", f"requests.{GPU}", 8),))])
def test_priority_needs_no_config(capacity):
    assert Scene(capacity).wait({"gpus": 8}, {"gpus": 8, "priority": 1}).starts.split()[0] == "2"
    assert "1" not in Scene(capacity).wait({"gpus": 8}, {"gpus": 8, "priority": 1}).starts.split()


def test_what_others_hold_of_a_quota_is_not_there_for_the_tracker():
    scene = Scene(Capacity(quotas=(Quota("team", f"requests.{GPU}", 8, taken=6),))).wait({"tasks": 4, "gpus": 1})
    assert scene.starts == "1_0 1_1"
    assert scene.waits[1].startswith("exceeded quota: team leaves 2 of requests.nvidia.com/gpu")


@pytest.mark.parametrize(("stated", "starts"), [(4, "1_0"), (16, "1_0 1_1 1_2 1_3")])
def test_the_sites_figure_overrides_the_nodes_and_the_quota(stated, starts):
    capacity = replace(gpu_nodes(1), quotas=(Quota("team", f"requests.{GPU}", 8),))
    assert Scene(capacity, cluster=Allowance(gpus=stated)).wait({"tasks": 9, "gpus": 4}).starts == starts


def test_kueue_and_karpenter_see_every_job():
    karpenter = Capacity((Node("node-0", {GPU: 8}, {"karpenter.sh/nodepool": "gpu"}),))
    for scene in (Scene(gpu_nodes(1), kueue=True), Scene(karpenter)):
        assert scene.wait({"tasks": 3, "gpus": 8}).starts == "1_0 1_1 1_2"


def test_only_the_first_job_that_lacks_nodes_is_offered_to_an_autoscaler():
    assert busy_node().wait({"tasks": 9, "gpus": 8}, {"user": "bob", "gpus": 8}).starts == "1_0?"


@pytest.mark.parametrize(("placed", "starts"), [(False, ""), (True, "1?")])
def test_no_offer_is_made_that_could_reach_a_node_before_the_pod_that_is_meant_for_it(placed, starts):
    assert Scene(gpu_nodes(1)).wait({"gpus": 8}, {"gpus": 1}).starts == "1"
    assert Scene(gpu_nodes(1)).run({"gpus": 8, "on": ["node-0"], "placed": placed}).wait({"gpus": 1}).starts == starts


def test_an_offer_is_withdrawn_for_a_job_that_should_go_first():
    admission = busy_node().wait({"gpus": 8, "offer": {}}, {"gpus": 8, "priority": 1}).admit()
    assert (admission.withdrawn, [start.id for start in admission.starts]) == ([JobId(1)], [JobId(2)])


def test_an_offer_gets_its_share_once_there_is_room():
    admission = Scene(gpu_nodes(1)).wait({"gpus": 8, "offer": {}}, {"gpus": 1}).admit()
    assert [(start.id, start.nodes) for start in admission.confirmed] == [(JobId(1), ["node-0"])]


MISFITS = {
    "too many GPUs": (
        {"gpus": 16},
        "no node has 16 GPUs; the largest pod that would fit has 8 GPUs. "
        "Sizes are for each pod: ask for less, or spread the job with --nodes 2",
    ),
    "too many CPUs": ({"cpus": 100, "gpus": 1}, "the largest pod that would fit has 1 GPU and 64 CPUs"),
    "a mistyped selector": ({"gpus": 8, "node_selector": {"gpu": "a10O"}}, "selector gpu=a10O; none has that key"),
    "too many nodes": ({"gpus": 8, "nodes": 5}, "5 pods of 8 GPUs at once, and the nodes hold 4"),
}


@pytest.mark.parametrize(("keys", "words"), MISFITS.values(), ids=list(MISFITS))
def test_a_job_that_fits_no_node_says_so_and_holds_no_share(keys, words):
    scene = Scene(gpu_nodes(4), cluster=Allowance(gpus=40 if "nodes" in keys else 32))
    scene.wait(keys, {"user": "bob", "tasks": 32, "gpus": 1})
    first, *others = scene.admit().starts
    assert first.is_offer and words in first.misfit
    assert len([start for start in others if not start.is_offer]) == 32


def test_a_job_that_the_cluster_does_not_start_holds_no_share_even_where_the_nodes_are_not_known():
    scene = Scene(cluster=Allowance(gpus=32)).wait(*[{"gpus": 16, "offer": {"stranded": True}}] * 2)
    assert scene.wait({"user": "bob", "gpus": 1}).starts == "3"


@pytest.mark.parametrize(("time", "starts"), [(10 * SECOND, "2"), (HOUR, "2"), (HOUR + SECOND, ""), (None, "")])
def test_a_job_goes_ahead_only_if_it_ends_before_the_blocked_one_could_start(time, starts):
    jobs = {"user": "bob", "gpus": 8, "time": HOUR}, {"gpus": 1, "time": time}
    assert busy_node().wait(*jobs).starts == f"1? {starts}".strip()
    assert Scene(cluster=EIGHT_GPUS).run({"gpus": 7, "time": HOUR}).wait(*jobs).starts == starts


def test_a_job_goes_ahead_of_its_owners_own():
    assert busy_node(cluster=EIGHT_GPUS).wait({"gpus": 8}, {"gpus": 1, "time": MINUTE}).starts == "2"


def test_a_long_job_goes_ahead_on_what_the_blocked_one_will_not_need():
    scene = Scene(gpu_nodes(2)).run({"gpus": 7, "time": HOUR, "on": ["node-0"]}, {"gpus": 7, "on": ["node-1"]})
    _, *passing = scene.wait({"gpus": 8}, {"tasks": 2, "gpus": 1}).admit().starts
    assert [(start.id, start.nodes) for start in passing] == [(JobId(2, 0), ["node-1"])]


def test_behind_a_job_with_no_time_limit_only_jobs_that_have_one_go_ahead():
    scene = Scene(cluster=EIGHT_GPUS).run({"gpus": 1})
    assert scene.wait({"gpus": 8}, {"gpus": 1}, {"gpus": 1, "time": DAY}).starts == "3"


def test_a_job_never_waits_for_a_resource_that_it_does_not_use():
    scene = Scene(per_user=Allowance(gpus=1)).wait(*[{"gpus": 1}] * 500, {"cpus": 2})
    assert scene.starts == "1 501"


def test_a_job_that_its_own_limit_holds_back_keeps_nothing_from_others():
    scene = Scene(gpu_nodes(1), users={"ann": Allowance(gpus=6)}).run({"gpus": 4, "time": HOUR, "on": ["node-0"]})
    assert scene.wait({"gpus": 6, "priority": 1}, {"user": "bob", "gpus": 4}).starts == "2"


def test_small_jobs_are_packed_so_that_whole_nodes_stay_free():
    starts = Scene(gpu_nodes(2)).wait({"tasks": 8, "gpus": 1}, {"gpus": 8}).admit().starts
    assert [start.nodes for start in starts] == [["node-0"]] * 8 + [["node-1"]]


@pytest.mark.parametrize(
    "unusable", [{"usable": False}, {"taints": ({"key": "repair", "effect": "NoSchedule"},)}, {"taken": {GPU: 1}}]
)
def test_no_start_is_planned_on_a_node_that_cannot_take_it(unusable):
    first, second = gpu_nodes(2).nodes
    assert Scene(Capacity((replace(first, **unusable), second))).wait({"tasks": 3, "gpus": 8}).starts == "1_0"


def test_a_job_that_has_been_passed_keeps_its_turn():
    scene = busy_node(cluster=EIGHT_GPUS).wait({"gpus": 8}, {"user": "bob", "gpus": 1, "time": MINUTE})
    assert scene.admit().passed == {JobId(1)}
    scene = busy_node(cluster=EIGHT_GPUS).wait({"gpus": 8}, {"user": "bob", "gpus": 1}).when(usage={"ann": DAY})
    assert (scene.starts, scene.when(passed=[JobId(1)]).starts) == ("2", "")


def test_a_pause_starts_only_scans_and_withdraws_offers():
    scene = Scene().wait({"time": MINUTE}, {"pinned_nodes": ("node-0",)}, {"gpus": 1, "offer": {}})
    scene.when(pause=Pause(T0, "new drivers"))
    assert (scene.starts, scene.waits) == ("2", {1: "the queue is paused: new drivers"})
    assert scene.admit().withdrawn == [JobId(3)]


def test_before_a_planned_pause_only_jobs_that_end_in_time_start():
    scene = Scene().wait({}, {"time": 2 * HOUR}, {"time": HOUR}).when(pause=Pause(T0 + 2 * HOUR))
    assert scene.starts == "3"
    assert "no time limit" in scene.waits[1] and "might not end before the pause at" in scene.waits[2]


def test_a_scan_is_under_no_limit():
    scan = [{"gpus": 8, "pinned_nodes": (f"node-{index}",)} for index in range(3)]
    assert Scene(gpu_nodes(3), per_user=EIGHT_GPUS).wait(*scan).starts == "1 2 3"


@pytest.mark.parametrize(("limits", "scope"), [("per_user", "user ann"), ("per_account", "account a")])
def test_a_budget_counts_what_jobs_may_yet_use(limits, scope):
    scene = Scene(**{limits: Allowance(monthly_gpu_hours=10)}).when(spent={scope: 5 * HOUR})
    scene.wait({"account": "a", "tasks": 3, "gpus": 2, "time": HOUR}, {"account": "a", "gpus": 1, "time": HOUR})
    scene.wait({"account": "a", "gpus": 1}, {"account": "a", "cpus": 1})
    assert scene.starts == "1_0 1_1 2 4"
    assert scene.waits == {
        1: f"its time limit could take {scope} over its 10 GPU-hours for this month",
        3: f"{scope} has used or committed its 10 GPU-hours for this month",
    }


def test_the_forecast_follows_the_time_limits_as_far_as_there_are_any():
    scene = busy_node().wait({"gpus": 8, "time": HOUR}, {"gpus": 8}, {"gpus": 8, "time": HOUR})
    assert scene.forecast() == {"1": AN_HOUR_ON, "2": 2 * AN_HOUR_ON}


def test_no_start_is_forecast_for_a_job_that_fits_no_node_or_would_run_into_a_pause():
    scene = busy_node().wait({"gpus": 9}, {"gpus": 8, "time": 2 * HOUR}, {"gpus": 8, "time": MINUTE})
    assert scene.when(pause=Pause(T0 + 2 * HOUR + MINUTE)).forecast() == {"3": AN_HOUR_ON}


@pytest.mark.parametrize(
    ("second", "shares", "fence"),
    [
        ({"usable": False}, {}, ("node-0", "node-1")),
        ({"allocatable": {"cpu": 64}}, {}, ("node-0",)),
        ({"taken": {"nvidia.com/gpu": 1}}, {}, ()),
        ({"allocatable": {"cpu": 64}}, {"cluster": Allowance(gpus=64)}, ()),
    ],
    ids=["cordoned", "too small", "held by others", "more are expected"],
)
def test_an_offered_gang_is_fenced_unless_it_must_compete_or_nodes_will_come(second, shares, fence):
    nodes = gpu_nodes(2).nodes
    capacity, gang = Capacity((nodes[0], replace(nodes[1], **second))), {"gpus": 8, "nodes": 2}
    (start,) = Scene(capacity, **shares).wait(gang).admit().starts
    assert (start.is_offer, start.fence) == (True, fence)
    withdrawn = Scene(capacity, **shares).wait(gang | {"offer": {"is_fenced": True}}).admit().withdrawn
    assert bool(withdrawn) != bool(fence)


def test_a_gang_that_fits_no_cluster_keeps_nothing_of_its_users_limit_from_a_job_of_one_pod():
    scene = Scene(gpu_nodes(2), per_user=Allowance(gpus=24))
    scene.wait({"gpus": 8, "nodes": 3, "offer": {"is_fenced": True}}, {"gpus": 8})
    assert [(start.id, start.is_offer) for start in scene.admit().starts] == [(JobId(2), False)]
