"""`[local]`: what this machine gives to the jobs that run on it."""

import re
from typing import Annotated

from jobtracker.domain.errors import UserError, quote
from jobtracker.domain.local_gpus import notation_of
from jobtracker.formats import values as v

_MOST_GPUS = 1024
_UUID = "(GPU|MIG)-([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})"
_FORMS = "Give a count such as 2, a list of indexes such as [0, 2], or a list of whole UUIDs from `nvidia-smi -L`."


def _gpu(value: object) -> str:
    """In one spelling, so that no GPU can be named twice."""
    text = v.text(value).strip()
    if match := re.fullmatch(_UUID, text, re.IGNORECASE):
        return f"{match[1].upper()}-{match[2].lower()}"
    if re.fullmatch("[0-9]{1,4}", text):
        return str(int(text))
    raise UserError(f"{quote(value)} is neither a GPU's index nor its UUID. {_FORMS}")


def _gpus(value: object) -> tuple[str, ...]:
    if not isinstance(value, list | tuple):
        if not re.fullmatch("[0-9]+", v.text(value)):
            raise UserError(f"{quote(value)} is neither a count nor a list. {_FORMS}")
        value = range(v.whole(0, _MOST_GPUS)(value))
    gpus = tuple(map(_gpu, value))
    if not 0 < len(gpus) <= _MOST_GPUS:
        raise UserError(f"it has {len(gpus):,} GPUs. Give 1 to {_MOST_GPUS:,}, or leave it out.")
    if twice := next((gpu for gpu in gpus if gpus.count(gpu) > 1), None):
        raise UserError(f"it has {twice} twice. Name each GPU once.")
    if len(set(map(notation_of, gpus))) > 1:
        raise UserError("it names GPUs in several ways, so one could be there twice. Use only indexes, or only UUIDs.")
    return gpus


class Local(v.Section):
    cpus: v.Cpus | None = None
    # Indexes or UUIDs, as CUDA_VISIBLE_DEVICES takes them. With none, the tracker leaves that variable alone.
    gpus: Annotated[tuple[str, ...], v.checked_by(_gpus), v.A_LIST] = ()
