"""What a job inherits, and that none of it is stored."""

import json
import subprocess
import sys

import pytest

from jobtracker.domain import codec
from tests.slurm.submitted import submit  # noqa: F401

# ruff: noqa: F811 - the fixture is imported.
OWN = {"A": "own", "SLURM_TIME_FORMAT": "%s", "SBATCH_X": "1"}
EXPORTS = {
    "": OWN,
    "--export=ALL": OWN,
    "--export=ALL,A=given": OWN | {"A": "given"},
    "--export=B=1,all": OWN | {"B": "1"},
    "--export=NONE": {"SLURM_TIME_FORMAT": "%s"},
    "--export=A,B=x=y,C=,MISSING": {"A": "own", "B": "x=y", "C": "", "SLURM_TIME_FORMAT": "%s"},
    "--export='B=\"x,y\"'": {"B": '"x,y"', "SLURM_TIME_FORMAT": "%s"},
    "--export-file=saved": {"B": "1", "C": "2\n3"},
}


def inherited(submit, line="", env=None):
    submit.spec(line, env=env)
    return submit.drafts[-1].inherited


@pytest.mark.parametrize(("line", "expected"), EXPORTS.items(), ids=list(EXPORTS))
def test_export_passes_what_slurm_passes(submit, line, expected):
    (submit.folder / "saved").write_bytes(b"B=1\0C=2\n3\0")
    found = inherited(submit, line, OWN)
    assert {name: found[name] for name in found.keys() & {*OWN, "B", "C", "MISSING"}} == expected
    assert submit.stored().batch.inherits


def test_with_nothing_exported_a_job_still_has_a_home_and_finds_its_store(submit):
    found = inherited(submit, "--export=NONE", {"JOBTRACKER_HOME": str(submit.folder / "home"), "HOME": "/changed"})
    assert found.keys() == {
        *("HOME", "USER", "LOGNAME", "SHELL", "JOBTRACKER_HOME", "JOBTRACKER_CONFIG"),
        *("SLURM_EXPORT_ENV", "SLURM_GET_USER_ENV"),
    }
    assert found["HOME"] != "/changed" and found["JOBTRACKER_HOME"] == str(submit.folder / "home")


def test_what_describes_an_enclosing_job_is_left_behind(submit):
    stale = (
        "SLURM_JOB_ID SLURM_NTASKS SLURM_ARRAY_TASK_ID SLURM_MEM_PER_CPU SLURM_PROCID SLURM_EXPORT_ENV SLURMD_NODENAME "
        "JOBTRACKER_JOB_ID JOBTRACKER_PARAM_X JOBTRACKER_SLURM JOBTRACKER_SLURM_STEP HOSTNAME PWD CUDA_VISIBLE_DEVICES"
    ).split()
    kept = {"SLURM_CONF", "SLURM_CPU_BIND", "SRUN_CPUS_PER_TASK", "BASH_FUNC_module%%"}
    assert inherited(submit, env=dict.fromkeys((*stale, *kept), "1")).keys() & {*stale, *kept} == kept


def test_no_value_is_stored_in_the_request_or_the_spec_or_is_printed(submit):
    spec = submit.spec("-v --export=ALL,TOKEN=given-secret", env={"KEY": "own-secret"})
    draft = submit.drafts[-1]
    assert "secret" not in json.dumps([draft.request, codec.encode(spec), submit.notes])
    assert draft.inherited["SLURM_EXPORT_ENV"] == "ALL,TOKEN=given-secret"
    assert (draft.inherited["TOKEN"], draft.inherited["KEY"]) == ("given-secret", "own-secret")


def test_a_secret_in_the_scripts_own_export_gets_a_note(submit):
    submit.spec(header="#SBATCH --export=ALL,HF_TOKEN=x")
    assert submit.notes == [
        "the script is stored for ever, with its --export; give a secret on the command line instead"
    ]


def test_a_value_that_is_not_text_is_left_out_by_name(submit):
    assert "ODD" not in inherited(submit, env={"ODD": "caf\udce9"})
    assert submit.notes == ["not passed on, as they are not UTF-8: ODD"]


@pytest.mark.parametrize("line", ["--wrap 'echo caf\udce9'", "-J caf\udce9", "--comment=caf\udce9"])
def test_an_argument_that_is_not_text_is_quoted_in_its_refusal(submit, line):
    (told,) = submit.refusal(line).err
    assert "not UTF-8, in '" in told and "caf\\udce9" in told


def test_an_environment_over_the_limit_is_refused(submit):
    (told,) = submit.refusal(env={f"BIG{number}": "x" * 100_000 for number in range(6)}).err
    assert "larger than the limit of 512 KiB" in told and "xxx" not in told


@pytest.mark.slow
@pytest.mark.parametrize(
    ("given", "expected"), [({}, "None"), ({"LC_CTYPE": "C"}, "C"), ({"LC_CTYPE": "C.UTF-8"}, "C.UTF-8")]
)
def test_pythons_own_change_of_the_locale_is_not_passed_on(given, expected):
    program = "from jobtracker.slurm.exporting import own_environment; print(own_environment().get('LC_CTYPE'))"
    assert subprocess.check_output([sys.executable, "-c", program], env=given, text=True).strip() == expected
