"""`seff`, and the fields of `sacct` that say what was used."""

import json

import pytest

from jobtracker.domain import events as ev
from jobtracker.domain.spec import Manifest, Role
from jobtracker.domain.units import DAY, GIB, HOUR, MIB
from jobtracker.slurm.notation import format_cpu_time
from tests.slurm.listed import NOW, T0, exited
from tests.support import metered
from tests.support.metered import steady


@pytest.fixture
def two_nodes(past):
    number = past.submit(nodes=2, cpus=4, mem=2 * GIB)
    metered.run(past, number, T0, steady(2, 1.001, 300 * MIB + 1024), steady(2, 3, 1536 * MIB), outcome=exited(3))


def test_seff_has_slurms_lines(ask, two_nodes):
    assert ask.rows("seff 1") == [
        "Job ID: 1",
        "Cluster: oracle",
        "User/Group: user1/user1",
        "State: FAILED (exit code 3)",
        "Nodes: 2",
        "Cores per node: 4",
        "CPU Utilized: 00:08:00",
        "CPU Efficiency: 50.00% of 00:16:00 core-walltime",
        "Job Wall-clock time: 00:02:00",
        "Memory Utilized: 1.79 GB",
        "Memory Efficiency: 44.82% of 4.00 GB (2.00 GB/node)",
    ]


def test_seff_takes_tasks_that_run_or_wait(ask, past):
    metered.start(past, f"{past.submit(array='1-3')}_1", NOW - 60_000, steady(1, 0.5, 250 * MIB))
    running = ask.rows("seff 1_1")
    assert (running[:2], running[5]) == (["Job ID: 1000000001", "Array Job ID: 1_1"], "Cores: 1")
    assert ask("seff 1000000001").count("Efficiency: 50.00%") == 2 and running[-1].startswith("WARNING")
    assert ask.rows("seff 1_2")[1::5] == [
        "Array Job ID: 1_2",
        "Efficiency not available for jobs in the PENDING state.",
    ]
    assert ask.rows("seff 1")[1] == "Array Job ID: 1_[2-3]"


def test_seff_says_that_it_leaves_out_earlier_attempts(ask, past):
    number = past.submit()
    again_at = metered.run(past, number, T0, steady(1), outcome=exited(1), then=ev.Requeued(None))
    metered.run(past, number, again_at, steady(1, mem=100 * MIB))
    text = ask(f"seff {number}")
    assert "Memory Utilized: 100.00 MB" in text and "This is its last attempt. `jobtracker usage 1` has" in text


@pytest.mark.parametrize(
    ("first", "asked"), [({"cpus": 0.5, "mem": 2 * GIB}, "13|26G|cpu=13,mem=26G"), ({}, "12|24G|cpu=12,mem=24G")]
)
def test_a_manifest_asks_for_the_sum_of_its_roles(ask, past, first, asked):
    roles = (Role("master", **first), Role("worker", 3, cpus=4, mem=8 * GIB))
    past.submit(manifest=Manifest("PyTorchJob", roles), batch=None)
    cpus = asked.partition("|")[0]
    assert ask("sacct -nP -j 1 -o reqcpus,reqmem,reqtres").replace(f"billing={cpus},", "") == f"{asked},node=4\n"
    assert ask("squeue -h -o %C") == f"{cpus}\n" and f"NumCPUs={cpus} " in ask("scontrol show job 1")


def test_seff_says_what_was_not_measured(ask, past):
    text = ask(f"seff {past.run(end=T0 + 60_000)}")
    assert "CPU Utilized: not measured" in text and "Memory Utilized: not measured" in text and "%" not in text


def test_seff_fails_as_slurms_does(ask):
    assert (ask("seff 9", code=2), ask.err) == ("", "Job not found.\n")
    assert ask("seff", code=1).startswith("Usage: seff")
    assert (ask("seff 1,2", code=1), "Name one job" in ask.err) == ("", True)


def test_sacct_has_cpu_time_on_every_row_and_memory_on_the_steps(ask, past, two_nodes):
    metered.start(past, past.submit(batch=None), T0, steady(1, 1, 300 * MIB + 1024))
    past.submit()
    assert ask.rows("sacct -nP -j 1,2,3 -o jobid,totalcpu,maxrss,maxrssnode") == [
        "1|08:00.120||",
        "1.batch|02:00.120|1.50G|n1",
        "2|00:01:00|307201K|n0",
        "3|||",
    ]
    sizes = [ask(f"sacct -nP -j 1.batch -o maxrss {option}") for option in ("--units=M", "--noconvert")]
    assert sizes == ["1536M\n", f"{1536 * MIB}\n"]
    assert json.loads(ask("sacct -j 1 --json"))["jobs"][0]["time"]["total"] == {"seconds": 480, "microseconds": 120_000}


def test_cpu_time_has_milliseconds_only_below_an_hour():
    assert list(map(format_cpu_time, (0, 24, HOUR + 5, DAY))) == ["00:00:00", "00:00.024", "01:00:00", "1-00:00:00"]


@pytest.mark.heavy
def test_a_real_batch_job_is_measured_against_its_request_and_can_ask_itself(slurm):
    slurm.lab.configure(usage={"interval": "1s"})
    job = slurm.sbatch('until seff $SLURM_JOB_ID | grep "CPU Utilized: 0"; do sleep 0.2; done', "-c2", "--mem=1G")
    assert slurm.lab.ended(job)["state"] == "SUCCEEDED"
    used = slurm.lab.json("usage", job)
    assert used["cpu_efficiency"] > 0 and used["mem_efficiency"] > 0
    assert (
        slurm("sacct", "-nP", "-j", f"{job}.batch", "-o", "maxrss", "--noconvert").out == f"{used['mem_peak_bytes']}\n"
    )


def test_seff_does_not_round_a_fraction_of_a_cpu_up(ask, past):
    metered.run(past, past.submit(cpus=0.2), T0, steady(10, 0.1))
    assert "CPU Efficiency: 50.00% of 00:02:00 core-walltime" in ask.rows("seff 1")


def test_seff_does_not_round_the_seconds_of_a_fraction_of_a_cpu(ask, past):
    metered.run(past, past.submit(cpus=0.05), T0, steady(0.5, 0.02))
    assert "CPU Efficiency: 40.00% of 00:00:02 core-walltime" in ask.rows("seff 1")
