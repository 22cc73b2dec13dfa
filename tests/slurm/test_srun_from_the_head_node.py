"""From `srun`'s words to the stored job, outside any job."""

import os

import pytest

from jobtracker.domain.spec import INPUT, TERMINAL
from jobtracker.domain.units import MINUTE
from tests.slurm.submitted import submit  # noqa: F401

# ruff: noqa: F811 - the fixture is imported.


def test_it_is_a_batch_job_whose_script_starts_one_step(submit):
    assert submit.srun("-n2 -c3 -lu -K -o out -t5 --mpi=none /bin/echo -n hi", piped=INPUT) == (0, "", [])
    spec = submit.stored()
    assert spec.script == '#!/bin/sh\nexec srun "$@"\n'
    step = ("--output=out", "--label", "--kill-on-bad-exit=1", "--unbuffered", "--cpus-per-task=3")
    assert spec.args == (*step, "/bin/echo", "-n", "hi")
    assert (spec.name, spec.cpus, spec.time, spec.attached, spec.retry_on) == ("echo", 6, 5 * MINUTE, INPUT, ())
    assert (spec.batch.tasks, spec.batch.output, spec.batch.may_requeue) == ((2,), None, False)


def test_it_reads_variables_of_its_own(submit):
    submit.srun(
        "true", env={"SLURM_NTASKS": "3", "SRUN_CPUS_PER_TASK": "2", "SBATCH_ACCOUNT": "no", "SLURM_LABELIO": "1"}
    )
    spec = submit.stored()
    assert (spec.batch.tasks, spec.cpus, spec.account, spec.args[0]) == ((3,), 6, None, "--label")


def test_pty_gives_the_job_the_terminal(submit, monkeypatch):
    assert submit.srun("--pty bash").err == ["srun: error: --pty needs a terminal as its input. Leave it out."]
    monkeypatch.setattr(os, "isatty", lambda _: True)
    assert submit.srun("--pty bash").code == 0
    assert (submit.stored().attached, submit.stored().args) == (TERMINAL, ("--pty", "bash"))


MISTAKES = [
    ("", 1, "srun: fatal: No command given to execute."),
    ("--array=1 true", 255, "srun: unrecognized option '--array=1'"),
    ("-tx true", 255, "srun: error: Invalid --time specification"),
    ("-Kx true", 1, 'srun: error: Invalid numeric value "x" for --kill-on-bad-exit.'),
    ("--pty -o x true", 1, "srun: error: --error/--input/--output are incompatible with --pty"),
    ("--mpi=pmix true", 1, "srun: error: --mpi is not supported. "),
    ("true : true", 1, "srun: error: Heterogeneous jobs"),
    ("-N2 true", 1, "srun: error: Unable to allocate resources: Requested node configuration is not available"),
]


@pytest.mark.parametrize(("line", "code", "first"), MISTAKES, ids=[row[0] for row in MISTAKES])
def test_a_mistake_stores_nothing(submit, line, code, first):
    said = submit.srun(line)
    assert said.code == code and said.err[0].startswith(first) and submit.count() == 0


def test_within_a_job_whose_runtime_is_unknown_it_starts_no_other(submit):
    assert "JOBTRACKER_SLURM" in submit.srun("true", env={"SLURM_JOB_ID": "1"}).err[0]
    assert "may have ended" in submit.srun("true", env={"JOBTRACKER_SLURM": str(submit.folder)}).err[0]
    assert submit.count() == 0


@pytest.mark.slow
def test_within_a_job_it_becomes_that_jobs_own_srun(slurm):
    (program := slurm.folder / "runtime/bin/srun").parent.mkdir(parents=True)
    program.write_text('#!/bin/sh\necho "$@"; exit 7\n')
    program.chmod(0o755)
    done = slurm("srun", "--anything", "--", "x", code=7, env={"JOBTRACKER_SLURM": str(slurm.folder / "runtime")})
    assert done.out == "--anything -- x\n"
