"""`sinfo`, and `scontrol show` of partitions and nodes, for a cluster. The table has them for this machine."""

import socket

import pytest

from jobtracker.domain import events as ev
from jobtracker.domain.units import HOUR
from tests.slurm.controlled import become, node, see_nodes
from tests.slurm.listed import NOW, T0

SITE = """
defaults.image = "busybox"
limits.max_time = "2d"
slurm.default_partition = "main"
slurm.features.fast.node_selector = {disk = "ssd"}
gpu.a100.node_selector = {pool = "gpu"}
profile.main = {}
profile.gpu = {node_selector = {pool = "gpu"}, time = "30m"}
access.profiles.gpu = ["@vision", "ann"]
"""


@pytest.fixture
def site(ask, past):
    ask.config.write_text(SITE)
    gpus = [node(f"g{n}", 32, 4, {"pool": "gpu"}) for n in (9, 10)]
    see_nodes(past, node("n1", labels={"disk": "ssd"}), node("n2"), node("n3", 16), node("n4", usable=False), *gpus)
    past.start(past.submit(cpus=2), nodes=("n1",))
    past.start(past.submit(cpus=32), nodes=("g10",))
    return ask


def test_with_no_config_this_machine_is_the_one_node_and_no_store_is_made(ask):
    ask.config.write_text("local.cpus = 3")
    assert (
        ask("sinfo -h -o '%P %a %l %D %t %c %G %N'") == f"default* up infinite 1 idle 3 (null) {socket.gethostname()}\n"
    )
    assert not ask.home.database.exists()


def test_nodes_are_grouped_by_partition_and_state(site):
    assert site.rows("sinfo") == [
        "PARTITION AVAIL  TIMELIMIT  NODES  STATE NODELIST",
        "main*        up 2-00:00:00      1  drain n4",
        "main*        up 2-00:00:00      1    mix n1",
        "main*        up 2-00:00:00      1  alloc g10",
        "main*        up 2-00:00:00      3   idle g9,n[2-3]",
        "gpu          up 2-00:00:00      1  alloc g10",
        "gpu          up 2-00:00:00      1   idle g9",
    ]
    assert site.rows("sinfo -N -p gpu") == [
        "NODELIST   NODES PARTITION STATE ",
        "g9             1       gpu idle  ",
        "g10            1       gpu alloc ",
    ]


@pytest.mark.parametrize(
    ("options", "lines"),
    [
        ("-o '%D %F %C'", ["6 2/3/1/6 34/62/8/104"]),
        ("-o '%c %N' -n n[1-3]", ["8+ n[1-3]"]),
        ("-o '%c %N' -n n[1-3] --exact -S -c", ["16 n3", "8 n[1-2]"]),
        ("-o '%G %N' -S G", ["(null) n[1-4]", "gpu:a100:4 g[9-10]"]),
        ("-o '%f %n' -n n1,n2 -S n", ["fast n1", "(null) n2"]),
        ("-o '%R %L %g'", ["main n/a all", "gpu 30:00 vision,ann"]),
        ("-o %N -t 'idle&drain'", ["n4"]),
        ("-o %N -t mix,drained", ["n[1,4]"]),
        ("-o %N --dead", ["n4"]),
        ("-o %N -t down", []),
        ("-R -o '%E|%N'", ["cordoned or not ready|n4"]),
        ("-o '%z %e %O'", ["N/A N/A N/A"]),
    ],
)
def test_fields_filters_and_order(site, options, lines):
    assert site.rows(f"sinfo -h {options}") == lines


def test_a_node_that_failed_a_check_is_drained(site, past):
    with past.store.transaction("reconciler", T0) as transaction:
        transaction.append_to("node/n1", ev.NodeChecked("burn", False))
    assert site("sinfo -h -n n1 -o '%T|%E|%H'") == "draining|failed burn|2027-01-02T08:14:46\n"


def test_a_node_whose_readiness_is_not_known_is_not_called_idle(site, past):
    see_nodes(past, {"name": "n2", "allocatable": {"cpu": 8}, "labels": {}})
    assert site("sinfo -h -p main -o '%t %F %C'") == "unk 0/0/1/1 0/0/8/8\n"


def test_nodes_that_were_read_long_ago_are_unknown_and_not_none(site, past):
    see_nodes(past, node("n1"), at=NOW - 2 * HOUR)
    assert site("sinfo -h -p main -o '%P %D %t %c %N'") == "main* N/A unk N/A N/A\n"
    assert "have not been read" in site.err
    assert (site("sinfo -o %P"), site.err) == ("PARTITION\nmain*\ngpu\n", "")
    # TorchX takes each line's memory for a number.
    assert site("sinfo --format %P,%m --noconvert") == "PARTITION,MEMORY\n"
    assert "TotalCPUs=N/A TotalNodes=N/A" in site("scontrol show partition main")


def test_a_partition_that_the_caller_may_not_use_needs_all(site, monkeypatch):
    become(monkeypatch, "bob")
    assert site.rows("sinfo -h -o %R") == ["main"]
    assert site.rows("sinfo -h -a -o %R") == ["main", "gpu"]
    assert "PartitionName=gpu" not in site("scontrol show partition")


def test_a_paused_queue_is_down(site, past):
    with past.store.transaction("user1", T0) as transaction:
        transaction.append_to("queue", ev.QueuePaused(T0))
    assert site("sinfo -h -o %a") == "down\n"


def test_scontrol_shows_a_partitions_and_a_nodes_resources(site):
    shown = site("scontrol -o show partition gpu").split()
    assert {"Nodes=g[9-10]", "DefaultTime=00:30:00", "TRES=cpu=64,mem=32G,node=2,billing=64,gres/gpu=8"} <= {*shown}
    shown = site("scontrol -o show node n1").split()
    assert {"CPUAlloc=2", "AllocMem=500", "State=MIXED", "AvailableFeatures=fast", "Partitions=main"} <= {*shown}


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ("--json", "--json is not supported"),
        ("-t bogus", 'Bad state string: "bogus"'),
        ("-i 0", "invalid entry for --iterate=0"),
        ("-S q", "Invalid sort specification: q"),
    ],
)
def test_bad_options_are_refused_by_name(site, options, said):
    assert site(f"sinfo {options}", code=1) == ""
    assert said in site.err
