"""The limits on what a batch job inherits. Values may be secret, so no message here has one."""

import re
from collections.abc import Mapping

from jobtracker.domain.errors import UserError, quote
from jobtracker.domain.limits import KIB, MAX_TEXT_BYTES

# It travels in a Kubernetes Secret, which holds 1 MiB.
MAX_ENVIRONMENT_BYTES = 512 * KIB
_REMEDY = "Unset what the job does not need, or name what it does with --export."


def is_text(text: str) -> bool:
    """False if it has a NUL, or bytes that were not UTF-8."""
    return not re.search("[\0\ud800-\udfff]", text)


def check_environment(variables: Mapping[str, str]) -> None:
    total = 0
    for name, value in variables.items():
        if not name or "=" in name or not is_text(name):
            raise UserError(f"The environment has a name that is empty, or holds '=' or is not text. {_REMEDY}")
        if not is_text(value):
            raise UserError(f"The variable {quote(name)} holds a NUL or bytes that are not UTF-8. {_REMEDY}")
        if (size := len(f"{name}={value}".encode())) > MAX_TEXT_BYTES:
            raise UserError(f"The variable {quote(name)} is longer than 128 KiB. {_REMEDY}")
        total += size + 1
    if total > MAX_ENVIRONMENT_BYTES:
        raise UserError(f"The environment is larger than the limit of {MAX_ENVIRONMENT_BYTES // KIB} KiB. {_REMEDY}")
