"""Get containers' logs into the archive: followed from their start by the daemon, polled by other passes."""

import json
import threading
import time
from collections import Counter
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import urllib3

from jobtracker.backends.contract import BlockedError
from jobtracker.backends.kubernetes.connection.api import Api, ApiError
from jobtracker.backends.kubernetes.logs import notes
from jobtracker.backends.kubernetes.logs.ending import Ending, read_ending
from jobtracker.backends.kubernetes.logs.follower import Follower
from jobtracker.backends.kubernetes.logs.streams import CHUNK, READ_ERRORS, RemoteLog
from jobtracker.backends.kubernetes.logs.transcript import ROTATED, OnAppeal, Transcript, UnstampedError
from jobtracker.files import disk
from jobtracker.files.archive import Log, LogWriter
from jobtracker.files.home import replace_file
from jobtracker.files.removal import holding_flag

_REFOLLOW_SECONDS = 5
# How much of an ended container's log is copied out of the disk's reserve, so that short logs need not wait.
_FROM_RESERVE = 2 * CHUNK
_TRIES_FOR_OWED = 5
_NO_ROOM = "the disk has no room for it"
_OWED = "the disk was nearly full at its end, so the rest is copied later if the cluster still has it"
_NOT_KEPT = "the disk had no room for the rest"
_REMOVED = "its container was removed before the log was read to its end"
_DROPPED = "the container runtime dropped the last of the output"


class Source(NamedTuple):
    """One container run: its log in the archive, and what is known of its log in the cluster."""

    log: Log
    pod: str
    container: str
    ended: bool
    # It is the run before the container's current one. No earlier run can be read.
    previous: bool = False
    # Its pod is deleted or evicted, so the kubelet drops the log as soon as the container ends.
    being_deleted: bool = False
    # The kubelet no longer has the log.
    gone: bool = False
    started_at: int = 0
    # Its command runs under the wrapper, so a whole log begins with the note `start`.
    wrapped: bool = False
    # The wrapper lived to the end, so a whole log also has the note `end`.
    closed_by_wrapper: bool = False
    # The wrapper takes samples. Any other log that has some was made to print them.
    sampled: bool = False


class Reading(NamedTuple):
    """What kept a read from being complete. With no field set, the archive has all that was printed so far."""

    # Why the log cannot be read just now.
    unreadable: str | None = None
    # Why some of it is missing for good.
    lost: str | None = None
    # The end of the log may be missing, so its last line may not be the work's last.
    cut: bool = False
    # It was left unread for lack of room on the disk.
    no_room: bool = False
    # How it ends, if that is known although the archive lacks it.
    ending: Ending | None = None


class _NoRoomError(Exception):
    """The disk is down to its reserve."""


class LogCopier:
    def __init__(self, api: Api, cap: int, on_appeal: OnAppeal = lambda _: None) -> None:
        self._api, self._cap, self._on_appeal = api, cap, on_appeal
        self._followers: dict[tuple[str, str], Follower] = {}
        self._starting = threading.Lock()
        self._is_closed = False
        # For each log that is owed, how often it could not be read although there was room.
        self._tries = Counter[tuple[str, str]]()

    def keep_up(self, source: Source, *, follow: bool) -> None:
        """With `follow`, make sure that a running container's log has a follower. Otherwise read it once."""
        if source.ended or source.gone or not follow:
            self._copy(source)
            return
        follower = self._followers.get(_key(source))
        if follower is None or (not follower.is_alive() and time.monotonic() > follower.active_at + _REFOLLOW_SECONDS):
            has_room = partial(disk.logs_have_room, source.log.home)
            if not has_room():
                return
            follower = Follower(self._remote(source), partial(self._transcript, source), has_room)
            with self._starting:
                if not self._is_closed:
                    self._followers[_key(source)] = follower
                    follower.start()

    def read(self, source: Source) -> Reading:
        """Bring the archive up to date. If there is no room for an ended run's log, it is flagged as owed."""
        reading = self._copy(source)
        if not (reading.no_room and (source.ended or source.gone)):
            return reading
        if source.gone:
            return Reading(lost=_REMOVED, cut=True)
        try:
            ending = read_ending(self._remote(source))
        except READ_ERRORS:
            return reading
        try:
            disk.make_room(source.log.home)
            source.log.folder.mkdir(parents=True, exist_ok=True)
            source.log.path("owed").touch()
            lost = _OWED
        except OSError:
            lost = _NOT_KEPT
        lacks_end = source.closed_by_wrapper and notes.END not in ending.notes
        return Reading(lost=lost, cut=lacks_end or not ending.has_whole_last_line, ending=ending)

    def copy_owed(self, source: Source) -> bool:
        """Copy the rest of a log that is owed. Returns False if that has to wait."""
        with holding_flag(source.log.path("owed")) as is_owed:
            return not is_owed or self._copy_rest(source)

    def _copy_rest(self, source: Source) -> bool:
        if not disk.logs_have_room(source.log.home):
            return False
        reading = self._copy(source)
        if reading.no_room:
            return False
        if reading.unreadable:
            self._tries[_key(source)] += 1
            if self._tries[_key(source)] < _TRIES_FOR_OWED:
                return False
            with closing(LogWriter(source.log, self._cap)) as writer:
                writer.mark(f"the log may end early: {reading.unreadable}")
                writer.seal()
        del self._tries[_key(source)]
        source.log.path("owed").unlink(missing_ok=True)
        return True

    def _copy(self, source: Source) -> Reading:
        try:
            return self._copy_while_there_is_room(source)
        except _NoRoomError:
            pass
        except OSError as error:
            if not disk.is_no_room(error):
                raise
            disk.note_failed_write(source.log.home)
        return Reading(unreadable=_NO_ROOM, cut=True, no_room=True)

    def _copy_while_there_is_room(self, source: Source) -> Reading:
        """Bring the archive up to date, taking over from any follower.

        Once the run has ended, the log is sealed, and a file `done` beside it holds the Reading for later calls.
        """
        done, final = source.log.path("done"), source.ended or source.gone
        with suppress(FileNotFoundError):
            return _parse_reading(done.read_bytes())
        follower = self._followers.get(_key(source))
        if follower and not follower.hand_over(ended=final, being_deleted=source.being_deleted):
            return Reading(unreadable="it is still being copied", cut=True)
        transcript = self._transcript(source)
        try:
            reading = self._catch_up(source, transcript, followed_to_end=bool(follower and follower.reached_end))
            cursor = transcript.cursor
            lacks_end = source.closed_by_wrapper and cursor.saw_start and not cursor.saw_end
            if final and lacks_end and reading == Reading() and not transcript.ends_in_gap:
                reading = Reading(lost=_DROPPED)
            cut = bool(reading.lost or reading.unreadable or transcript.ends_in_gap)
            if final and reading.lost:
                transcript.writer.mark(f"the log may end early: {reading.lost}")
            if final:
                transcript.writer.seal()
            reading = reading._replace(lost=reading.lost or (ROTATED if cursor.has_gap else None), cut=cut)
            if final and not reading.unreadable:
                _save_reading(done, reading)
                transcript.discard_cursor()
            else:
                transcript.save()
        finally:
            transcript.writer.close()
        # A follower that reached the end is kept for the next try, as proof that nothing is missing.
        if not (follower and follower.reached_end and reading.unreadable):
            self._followers.pop(_key(source), None)
        return reading

    def forget(self, job_key: str) -> None:
        """Give up on the job's logs that are still being followed."""
        for key in [key for key in list(self._followers) if key[0] == job_key]:
            self._followers.pop(key).give_up("the log may end early: it was not read to its end in time")

    def close(self) -> None:
        """A call that is still under way starts no follower afterwards, since a log has one writer at a time."""
        with self._starting:
            self._is_closed = True
        for follower in list(self._followers.values()):
            follower.abort()

    def _remote(self, source: Source) -> RemoteLog:
        return RemoteLog(self._api, source.pod, source.container, source.previous)

    def _transcript(self, source: Source) -> Transcript:
        wrapped_at = source.started_at if source.wrapped else None
        return Transcript(
            source.log, self._cap, wrapped_at=wrapped_at, on_appeal=self._on_appeal, sampled=source.sampled
        )

    def _catch_up(self, source: Source, transcript: Transcript, *, followed_to_end: bool) -> Reading:
        vanished = Reading(lost=None if followed_to_end else _REMOVED)
        if source.gone:
            return vanished
        home = source.log.home

        def may_write(size: int) -> bool:
            is_short = source.ended and transcript.writer.size + size <= _FROM_RESERVE
            return disk.logs_have_room(home) or (is_short and disk.can_spare(home, size, for_logs=True))

        if not may_write(0):
            raise _NoRoomError
        try:
            reply = self._remote(source).open(transcript.since)
            for chunk in reply.stream(CHUNK):
                if not may_write(len(chunk)):
                    reply.close()
                    transcript.save()
                    raise _NoRoomError
                transcript.feed(chunk)
            reply.release_conn()
            transcript.finish(final=source.ended, followed_to_end=followed_to_end)
        except UnstampedError:
            return vanished
        except ApiError as error:
            if error.status == 403:
                raise
            is_gone = source.being_deleted or (error.from_server and error.status in (400, 404))
            return vanished if is_gone else Reading(unreadable=error.message)
        except urllib3.exceptions.HTTPError:
            return Reading(unreadable="the connection broke")
        except BlockedError as error:
            # The API server itself may be fine, and only this node's kubelet silent.
            return Reading(unreadable=error.wait.message)
        return Reading()


def _save_reading(done: Path, reading: Reading) -> None:
    if not done.parent.exists():
        done.parent.mkdir(parents=True, exist_ok=True)
    if reading.lost:
        replace_file(done, json.dumps([reading.lost, reading.cut]).encode())
    else:
        done.touch()


def _parse_reading(done: bytes) -> Reading:
    """An empty file means a whole log. A damaged one counts as a possible gap."""
    with suppress(ValueError):
        match json.loads(done) if done else None:
            case None:
                return Reading()
            case [str(lost), bool(cut)]:
                return Reading(lost=lost, cut=cut)
    return Reading(lost="lines may be missing")


def _key(source: Source) -> tuple[str, str]:
    return source.log.folder.name, source.log.name
