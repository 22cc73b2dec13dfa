"""Opening a cluster, which makes no call."""

import pytest

from jobtracker.backends.kubernetes.connection.cluster import open_cluster
from jobtracker.backends.kubernetes.connection.pinning import WrongClusterError
from jobtracker.config.model import Cluster
from tests.support.kubeconfigs import write_kubeconfig

HERE = "http://127.0.0.1 namespace lab"


@pytest.fixture(autouse=True)
def kubeconfig(tmp_path):
    write_kubeconfig(tmp_path / "kubeconfig", {"server": "http://127.0.0.1"}, namespace="lab")


@pytest.mark.parametrize("pinned", [None, HERE])
def test_the_pinned_cluster_opens_and_so_does_any_before_there_is_one(pinned):
    assert open_cluster(Cluster(), pinned).target == HERE


@pytest.mark.parametrize(
    ("settings", "pinned"),
    [(Cluster(), "http://127.0.0.2 namespace lab"), (Cluster(namespace="other"), HERE)],
    ids=["server", "namespace"],
)
def test_another_is_an_outage_that_names_the_remedy(settings, pinned):
    with pytest.raises(WrongClusterError, match=f"belongs to {pinned}, but .* `jobtracker store retarget`") as raised:
        open_cluster(settings, pinned)
    assert raised.value.outage
