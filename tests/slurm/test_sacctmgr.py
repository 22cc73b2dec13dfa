"""`sacctmgr` lists what the config and the history say of accounts."""

import pytest

TEAM = """
access = {only_known_accounts = true, accounts = {lab = ["*"], vision = ["ann"]}}
limits.per_user = {jobs = 4, queued = 100}
limits.account.vision = {gpus = 8, mem = "1T", monthly_gpu_hours = 10}
limits.user.bob.jobs = 2
slurm.qos.high.priority = 10
"""


def test_where_any_account_is_taken_those_in_use_are_listed(ask, past):
    snakemakes = "sacctmgr -n -s list user user1 format=account%256"
    assert ask(snakemakes).split() == []
    assert "[access.accounts]" in ask.err
    past.run(account="ended")
    past.submit(account="waiting", user="ann")
    assert ask(snakemakes).split() == ["ended", "waiting"]
    assert ask.rows("sacctmgr -nP list user format=user,admin") == ["ann|None", "user1|Administrator"]


@pytest.mark.parametrize(
    ("words", "lines"),
    [
        ("show assoc user=bob format=account,maxjobs,maxsubmit", ["lab|2|100"]),
        ("show user ann withassoc format=account", ["lab", "vision"]),
        ("show user where account=VISION format=user", ["ann", "user1"]),
        ("show account format=account", ["lab", "vision"]),
        ("show assoc acct=vision user= format=grptres,grptresmins", ["gres/gpu=8,mem=1T|gres/gpu=600"]),
        ("show qos format=name,prio", ["normal|0", "high|10"]),
        ("show qos high format=name", ["high"]),
        ("li cl format=cluster,qos", ["jobtracker|high,normal"]),
    ],
)
def test_a_teams_accounts_and_limits(ask, past, words, lines):
    ask.config.write_text(TEAM)
    past.run(account="retired")
    assert ask.rows(f"sacctmgr -n -P {words}") == lines


@pytest.mark.parametrize("words", ["-i add account x", "modify user ann set maxjobs=1", "delete qos high"])
def test_a_change_is_refused_with_where_to_make_it(ask, words):
    ask(f"sacctmgr {words}", code=1)
    assert "is not supported" in ask.err and "in the config" in ask.err
