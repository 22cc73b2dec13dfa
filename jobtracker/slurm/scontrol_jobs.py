"""`scontrol hold`, `release`, `requeue`, `requeuehold` and `update`.

Slurm's hold leaves a running job alone, and the tracker's suspend stops it. So `hold` suspends only what waits, and
suspending a job that runs is `requeuehold`.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from jobtracker.client.connection import Connection
from jobtracker.domain.errors import DeniedError, TrackerError, UserError
from jobtracker.domain.hostlists import split_list
from jobtracker.domain.slurm import states
from jobtracker.domain.states import JobId, State
from jobtracker.slurm import changes, jobs
from jobtracker.slurm.changes import DENIED, NO_SUCH_JOB, Changes, Target
from jobtracker.slurm.errors import error, note, say
from jobtracker.slurm.keywords import keyword_among

if TYPE_CHECKING:
    from jobtracker.slurm.scontrol_update import Updating

_DISABLED, _FINISHED = "Requested operation is presently disabled", "Job has already finished"
_UNDER_WAY = (states.RUNNING, states.COMPLETING)
_WAITING = (State.PENDING, State.SUSPENDED)


def change(connection: Connection, command: str, words: list[str], *, is_quiet: bool) -> int:
    with Changes(connection, "scontrol") as changed:
        control = _Control(connection, changed, is_quiet)
        if command == "update":
            from jobtracker.slurm.scontrol_update import read_update

            control.update(read_update(words))
        elif command.startswith("requeue"):
            control.requeue(words, and_hold=command == "requeuehold")
        else:
            control.hold_or_release(words, is_release=command == "release")
        return control.code


class _Control:
    def __init__(self, connection: Connection, changed: Changes, is_quiet: bool) -> None:
        self._connection, self._changed, self._is_quiet = connection, changed, is_quiet
        self.code = 0

    def hold_or_release(self, words: list[str], *, is_release: bool) -> None:
        # Slurm's second line is the same for both.
        targets = self._unfinished(words, "slurm_suspend error")
        service = self._connection.jobs
        if is_release:
            self._report(self._changed.make(service.resume_jobs, targets, {}))
            return
        for target in targets:
            if target.in_state(*_UNDER_WAY) and not self._is_quiet:
                note("scontrol", f"what runs of job {target.text} goes on; `scontrol requeuehold` stops and holds it")
            elif changes.is_starting(target) and not self._is_quiet:
                note("scontrol", f"what is already starting of job {target.text} may go on")
        self._report(self._changed.make(service.suspend_jobs, targets, {}, _WAITING))

    def requeue(self, words: list[str], *, and_hold: bool) -> None:
        for word in words:
            if word.lower() == "incomplete" or word.lower().startswith("state="):
                raise error("scontrol", f"{word} is not supported. Leave it out: only what has not ended is requeued.")
        due = []
        for target in changes.once_started(self._connection, self._unfinished(words), {"with_spec": True}):
            if not target.in_state(*_UNDER_WAY):
                self._fail(
                    target.text, "Job is pending execution", "It will start anyway; `scontrol hold` keeps it back."
                )
            elif not target.records[0]["spec"].get("may_requeue", True):
                self._fail(
                    target.text, _DISABLED, "It has --no-requeue, or is from srun. Cancel it, and submit it again."
                )
            else:
                due.append(target)
        service = self._connection.jobs
        self._report(self._changed.make(service.suspend_jobs if and_hold else service.requeue_jobs, due, {}))

    def update(self, updating: Updating) -> None:
        for target in self._unfinished([updating.selection]):
            if updating.needs_waiting and not target.in_state(states.PENDING):
                remedy = "Of a job that has started, only TimeLimit can change."
                self._fail(target.text, "Job is no longer pending execution", remedy)
                continue
            try:
                for job_id in target.known_ids if updating.body else ():
                    self._changed.record(receipt := self._connection.jobs.update_job(job_id, updating.body))
                    for text in () if self._is_quiet else receipt["notes"]:
                        note("scontrol", text)
            except (UserError, DeniedError) as refusal:
                self._report([(target, refusal)], updating.failure)
                continue
            if updating.holds:
                self._report(self._changed.make(self._connection.jobs.suspend_jobs, [target], {}, _WAITING))

    def _unfinished(self, words: list[str], also_failed: str | None = None) -> list[Target]:
        """Those that the words name. The rest are reported."""
        named: list[tuple[str, list[JobId]]] = []
        invalid, finished = ([f"{also_failed}: {why}"] if also_failed else [] for why in (NO_SUCH_JOB, _FINISHED))
        for word in words:
            key, equals, text = word.partition("=")
            if equals and keyword_among(key, "JOBName Name"):
                named += self._called(text)
                continue
            text = text if equals and keyword_among(key, "JOBid") else word
            for item in split_list(text) or [text]:
                try:
                    found = jobs.parse_ids(item)
                except jobs.BadIdError:
                    found = []
                if found and not found[0].step:
                    named.append((item, [one.id for one in found]))
                else:
                    self._fail(item, NO_SUCH_JOB, changes.ID_FORMS, *invalid)
        targets = changes.find(self._connection, named, {"with_spec": True})
        for target in targets:
            if not target.records:
                self._fail(target.text, NO_SUCH_JOB, "squeue lists the jobs that wait or run.", *invalid)
            elif not target.known_ids:
                self._fail(target.text, _FINISHED, "Submit it again.", *finished)
        return [target for target in targets if target.known_ids]

    def _called(self, name: str) -> list[tuple[str, list[JobId]]]:
        """The caller's own jobs of that name."""
        found = jobs.list_jobs(self._connection, {"name": [name], "mine": True, "state": list(states.UNFINISHED)})
        numbers = dict.fromkeys(job["number"] for job in found if job["name"] == name)
        if not numbers and not self._is_quiet:
            note("scontrol", f"none of your jobs that wait or run is called {name}")
        return [(str(number), [JobId(number)]) for number in numbers]

    def _report(self, refused: Iterable[tuple[Target, TrackerError]], reason: str | None = None) -> None:
        for target, refusal in refused:
            self._fail(target.text, DENIED if isinstance(refusal, DeniedError) else reason or _DISABLED, str(refusal))

    def _fail(self, job: str, reason: str, remedy: str, *more: str) -> None:
        self.code = 1
        if not self._is_quiet:
            say(f"{reason} for job {job}", *more, f"scontrol: error: {remedy}")
