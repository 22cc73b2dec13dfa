"""The tables of `show` and `events`."""

import pytest

from jobtracker.cli import show
from jobtracker.domain.spec import Manifest, Role
from tests.support.past import record


def facts(lab, job_id):
    return [" ".join(line.split()) for line in lab.run("show", job_id).out.splitlines()]


def test_tables_hide_secrets_and_json_does_not(lab):
    options = ("--env", "HF_TOKEN=s3cret", "--env", "LR=0.1", "--param", "db=pg://ann:s3cret@db")
    script = """echo '{"api_key": "s3cret"}' > $JOBTRACKER_RESULT; echo "password=$HF_TOKEN"; exit 1"""
    lab.run("run", *options, "--", "sh", "-c", script, "--token", "s3cret", code=1)
    for words in (["show", "1"], ["events", "1"], ["events"]):
        table = lab.run(*words).out
        assert "s3cret" not in table and "0.1" in table and "pg://ann:***@db" in table
    job = lab.json("show", "1")
    assert (job["spec"]["env"]["HF_TOKEN"], job["message"]) == ("s3cret", "password=s3cret")
    for form in ("json", "jsonl", "csv"):
        events = lab.run("events", "--format", form).out
        assert "s3cret" in events and "***" not in events


def test_a_script_has_all_its_lines_counted(lab):
    script = lab.write("job.sh", "cat <<END\n-----BEGIN PRIVATE" + " KEY-----\na\nb\nEND\n")
    assert "script 5 lines; --json has the text" in facts(lab, lab.submit("--script", script))


def test_the_gpus_are_those_of_all_roles_together(lab):
    manifest = Manifest("MPIJob", (Role("launcher"), Role("worker", 2, gpus=4)))
    record(lab, {"manifest": manifest}, {"manifest": manifest, "array": "1-2"})
    assert all("gpus 8 requested, 0 allocated" in facts(lab, job_id) for job_id in "12")


@pytest.mark.parametrize(("start", "shown"), [(None, "-"), ("2026-03-01T09:00:00.000Z", "2026-03-01 09:00:00")])
def test_the_expected_start_is_shown_where_there_is_one(lab, start, shown):
    job = lab.job(lab.submit("true")) | {"expected_start_at": start}
    assert dict(show._facts(job))["expected start"] == shown
