"""`scancel`: cancel jobs, or send them a signal."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator
from signal import Signals
from typing import TYPE_CHECKING

from jobtracker.client.connection import Connection
from jobtracker.domain.errors import DeniedError, UserError
from jobtracker.domain.hostlists import split_list
from jobtracker.domain.signals import parse_signal
from jobtracker.domain.slurm import states
from jobtracker.domain.slurm.batch import ALL, SHELL, STEPS
from jobtracker.domain.states import NO_TASK, JobId, State
from jobtracker.formats.terminal import printable
from jobtracker.formats.text import read_text
from jobtracker.slurm import changes, jobs, listing
from jobtracker.slurm.changes import DENIED, NO_SUCH_JOB, Changes, Target
from jobtracker.slurm.errors import SlurmError, error, note, say
from jobtracker.slurm.getopt import REQUIRED, Grammar, Option
from jobtracker.slurm.site import check_clusters

if TYPE_CHECKING:
    from jobtracker.domain.requests.slurm import SlurmJob, SlurmQuery

Options = dict[str, str]
GRAMMAR = Grammar(
    "scancel",
    [
        Option("account", "A", REQUIRED),
        Option("batch", "b"),
        Option("ctld"),
        Option("full", "f"),
        Option("help"),
        Option("hurry", "H"),
        Option("interactive", "i"),
        Option("cluster", "M", REQUIRED, ("clusters",)),
        Option("name", "n", REQUIRED, ("jobname",)),
        Option("me"),
        Option("nodelist", "w", REQUIRED),
        Option("partition", "p", REQUIRED),
        Option("qos", "q", REQUIRED),
        Option("quiet", "Q"),
        Option("reservation", "R", REQUIRED),
        Option("sibling", value=REQUIRED),
        Option("signal", "s", REQUIRED),
        Option("state", "t", REQUIRED),
        Option("usage"),
        Option("user", "u", REQUIRED),
        Option("verbose", "v"),
        Option("version", "V"),
        Option("wckey", value=REQUIRED),
    ],
)
# Every request goes to the service, and there are no burst buffers. So --ctld and --hurry get what they ask for.
_REFUSED = {
    "sibling": "there is no federation. Leave it out to cancel the job.",
    "reservation": "there are no reservations. Choose the jobs by id, or with another filter.",
}
_FILTERS = ("account", "name", "me", "nodelist", "partition", "qos", "state", "user", "wckey")
_VALUE_VARIABLES = ("account", "name", "partition", "qos", "state", "user", "wckey")
_SWITCH_VARIABLES = ("batch", "full", "interactive", "verbose")
_LONGEST_NODE_FILE = 1024 * 1024
# Slurm exits with the low byte of its number for the error.
_DENIED_CODE, _NOT_NOW_CODE = 2002 % 256, 2020 % 256
# The tracker's states for those of Slurm's that the service can choose jobs by.
_OWN_STATES = {states.PENDING: (State.PENDING, State.SUSPENDED), states.RUNNING: (State.RUNNING,)}


def main(connection: Connection, words: list[str]) -> int:
    typed, arguments = GRAMMAR.parse(words)
    options = dict(_from_variables()) | {name: text or "" for name, text in typed}
    if listing.answer_about_itself(GRAMMAR, options, _REFUSED, "Ids follow the options, as in 12 13_4 14_[1-9]."):
        return 0
    listing.refuse(GRAMMAR, options, _REFUSED)
    check_clusters(connection, "scancel", options.get("cluster", ""))
    signal, named = _signal(options), list(_named(arguments))
    if not named and not options.keys() & _FILTERS:
        raise error("scancel", "No job identification provided", "Give job ids, or a filter such as --me or --name.")
    with Changes(connection, "scancel") as changed:
        return _Cancelling(connection, options, signal, changed).run(named)


def _from_variables() -> Iterator[tuple[str, str]]:
    for name in _VALUE_VARIABLES:
        if (text := os.environ.get(f"SCANCEL_{name.upper()}")) is not None:
            yield name, text
    for name in _SWITCH_VARIABLES:
        text = os.environ.get(variable := f"SCANCEL_{name.upper()}", "false")
        if text.lower() in ("true", "t"):
            yield name, ""
        elif text.lower() not in ("false", "f"):
            raise error("scancel", f"Unrecognized {variable} value: {text}", "Set it to true or false.")
    if text := os.environ.get("SLURM_CLUSTERS"):
        yield "cluster", text


def _signal(options: Options) -> str | None:
    try:
        return parse_signal(options["signal"]) if "signal" in options else None
    except UserError as mistake:
        raise SlurmError(f"Unknown job signal: {options['signal']}", f"scancel: error: {mistake}") from None


def _named(arguments: list[str]) -> Iterator[tuple[str, list[JobId]]]:
    for word in (word for text in arguments for word in split_list(text) or [text]):
        try:
            found = jobs.parse_ids(word.replace("_*", ""))
        except jobs.BadIdError:
            found = []
        if not found:
            raise error("scancel", f"Invalid job id {word}", changes.ID_FORMS)
        if (step := found[0].step) not in (None, "batch"):
            remedy = "Steps are not recorded one by one. Name the job: with --signal, all its steps get the signal."
            raise error("scancel", f"Invalid job id {word}", *([remedy] if step.isdecimal() else [changes.ID_FORMS]))
        yield word, [one.id for one in found]


def _query(connection: Connection, options: Options) -> SlurmQuery:
    """The filters. An empty one must not come to mean every job."""
    if empty := [name for name in _FILTERS if name != "me" and not options.get(name, "-").strip(" ,")]:
        raise error("scancel", f"--{empty[0]} is empty. Give it a value, or leave it out.")
    query: SlurmQuery = {"state": list(states.UNFINISHED), "with_spec": "interactive" in options}
    if "state" in options:
        if (state := states.state_named(options["state"])) is None:
            valid = "Valid job states are PENDING, RUNNING, and SUSPENDED"
            raise SlurmError(f"Invalid job state specified: {options['state']}", valid)
        query["state"] = [state]
    if "user" in options and listing.unknown_users(connection, [options["user"]]):
        raise error("scancel", f"Invalid user name: {options['user']}", "Give a user's name or uid, or --me.")
    if "me" in options:
        query["mine"] = True
    elif "user" in options:
        query["user"] = jobs.user_names([options["user"]])
    if text := options.get("nodelist"):
        query["node"] = listing.nodes_of(read_text(text, _LONGEST_NODE_FILE).text.split() if "/" in text else [text])
        if not query["node"]:
            raise error("scancel", f"{text} names no node. List some in it, or leave out --nodelist.")
    for name in ("account", "name", "partition", "qos", "wckey"):
        if name in options:
            query[name] = [options[name]]
    return query


class _Cancelling:
    def __init__(self, connection: Connection, options: Options, signal: str | None, changed: Changes) -> None:
        self._connection, self._options, self._signal, self._changed = connection, options, signal, changed
        self._is_verbose = "verbose" in options and "quiet" not in options
        self._code = 0

    def run(self, named: list[tuple[str, list[JobId]]]) -> int:
        options = self._options
        query = _query(self._connection, options)
        targets = changes.find(self._connection, named, {})
        if self._signal not in (None, "KILL"):
            targets = changes.once_started(self._connection, targets, {})
        # Slurm checks the ids first, unless they are all that it was given.
        if options.keys() & {*_FILTERS, "signal", "batch", "full", "interactive"}:
            for target in [one for one in targets if not one.known_ids]:
                self._code = 1
                if "quiet" not in options:
                    self._fail(target, NO_SUCH_JOB, "squeue lists the jobs that wait or run.")
            targets = [one for one in targets if one.known_ids]
        if options.keys() & {*_FILTERS, "interactive"}:
            targets = self._matching(query, targets) if targets or not named else []
        self._act([one for one in targets if self._is_due(one)], query["state"] if "state" in options else [])
        return self._code

    def _matching(self, query: SlurmQuery, named: list[Target]) -> list[Target]:
        ids, name = [job_id for one in named for job_id in one.ids], self._options.get("name")
        found = jobs.list_jobs(self._connection, query, ids)
        records = [job for job in found if job["state"] in states.UNFINISHED and name in (None, job["name"])]
        if not records and self._is_verbose:
            given = "".join(f"{name}={self._options[name]} " for name in _FILTERS if self._options.get(name))
            given = re.sub(r"\bname=", "job_name=", given, count=1)
            say(f"scancel: error: No active jobs match ALL job filters, including: {given}")
        is_by_record = "state" in self._options and query["state"][0] not in _OWN_STATES
        if is_by_record or self._options.keys() & {"interactive", "nodelist"}:
            chosen = filter(self._is_confirmed, records)
            return [Target(jobs.id_text(job), changes.ids_of(job), [job]) for job in chosen]
        # An array goes by its own id, so that a task which moves on meanwhile is not missed.
        by_number: dict[int, list[SlurmJob]] = {}
        for job in records:
            by_number.setdefault(job["number"], []).append(job)
        if named:
            narrowed = (one._replace(records=by_number.get(one.ids[0].number, [])) for one in named)
            return [one for one in narrowed if one.known_ids]
        return [Target(str(number), [JobId(number, NO_TASK)], own) for number, own in by_number.items()]

    def _is_confirmed(self, job: SlurmJob) -> bool:
        question = f"Cancel job_id={jobs.id_text(job)} name={job['name']} partition={job['spec'].get('partition')}"
        while "interactive" in self._options:
            print(printable(question), "[y/n]? ", end="", flush=True)
            if (answer := (sys.stdin.readline() if sys.stdin else "")[:1].lower()) in ("y", "n", ""):
                return answer == "y"
        return True

    def _is_due(self, target: Target) -> bool:
        if self._is_verbose:
            whom = next((f"{name} " for name in ("full", "batch") if name in self._options), "")
            action = f"Signal {Signals[f'SIG{self._signal}'].value} to" if self._signal else "Terminating"
            say(f"scancel: {action} {whom}job {target.text}")
        if not target.known_ids:
            if self._is_verbose:
                self._fail(target, "Job/step already completing or completed" if target.records else NO_SUCH_JOB)
            return False
        if self._signal in (None, "KILL") or target.in_state(states.RUNNING, states.COMPLETING):
            return True
        self._code = max(self._code, _NOT_NOW_CODE)
        self._fail(target, "Job can not be altered now, try again later", "It is not running, so it got no signal.")
        return False

    def _act(self, targets: list[Target], wanted: list[str]) -> None:
        if not targets:
            return
        cancel = self._connection.jobs.cancel_jobs
        in_states = [one for name in wanted for one in _OWN_STATES.get(name, ())]
        if self._signal in (None, "KILL"):
            refused = list(self._changed.make(cancel, targets, {}, in_states))
            if self._signal and not refused and any(one.in_state(states.RUNNING) for one in targets):
                note("scancel", "KILL cancels a job in the usual way: TERM comes first, and KILL after its grace")
        else:
            refused = []
            for to in (ALL, SHELL, STEPS):
                own = [one for one in targets if self._receiver(one) == to]
                refused += self._changed.make(cancel, own, {"signal": self._signal, "signal_to": to}, [State.RUNNING])
        for target, refusal in refused:
            is_denied = isinstance(refusal, DeniedError)
            self._code = max(self._code, _DENIED_CODE if is_denied else 1)
            self._fail(target, DENIED if is_denied else "Requested operation is presently disabled", str(refusal))

    def _receiver(self, target: Target) -> str:
        if target.text.endswith(".batch"):
            return SHELL
        return ALL if "full" in self._options else SHELL if "batch" in self._options else STEPS

    def _fail(self, target: Target, reason: str, *remedy: str) -> None:
        say(*error("scancel", f"Kill job error on job id {target.text}: {reason}", *remedy).lines)
