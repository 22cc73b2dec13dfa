"""Use against request for jobs with sidecars, init containers, or a manifest's roles."""

import json
import re
from dataclasses import replace

import pytest

from jobtracker.domain.facts import SUCCESS, ContainerRun, Outcome
from jobtracker.domain.states import State
from jobtracker.domain.units import GIB, HOUR, MINUTE
from tests.cli.test_usage import OOM, T0, submit, usage
from tests.support import metered
from tests.support.metered import steady


def ran(first, last, name="main", **more):
    """From and to those minutes."""
    return ContainerRun(name, started_at=T0 + first * MINUTE, ended_at=T0 + last * MINUTE, exit_code=0, **more)


def with_roles(lab, master, worker, workers=2):
    return lab.submit("-f", lab.write("job.json", metered.pytorch_job(master, worker, workers)))


def seff(lab, job):
    return [line for line in lab.run("slurm", "seff", str(job)).out.splitlines() if "Effic" in line or "NOTE" in line]


SIDECAR = {"containers": [{"name": "helper", "image": "x", "resources": {"requests": {"cpu": "3", "memory": "8Gi"}}}]}
USES = {
    "little": (steady(60, 1, GIB, (80,)), SUCCESS),
    "all that it asked for": (steady(60, 3.9, 8 * GIB - 1, (80,)), SUCCESS),
    "too much": (steady(60, 4, 7 * GIB, (80,)), OOM),
}


@pytest.mark.parametrize("array", [None, "0-1"])
@pytest.mark.parametrize(("samples", "outcome"), USES.values(), ids=list(USES))
def test_a_sidecar_changes_neither_the_figures_nor_the_advice(past, view, samples, outcome, array):
    def shown(number):
        job = usage(view, number, T0 + HOUR)
        # Those name the job, or a task of it.
        advice = [(one["key"], one["value"]) for one in job["advice"]]
        return job | {"id": None, "spread": None, "advice": advice, "unmeasured": list(job["unmeasured"])}

    plain, with_sidecar = (submit(past, gpus=1, array=array, pod=pod) for pod in ({}, SIDECAR))
    jobs = [f"{number}{task}" for number in (plain, with_sidecar) for task in (("_0", "_1") if array else ("",))]
    assert shown(with_sidecar) == shown(plain)
    for job in jobs:
        metered.start(past, job, T0, samples)
    assert shown(with_sidecar) == shown(plain)
    for job in jobs:
        metered.end(past, job, T0 + HOUR, outcome)
    assert shown(with_sidecar) == shown(plain)
    assert [shown(with_sidecar)["requested"][key] for key in ("cpus", "mem_bytes")] == [4, 8 * GIB]


def test_each_role_is_held_against_its_own_request_while_it_runs_as_afterwards(lab, past, view):
    job = with_roles(lab, {"cpu": 1, "memory": "2Gi"}, {"cpu": 7, "memory": "2Gi", "nvidia.com/gpu": 1}, workers=1)
    metered.start(past, job, T0, steady(60, 1), steady(60, 3, gpus=(80,)))
    running = usage(view, job, T0 + HOUR)
    metered.end(past, job, T0 + HOUR)
    for shown in (running, usage(view, job)):
        assert (shown["cpu_efficiency"], shown["mem_efficiency"], shown["unmeasured"]) == (0.5, 0.5, {})
    lab.run("store", "redact", job)
    assert usage(view, job)["requested"] == running["requested"]


def test_show_and_the_plots_have_each_roles_own_request(lab, past):
    job = with_roles(lab, {"cpu": 1, "memory": "2Gi"}, {"cpu": 4, "memory": "8Gi"})
    metered.run(past, job, T0, *[steady(2)] * 3)
    lines = [" ".join(line.split()) for command in ("show", "usage") for line in lab.run(command, job).out.splitlines()]
    asked = [line for line in lines if line.startswith(("pods ", "cpus ", "mem "))]
    assert asked == ["pods 1 with cpus 1, mem 2Gi", "pods 2 with cpus 4, mem 8Gi"]
    tops = [line.partition(" |")[0] for line in lines if line.startswith("Memory ") and "|" in line]
    assert tops == ["Memory 0 2.0 GiB", "Memory 1 8.0 GiB", "Memory 2 8.0 GiB"]


@pytest.mark.parametrize(
    ("other", "is_named"),
    [
        (ran(0, 60, "helper", init=True), False),
        (ran(0, 120, "helper", init=True), True),
        (ran(60, 200, "helper"), True),
        (ran(60, 90, "helper", out_of_memory=True), True),
    ],
    ids=["init container", "native sidecar", "outlives it", "out of memory"],
)
def test_another_containers_time_and_fate_are_not_the_main_ones(lab, past, view, other, is_named):
    metered.run_pods(past, job := submit(past, pod=SIDECAR), ("main", [other, ran(60, 120)], steady(60, 2)))
    used = usage(view, job)
    assert (used["doubt"], "--mem 1536Mi" in used["flags"], "cpu_seconds" in used["unmeasured"]) == (None, True, False)
    note = "Containers: only `main` is measured, as the main container, and not `helper`."
    assert (note in lab.run("usage", str(job)).out) == is_named
    assert "2.00 of 4 CPUs, 1.0 GiB of 8.0 GiB at its peak" in lab.run("show", str(job)).out
    assert seff(lab, job) == [
        "CPU Efficiency: 50.00% of 04:00:00 core-walltime",
        "Memory Efficiency: 12.50% of 8.00 GB (8.00 GB/node)",
        "NOTE: Use and requests are those of its main container.",
    ]


def test_an_init_container_that_runs_out_of_memory_does_not_raise_the_main_ones(past, view):
    job = submit(past, pod={"initContainers": [SIDECAR["containers"][0] | {"name": "stage"}]}, mem=GIB)
    killed = Outcome(State.FAILED, "OutOfMemory", pod="pod0", container="stage")
    metered.run_pods(past, job, ("main", [ran(0, 5, "stage", init=True, out_of_memory=True)], []), outcome=killed)
    used = usage(view, job)
    assert (used["requested"]["mem_bytes"], used["advice"]) == (GIB, [])


@pytest.mark.parametrize(("sampled", "doubt"), [(30, None), (10, "too little of it was measured")])
def test_pods_that_follow_one_another_are_each_held_to_their_own_time(lab, past, view, sampled, doubt):
    container = {"name": "main", "image": "x", "resources": {"limits": {"cpu": 2, "memory": "4Gi"}}}
    spec = {"completions": 2, "template": {"spec": {"restartPolicy": "Never", "containers": [container]}}}
    manifest = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "twice"}, "spec": spec}
    job = lab.submit("-f", lab.write("job.json", json.dumps(manifest)))
    metered.run_pods(past, job, ("main", [ran(0, 30)], steady(30)), ("main", [ran(30, 60)], steady(sampled)))
    used = usage(view, job)
    assert used["doubt"] == doubt
    assert used["unmeasured"].get("cpu_seconds") == (doubt and "its samples cover only 67% of its running time")
    assert seff(lab, job)[1] == "Memory Efficiency: 25.00% of 4.00 GB (4.00 GB/node)"
    assert re.findall(r"^  Memory (\d) ", lab.run("usage", job).out, re.MULTILINE) == ["0", "1"]


def test_why_counts_the_pods_of_a_job_that_backs_off_and_calls_none_the_first(lab, past):
    spec = {"template": {"spec": {"restartPolicy": "Never", "containers": [{"name": "main", "image": "x"}]}}}
    manifest = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "again"}, "spec": spec}
    job = lab.submit("-f", lab.write("job.json", json.dumps(manifest)))
    pods = [("main", [replace(ran(code, code + 1), exit_code=code)], []) for code in (3, 4)]
    metered.run_pods(past, job, *pods, outcome=Outcome(State.FAILED, "ExitCode", exit_code=4, pod="pod1"))
    assert lab.json("why", job)["evidence"][1:3] == [
        "2 of its 2 pods did not succeed; the last had exit code 4",
        "the outcome is that of rank 1 on no node",
    ]


def test_roles_that_differ_have_their_own_rows_and_advice_and_no_flag(lab, past, view):
    job = with_roles(lab, {"cpu": 1, "memory": "1Gi"}, {"cpu": 8, "memory": "8Gi"})
    metered.start(past, job, T0, steady(60, 1, GIB - 1), steady(60, 1), steady(60, 1, 2 * GIB))
    running = usage(view, job, T0 + HOUR)
    metered.end(past, job, T0 + HOUR)
    used = usage(view, job)
    assert used["roles"] == running["roles"]
    assert [(role["ranks"], role["cpu_efficiency"]) for role in used["roles"]] == [([0], 1), ([1, 2], 0.125)]
    assert [(one["why"].partition(",")[0], one["why"].partition("set its ")[2]) for one in used["advice"][:-1]] == [
        ("in rank 0", "memory to 1536Mi"),
        ("in ranks 1-2", "cpu to 1"),
        ("in ranks 1-2", "memory to 3Gi"),
    ]
    # The time allows for the workers' fewer CPUs.
    assert used["flags"] == "--time 3h"
    assert "Memory, ranks 1-2 2.0 GiB 8.0 GiB 25%" in " ".join(lab.run("usage", job).out.split())
    assert "1.00 CPUs, 2.0 GiB at its peak" in lab.run("show", job).out
    assert seff(lab, job) == [
        "CPU Efficiency: 17.65% of 17:00:00 core-walltime",
        "Memory Efficiency: 23.53% of 17.00 GB (5.67 GB/node)",
        "NOTE: Use and requests are those of the main containers of its 3 pods.",
    ]


def test_only_the_role_that_ran_out_of_memory_is_told_to_double_it(lab, past, view):
    job = with_roles(lab, {"memory": "2Gi"}, {"memory": "8Gi"}, workers=1)
    metered.start(past, job, T0, steady(60), steady(60))
    metered.end(past, job, T0 + HOUR, Outcome(State.FAILED, "OutOfMemory", pod="pod0"))
    assert [one["why"] for one in usage(view, job)["advice"]] == [
        "in rank 0, it ran out of memory with 2Gi, so its real peak is unknown; in the manifest, set its memory to 4Gi"
    ]


def test_no_flag_takes_gpus_from_roles_that_have_different_numbers(lab, past, view):
    job = with_roles(lab, {"cpu": 1}, {"cpu": 1, "nvidia.com/gpu": 2}, workers=1)
    metered.run(past, job, T0, steady(60), steady(60, gpus=(90, 0)))
    (gpus,) = (one for one in usage(view, job)["advice"] if one["key"] == "gpus")
    assert (gpus["value"], gpus["why"]) == (None, "GPU 1 of rank 1 was never seen busy")
