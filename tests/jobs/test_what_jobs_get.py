"""GPU types, home folders and params, from the command to the running job."""

import pytest

from tests.support.cluster import SIMULATED
from tests.support.lab import eventually


def test_a_local_job_gets_its_params(lab):
    lab.configure(defaults={"env": {"OUT": "/out/{params.run-id}"}})
    done = lab.run("run", "--param", "run-id=4 2", "--", "sh", "-c", 'echo "$JOBTRACKER_PARAM_RUN_ID" "$OUT"')
    assert done.out == "4 2 /out/4 2\n"


@pytest.mark.own_nodes
def test_gpus_of_a_type_and_of_an_init_container_are_placed_and_counted(cluster):
    on_one = {"kubernetes.io/hostname": "sim-1"}
    cluster.configure(gpu={"sim": {"node_selector": on_one, "rate": 2}}, defaults={"node_selector": SIMULATED})
    first = {"name": "first", "image": cluster.image, "resources": {"limits": {"nvidia.com/gpu": 3}}}
    cluster.configure(profile={"warm": {"pod": {"initContainers": [first]}}})
    cluster.run("run", "--profile", "warm", "--gpus", "sim:2", "--", "true")
    job = cluster.json("show", "1")
    (attempt,) = job["attempts"]
    assert (job["spec"]["gpu_type"], job["node_names"]) == ("sim", ["sim-1"])
    assert (attempt["gpus_requested"], attempt["gpus_allocated"]) == (3, 3)


def test_a_users_job_rerun_and_schedule_all_get_that_users_home(head_node, users):
    ann, _, admin = users
    home = {"mount": "/home/{user}", "source": {"hostPath": {"path": "/homes/{uid}"}}}
    head_node.configure(volume={"home": home}, defaults={"image": "busybox:test", "volumes": ["home"]})
    head_node.daemon()
    ann.run("cancel", ann.submit("--hold", "true"))
    admin.run("rerun", "1")
    ann.run("schedule", "add", "often", "--cron", "@every 1s", "--", "true")
    eventually(lambda: len(head_node.json("history")) > 2)
    for job in ("1", "2", "3"):
        (volume,) = head_node.json("show", job)["spec"]["volumes"]
        assert (volume["mount"], volume["source"]) == ("/home/games", {"hostPath": {"path": f"/homes/{ann.uid}"}})


def test_an_adopted_job_is_counted_by_all_its_pods_and_containers(cluster):
    cluster.configure(gpu={"card": {"resource": "example.com/card"}})
    theirs = cluster.plain_job("theirs", "echo hidden", parallelism=4, completions=2, suspend=True)
    first = {"name": "first", "image": cluster.image, "resources": {"limits": {"example.com/card": 3}}}
    theirs["spec"]["template"]["spec"]["initContainers"] = [first | {"env": [{"name": "WORD", "value": "hidden"}]}]
    cluster.tenant.create("jobs", theirs)
    job = cluster.json("show", cluster.run("adopt").out.strip())
    assert (job["gpus"], job["attempts"][0]["gpus_requested"], job["spec"]["gpu_type"]) == (3, 6, "card")
    assert "hidden" not in str(job)
