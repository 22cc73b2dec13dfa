"""What the tools' users write."""

SUBMITIT = """
import os, sys, time
import submitit

def executor(**settings):
    executor = submitit.AutoExecutor(folder="runs/%j")
    executor.update_parameters(**{"timeout_min": 5} | settings)
    assert executor.cluster == "slurm"
    return executor

def add(a, b):
    return a + b, submitit.JobEnvironment().array_task_id

def fail():
    raise ValueError("as planned")

def rank():
    env = submitit.JobEnvironment()
    return env.global_rank, env.local_rank, env.node, env.num_tasks, env.hostnames.index(env.hostname)

class Training:
    def __call__(self, resumed=False):
        if not resumed:
            time.sleep(600)
        return "resumed", os.environ["SLURM_RESTART_COUNT"]

    def checkpoint(self, resumed=False):
        return submitit.helpers.DelayedSubmission(self, True)

match sys.argv[1]:
    case "job":
        job, failing = executor().submit(add, 2, 3), executor().submit(fail)
        print(job.result(), job.job_id, "as planned" in str(failing.exception()))
    case "array":
        print([job.result() for job in executor(slurm_array_parallelism=2).map_array(add, [1, 2, 3], [10, 20, 30])])
    case "checkpoint":
        print(executor(timeout_min=1, slurm_signal_delay_s=45, **eval(sys.argv[2])).submit(Training()).results())
    case "ranks":
        more = {"overcommit": True}
        print(executor(nodes=2, tasks_per_node=2, slurm_additional_parameters=more).submit(rank).results())
"""

HYDRA = """
import os
import hydra

@hydra.main(version_base=None)
def main(config):
    with open(f"rate-{config.rate}.txt", "w") as file:
        file.write(os.environ["SLURM_ARRAY_TASK_ID"])

if __name__ == "__main__":
    main()
"""

SNAKEFILE = """
rule total:
    input: expand("part-{n}.txt", n=[1, 2])
    output: "total.txt"
    shell: "cat {input} > {output}"

rule part:
    output: "part-{n}.txt"
    resources: mem_mb=200, runtime=5
    shell: "echo {wildcards.n} $SLURM_PROCID > {output}"

rule broken:
    output: "never.txt"
    shell: "exit 3"
"""
SNAKEMAKE = (
    "snakemake --executor slurm --jobs 2 --slurm-init-seconds-before-status-checks 2 --seconds-between-status-checks 1"
).split()

DASK = """
import os
from dask.distributed import Client
from dask_jobqueue import SLURMCluster

if __name__ == "__main__":
    own = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    workers = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with SLURMCluster(cores=1, memory="1GB", scheduler_options=own, worker_extra_args=workers) as cluster:
        cluster.scale(jobs=1)
        with Client(cluster) as client:
            print(client.submit(lambda: (6 * 7, os.environ["SLURM_JOB_ID"])).result(timeout=120))
"""

PARSL = """
import parsl
from parsl.executors import HighThroughputExecutor
from parsl.launchers import SrunLauncher
from parsl.providers import SlurmProvider

@parsl.python_app
def answer():
    import os
    return 6 * 7, os.environ["SLURM_JOB_ID"], os.environ["SLURM_PROCID"]

if __name__ == "__main__":
    provider = SlurmProvider(launcher=SrunLauncher(), init_blocks=1, max_blocks=1, walltime="00:05:00")
    executor = HighThroughputExecutor(address="127.0.0.1", provider=provider, max_workers_per_node=1)
    with parsl.load(parsl.Config(executors=[executor], usage_tracking=0)):
        print(answer().result(timeout=120))
"""

ALL_REDUCE = """
import os
import torch
import torch.distributed as dist

dist.init_process_group("gloo", rank=int(os.environ["SLURM_PROCID"]), world_size=int(os.environ["SLURM_NTASKS"]))
value = torch.tensor([dist.get_rank() + 1.0])
dist.all_reduce(value)
print(f"sum {value.item():.0f} on node {os.environ['SLURM_NODEID']}")
dist.destroy_process_group()
"""
