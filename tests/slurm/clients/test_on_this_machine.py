"""Tools that speak Slurm, unmodified, with nothing set up but the links."""

import pytest

from tests.slurm.clients import programs

pytestmark = [pytest.mark.heavy, pytest.mark.needs("root", "unshare", "ip")]


def test_submitit_returns_a_result_and_an_exception(tools):
    assert tools.python(programs.SUBMITIT, "job") == ["(5, None) 1 True"]
    assert [tools.lab.ended(job)["state"] for job in "12"] == ["SUCCEEDED", "FAILED"]


def test_submitit_maps_over_an_array(tools):
    assert tools.python(programs.SUBMITIT, "array") == ["[(11, '0'), (22, '1'), (33, '2')]"]


def test_submitit_checkpoints_at_its_warning_and_is_requeued(tools):
    assert tools.python(programs.SUBMITIT, "checkpoint", "{}") == ["[('resumed', '1')]"]
    job = tools.lab.ended("1")
    assert [attempt["reason"] for attempt in job["attempts"]] == ["Requeued", None]
    assert job["state"] == "SUCCEEDED"


def test_hydra_sweeps(tools):
    tools.python(programs.HYDRA, "--multirun", "hydra/launcher=submitit_slurm", "+rate=1,2")
    assert [tools.slurm.read(f"rate-{rate}.txt") for rate in (1, 2)] == ["0", "1"]


def test_snakemake_runs_a_workflow(tools):
    tools.write("Snakefile", programs.SNAKEFILE)
    tools.run(*programs.SNAKEMAKE)
    assert tools.slurm.read("total.txt") == "1 0\n2 0\n"
    assert tools.states() == ["SUCCEEDED"] * 3


def test_snakemake_hears_of_a_failure(tools):
    tools.write("Snakefile", programs.SNAKEFILE)
    assert "SLURM status is: 'FAILED'" in tools.run(*programs.SNAKEMAKE, "never.txt", code=1).err


def test_dask_gets_a_worker_and_cancels_it(tools):
    assert tools.python(programs.DASK) == ["(42, '1')"]
    assert tools.lab.ended("1")["state"] in ("CANCELLED", "SUCCEEDED")


def test_parsl_launches_its_workers_with_srun(tools):
    assert tools.python(programs.PARSL) == ["(42, '1', '0')"]
    assert tools.lab.ended("1")["state"] in ("CANCELLED", "SUCCEEDED")


def test_torchx_runs_one_replica_and_lists_it(tools):
    done = tools.run("torchx", "run", "--scheduler", "slurm", "--wait", "--workspace", "", "utils.echo", "--msg", "hi")
    assert "SUCCEEDED" in done.err
    assert tools.slurm.read("slurm-1-echo-0.out") == "hi\n"
    assert tools.run("torchx", "list", "--scheduler", "slurm").out.split()[-2:] == ["slurm://torchx/1", "SUCCEEDED"]
