"""Links to the `jobtracker` program under Slurm's names. Installing the package makes none, so it hides no Slurm."""

import os
import shutil
import sys
import sysconfig

from jobtracker.domain.errors import TrackerError, UserError
from jobtracker.slurm import COMMANDS

_PROGRAM = "jobtracker"


def link_commands(folder: str) -> list[str]:
    """Make all the links, or none. One to another installation is replaced. Returns notes."""
    if not folder:
        raise UserError("DIR is empty. Name a folder, such as ~/.local/bin.")
    folder, program = os.path.abspath(folder), _program()
    if os.path.lexists(folder) and not os.path.isdir(folder):
        raise UserError(f"{folder} is not a folder. Name one, such as ~/.local/bin.")
    links = {name: os.path.join(folder, name) for name in COMMANDS}
    if taken := [name for name, path in links.items() if os.path.lexists(path) and not _is_own_link(path)]:
        raise UserError(f"{folder} already has {', '.join(taken)}, which may be Slurm's own. Name another folder.")
    os.makedirs(folder, exist_ok=True)
    for path in links.values():
        os.symlink(program, new := f"{path}.{os.getpid()}")
        os.replace(new, path)
    found = {name: shutil.which(name) for name in COMMANDS}
    if not all(found.values()):
        return [f"{folder} is not on your PATH; add it there"]
    ahead = [path for path in found.values() if path and not _is_own_link(path)]
    return [f"{ahead[0]} comes first on your PATH; put {folder} before it"] if ahead else []


def _is_own_link(path: str) -> bool:
    return os.path.islink(path) and os.path.basename(os.readlink(path)) == _PROGRAM


def _program() -> str:
    for path in (sys.argv[0], os.path.join(sysconfig.get_path("scripts"), _PROGRAM)):
        if os.path.basename(path) == _PROGRAM and os.path.isfile(path):
            return os.path.abspath(path)
    raise TrackerError("There is no `jobtracker` program to link to", "Install the package with pip, and run that.")
