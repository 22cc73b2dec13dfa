"""The variables that jobs from `sbatch` inherit. They hold tokens, so they stay out of the database and its backups.

A submission has one file, `environments/NUMBER-UID`, from just before it is stored until all its tasks have ended.
"""

import json
import re
from collections.abc import Mapping
from pathlib import Path

from jobtracker.files.archive import names_in
from jobtracker.files.home import Home, replace_file, sync_folder

# It also matches what `replace_file` leaves if it is killed.
_NAME = re.compile(r"\.?([0-9]+)-(\w+)")


def path_of(home: Home, number: int, uid: str) -> Path:
    return home.environments / f"{number}-{uid}"


def save(home: Home, number: int, uid: str, variables: Mapping[str, str]) -> None:
    if not home.environments.is_dir():
        home.environments.mkdir(mode=0o700, exist_ok=True)
        sync_folder(home.root)
    replace_file(path_of(home, number, uid), json.dumps(variables).encode(), durable=True, mode=0o600)


def load(home: Home, number: int, uid: str) -> dict[str, str] | None:
    """None if it is gone or damaged."""
    try:
        return dict(json.loads(path_of(home, number, uid).read_bytes()))
    except (FileNotFoundError, ValueError, TypeError):
        return None


def stored(home: Home) -> list[tuple[int, str, Path]]:
    """Each file, after its submission's number and uid."""
    found = filter(None, map(_NAME.match, names_in(home.environments)))
    return [(int(name[1]), name[2], home.environments / name.string) for name in found]
