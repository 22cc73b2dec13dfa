"""Get containers' logs into the archive: followed from their start by the daemon, polled by other passes."""

import json
import threading
import time
from contextlib import suppress
from typing import NamedTuple

import urllib3

from jobtracker.archive import Log
from jobtracker.backends.contract import BlockedError
from jobtracker.backends.kubernetes.api import CONNECTION_ERRORS, Api, ApiError
from jobtracker.backends.kubernetes.transcript import ROTATED, Transcript, UnstampedError
from jobtracker.home import replace_file

_READ_SILENCE, _FOLLOW_SILENCE = 15, 3600
# A container that ends sooner than this is read once, after its end.
_FOLLOW_AFTER_SECONDS = 0.25
_REFOLLOW_SECONDS = 5
_QUIET_SECONDS, _QUIET_SECONDS_IF_DOOMED = 0.1, 2
_LONGEST_HANDOVER_SECONDS = 3
_REMOVED = "its container was removed before the log was read to its end"
_DROPPED = "the container runtime dropped the last of the output"


class Source(NamedTuple):
    log: Log
    pod: str
    container: str
    ended: bool
    # Only a container's current run and the one before it can be read.
    previous: bool = False
    # Its pod is deleted or evicted, so what is not in the archive now never will be.
    doomed: bool = False
    gone: bool = False
    started_at: int = 0
    # Its command runs under the wrapper, so a whole log begins with the note `start`.
    wrapped: bool = False
    # The wrapper lived to the end, so a whole log also has the note `end`.
    closed_by_wrapper: bool = False


class Reading(NamedTuple):
    unreadable: str | None = None
    lost: str | None = None
    # The end of the log may be missing, so its last line may not be the work's last.
    cut: bool = False


class LogCopier:
    def __init__(self, api: Api, cap: int) -> None:
        self._api, self._cap = api, cap
        self._followers: dict[tuple[str, str], _Follower] = {}

    def keep_up(self, source: Source, *, follow: bool) -> None:
        if source.ended or source.gone or not follow:
            self.read(source)
            return
        follower = self._followers.get(_key(source))
        if follower is None or (not follower.is_alive() and time.monotonic() > follower.heard_at + _REFOLLOW_SECONDS):
            follower = self._followers[_key(source)] = _Follower(self._api, source, self._cap)
            follower.start()

    def read(self, source: Source) -> Reading:
        """Once a run has ended and been read to its end, a mark beside its log holds the result."""
        done, final = source.log.path("done"), source.ended or source.gone
        with suppress(FileNotFoundError):
            return _recorded(done.read_bytes())
        follower = self._followers.get(_key(source))
        if follower and not follower.hand_over(_QUIET_SECONDS_IF_DOOMED if source.doomed else _QUIET_SECONDS):
            return Reading(unreadable="it is still being copied", cut=True)
        unbroken = bool(follower and follower.unbroken)
        transcript = _transcript(source, self._cap, unbroken=unbroken)
        try:
            reading = self._catch_up(source, transcript, unbroken)
            lacks_end = source.closed_by_wrapper and transcript.saw_start and not transcript.saw_end
            if final and lacks_end and reading == Reading() and not transcript.ends_in_gap:
                reading = Reading(lost=_DROPPED)
            cut = bool(reading.lost or reading.unreadable or transcript.ends_in_gap)
            if final and reading.lost:
                transcript.writer.mark(f"the log may end early: {reading.lost}")
            if final:
                transcript.writer.seal()
            reading = reading._replace(lost=reading.lost or (ROTATED if transcript.has_gap else None), cut=cut)
            if final and not reading.unreadable:
                done.parent.mkdir(parents=True, exist_ok=True)
                replace_file(done, json.dumps([reading.lost, cut]).encode() if reading.lost else b"")
                transcript.discard_cursor()
            else:
                transcript.save()
        finally:
            transcript.writer.close()
        self._followers.pop(_key(source), None)
        return reading

    def forget(self, job_key: str) -> None:
        for key in [key for key in list(self._followers) if key[0] == job_key]:
            self._followers.pop(key).abort()

    def close(self) -> None:
        followers, self._followers = self._followers, {}
        for follower in followers.values():
            follower.abort()
        for follower in followers.values():
            follower.join(_LONGEST_HANDOVER_SECONDS)

    def _catch_up(self, source: Source, transcript: Transcript, unbroken: bool) -> Reading:
        vanished = Reading(lost=None if unbroken else _REMOVED)
        if source.gone:
            return vanished
        try:
            reply = _open(self._api, source, transcript, follow=False)
            for chunk in reply.stream(2**16):
                transcript.feed(chunk)
            reply.release_conn()
            transcript.finish(final=source.ended)
        except UnstampedError:
            return vanished
        except ApiError as error:
            if error.status == 403:
                raise
            return vanished if source.doomed or error.status in (400, 404) else Reading(unreadable=error.message)
        except urllib3.exceptions.HTTPError:
            return Reading(unreadable="the connection broke")
        except BlockedError as error:
            # The API server itself may be fine, and only this node's kubelet silent.
            return Reading(unreadable=error.wait.message)
        return Reading()


def _recorded(done: bytes) -> Reading:
    try:
        lost, cut = json.loads(done) if done else (None, False)
    except (ValueError, TypeError):
        return Reading(lost="lines may be missing")
    return Reading(lost=lost, cut=cut)


def _transcript(source: Source, cap: int, *, unbroken: bool = False) -> Transcript:
    return Transcript(source.log, cap, unbroken=unbroken, wrapped_at=source.started_at if source.wrapped else None)


def _key(source: Source) -> tuple[str, str]:
    return source.log.folder.name, source.log.name


def _open(api: Api, source: Source, transcript: Transcript, *, follow: bool) -> urllib3.BaseHTTPResponse:
    query = {"container": source.container, "timestamps": "true"}
    query |= {flag: "true" for flag, wanted in (("follow", follow), ("previous", source.previous)) if wanted}
    query |= {"sinceTime": transcript.since} if transcript.since else {}
    return api.stream("pods", f"{source.pod}/log", query, _FOLLOW_SILENCE if follow else _READ_SILENCE)


class _Follower(threading.Thread):
    def __init__(self, api: Api, source: Source, cap: int) -> None:
        super().__init__(daemon=True)
        self._api, self._source, self._cap = api, source, cap
        self._aborted = threading.Event()
        self._writing = threading.Lock()
        self._reply: urllib3.BaseHTTPResponse | None = None
        self.heard_at = time.monotonic()
        # It had the log from its cursor up to the moment at which it ended or was aborted.
        self.unbroken = False

    def run(self) -> None:
        if self._aborted.wait(_FOLLOW_AFTER_SECONDS):
            return
        try:
            self._copy()
        except (ApiError, BlockedError, UnstampedError, *CONNECTION_ERRORS):
            self.unbroken &= self._aborted.is_set()
        finally:
            self.heard_at = time.monotonic()
            if self._reply:
                self._reply.close()

    def _copy(self) -> None:
        transcript = _transcript(self._source, self._cap)
        self._reply = _open(self._api, self._source, transcript, follow=True)
        self.heard_at, self.unbroken = time.monotonic(), not self._aborted.is_set()
        try:
            for chunk in () if self._aborted.is_set() else self._reply.stream(2**16):
                with self._writing:
                    if self._aborted.is_set():
                        return
                    transcript.feed(chunk)
                    # 500 followers would otherwise hold 500 more descriptors.
                    transcript.writer.close()
                self.heard_at = time.monotonic()
        finally:
            if self.unbroken:
                transcript.save()

    def hand_over(self, quiet: float) -> bool:
        """Let it take in what is on its way, then end it. False if data keeps coming."""
        give_up = time.monotonic() + _LONGEST_HANDOVER_SECONDS
        while self._reply and self.is_alive() and time.monotonic() < self.heard_at + quiet:
            if time.monotonic() > give_up:
                return False
            self.join(0.02)
        if self.is_alive() and quiet == _QUIET_SECONDS_IF_DOOMED:
            self.join(quiet)
        self.abort()
        if self._reply:
            self.join(_LONGEST_HANDOVER_SECONDS)
        return True

    def abort(self) -> None:
        with self._writing:
            self._aborted.set()
        if self._reply and self.is_alive():
            with suppress(ValueError, RuntimeError, OSError):
                self._reply.shutdown()
