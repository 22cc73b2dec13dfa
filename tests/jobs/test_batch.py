"""A draft from `sbatch` under a site's partitions, features, QOS, volumes and access rules."""

from dataclasses import replace

import pytest

from jobtracker.config.model import Config
from jobtracker.domain import events as ev
from jobtracker.domain.draft import Draft
from jobtracker.domain.errors import DeniedError, UserError
from jobtracker.domain.merge import merge
from jobtracker.domain.units import HOUR
from jobtracker.formats import values as v
from jobtracker.jobs.access import Caller
from jobtracker.jobs.preparation import prepare, reauthorize
from jobtracker.jobs.recheck import check_may_start, with_uid
from jobtracker.slurm.submit_options import SBATCH
from tests.slurm.submitted import submit  # noqa: F401

# ruff: noqa: F811 - the fixture is imported.
pytestmark = pytest.mark.usefixtures("accounts")

NFS = {"nfs": {"server": "files", "path": "/"}}
SITE = {
    "defaults": {"image": "busybox", "volumes": ["home"]},
    "profile": {
        "main": {"prologue": ". /etc/modules.sh", "node_selector": {"pool": "main"}, "launcher": "torch"},
        "gpu": {"gpus": "a100:1", "whole_node": {"cpus": 32, "mem": "100G", "gpus": 4}},
        "urgent": {"priority": 99},
        "pinned": {"pod": {"securityContext": {"runAsUser": 7}}},
        "here": {"backend": "local"},
    },
    "gpu": {name: {"node_selector": {"gpu": name}} for name in ("a100", "h100")},
    "volume": {"home": {"mount": "/home/{user}", "source": NFS}, "raw": {"mount": "/raw", "source": NFS}},
    "notify": {name: {"url": "https://mail.example/{params.mail_user}"} for name in ("begun", "ended")},
    "limits": {"max_priority": 10},
    "access": {"profiles": {"gpu": ["@vision"]}, "volumes": {"raw": ["ann"]}, "accounts": {"grant": ["ann"]}},
    "slurm": {
        "default_partition": "main",
        "features": {
            "amd": {"node_selector": {"cpu": "amd"}},
            "intel": {"node_selector": {"cpu": "intel"}},
            "fast": {"node_selector": {"net": "ib"}},
            "h100": {"gpus": "h100:0"},
            "raw": {"volumes": ["raw"]},
            "host": {"pod": {"hostNetwork": True}},
            "keyed": {"secret_env": {"KEY": "hub/key"}},
            "other": {"node_selector": {"pool": "other"}},
        },
        "qos": {"short": {"time": "1h", "priority": 10}, "top": {"priority": 50}, "paid": {"account": "grant"}},
        "mail": {"BEGIN": "begun", "end": ["ended"]},
    },
}


def site(**changes):
    return v.validate(Config, merge(SITE, changes), v.dotted)


def draft_of(line="", user="ann", script="true", **batch):
    options = {name: text or "" for name, text in SBATCH.parse(line.split()).options}
    request = {"script": f"#!/bin/sh\n{script}\n", "folder": f"/home/{user}/run", "login": user, "options": options}
    return Draft(batch=request | batch)


def prepared(line="", user="ann", script="true", **changes):
    return prepare(draft_of(line, user, script), site(**changes), Caller.named(user), 0)


def test_the_default_partition_is_a_profile_whose_launcher_is_not_used():
    spec, _, notes = prepared("-N2 -A grant")
    assert (spec.profile, spec.batch.partition, spec.batch.prologue) == ("main", "main", ". /etc/modules.sh")
    assert (spec.nodes, spec.launcher, spec.workdir, spec.account, notes) == (2, "mpi", "/home/ann/run", "grant", [])
    names = ("JOB_PARTITION", "JOB_QOS", "CLUSTER_NAME", "JOB_UID", "JOB_GID")
    assert [spec.batch.variables[f"SLURM_{name}"] for name in names] == "main normal jobtracker 1001 100".split()


@pytest.mark.parametrize(
    ("line", "script", "expected"),
    [
        ("-N2 --ntasks-per-node=3", "time mpirun ./a", ("mpi", 3)),
        ("-N2 -p gpu --exclusive", "mpiexec.hydra ./a", ("mpi", 32)),
        ("-N1 -n3", "mpirun ./a", (None, None)),
        ("-N2", "./calls-it", ("mpi", 1)),
    ],
)
def test_mpirun_on_several_nodes_gets_a_hostfile(line, script, expected):
    spec = prepared(line, script=script).spec
    assert (spec.launcher, spec.procs_per_node) == expected


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("--gres=gpu:H100:2", (2, "h100")),
        ("-p gpu", (1, "a100")),
        ("-p gpu --gpus-per-node=3", (3, "a100")),
        ("-p gpu -C h100 --gpus=8", (4, "h100")),
        ("-C h100", (0, None)),
    ],
)
def test_a_gpus_type_comes_from_the_option_or_a_feature_or_the_partition(line, expected):
    spec = prepared(line).spec
    assert (spec.gpus, spec.gpu_type) == expected


def test_an_ordinary_user_can_have_features_and_a_qos():
    spec = prepared("-C amd&fast -q short --nice=3", "bob").spec
    assert (spec.node_selector, spec.time, spec.priority) == ({"pool": "main", "cpu": "amd", "net": "ib"}, HOUR, 7)
    assert prepared("-q short -t 120", "bob").spec.time == 2 * HOUR
    assert prepared("-p urgent --nice=5", "bob").spec.priority == 94


def test_a_choice_of_features_is_a_choice_of_nodes_where_it_can_be():
    spec = prepared("-C fast&(amd|intel)", "bob").spec
    (terms,) = spec.pod["affinity"]["nodeAffinity"].values()
    assert [term["matchExpressions"][0]["values"] for term in terms["nodeSelectorTerms"]] == [["amd"], ["intel"]]
    spec, _, notes = prepared("-C amd|h100")
    assert (spec.node_selector["cpu"], notes) == ("amd", ["of the features amd|h100, only the first is used"])


DENIED = {
    "-p gpu": "profile gpu is limited",
    "-p here": "A local job would run as the daemon's own account",
    "-A GRANT": "account grant is limited",
    "-q paid": "account grant is limited",
    "-q top": "priority: the most",
    "--nice=-11": "priority: the most",
    "-C raw": "volume raw is limited",
    "-C host": "hostNetwork may be set",
    "-C keyed": "may not use the Secret hub",
}


@pytest.mark.parametrize(("line", "told"), DENIED.items(), ids=list(DENIED))
def test_no_option_gets_round_the_access_rules(line, told):
    with pytest.raises(DeniedError, match=told):
        prepared(line, "bob")


REFUSED = [
    ("-C slow", {}, "Invalid feature specification\nThere is no feature 'slow'. Use one of: amd, fast,"),
    ("-C amd*2", {}, "Invalid feature specification\n.*is not supported"),
    ("-C amd&fast|intel", {}, "is not supported"),
    ("-C amd,intel", {}, "needs nodes with cpu=intel"),
    ("-C other", {}, "needs nodes with pool=other"),
    ("-q long", {}, "Invalid qos specification\n.*Use one of: normal, paid, short, top"),
    ("--gpus=v100:1", {}, "not available\n.*Use one of: a100, h100"),
    ("-p gpu --mem=101G", {}, "^Memory specification can not be satisfied\n"),
    ("-w a -N2", {}, "must name all"),
    ("-w a -x a,b", {}, "a is in both"),
    ("-x a*", {}, "Invalid node name specified"),
    ("-t 61", {"limits": {"max_time": "1h"}}, "^Requested time limit is invalid"),
    ("-N3 -c2", {"limits": {"per_user": {"cpus": 4}}}, "^Job violates accounting/QOS policy"),
    ("", {"access": {"require_account": True}}, "^Invalid account"),
    ("", {"defaults": {"pod": {"shareProcessNamespace": False}}}, "needs the tracker's wrapper"),
]


@pytest.mark.parametrize(("line", "changes", "told"), REFUSED, ids=[row[0] or row[2] for row in REFUSED])
def test_what_the_site_lacks_or_limits_is_refused(line, changes, told):
    with pytest.raises(UserError, match=told):
        prepared(line, **changes)


def test_named_nodes_are_expanded_and_set_the_number_of_nodes():
    spec = prepared("-w gpu[01-02] -x cpu1").spec
    assert (spec.nodes, spec.batch.required_nodes, spec.batch.excluded_nodes) == (2, ("gpu01", "gpu02"), ("cpu1",))


@pytest.mark.parametrize("line", ["--exclusive", "--mem=0", "-n64", "--gpus=16"])
def test_what_needs_a_nodes_size_gets_a_note_without_one(line):
    (note,) = prepared(line).notes
    assert "has no whole_node" in note


@pytest.mark.parametrize(("line", "user", "uid"), [("", "bob", 1002), ("", "tracker", 1004), ("-p pinned", "bob", 7)])
def test_it_runs_as_its_submitter_unless_the_site_has_pinned_another(line, user, uid):
    spec = prepared(line, user).spec
    assert spec.pod["securityContext"]["runAsUser"] == int(spec.batch.variables["SLURM_JOB_UID"]) == uid


def test_a_caller_with_no_account_is_refused():
    with pytest.raises(UserError, match="Batch jobs run as their submitter, and portal has no Unix account"):
        prepared("", "portal", volume={"home": {"mount": "/home"}})


NOT_SHARED = {
    "another's folder": ("-D /home/bob", {}),
    "a folder that only begins alike": ("-D /home/anna", {}),
    "a way out": ("-D ../../bob", {}),
    "read-only": ("", {"read_only": True}),
    "read-only in its source": ("", {"source": {"nfs": {"readOnly": True}}}),
    "the pod's own": ("", {"source": {"nfs": None, "emptyDir": {}}}),
    "the job's own": ("", {"source": None, "claim": {}, "size": "1G"}),
}


@pytest.mark.parametrize(("line", "volume"), NOT_SHARED.values(), ids=list(NOT_SHARED))
def test_its_folder_must_be_on_a_shared_volume_that_it_can_write(line, volume):
    with pytest.raises(UserError, match="on no shared, writable volume"):
        prepared(line, volume={"home": volume})


def test_a_file_outside_the_shared_volumes_gets_a_note():
    (note,) = prepared("-o /tmp/%j -e /dev/null -i in").notes
    assert note.startswith("--output: /tmp/%j is on no shared volume")


def test_mail_goes_to_the_receivers_that_the_site_maps():
    spec, _, notes = prepared("--mail-type=ALL --mail-user=ann@example.org")
    assert (spec.notify, spec.params, notes) == (("begun", "ended"), {"mail_user": "ann@example.org"}, [])
    spec, _, (note,) = prepared("--mail-type=end,fail")
    assert (spec.notify, spec.params) == (("ended",), {"mail_user": "ann"})
    assert note.startswith("no mail is sent for FAIL")


def test_mail_is_under_the_rules_for_params_and_receivers():
    with pytest.raises(UserError, match="mail_user is 'x@elsewhere'"):
        prepared("--mail-type=END --mail-user=x@elsewhere", access={"params": {"mail_user": {"pattern": ".*@lab"}}})
    with pytest.raises(DeniedError, match="receiver ended is limited"):
        prepared("--mail-type=END", access={"receivers": {"ended": ["bob"]}})


def test_a_waiting_job_is_checked_again_under_todays_rules():
    draft, ann = draft_of("-p gpu -C raw -N2 --signal=USR1 --mail-type=END"), Caller("ann")
    spec = prepare(draft, site(), ann, 0).spec
    stored = ev.Submitted("uid", "ann", spec, with_uid(draft.request, ann))
    assert reauthorize(spec, stored.request, site(), ann) == spec
    check_may_start(stored, site())
    with pytest.raises(DeniedError, match="volume raw is limited"):
        check_may_start(stored, site(access={"volumes": {"raw": []}}))
    with pytest.raises(DeniedError, match="submit it again with sbatch"):
        check_may_start(stored, site(volume={"raw": {"read_only": True}}))
    with pytest.raises(DeniedError, match="account spent is limited"):
        reauthorize(replace(spec, account="spent"), stored.request, site(access={"accounts": {"spent": []}}), ann)


MALFORMED = {
    "no script": (Draft(batch={"folder": "/"}), "batch.script: it is missing"),
    "a relative folder": (draft_of(folder="here"), "batch.folder"),
    "an unknown field": (draft_of(prologue="x"), "batch.prologue: unknown key"),
    "an unknown option": (draft_of(options={"export": "A=b"}), "'export' is not an option"),
    "a value that is no text": (draft_of(options={"ntasks": [1]}), "batch.options.ntasks"),
    "a bad value": (draft_of(options={"time": "x"}), "Invalid --time specification"),
    "job keys": (draft_of()._replace(keys={"nodes": 9}), "no job keys"),
    "flags": (draft_of()._replace(flags={"command": ["x"]}), "no job keys"),
    "a bad variable": (draft_of()._replace(inherited={"A=secret": ""}), "has a name that"),
    "variables for another job": (Draft({"command": ["x"]}, inherited={"A": "b"}), "only a job from sbatch"),
}


@pytest.mark.parametrize(("draft", "told"), MALFORMED.values(), ids=list(MALFORMED))
def test_a_draft_from_another_program_is_checked(draft, told):
    with pytest.raises(UserError, match=told):
        prepare(draft, site(), Caller("ann"), 0)


BAD_CONFIGS = [
    ({"slurm": {"default_partition": "nope"}}, "slurm.default_partition: 'nope' is not defined"),
    ({"slurm": {"mail": {"DONE": "ended"}}}, "slurm.mail.DONE: 'DONE' is not a choice"),
    ({"slurm": {"mail": {"FAIL": "nope"}}}, "slurm.mail.FAIL: 'nope' is not defined"),
    ({"slurm": {"features": {"a|b": {}}}}, "is not allowed as a name"),
    ({"slurm": {"features": {"amd": {"profile": "gpu"}}}}, "slurm.features.amd.profile"),
    ({"slurm": {"qos": {"top": {"volumes": "nope"}}}}, "slurm.qos.top.volumes"),
    ({"profile": {"main": {"whole_node": {"mem": "1G"}}}}, "whole_node.cpus: it is missing"),
    ({"profile": {"main": {"prologue": "x" * 20_000}}}, "longer than 16 KiB"),
    ({"defaults": {"prologue": "x"}}, "defaults.prologue: unknown key"),
]


@pytest.mark.parametrize(("changes", "told"), BAD_CONFIGS, ids=[row[1] for row in BAD_CONFIGS])
def test_a_mistake_in_the_config_names_its_key(changes, told):
    with pytest.raises(UserError, match=told):
        site(**changes)


def test_a_partitions_own_settings_leave_other_jobs_alone():
    spec = prepare(Draft({"command": ["x"], "profile": "gpu"}), site(), Caller("ann"), 0).spec
    assert (spec.batch, spec.gpus, spec.cpus) == (None, 1, None)


def test_submit_points_to_sbatch_for_its_lines():
    (note,) = prepare(Draft({"script": "#!/bin/sh\n#SBATCH -c2\n"}), site(), Caller("ann"), 0).notes
    assert "`jobtracker slurm sbatch`" in note


def test_such_a_job_is_not_rerun_or_resized(submit, lab):
    submit.spec("-H")
    assert "run sbatch again" in lab.run("update", 1, "--cpus", 2, code=2).err
    lab.run("update", 1, "--priority", 2, "--account", "lab")
    assert "came from sbatch or srun" in lab.run("rerun", 1, code=2).err
