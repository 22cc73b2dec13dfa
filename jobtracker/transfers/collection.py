"""Keep the files that a job's globs match in one pod, and say what could not be kept.

The pod's own shell expands the globs, and `stat` and `cat` do the rest, so no image needs tar or find for this.
The tracker writes the tar file itself, of plain files under plain relative names, whatever the pod sends.
"""

import hashlib
import json
import os
import posixpath
import re
import tarfile
import zlib
from collections.abc import Iterable, Sequence
from io import BufferedRandom, FileIO

from jobtracker.domain.errors import plural, quote
from jobtracker.domain.facts import Collected
from jobtracker.domain.job import Job
from jobtracker.domain.limits import MAX_COLLECTED_FILES, PIECE_BYTES
from jobtracker.domain.units import approximate_size
from jobtracker.files import disk
from jobtracker.files.collected import Entry, Index, PodFiles
from jobtracker.files.home import Home, replace_file, start_writing_out, sync_folder
from jobtracker.transfers.script import Script, ScriptError, Shell

_PIECE = 2**20
_MOST_GAPS, _MOST_LISTED = 10, 20 * MAX_COLLECTED_FILES
_HEADER = re.compile(rb"(\S{10}) ([0-9]{1,18}) (-?[0-9]{1,18}) (kept|large|unreadable)")

# Prints a record for each glob, and after it one for each match: `f` and a file, or `x` and what is none. `**` stands
# for any folders, and a folder that matches is taken whole. Neither follows a link to a folder, which may be a loop.
_LIST = """\
IFS=; LC_ALL=C
keep(){ if [ -f "$1" ]; then printf 'f%s\\0' "$1"
elif [ -d "$1" ] && [ -r "$1" ] && { [ "$2" ] || [ ! -L "$1" ]; }; then for f in "$1"/* "$1"/.[!.]* "$1"/..?*; do
{ [ -e "$f" ] || [ -L "$f" ]; } && keep "$f"; done; else printf 'x%s\\0' "$1"; fi; }
walk(){ case $2 in '') keep "${1%/}" named;; '**/') walk "$1" '*/';;
'**/'*) walk "$1" "${2#*/}"; for f in "$1"*; do [ -d "$f" ] && [ ! -L "$f" ] && [ ! "$f" -ef /proc ] &&
[ ! "$f" -ef /sys ] && [ ! "$f" -ef /dev ] && walk "$f/" "$2"; done;;
*) for f in "$1"${2%%/*}; do { [ -e "$f" ] || [ -L "$f" ]; } && walk "$f/" "${2#*/}"; done;; esac; }
for g; do printf 'g\\0'; case $g in /*) walk / "${g#/}/";; *) walk ./ "$g/";; esac; done; :
"""
# Given how many names it is to read, the bytes that it may send, and a word that no file is likely to end with.
_SEND = """\
n=$1 left=$2 end=$3; set -f
for p in stat cat; do command -v $p >/dev/null || { echo "there is no $p" >&2; exit 1; }; done
while [ $((n-=1)) -ge 0 ] && IFS= read -r f; do set -- $(stat -L -c '%A %s %Y' "$f")
if [ ! -r "$f" ] || [ -z "$3" ]; then echo "---------- 0 0 unreadable"; elif [ $2 -gt $left ]; then echo "$* large"
else echo "$* kept"; cat "$f"; echo "$end"; left=$((left - $2)); fi; done
"""


class _ChangedError(Exception):
    """A file was not of the size that it had just had, so the rest of the stream cannot be read."""


def collect(shell: Shell, home: Home, job: Job, rank: int, limit: int) -> None:
    """It is safe to repeat, and on disk when it returns. A broken connection raises ChannelError, and keeps nothing."""
    files = PodFiles(home, job.key, job.attempt.number, rank)
    if files.index():
        return
    files.tar.parent.mkdir(parents=True, exist_ok=True)
    with BufferedRandom(FileIO(files.tar, "w+"), _PIECE) as tar:
        collection = _Collection(shell, home, tar, limit)
        try:
            collection.take(collection.matches(job.spec.collect))
        except ScriptError as error:
            collection.gaps.append(f"the rest could not be read: {error}")
        except OSError as error:
            if not disk.is_no_room(error):
                raise
            collection.gaps.append("the store's disk had no room for the rest")
        index = collection.finish()
    if not index["files"]:
        files.tar.unlink()
    replace_file(files.index_path, json.dumps(index).encode(), durable=True)
    sync_folder(files.tar.parent.parent)


def describe_collection(home: Home, job: Job, why_not: str) -> Collected | None:
    """What the latest attempt has kept. `why_not` is for a pod that ran, and whose files were never collected."""
    ranks = sorted({pod.rank for pod in job.attempt.pods if pod.main_run and pod.main_run.started_at})
    if not job.spec.collect or not ranks:
        return None
    entries: list[Entry] = []
    gaps, kept, matched = list[str](), [], set()
    for rank in ranks:
        files = PodFiles(home, job.key, job.attempt.number, rank)
        if (index := files.index()) is None:
            files.tar.unlink(missing_ok=True)
            index = Index(files=[], matched=list(range(len(job.spec.collect))), gaps=[why_not], sha256="")
        gaps += (f"rank {rank}: {gap}" if len(ranks) > 1 else gap for gap in index["gaps"])
        entries += index["files"]
        kept += [rank] if index["files"] else []
        matched.update(index["matched"])
    gaps += (f"nothing matches {quote(glob)}" for place, glob in enumerate(job.spec.collect) if place not in matched)
    return Collected(len(entries), sum(entry["size"] for entry in entries), tuple(_at_most(gaps)), tuple(kept))


def _at_most(gaps: list[str]) -> list[str]:
    more = len(gaps) - _MOST_GAPS
    return [*gaps[:_MOST_GAPS], f"and {more:,} more"] if more > 1 else gaps


class _Collection:
    def __init__(self, shell: Shell, home: Home, tar: BufferedRandom, limit: int) -> None:
        self._shell, self._home, self._tar = shell, home, tar
        self._limit = self._left = limit
        self._entries: list[Entry] = []
        self._matched: set[int] = set()
        self._kept_to = 0
        self.gaps: list[str] = []

    def matches(self, globs: Sequence[str]) -> dict[str, str]:
        """Each file's path in the store, with its path in the pod, in the order of the globs."""
        found: dict[str, str] = {}
        place, listed = -1, 0
        # Until the listing is whole, it is not known that a glob matches nothing.
        matched, self._matched = set[int](), set(range(len(globs)))
        with Script(self._shell, _LIST, *map(posixpath.normpath, globs)) as script:
            while (record := script.record(b"\0")) is not None:
                if record == b"g":
                    place += 1
                    continue
                if len(found) == MAX_COLLECTED_FILES or (listed := listed + 1) > _MOST_LISTED:
                    self.gaps.append(f"only the first {plural(len(found), 'file')} were kept; put the rest in one file")
                    return found
                matched.add(place)
                self._note_match(found, record[:1] == b"f", os.fsdecode(record[1:]))
            script.finish()
        self._matched = matched
        return found

    def take(self, wanted: dict[str, str]) -> None:
        rest = list(wanted.items())[::-1]
        while rest:
            end = os.urandom(8).hex()
            with Script(self._shell, _SEND, str(len(rest)), str(self._left), end) as script:
                script.feed([os.fsencode("".join(f"{source}\n" for _, source in reversed(rest)))])
                try:
                    while rest:
                        self._take_one(script, rest.pop()[0], end)
                except _ChangedError as error:
                    self.gaps.append(f"{quote(error)} changed while it was read")

    def finish(self) -> Index:
        tar = self._tar
        tar.truncate(tar.seek(self._kept_to))
        tar.write(bytes(2 * tarfile.BLOCKSIZE))
        tar.flush()
        os.fsync(tar.fileno())
        tar.seek(0)
        digest = hashlib.file_digest(tar, "sha256").hexdigest()
        return Index(files=self._entries, matched=sorted(self._matched), gaps=_at_most(self.gaps), sha256=digest)

    def _note_match(self, found: dict[str, str], is_file: bool, source: str) -> None:
        path = posixpath.normpath(source).lstrip("/")
        shown = quote(path.encode(errors="replace").decode())
        if not is_file:
            gap = f"{shown} is no plain file (such as a link to a folder), or cannot be read"
        elif not path.isprintable() or path.partition("/")[0] in ("..", ".", ""):
            gap = f"{shown} has a name that cannot be kept"
        elif posixpath.normpath(found.setdefault(path, source)) != posixpath.normpath(source):
            gap = f"{shown} is the path of two files, and only the first was kept"
        else:
            return
        self.gaps += [gap] if gap not in self.gaps[-_MOST_GAPS:] else []

    def _take_one(self, script: Script, path: str, end: str) -> None:
        if not (header := _HEADER.fullmatch(script.record() or b"")):
            script.finish()
            raise ScriptError("it ended early")
        size, verdict = int(header[2]), header[4]
        if verdict == b"unreadable":
            self.gaps.append(f"{quote(path)} cannot be read")
        elif verdict == b"large":
            room = approximate_size(self._limit)
            self.gaps.append(f"{quote(path)}, of {approximate_size(size)}, is over the {room} of files.max_collect")
        elif size > self._left:
            raise ScriptError("it sent more than it may")
        elif not disk.logs_have_room(self._home, size):
            self.gaps.append(f"the store's disk had no room for {quote(path)}, of {approximate_size(size)}")
            for _ in self._content(script, path, size, end):
                pass
        else:
            member = tarfile.TarInfo(path)
            member.size, member.mode = size, 0o755 if header[1][3:4] in b"xs" else 0o644
            member.mtime = int(header[3])
            self._write(member, self._content(script, path, size, end))

    def _content(self, script: Script, path: str, size: int, end: str) -> Iterable[bytes]:
        while size and (piece := script.read(min(size, _PIECE))):
            size -= len(piece)
            yield piece
        trailer = b""
        while len(trailer) <= len(end) and (piece := script.read(len(end) + 1 - len(trailer))):
            trailer += piece
        if size or trailer != f"{end}\n".encode():
            raise _ChangedError(path)

    def _write(self, member: tarfile.TarInfo, pieces: Iterable[bytes]) -> None:
        tar, size, checksum = self._tar, member.size, 0
        tar.seek(self._kept_to)
        tar.write(member.tobuf(tarfile.GNU_FORMAT))
        offset = written_out = tar.tell()
        for piece in pieces:
            tar.write(piece)
            checksum = zlib.crc32(piece, checksum)
            if (unwritten := tar.tell() - written_out) > PIECE_BYTES:
                start_writing_out(tar.fileno(), written_out, unwritten)
                written_out += unwritten
        tar.write(bytes(-size % tarfile.BLOCKSIZE))
        self._kept_to, self._left = tar.tell(), self._left - size
        executable, mtime = member.mode == 0o755, int(member.mtime)
        self._entries.append(
            Entry(path=member.name, size=size, executable=executable, mtime=mtime, offset=offset, crc32=checksum)
        )
