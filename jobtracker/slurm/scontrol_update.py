"""From the words of `scontrol update` to a request."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, NamedTuple

from jobtracker.client.submitter import begin_in_utc
from jobtracker.domain.errors import UserError
from jobtracker.domain.slurm.ids import from_raw_id
from jobtracker.domain.slurm.options import read_value
from jobtracker.domain.slurm.refusals import BAD_ACCOUNT, BAD_DEPENDENCY, BAD_TIME
from jobtracker.slurm.errors import SlurmError, error
from jobtracker.slurm.keywords import keyword_among

if TYPE_CHECKING:
    from jobtracker.domain.requests.jobs import Update

_KEYS = "JOBid TIMELimit ACcount Dependency STARTtime ELigibletime NIce PRIority"
_OTHER_ENTITIES = "NODename PARtitionname RESErvationname FRontendname SLURMCtlddebug STEPid"
_CHANGEABLE = (
    "TimeLimit, Account, Dependency, StartTime, Nice and Priority can change. For anything else, submit it again."
)
# Slurm's words for a refusal, where only one key can have caused it.
_FAILURES = {"time": BAD_TIME, "account": BAD_ACCOUNT, "dependency": BAD_DEPENDENCY}


class Updating(NamedTuple):
    # Ids, or `JobName=NAME`.
    selection: str
    body: Update
    # In Slurm, a priority of 0 is a hold.
    holds: bool

    @property
    def needs_waiting(self) -> bool:
        return self.holds or bool(self.body.keys() - {"time"})

    @property
    def failure(self) -> str | None:
        return _FAILURES.get(next(iter(self.body))) if len(self.body) == 1 else None


def read_update(words: list[str]) -> Updating:
    if len(words) > 1 and keyword_among(words[0], "JOBid"):
        words = [f"{words[0]}={words[1]}", *words[2:]]
    selection = _selection(words)
    body: Update = {}
    holds = False
    for word in words:
        if word == selection:
            continue
        if not (match := re.fullmatch("([^=]*?)([-+]?)=(.*)", word, re.DOTALL)):
            raise _aborted(f"Invalid input: {word}", "Write each change as NAME=VALUE.")
        key, sign, text = keyword_among(match[1], _KEYS), match[2], match[3]
        if key in (None, "jobid") or (sign and key != "timelimit"):
            raise _aborted(f"Update of this parameter is not supported: {word}", _CHANGEABLE)
        if key == "timelimit":
            body["time"] = _time_limit(sign, text)
        elif key == "account":
            body["account"] = text
        elif key == "dependency":
            body["dependency"] = _dependency(text)
        elif key in ("starttime", "eligibletime"):
            body["begin"] = _start(text)
        elif key == "nice":
            body["priority"] = -_whole(text or "100", "Nice")
        elif number := _whole(text, "Priority"):
            body["priority"] = number
        else:
            holds = True
    if not body and not holds:
        raise SlurmError("No changes specified", f"scontrol: error: {_CHANGEABLE}")
    return Updating(selection, body, holds)


def _selection(words: list[str]) -> str:
    keys = {word: word.partition("=")[0] for word in words if "=" in word}
    for keywords in ("JOBid", "JOBName Name"):
        if found := next((word for word, key in keys.items() if keyword_among(key, keywords)), None):
            return found
    if other := next(filter(None, (keyword_among(key, _OTHER_ENTITIES) for key in keys.values())), None):
        remedy = "Partitions are the config's profiles, and nodes are changed with kubectl."
        raise error("scontrol", f"update {other} is not supported. {remedy}")
    raise SlurmError("No valid entity in update command", "scontrol: error: Name a job, as in JobId=12.")


def _aborted(line: str, remedy: str) -> SlurmError:
    return SlurmError(line, "Request aborted", f"scontrol: error: {remedy}")


def _time_limit(sign: str, text: str) -> str:
    """The sign of a change may be on either side of the `=`."""
    if not sign and text[:1] in ("+", "-"):
        sign, text = text[0], text[1:]
    try:
        return f"{sign}{read_value('time', text)}ms"
    except UserError as mistake:
        raise error("scontrol", "Invalid TimeLimit value", str(mistake).rpartition("\n")[2]) from None


def _start(text: str) -> str:
    try:
        return begin_in_utc(text)
    except UserError as mistake:
        raise SlurmError(f"Invalid time specification: {text}", f"scontrol: error: {mistake}") from None


def _dependency(text: str) -> str:
    """With the tracker's ids. As for `sbatch`, a bare id stands for afterany, and 0 for none."""
    text = re.sub("(^|,)(?=[1-9])", r"\1afterany:", text.lower().replace("_*", ""))
    numbers = r"(?<=:)[0-9]{1,18}(?=[:,]|$)"
    return "" if text == "0" else re.sub(numbers, lambda match: str(from_raw_id(int(match[0]))), text)


def _whole(text: str, key: str) -> int:
    if not re.fullmatch("[-+]?[0-9]{1,10}", text):
        raise error("scontrol", f"Invalid {key} value: {text}", "Give a whole number.")
    return int(text)
