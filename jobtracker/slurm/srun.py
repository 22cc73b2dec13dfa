"""`srun` from the head node: a batch job whose script is the `srun` of `steps/`, followed as `run` follows its job."""

import os
from collections.abc import Callable

from jobtracker.client.connection import Connection
from jobtracker.domain.draft import Draft
from jobtracker.domain.spec import TERMINAL
from jobtracker.slurm import submitting as s
from jobtracker.slurm.errors import SlurmError, error
from jobtracker.slurm.exporting import own_environment
from jobtracker.slurm.submit_options import HETEROGENEOUS, SRUN, SRUN_VARIABLES

_USAGE = "srun [OPTIONS...] executable [args...]"
_SCRIPT = '#!/bin/sh\nexec srun "$@"\n'
_FILES = ("output", "error", "input")
_FOR_THE_STEP = (*_FILES, "open-mode", "label", "kill-on-bad-exit", "wait", "pty", "unbuffered", "cpus-per-task")


def main(
    connection: Connection,
    words: list[str],
    piped_input: Callable[[], str | None],
    submit_and_follow: Callable[[Connection, Draft], int],
) -> int:
    environment = own_environment()
    if runtime := environment.get("JOBTRACKER_SLURM"):
        _become_step(f"{runtime}/bin/srun", words, environment)
    typed, command = SRUN.parse(words, stop_at_argument=True)
    if s.answer_question(SRUN, (name for name, _ in typed), _USAGE):
        return 0
    options = s.combined("srun", [], list(s.from_variables(SRUN, SRUN_VARIABLES, environment)), typed)
    if options.get("mpi") == "none":
        del options["mpi"]
    _check(options, command, environment)
    options["job-name"] = options.get("job-name") or os.path.basename(command[0]) or "srun"
    args = [*_step_options(options), *(["--"] if command[0].startswith("-") else []), *command]
    draft, notes = s.draft_of(
        "srun", options, {"script": _SCRIPT, "args": args, "is_step": True}, environment, connection
    )
    if "test-only" in options:
        s.tell("srun", options, [*notes, *s.try_only("srun", connection, draft)])
        return 0
    s.tell("srun", options, notes)
    attached = TERMINAL if "pty" in options else None if "input" in options else piped_input()
    with s.submitting("srun", "srun: error: Unable to allocate resources"):
        return submit_and_follow(connection, draft._replace(attached=attached))


def _become_step(program: str, words: list[str], environment: dict[str, str]) -> None:
    import signal

    # Python ignores these, and its children would too.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execve(program, [program, *words], environment)
    except OSError as failure:
        cause = f"The job that JOBTRACKER_SLURM names has no srun ({failure.strerror}), and may have ended"
        raise error("srun", f"{cause}. Unset it to start a new job.") from None


def _check(options: dict[str, str], command: list[str], environment: dict[str, str]) -> None:
    if not command:
        raise SlurmError("srun: fatal: No command given to execute.")
    if ":" in command:
        raise error("srun", HETEROGENEOUS)
    if "SLURM_JOB_ID" in environment:
        raise error(
            "srun",
            "SLURM_JOB_ID is set, but JOBTRACKER_SLURM, by which a step finds its job, is not. "
            "Keep that variable, or unset SLURM_JOB_ID to start a new job.",
        )
    if "pty" in options and options.keys() & _FILES:
        raise error("srun", "--error/--input/--output are incompatible with --pty")
    if "pty" in options and "test-only" not in options and not os.isatty(0):
        raise error("srun", "--pty needs a terminal as its input. Leave it out.")
    for name in ("kill-on-bad-exit", "wait"):
        if not (text := options.get(name) or "0").isdecimal():
            raise error("srun", f'Invalid numeric value "{text}" for --{name}.', "Give a whole number, 0 or more.")


def _step_options(options: dict[str, str]) -> list[str]:
    """The job itself runs in --chdir."""
    step = {name: options[name] for name in _FOR_THE_STEP if name in options}
    step |= {"kill-on-bad-exit": "1"} if step.get("kill-on-bad-exit") == "" else {}
    return [f"--{name}={text}" if text else f"--{name}" for name, text in step.items() if text or name not in _FILES]
