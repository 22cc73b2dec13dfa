"""A user who submits, cancels, suspends and resumes, whether or not the daemon lives, and notes each answer."""

import json
import random
import subprocess
import time
from typing import NamedTuple

from scripts.chaos_run.jobs import ENDLESS, Submission
from scripts.scratch import Site

ACKNOWLEDGED, REFUSED = 0, 2


class Request(NamedTuple):
    """With any other `code` than the two above, it may or may not have been stored."""

    verb: str
    name: str
    only_task: str | None
    code: int
    answered_at: float


class User:
    def __init__(self, site: Site, dice: random.Random) -> None:
        self._site, self._dice = site, dice
        self._unsent: list[Submission] = []
        self._submitted: list[Submission] = []
        self.requests: list[Request] = []
        self.crashes: list[str] = []
        self.unanswered = 0

    @property
    def is_done(self) -> bool:
        return not self._unsent and not any(one.story for one in self._submitted)

    def submit(self, new: list[Submission]) -> None:
        """Also those whose answer was lost, and now and then one that was answered: its key must give the same id."""
        batch = self._unsent + new + [one for one in self._submitted[-1:] if self._dice.random() < 0.3]
        if not batch:
            return
        done = self._call("submit", "-f", "-", stdin=json.dumps([one.keys for one in batch]))
        if done.returncode == REFUSED:
            raise RuntimeError(f"a submission was refused: {done.stderr}")
        if done.returncode == ACKNOWLEDGED:
            self._submitted += [one for one in batch if not one.ids]
            for one, job_id in zip(batch, done.stdout.split(), strict=True):
                one.ids.add(job_id)
        self._unsent = [one for one in batch if not one.ids]

    def change(self, share: float) -> None:
        """Send the next request about that share of the jobs that have one."""
        for one in [one for one in self._submitted if one.story and self._dice.random() < share]:
            verb = one.story[0]
            code = self._call(verb, one.id_of(one.only_task)).returncode
            self.requests.append(Request(verb, one.name, one.only_task, code, time.time()))
            # A request is left in doubt only where the job ends either way.
            may_leave = verb == "suspend" or (verb == "cancel" and one.kind is not ENDLESS and not self._held(one))
            if code in (ACKNOWLEDGED, REFUSED) or (may_leave and self._dice.random() < 0.5):
                one.story.pop(0)

    def _held(self, one: Submission) -> bool:
        return any(request.verb == "suspend" for request in self.requests if request.name == one.name)

    def _call(self, *words: str, stdin: str = "") -> "subprocess.CompletedProcess[str]":
        done = self._site.call(*words, stdin=stdin)
        self.unanswered += done.returncode not in (ACKNOWLEDGED, REFUSED)
        if "Traceback" in done.stderr or "fault in jobtracker" in done.stderr:
            self.crashes.append(f"jobtracker {' '.join(words)}: {done.stderr.splitlines()[-1]}")
        return done
