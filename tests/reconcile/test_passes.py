from contextlib import closing
from types import SimpleNamespace

from jobtracker.backends.local.backend import LocalBackend
from jobtracker.config.model import Config
from jobtracker.domain.times import parse_time
from jobtracker.files.home import clock
from jobtracker.reconcile import command_passes, reconciler
from jobtracker.reconcile.command_passes import CommandPasses
from jobtracker.reconcile.passes import Passes, PassResult
from jobtracker.reconcile.preview import DryRun, dry_run
from tests.support.lab import eventually


def result_of_a_pass(lab):
    with closing(Passes(lab.home, Config())) as passes:
        result = passes.run_pass()
        while passes.awaits_answers:
            passes.wait_for_answer(1)
            result = passes.run_pass()
        return result


def test_with_no_jobs_a_pass_asks_for_no_other(lab):
    assert result_of_a_pass(lab) == PassResult(again=False, pause=0, due_at=None, problem=None)


def test_the_next_pass_is_due_at_the_earliest_begin_time(lab):
    for begin in ("2091-01-01", "2090-01-01"):
        lab.sh("true", "--begin", begin)
    assert result_of_a_pass(lab) == PassResult(due_at=parse_time("2090-01-01", 0))


def test_a_pass_that_runs_out_of_rounds_asks_for_another_at_once(lab, monkeypatch):
    monkeypatch.setattr(reconciler, "_ROUNDS_PER_PASS", 1)
    lab.sh("true")
    assert result_of_a_pass(lab) == PassResult(again=True)


def test_a_pass_that_cannot_open_the_cluster_says_why_and_when_it_will_try_again(lab):
    job, before = lab.submit("--image", "busybox", "true"), clock()
    result = result_of_a_pass(lab)
    assert result.problem == lab.job(job)["message"] == lab.home.last_heartbeat()["problem"]
    assert lab.job(job)["reason"] == "ClusterUnreachable" and result.due_at > before


def test_a_job_that_trips_a_bug_is_set_aside_and_the_rest_go_on(lab, monkeypatch):
    cursed, fine = lab.sh("true"), lab.sh("true")
    create = LocalBackend.create
    monkeypatch.setattr(LocalBackend, "create", lambda self, job: 1 / 0 if str(job.id) == cursed else create(self, job))
    passes = CommandPasses(lab.home, Config.model_validate({"local": {"cpus": 2}}))
    with closing(passes):
        eventually(lambda: passes.try_pass() and lab.job(fine)["ended_at"])
    assert (lab.job(cursed)["reason"], lab.job(fine)["state"]) == ("InternalError", "SUCCEEDED")
    lab.run("wait", cursed)


def test_a_dry_run_says_what_it_would_do_and_does_nothing(lab):
    lab.sh("true")
    assert lab.run("reconcile", "--dry-run").out == "job 1: launch\n"
    assert dry_run(lab.home, Config()) == DryRun(["job 1: launch"], problem=None)
    assert lab.events() == ["Submitted"]


def test_a_listing_that_takes_longer_than_it_is_trusted_is_still_used_for_that_long(lab, monkeypatch):
    now, expired_at = [0], []
    monkeypatch.setattr(command_passes, "time", SimpleNamespace(monotonic=lambda: now[0]))

    def run_pass(_):
        now[0] += 1
        return PassResult(again=True)

    monkeypatch.setattr(Passes, "run_pass", run_pass)
    monkeypatch.setattr(Passes, "expire", lambda _: expired_at.append(now[0]))
    monkeypatch.setattr(Passes, "is_refreshing", property(lambda _: bool(expired_at) and now[0] <= expired_at[-1] + 15))
    with closing(CommandPasses(lab.home, Config())) as passes:
        passes.try_pass()
    assert expired_at == [0, 25]


def test_why_tells_of_a_cancel_that_has_not_been_acted_on(lab):
    job = lab.sh("sleep 600")
    lab.until(job, passes=True, state="RUNNING")
    lab.run("cancel", job)
    why = lab.run("why", job).out
    assert "not yet seen to stop" in why and "cancel --force" in why
