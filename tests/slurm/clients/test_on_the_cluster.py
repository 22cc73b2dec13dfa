"""Tools that speak Slurm, and scripts that use `srun` or `mpirun`, on two pods with a shared folder.

The node has few CPUs, and other tests use it too. So tasks are overcommitted, and Snakemake runs one job at a time.
"""

import pytest

from tests.slurm.clients import programs

pytestmark = [pytest.mark.heavy, pytest.mark.own_nodes]


def test_submitit_runs_its_tasks_on_two_pods(tools_on_cluster):
    ranks = [(0, 0, 0, 4, 0), (1, 1, 0, 4, 0), (2, 0, 1, 4, 1), (3, 1, 1, 4, 1)]
    assert tools_on_cluster.python(programs.SUBMITIT, "ranks") == [str(ranks)]
    assert tools_on_cluster.lab.ended("1")["state"] == "SUCCEEDED"
    tools_on_cluster.lab.assert_clean()


def test_submitit_checkpoints_on_two_pods(tools_on_cluster):
    settings = "{'nodes': 2, 'slurm_additional_parameters': {'overcommit': True}}"
    assert tools_on_cluster.python(programs.SUBMITIT, "checkpoint", settings) == [str([("resumed", "1")] * 2)]
    assert [attempt["reason"] for attempt in tools_on_cluster.lab.ended("1")["attempts"]] == ["Requeued", None]


def test_snakemake_runs_a_workflow(tools_on_cluster):
    tools_on_cluster.write("Snakefile", programs.SNAKEFILE)
    tools_on_cluster.run(*programs.SNAKEMAKE, "--jobs=1")
    assert tools_on_cluster.slurm.read("total.txt") == "1 0\n2 0\n"
    assert [job["backend"] for job in map(tools_on_cluster.lab.job, "123")] == ["kubernetes"] * 3


def test_pytorch_reduces_over_two_pods(tools_on_cluster):
    slurm = tools_on_cluster.slurm
    tools_on_cluster.write("reduce.py", programs.ALL_REDUCE)
    script = """
#SBATCH --nodes=2 --ntasks-per-node=1 --overcommit
export MASTER_ADDR=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1) MASTER_PORT=29400
srun --label /usr/bin/python3 reduce.py"""
    job = slurm.sbatch(script, "--error=errors", shell="/bin/bash")
    assert slurm.lab.outcome(job) == ("SUCCEEDED", None, 0), slurm.lab.log(job)
    assert sorted(slurm.read(f"slurm-{job}.out").splitlines()) == ["0: sum 3 on node 0", "1: sum 3 on node 1"]


@pytest.mark.parametrize("launcher", ["mpirun", "mpiexec.hydra"])
def test_mpirun_spreads_over_the_pods_with_the_scripts_variables_and_any_uid(tools_on_cluster, launcher):
    slurm = tools_on_cluster.slurm
    for folder in (slurm.folder, slurm.folder / "app"):
        folder.mkdir(exist_ok=True)
        folder.chmod(0o777)
    tools_on_cluster.write("app/show", '#!/bin/sh\necho "$(hostname) $COLOUR $SHAPE $(id -u)"')
    (slurm.folder / "app/show").chmod(0o755)
    script = f"export PATH=$PWD/app:$PATH SHAPE=round\n{launcher} show"
    job = slurm.sbatch(script, "-p", "any", "-N2", "-n3", "-O", "--error=errors", env={"COLOUR": "blue"})
    assert slurm.lab.outcome(job) == ("SUCCEEDED", None, 0), slurm.lab.log(job)
    lines = [line.split("-")[-2:] for line in sorted(slurm.read(f"slurm-{job}.out").splitlines())]
    assert lines == [["launcher", "0 blue round 4321"]] * 2 + [["worker", "0 blue round 4321"]]


def test_open_mpi_reduces_over_three_pods(tools_on_cluster):
    slurm = tools_on_cluster.slurm
    tools_on_cluster.write("sum.py", "from mpi4py.MPI import COMM_WORLD as c\nprint(c.allreduce(c.rank + 1))")
    job = slurm.sbatch("mpirun /usr/bin/python3 sum.py", "--nodes=3", "--error=errors")
    assert slurm.lab.outcome(job) == ("SUCCEEDED", None, 0), slurm.lab.log(job)
    assert slurm.read(f"slurm-{job}.out").replace("\n", "") == "666"
