"""What a local job may ask of `[local] gpus`."""

from collections.abc import Mapping

from jobtracker.config.model import Config
from jobtracker.domain.errors import UserError, plural
from jobtracker.domain.local_gpus import AS_NVIDIA_SMI, ORDER, VISIBLE
from jobtracker.domain.spec import LOCAL, Spec
from jobtracker.formats.keys import TypedGpus

TO_OFFER_GPUS = "set `[local] gpus` in the config"


def local_count(gpus: int | TypedGpus) -> int:
    if isinstance(gpus, TypedGpus):
        raise UserError("gpus: only a cluster job can have a type, and this job is local. Give a number, or --image.")
    return gpus


def check_local_gpus(spec: Spec, config: Config) -> None:
    """Also for a stored job, as the config may have changed since."""
    offered = config.local.gpus
    if spec.backend != LOCAL:
        return
    if spec.gpus and not offered:
        raise UserError(
            f"gpus: only a cluster job can have it, and this job is local. Add --image, or {TO_OFFER_GPUS}."
        )
    if spec.gpus > len(offered):
        raise UserError(
            f"gpus: it asks for {plural(spec.gpus, 'GPU')}, and `[local] gpus` has {len(offered)}. "
            "Ask for fewer, or add --image to run on the cluster."
        )
    if names := replaced_variables(spec.env, spec.gpus, config):
        raise UserError(
            f"env: the tracker sets {names[0]}, since it hands out this machine's GPUs. "
            "Submit the job without that variable, and ask for GPUs with --gpus."
        )


def replaced_variables(env: Mapping[str, str], gpus: int, config: Config) -> list[str]:
    """Those of `env` that a local job with so many GPUs would not get as they are."""
    clashes = {VISIBLE: gpus or env.get(VISIBLE), ORDER: gpus and env.get(ORDER) != AS_NVIDIA_SMI}
    return [name for name, does in clashes.items() if does and name in env] if config.local.gpus else []


def notes_on_replaced(env: Mapping[str, str], whose: str, spec: Spec, config: Config) -> list[str]:
    names = replaced_variables(env, spec.gpus, config) if spec.backend == LOCAL else []
    return [f"not used: {whose} {name}, since the tracker hands out this machine's GPUs" for name in names]
