"""What a snapshot takes of a folder: all that git would not ignore. And what git says of its commit."""

import os
import stat
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from heapq import nlargest
from pathlib import Path
from typing import NamedTuple

from jobtracker.domain.errors import UserError, quote, some_of
from jobtracker.domain.limits import MAX_CODE_FILES
from jobtracker.domain.units import approximate_size, format_size

# Once a folder is known to be too large, its largest files are looked for only this long.
_SEARCH_SECONDS = 1
_LARGEST_NAMED = 5
_GIT_SECONDS = 60
# Its mode in git's index.
_SUBMODULE = "160000"

# Given a path, with a slash at its end if it is a folder.
_IsIgnored = Callable[[str], bool]


class Member(NamedTuple):
    """A file, folder or link. Only a file has a `size`."""

    name: str
    mode: int
    size: int


class Listing(NamedTuple):
    members: list[Member]
    notes: list[str]


def list_folder(folder: Path, most_bytes: int, store: Path) -> Listing:
    """In a fixed order. Refuses a folder that is over the limits. `store` is left out if it lies inside."""
    members: list[Member] = []
    total, give_up_at, odd, links_out = 0, None, [], []
    for member in _walk(str(folder), "", _rules_of(str(folder), ""), os.path.realpath(store)):
        if stat.S_IFMT(member.mode) not in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK):
            odd.append(quote(member.name))
            continue
        if stat.S_ISLNK(member.mode) and _leads_out(folder, member.name):
            links_out.append(quote(member.name))
        members.append(member)
        if (total := total + member.size) > most_bytes:
            give_up_at = give_up_at or time.monotonic() + _SEARCH_SECONDS
        if len(members) > MAX_CODE_FILES or (give_up_at and time.monotonic() > give_up_at):
            break
    if total > most_bytes or len(members) > MAX_CODE_FILES:
        raise _too_large(folder, members, most_bytes if total > most_bytes else None)
    if not any(not stat.S_ISDIR(member.mode) for member in members):
        raise UserError(f"code: {folder} has no file that is not ignored. Check the folder, and its .gitignore.")
    notes = [f"left out of the code, being no plain files: {some_of(odd)}"] if odd else []
    notes += [f"these links lead out of the code, and what they point to is not sent: {some_of(links_out)}"] * bool(
        links_out
    )
    return Listing(members, notes + list(_notes_on_git(folder, members)))


def _notes_on_git(folder: Path, members: list[Member]) -> Iterator[str]:
    if not any(os.path.lexists(above / ".git") for above in (folder, *folder.parents)):
        return
    if _git(str(folder), "rev-parse", "--git-dir") is None:
        yield (
            f"git gives no answer for {folder}, as when another user owns it; `git status` there says why. So the "
            "commit is not recorded, and the folder's .gitignore files decide, even of files that git tracks"
        )
        return
    parents = {member.name.rpartition("/")[0] for member in members}
    if empty := {member.name for member in members if stat.S_ISDIR(member.mode)} - parents:
        staged = (line.partition("\t") for line in (_git(str(folder), "ls-files", "-z", "--stage") or "").split("\0"))
        if missing := [quote(name) for about, _, name in staged if about.startswith(_SUBMODULE) and name in empty]:
            yield f"these submodules are empty, until `git submodule update --init`: {some_of(missing)}"


def git_state(folder: Path) -> tuple[str | None, bool | None]:
    """The commit, and whether the folder differs from it. Neither is known outside a repository."""
    commit = _git(str(folder), "rev-parse", "--verify", "--quiet", "HEAD")
    if commit is None or _git(str(folder), "check-ignore", "--quiet", ".") is not None:
        return None, None
    changes = _git(str(folder), "status", "--porcelain", "--untracked-files=normal", ".")
    return commit.strip(), None if changes is None else bool(changes)


def _walk(root: str, prefix: str, is_ignored: _IsIgnored, store: str) -> Iterator[Member]:
    for entry in sorted(os.scandir(f"{root}/{prefix}"), key=lambda entry: entry.name):
        name, is_folder = prefix + entry.name, entry.is_dir(follow_symlinks=False)
        if entry.name == ".git" or f"{root}/{name}" == store or is_ignored(name + "/" * is_folder):
            continue
        found = entry.stat(follow_symlinks=False)
        yield Member(name, found.st_mode, found.st_size if stat.S_ISREG(found.st_mode) else 0)
        if is_folder:
            # A submodule has rules of its own.
            is_repository = os.path.lexists(f"{entry.path}/.git")
            yield from _walk(root, f"{name}/", _rules_of(root, f"{name}/") if is_repository else is_ignored, store)


def _rules_of(root: str, prefix: str) -> _IsIgnored:
    """git's own answer, if it has one for this folder. That also covers its other lists, and files that it tracks."""
    listed = _git(f"{root}/{prefix}", "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
    if listed is None or "./" in listed.split("\0"):
        return _IgnoreFiles(root, prefix).is_ignored
    return {prefix + name for name in listed.split("\0")}.__contains__


class _IgnoreFiles:
    """The .gitignore files from one folder down. The deepest that says anything of a path decides."""

    def __init__(self, root: str, top: str) -> None:
        self._root, self._top = root, top
        self._rules: dict[str, Callable[[str], bool | None]] = {}

    def is_ignored(self, name: str) -> bool:
        ends = [place + 1 for place, sign in enumerate(name[:-1]) if sign == "/" and place >= len(self._top)]
        verdicts = (self._read(name[:end])(name[end:]) for end in (*reversed(ends), len(self._top)))
        return next((verdict for verdict in verdicts if verdict is not None), False)

    def _read(self, prefix: str) -> Callable[[str], bool | None]:
        if prefix not in self._rules:
            self._rules[prefix] = lambda _: None
            with suppress(FileNotFoundError, IsADirectoryError):
                self._rules[prefix] = _parsed(Path(self._root, prefix, ".gitignore"))
        return self._rules[prefix]


def _parsed(path: Path) -> Callable[[str], bool | None]:
    from pathspec import GitIgnoreSpec

    from jobtracker.formats.text import to_text

    try:
        rules = GitIgnoreSpec.from_lines(to_text(path.read_bytes(), str(path), 2**20).text.splitlines())
    except ValueError as error:
        raise UserError(f"code: {path} cannot be read ({error}). Correct it.") from None
    # As in git, the locale has no say in what a name matches.
    return lambda name: rules.check_file(os.fsencode(name).decode(errors="replace")).include


def _git(folder: str, *words: str) -> str | None:
    """None if it fails, as outside a repository, or is not installed."""
    with suppress(OSError, subprocess.SubprocessError):
        command = ["git", "--no-optional-locks", "-C", folder, *words]
        done = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL, timeout=_GIT_SECONDS, check=True)
        return os.fsdecode(done.stdout)
    return None


def _leads_out(folder: Path, name: str) -> bool:
    target = os.readlink(folder / name)
    return os.path.isabs(target) or os.path.normpath(os.path.join(os.path.dirname(name), target)).split("/")[0] == ".."


def _too_large(folder: Path, members: list[Member], most_bytes: int | None) -> UserError:
    remedy = "Name them in .gitignore, and keep data on a volume."
    if most_bytes is None:
        tops: dict[str, int] = {}
        for top in (member.name.partition("/")[0] for member in members):
            tops[top] = tops.get(top, 0) + 1
        most = ", ".join(
            f"{quote(top)} ({tops[top]:,})" for top in nlargest(_LARGEST_NAMED, tops, key=tops.__getitem__)
        )
        return UserError(f"code: {folder} has more than {MAX_CODE_FILES:,} files. Most are in {most}. {remedy}")
    largest = nlargest(_LARGEST_NAMED, (one for one in members if one.size), key=lambda member: member.size)
    named = ", ".join(f"{quote(member.name)} ({approximate_size(member.size)})" for member in largest)
    limit = f"the {format_size(most_bytes)} of files.max_code"
    return UserError(f"code: {folder} is larger than {limit}. Its largest files are {named}. {remedy}")
