"""Slurm's commands through a shared daemon, by real Unix users."""

import stat

import pytest

from tests.slurm.test_lifecycle import TOKEN, files_holding
from tests.support.cluster import REAL
from tests.support.lab import eventually
from tests.support.team import SYSTEM_PROGRAM


@pytest.fixture
def site(head_node, users, cluster):
    cluster.tenant.write_kubeconfig(head_node.kubeconfig).chmod(0o600)
    home = f"{head_node.folder}/{{user}}"
    head_node.configure(
        volume={"home": {"mount": home, "source": {"hostPath": {"path": home}}}},
        defaults={"image": cluster.image, "node_selector": REAL, "volumes": ["home"], "cpus": 0.1, "grace": "5s"},
        profile={"short": {"prologue": 'module() { echo "loaded $2"; }'}, "physics": {}},
        slurm={"default_partition": "short"},
        access={"profiles": {"physics": ["man"]}},
        limits={"max_time": "1h"},
    )
    head_node.daemon()
    return head_node


@pytest.mark.heavy
@pytest.mark.own_nodes
def test_a_job_writes_its_output_as_its_submitter_who_alone_may_touch_it(site, users):
    ann, bob, _ = users
    script = '#!/bin/sh\nmodule load gcc\nsrun id -u\necho "${#TOKEN}"\nuntil [ -e over ]; do sleep 0.1; done\n'
    shell = ["sh", "-c", f'umask 027; TOKEN={TOKEN} exec "$@"', "sh", *SYSTEM_PROGRAM]
    done = ann.call(*shell, "slurm", "sbatch", "--parsable", "--nodes=2", "--comment=private", stdin=script)
    assert (done.code, done.out) == (0, "1\n"), done.err
    output = ann.home / "slurm-1.out"
    eventually(lambda: output.exists() and output.read_text().count("\n") == 4)
    assert output.read_text().splitlines() == ["loaded gcc", str(ann.uid), str(ann.uid), str(len(TOKEN))]
    assert (output.stat().st_uid, stat.S_IMODE(output.stat().st_mode)) == (ann.uid, 0o640)

    assert bob.run("slurm", "squeue", "-h", "-o", "%i %u %P").out == "1 games short\n"
    assert "private" in ann.run("slurm", "scontrol", "show", "job", "1").out
    assert "private" not in bob.run("slurm", "scontrol", "show", "job", "1").out
    for words in (("scancel", "1"), ("scancel", "--signal=USR1", "1"), ("scontrol", "requeue", "1")):
        assert "Access/permission denied" in bob.call(*SYSTEM_PROGRAM, "slurm", *words).err
    (ann.home / "over").touch()
    assert site.outcome("1") == ("SUCCEEDED", None, 0)
    assert len(site.job("1")["attempts"]) == 1
    eventually(lambda: not files_holding(site.folder, TOKEN))


@pytest.mark.heavy
@pytest.mark.own_nodes
def test_the_sites_rules_and_limits_hold(site, users):
    ann, bob, _ = users
    for options, cause in (
        ("--partition=physics", "limited to man"),
        ("--time=2:00:00", "the most that this site allows is 1h"),
        (f"--chdir={bob.home}", "no shared, writable volume"),
    ):
        assert cause in ann.run("slurm", "sbatch", options, "--wrap=true", code=1).err
    assert site.json("history") == []
    assert bob.run("slurm", "sbatch", "--partition=physics", "--wrap=true").out == "Submitted batch job 1\n"
    assert site.outcome("1")[0] == "SUCCEEDED"
