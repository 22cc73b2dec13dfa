"""What a job gets on nodes of 8 CPUs, 16,000 MiB and 2 GPUs. REAL and REFUSED are what Slurm 22.05.8 did on such."""

import pytest

from jobtracker.domain.slurm.allocation import Share, allocate
from jobtracker.domain.slurm.options import read_options
from jobtracker.domain.slurm.refusals import RefusedError
from jobtracker.domain.slurm.variables import variables_of
from jobtracker.domain.units import MIB
from jobtracker.slurm.submit_options import SBATCH

NODE, UNSTATED = Share(8, 16000 * MIB, 2), Share()
# JOB_NUM_NODES, TASKS_PER_NODE, JOB_CPUS_PER_NODE and CPUS_ON_NODE, then all else that depends on the options.
REAL = {
    "-n1": "1 1 1 1 NTASKS=1",
    "-n3": "1 3 3 3 NTASKS=3",
    "-n2 -N3": "2 1(x2) 1(x2) 1 NTASKS=2",
    "-N3": "3 1(x3) 1(x3) 1",
    "-c4": "1 1 4 4 CPUS_PER_TASK=4",
    "-N2 -c4": "2 1(x2) 4(x2) 4 CPUS_PER_TASK=4",
    "--ntasks-per-node=3": "1 3 3 3 NTASKS=3 NTASKS_PER_NODE=3",
    "-N2 --ntasks-per-node=3": "2 3(x2) 3(x2) 3 NTASKS=6 NTASKS_PER_NODE=3",
    "-n6 --ntasks-per-node=2": "3 2(x3) 2(x3) 2 NTASKS=6 NTASKS_PER_NODE=2",
    "-n5 --ntasks-per-node=2": "3 2(x3) 2(x3) 2 NTASKS=5 NTASKS_PER_NODE=2",
    "-n7 --ntasks-per-node=3": "3 3(x3) 3(x3) 3 NTASKS=7 NTASKS_PER_NODE=3",
    "-n4 -N2 --ntasks-per-node=4": "2 4(x2) 4(x2) 4 NTASKS=4 NTASKS_PER_NODE=4",
    "-n5 -N2 --ntasks-per-node=4": "2 4(x2) 4(x2) 4 NTASKS=5 NTASKS_PER_NODE=4",
    "-n2 --ntasks-per-node=4": "1 4 4 4 NTASKS=2 NTASKS_PER_NODE=4",
    "--exclusive": "1 8 8 8 GPUS_ON_NODE=2",
    "--exclusive -N2": "2 8(x2) 8(x2) 8 GPUS_ON_NODE=2",
    "--exclusive -n2": "1 2 8 8 GPUS_ON_NODE=2 NTASKS=2",
    "--exclusive -c2": "1 4 8 8 CPUS_PER_TASK=2 GPUS_ON_NODE=2",
    "--exclusive -N2 --ntasks-per-node=2": "2 2(x2) 8(x2) 8 GPUS_ON_NODE=2 NTASKS=4 NTASKS_PER_NODE=2",
    "--exclusive --mem-per-cpu=100": "1 8 8 8 GPUS_ON_NODE=2 MEM_PER_CPU=100",
    "--exclusive --gres=gpu:1": "1 8 8 8 GPUS_ON_NODE=2",
    "--exclusive --mem=1G": "1 8 8 8 GPUS_ON_NODE=2 MEM_PER_NODE=1024",
    "--exclusive -n12": "2 6(x2) 8(x2) 8 GPUS_ON_NODE=2 NTASKS=12",
    "--mem=0": "1 1 1 1",
    "--mem=2G": "1 1 1 1 MEM_PER_NODE=2048",
    "--mem=1500K": "1 1 1 1 MEM_PER_NODE=2",
    "--mem-per-cpu=1G -c2": "1 1 2 2 CPUS_PER_TASK=2 MEM_PER_CPU=1024",
    "--mem-per-cpu=4G -n6": "2 3(x2) 3(x2) 3 MEM_PER_CPU=4096 NTASKS=6",
    "--mem-per-cpu=0": "1 1 1 1",
    "--gres=gpu": "1 1 1 1 GPUS_ON_NODE=1",
    "--gres=gpu:2": "1 1 1 1 GPUS_ON_NODE=2",
    "--gres=gpu:0": "1 1 1 1",
    "--gres=gpu:a100:1 -N2": "2 1(x2) 1(x2) 1 GPUS_ON_NODE=1",
    "--gres=gpu:a100": "1 1 1 1 GPUS_ON_NODE=1",
    "--gpus=1": "1 1 1 1 GPUS=1 GPUS_ON_NODE=1",
    "--gpus=2": "1 1 1 1 GPUS=2 GPUS_ON_NODE=2",
    "--gpus=4": "2 1(x2) 1(x2) 1 GPUS=4 GPUS_ON_NODE=2",
    "--gpus=3": "2 1(x2) 1(x2) 1 GPUS=3 GPUS_ON_NODE=2",
    "--gpus=a100:2 -N2": "2 1(x2) 1(x2) 1 GPUS=a100:2 GPUS_ON_NODE=1",
    "--gpus=3 -N2": "2 1(x2) 1(x2) 1 GPUS=3 GPUS_ON_NODE=2",
    "--gpus=2 -n4": "1 4 4 4 GPUS=2 GPUS_ON_NODE=2 NTASKS=4",
    "--gpus-per-node=2": "1 1 1 1 GPUS_ON_NODE=2 GPUS_PER_NODE=2",
    "--gpus-per-node=a100:1 -N2": "2 1(x2) 1(x2) 1 GPUS_ON_NODE=1 GPUS_PER_NODE=a100:1",
    "--gpus-per-node=2 --gpus=4": "2 1(x2) 1(x2) 1 GPUS=4 GPUS_ON_NODE=2 GPUS_PER_NODE=2",
    "--gpus-per-node=1 --gres=gpu:2": "1 1 1 1 GPUS_ON_NODE=2 GPUS_PER_NODE=1",
    "--gpus-per-task=1 -n2": "1 2 2 2 GPUS_ON_NODE=2 GPUS_PER_TASK=1 NTASKS=2",
    "--gpus-per-task=1 -n4": "2 2(x2) 2(x2) 2 GPUS_ON_NODE=2 GPUS_PER_TASK=1 NTASKS=4",
    "--gpus-per-task=1 -N2": "2 1(x2) 1(x2) 1 GPUS_ON_NODE=1 GPUS_PER_TASK=1 NTASKS=2",
    "--gpus-per-task=1 --gpus=2": "1 2 2 2 GPUS=2 GPUS_ON_NODE=2 GPUS_PER_TASK=1 NTASKS=2",
    "--gpus-per-task=a100:1 --ntasks-per-node=2 -N2": (
        "2 2(x2) 2(x2) 2 GPUS_ON_NODE=2 GPUS_PER_TASK=a100:1 NTASKS=4 NTASKS_PER_NODE=2"
    ),
    "--gpus-per-task=1 --gpus-per-node=2 -N2": (
        "2 2(x2) 2(x2) 2 GPUS_ON_NODE=2 GPUS_PER_NODE=2 GPUS_PER_TASK=1 NTASKS=4"
    ),
    "--gpus=2 --cpus-per-gpu=3": "1 6 6 6 CPUS_PER_GPU=3 GPUS=2 GPUS_ON_NODE=2",
    "--gres=gpu:2 --cpus-per-gpu=3 --ntasks-per-node=2": (
        "1 2 6 6 CPUS_PER_GPU=3 GPUS_ON_NODE=2 NTASKS=2 NTASKS_PER_NODE=2"
    ),
    "--cpus-per-gpu=3": "1 1 1 1 CPUS_PER_GPU=3",
    "--gpus=2 --mem-per-gpu=1G": "1 1 1 1 GPUS=2 GPUS_ON_NODE=2 MEM_PER_GPU=1024",
    "--gpus=2 --ntasks-per-gpu=2": "1 4 4 4 GPUS=2 GPUS_ON_NODE=2 NTASKS=4 NTASKS_PER_GPU=2",
    "--gres=gpu:1 --ntasks-per-gpu=2 -N2": "2 2(x2) 2(x2) 2 GPUS_ON_NODE=1 NTASKS=4 NTASKS_PER_GPU=2",
    "-n4 --ntasks-per-gpu=2": "1 4 4 4 GPUS_ON_NODE=2 NTASKS=4 NTASKS_PER_GPU=2",
    "--mincpus=4": "1 4 4 4",
    "--mincpus=4 -n2": "1 2 4 4 NTASKS=2",
    "-O -n12": "1 12 1 1 NTASKS=12 OVERCOMMIT=1",
    "-O -n12 -N2": "2 6(x2) 1(x2) 1 NTASKS=12 OVERCOMMIT=1",
    "-O -n12 -N1 -c2": "1 12 2 2 CPUS_PER_TASK=2 NTASKS=12 OVERCOMMIT=1",
    "-w n[1-2]": "2 1(x2) 1(x2) 1",
    "-w n2 -n2": "1 2 2 2 NTASKS=2",
    "--get-user-env": "1 1 1 1 GET_USER_ENV=1",
}
REFUSED = [
    "-n9 -N2 --ntasks-per-node=4",
    "-n3 -N2 --ntasks-per-node=1",
    "--gpus=4 -n1",
    "--gpus=1 -N2",
    "--gpus-per-task=1",
    "--gpus-per-task=1 --gpus-per-node=2",
    "--gres=gpu:1 --cpus-per-gpu=3 -c2",
    "--mem-per-gpu=1G",
    "--ntasks-per-gpu=2",
    "--gpus-per-task=1 --ntasks-per-gpu=2",
    "-w n[1-2] -N1",
    "-c9",
    "--mem=1T",
    "--gres=gpu:9",
]


def allocated(line, whole=NODE, default=UNSTATED):
    options = read_options({name: text or "" for name, text in SBATCH.parse(line.split()).options})
    return options, allocate(options, whole, default, 2 if options.nodelist == "n[1-2]" else 0)


@pytest.mark.parametrize(("line", "recorded"), REAL.items(), ids=list(REAL))
def test_the_variables_are_slurms(line, recorded):
    words = recorded.split()
    expected = dict(zip(("JOB_NUM_NODES", "TASKS_PER_NODE", "JOB_CPUS_PER_NODE", "CPUS_ON_NODE"), words, strict=False))
    expected |= dict(word.split("=") for word in words[4:])
    expected |= {"NNODES": words[0]} | ({"NPROCS": expected["NTASKS"]} if "NTASKS" in expected else {})
    assert variables_of(*allocated(line)) == {f"SLURM_{name}": value for name, value in expected.items()}


@pytest.mark.parametrize("line", REFUSED)
def test_what_slurm_refuses_is_refused(line):
    with pytest.raises(RefusedError):
        allocated(line)


# Tasks by node, and each pod's CPUs, MiB and GPUs.
SHARES = {
    "-n12": ((6, 6), 6, None, 0),
    "-n5 -N2 -c2": ((3, 2), 6, None, 0),
    "-n5 --ntasks-per-node=2": ((2, 2, 1), 2, None, 0),
    "-N2-4": ((1, 1), 1, None, 0),
    "-N1-4 -n20": ((7, 7, 6), 7, None, 0),
    "-n6 --mem-per-cpu=4G": ((3, 3), 3, 12288, 0),
    "--gpus=3 --mem-per-gpu=1G": ((1, 1), 1, 2048, 2),
    "--gres=gpu:1 --ntasks-per-gpu=2 -c2": ((2,), 4, None, 1),
    "--ntasks-per-node=4 --ntasks-per-gpu=2": ((4,), 4, None, 2),
    "--exclusive": ((1,), 8, 16000, 2),
    "--exclusive --mem-per-cpu=100": ((1,), 8, 800, 2),
    "--exclusive --mem-per-cpu=4G": ((1,), 8, 16000, 2),
    "--mem=0": ((1,), 1, 16000, 0),
}


@pytest.mark.parametrize(("line", "expected"), SHARES.items(), ids=list(SHARES))
def test_pods_are_alike_and_as_few_as_will_do(line, expected):
    _, got = allocated(line)
    assert (got.tasks, got.cpus, got.mem and got.mem // MIB, got.gpus) == expected


@pytest.mark.parametrize(
    ("line", "expected"), [("", (0.5, 100, 1)), ("-n2 --mem=7", (2, 7, 1)), ("-c3 --gpus=0", (3, 100, 0))]
)
def test_the_sites_defaults_hold_for_what_the_options_leave_open(line, expected):
    _, got = allocated(line, default=Share(0.5, 100 * MIB, 1))
    assert (got.cpus, got.mem // MIB, got.gpus) == expected


@pytest.mark.parametrize(
    ("line", "told"), [("-N4097", "4,096 nodes"), ("-N1 -O -n513", "512 tasks"), ("-n999999999", "512")]
)
def test_nodes_and_tasks_have_limits(line, told):
    with pytest.raises(RefusedError, match=told):
        allocated(line, UNSTATED)
