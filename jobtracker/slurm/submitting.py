"""What `sbatch` and `srun` share: from their options to a draft, and from a refusal to Slurm's lines."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from jobtracker.client.connection import Connection
from jobtracker.client.submitter import begin_in_utc
from jobtracker.domain.draft import Draft
from jobtracker.domain.errors import DeniedError, UserError, quote
from jobtracker.domain.json import Json
from jobtracker.domain.slurm import VERSION
from jobtracker.domain.slurm.options import BAD_VALUE, MEMORY_OPTIONS, READERS, clash_in, read_options, read_value
from jobtracker.domain.slurm.refusals import RefusedError, refused_as
from jobtracker.files.home import user_name
from jobtracker.formats.text import read_text
from jobtracker.slurm.errors import SlurmError, error, note, say
from jobtracker.slurm.exporting import inherited_by
from jobtracker.slurm.getopt import NONE, Grammar
from jobtracker.slurm.submit_options import NOTED, REFUSED, SYNONYMS

Given = Iterable[tuple[str, str | None]]
_LONGEST_NODE_FILE = 64 * 1024
# What is given for one of these is dropped if the command line or the script gives another.
_RIVALS = (MEMORY_OPTIONS, ("cpus-per-task", "cpus-per-gpu"))


def from_variables(grammar: Grammar, variables: Mapping[str, str], environment: Mapping[str, str]) -> Given:
    """A switch is set by nothing, `yes` or a number other than 0."""
    kinds = {option.name: option.value for option in grammar.options}
    for variable, name in variables.items():
        if (text := environment.get(variable)) is None:
            continue
        if kinds[name] != NONE:
            yield name, text
        elif re.fullmatch("|yes|-?0*[1-9][0-9]*", text.lower()):
            yield name, None


def combined(command: str, script: Given, environment: Given, typed: Given) -> dict[str, str]:
    """By long name, the last value of each option. Every value is checked, as in Slurm, even one that is replaced."""
    options, from_environment = dict[str, str](), set[str]()
    for source in (script, environment, typed):
        for spelt, given in source:
            name = SYNONYMS.get(spelt, spelt)
            with told_as_slurm(command):
                name, text = _settled(name, given or "", options)
                if name in READERS:
                    read_value(name, text)
            options[name] = text
            (from_environment.add if source is environment else from_environment.discard)(name)
    for rivals in _RIVALS:
        if (options.keys() & rivals) - from_environment:
            options = {name: text for name, text in options.items() if name not in from_environment & {*rivals}}
    return options


def _settled(name: str, text: str, so_far: dict[str, str]) -> tuple[str, str]:
    """With what only this machine knows worked in: its time zone and its files. It may take a rival out of `so_far`."""
    if name == "begin":
        with refused_as("Invalid --begin specification", code=BAD_VALUE):
            return name, begin_in_utc(text)
    if name == "nodefile" or (name in ("nodelist", "exclude") and "/" in text):
        with refused_as(f"Invalid --{name} node file", code=BAD_VALUE):
            names = re.sub("#.*", "", read_text(text, _LONGEST_NODE_FILE).text).split()
        return "nodelist" if name == "nodefile" else name, ",".join(names)
    if name == "exclusive" and text.lower() in ("user", "mcs", "oversubscribe"):
        so_far.pop(name, None)
        return "exclusive-to", text
    if name == "exclusive" and text.lower() not in ("", "exclusive"):
        raise RefusedError("Give it no value, or user or mcs.", "Invalid --exclusive specification", code=BAD_VALUE)
    if name == "mail-type" and so_far.get(name, "NONE").upper() != "NONE":
        read_value(name, text)
        return name, f"{so_far[name]},{text}"
    if name == "requeue":
        so_far.pop("no-requeue", None)
    if name in ("get-user-env", "exclusive"):
        return name, ""
    return name, text or "100" if name == "nice" else text


def answer_question(grammar: Grammar, names: Iterable[str], usage: str) -> bool:
    """Prints what --help, --usage or --version asks for, and says whether one did."""
    asked = next((name for name in names if name in ("help", "usage", "version")), None)
    if asked:
        print(f"slurm {VERSION} (jobtracker)" if asked == "version" else f"Usage: {usage}")
    if asked == "help":
        from textwrap import fill

        groups: dict[str, list[str]] = {"Honoured": [], "Ignored, with a note": [], "Refused": []}
        for option in grammar.options:
            name = SYNONYMS.get(option.name, option.name)
            group = "Refused" if name in REFUSED else "Ignored, with a note" if name in NOTED else "Honoured"
            groups[group].append(f"-{option.short}/--{option.name}" if option.short else f"--{option.name}")
        print('\nThis is jobtracker\'s. Options mean what they mean in Slurm: see "Coming from Slurm" in its docs.')
        for title, options in groups.items():
            text = fill(" ".join(options), 100, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False)
            print(f"\n{title}:\n{text}")
    return asked is not None


def draft_of(
    command: str, options: dict[str, str], batch: Json, environment: dict[str, str], connection: Connection
) -> tuple[Draft, list[str]]:
    """The draft, and notes. `batch` has its script and arguments."""
    if refused := [name for name in options if name in REFUSED]:
        raise error(command, *(f"--{name} is not supported. {REFUSED[name]}" for name in refused))
    sent = {name: text for name, text in options.items() if name in READERS}
    if clash := clash_in(sent):
        raise SlurmError(f"{command}: fatal: {clash}")
    with told_as_slurm(command):
        read_options(sent)
    if "verbose" in options:
        shown = (
            f"{name:20}: {'set' if name in ('export', 'wrap') else text or 'set'}" for name, text in options.items()
        )
        say(f"{command}: defined options", *(f"{command}: {line}" for line in sorted(shown)))
    inherited, notes = inherited_by(command, options, environment, connection)
    os.umask(umask := os.umask(0o077))
    here = {"folder": current_folder(command), "host": os.uname().nodename, "login": user_name(), "umask": umask}
    return Draft(batch=batch | here | {"options": sent}, inherited=inherited), [*_notes_on(options), *notes]


def current_folder(command: str) -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        raise error(command, "The current folder has been deleted. Change to another.") from None


def _notes_on(options: Mapping[str, str]) -> Iterator[str]:
    by_reason: dict[str, list[str]] = {}
    for name, text in options.items():
        if name in NOTED and (name, text.lower()) != ("kill-on-invalid-dep", "yes"):
            by_reason.setdefault(NOTED[name], []).append(f"--{name}")
    for reason, names in by_reason.items():
        yield f"{', '.join(names)} {'is' if len(names) == 1 else 'are'} ignored: {reason}"
    if "exclusive-to" in options:
        yield f"--exclusive={options['exclusive-to']} is ignored: other jobs may share its nodes"
    if "get-user-env" in options:
        yield "--get-user-env reads no login files; a script that needs them can begin with #!/bin/bash -l"
    if (folder := options.get("chdir")) and not os.path.isdir(folder):
        yield f"you can reach no folder {quote(folder)} here; the job fails unless it can when it starts"


def tell(command: str, options: Mapping[str, str], notes: Iterable[str]) -> None:
    for text in () if "quiet" in options else dict.fromkeys(notes):
        note(command, text)


@contextmanager
def told_as_slurm(command: str) -> Iterator[None]:
    """For a mistake that is found on this side."""
    try:
        yield
    except RefusedError as refusal:
        raise error(command, *refusal.slurm_lines, str(refusal), code=refusal.code) from None


@contextmanager
def submitting(command: str, failed: str) -> Iterator[None]:
    """For a refusal by the service. Its last line is the tracker's, after Slurm's own if there are any.

    `failed` is what the command puts before the reason.
    """
    try:
        yield
    except (UserError, DeniedError) as refusal:
        *slurm_lines, own = str(refusal).split("\n")
        if isinstance(refusal, DeniedError):
            slurm_lines.append("Access/permission denied")
        *before, reason = slurm_lines or [own]
        after = [own] if slurm_lines else []
        lines = (*error(command, *before).lines, f"{failed}: {reason}", *error(command, *after).lines)
        raise SlurmError(*lines) from None


def try_only(command: str, connection: Connection, draft: Draft) -> list[str]:
    """For --test-only. One of the notes says what the job would get."""
    with submitting(command, "allocation failure"):
        return connection.jobs.submit_drafts({"drafts": [draft], "dry_run": True})["notes"]
