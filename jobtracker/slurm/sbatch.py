"""`sbatch`: submit a script. Options on the command line go over SBATCH_* variables, and those over #SBATCH lines."""

import json
import os
import re

from jobtracker.client.connection import Connection
from jobtracker.client.unattended import keep_going
from jobtracker.domain.draft import Draft
from jobtracker.domain.requests.jobs import Receipt
from jobtracker.domain.states import JobId, State
from jobtracker.formats.text import paste_advice
from jobtracker.slurm import submitting as s
from jobtracker.slurm.directives import Script, directive_words, foreign_directives, read_script
from jobtracker.slurm.errors import SlurmError, error, say
from jobtracker.slurm.exporting import own_environment
from jobtracker.slurm.submit_options import HETEROGENEOUS, SBATCH, SBATCH_VARIABLES

_USAGE = "sbatch [OPTIONS...] [script [args...]]"


def main(connection: Connection, words: list[str]) -> int:
    typed, arguments = SBATCH.parse(words, stop_at_argument=True)
    if s.answer_question(SBATCH, (name for name, _ in typed), _USAGE):
        return 0
    environment = own_environment()
    from_environment = list(s.from_variables(SBATCH, SBATCH_VARIABLES, environment))
    # A mistake is reported before standard input is waited for.
    wrapped = s.combined("sbatch", [], from_environment, typed).get("wrap")
    path, *args = arguments or [""]
    if path == ":":
        raise error("sbatch", HETEROGENEOUS)
    if wrapped is not None and arguments:
        raise error("sbatch", "Script arguments not permitted with --wrap option", "Quote the whole command.")
    if wrapped is None:
        script, name = read_script(path if arguments else None), os.path.basename(path) or "sbatch"
        directives, notes = _directives(script.text, path or "standard input")
    else:
        script, name, directives, notes = Script(f"#!/bin/sh\n{wrapped}\n"), "wrap", [], []
    if s.answer_question(SBATCH, (name for name, _ in directives), _USAGE):
        return 0
    options = s.combined("sbatch", directives, from_environment, typed)
    options["job-name"] = options.get("job-name") or name
    notes += [*script.notes, *([] if "ignore-pbs" in options else foreign_directives(script.text))]
    is_file = os.path.isfile(path) and not path.startswith(("/dev/", "/proc/"))
    batch = {"script": script.text, "args": args, "script_path": os.path.abspath(path) if is_file else None}
    draft, on_options = s.draft_of("sbatch", options, batch, environment, connection)
    if "test-only" in options:
        s.tell("sbatch", options, [*notes, *on_options, *s.try_only("sbatch", connection, draft)])
        return 0
    receipt = _submit(connection, draft)
    job_id = receipt["ids"][0]
    try:
        s.tell("sbatch", options, [*notes, *on_options, *receipt["notes"]])
        _announce(job_id, options, connection)
    finally:
        if warning := keep_going(connection, receipt):
            say(f"sbatch: warning: {warning}")
    return _wait(connection, JobId.parse(job_id)) if "wait" in options else 0


def _directives(script: str, name: str) -> tuple[list[tuple[str, str | None]], list[str]]:
    words, notes = directive_words(script, name)
    try:
        options, stray = SBATCH.parse(words, stop_at_argument=True)
        s.combined("sbatch", options, [], [])
        if stray:
            remedy = "Begin each option with - or --, and quote a value that has blanks."
            raise error("sbatch", f"Invalid directive found in batch script: {stray[0]}", remedy, code=255)
    except SlurmError as mistake:
        if "".join(words).isascii() or not (advice := paste_advice(script)):
            raise
        raise SlurmError(*mistake.lines, f"sbatch: error: {advice}", code=mistake.code) from None
    if any(name == "wrap" for name, _ in options):
        notes.append("--wrap is ignored in a script")
    exports = ",".join(text or "" for name, text in options if name == "export")
    if re.search("(TOKEN|SECRET|PASSWORD|_KEY)=", exports, re.IGNORECASE):
        notes.append("the script is stored for ever, with its --export; give a secret on the command line instead")
    return options, notes


def _submit(connection: Connection, draft: Draft) -> Receipt:
    # A mistake in the config is no refusal of the job.
    jobs = connection.jobs
    try:
        with s.submitting("sbatch", "sbatch: error: Batch job submission failed"):
            return jobs.submit_drafts({"drafts": [draft]})
    except KeyboardInterrupt:
        say("sbatch: warning: Interrupted, and the job may have been stored. See squeue before you submit it again.")
        raise


def _announce(job_id: str, options: dict[str, str], connection: Connection) -> None:
    cluster = connection.partitions.describe_site({})["cluster"] if options.get("clusters") else None
    if "parsable" in options:
        print(f"{job_id};{cluster}" if cluster else job_id, flush=True)
    elif "quiet" not in options:
        print(f"Submitted batch job {job_id}{f' on cluster {cluster}' if cluster else ''}", flush=True)


def _wait(connection: Connection, job_id: JobId) -> int:
    """The job's exit code, or the highest of an array's. It is never 0 unless all succeeded."""
    from jobtracker.client.waiting import Waiter

    with Waiter(connection) as waiter:
        for _ in waiter.state_counts([job_id], None):
            pass
        waiter.finish()
        jobs = map(json.loads, connection.history.export_jobs({"id": [str(job_id)]}))
        return max(_exit_code(job["state"], job["exit_code"]) for job in jobs)


def _exit_code(state: str, code: int | None) -> int:
    if state == State.SUCCEEDED:
        return 0
    return (code or 0) % 256 or 1 if state == State.FAILED else 1
