"""How a local attempt is told which of the machine's GPUs are its own."""

from jobtracker.domain.job import Job
from jobtracker.domain.spec import LOCAL

VISIBLE, ORDER = "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"
# CUDA's own order is the fastest first, but an index must mean the GPU that nvidia-smi means by it.
AS_NVIDIA_SMI = "PCI_BUS_ID"
# Among a local attempt's handles: its GPUs, joined by commas. It is there only where `[local] gpus` was set.
HANDLE = "gpus"


def notation_of(gpu: str) -> str:
    """One GPU has a name in each: "index", "GPU" for its UUID, and "MIG" for those of its slices."""
    return "index" if gpu.isdecimal() else gpu.partition("-")[0]


def gpus_of(job: Job) -> list[str] | None:
    """The indexes or UUIDs of the latest attempt's. None where the tracker does not hand GPUs out."""
    given = (job.attempt.handles or {}).get(HANDLE) if job.attempts and job.spec.backend == LOCAL else None
    return None if given is None else list(filter(None, given.split(",")))


def gpu_variables(job: Job) -> dict[str, str]:
    if (gpus := gpus_of(job)) is None:
        return {}
    return {VISIBLE: ",".join(gpus)} | ({ORDER: AS_NVIDIA_SMI} if gpus else {})
