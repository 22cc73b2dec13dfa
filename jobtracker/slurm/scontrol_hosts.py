"""`scontrol show hostnames`, `hostlist` and `hostlistsorted`, which need no store."""

import os
import re

from jobtracker.domain.errors import UserError
from jobtracker.domain.hostlists import expand_hosts, split_list
from jobtracker.formats.terminal import printable
from jobtracker.formats.text import read_text
from jobtracker.slurm.errors import SlurmError, error, say
from jobtracker.slurm.notation import format_nodes
from jobtracker.slurm.sinfo_fields import in_natural_order

_MOST_NAMES = 65_536
_LONGEST_FILE = 1024 * 1024


def show_hosts(entity: str, text: str | None) -> int:
    if entity == "hostnames":
        text = text or os.environ.get("SLURM_JOB_NODELIST") or os.environ.get("SLURM_NODELIST")
        if not text:
            # Slurm's exit code, which a script with `set -e` may count on.
            say(*error("scontrol", "host list is empty", "Outside a job, give a list such as n[1-4].").lines)
            return 0
        print("".join(f"{printable(name)}\n" for name in _names(text)), end="")
        return 0
    if not text:
        raise SlurmError("invalid encode argument", "scontrol: error: Give names such as n1,n2, or a file's full path.")
    names = _names(read_text(text, _LONGEST_FILE).text if text.startswith("/") else text)
    print(printable(format_nodes(sorted(names, key=in_natural_order) if entity == "hostlistsorted" else names)))
    return 0


def _names(text: str) -> list[str]:
    """A name that is repeated stays so, as scripts count on for a host file."""
    names: list[str] = []
    try:
        for item in split_list(re.sub(r"\s+", ",", text)):
            names += expand_hosts([item], _MOST_NAMES - len(names))
    except UserError as mistake:
        raise SlurmError(f"Invalid hostlist: {text[:200]}", f"scontrol: error: {mistake}") from None
    return names
