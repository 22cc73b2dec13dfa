"""What the tracker says that a pod holds, against what Kubernetes charges to a quota for it."""

import random
import re

import pytest

from jobtracker.domain.podspec import GPU, amounts
from jobtracker.domain.units import parse_quantity
from scripts.cluster.tenant import RefusedError
from tests.support.lab import eventually


def random_pod(chance):
    def container(name):
        limits = {"cpu": f"{chance.randint(2, 9) * 250}m", GPU: chance.randint(0, 4)}
        requests = chance.choice([{}, {"cpu": "0.25"}])
        return {"name": name, "image": "any", "resources": {"limits": limits, "requests": requests}}

    kinds = [chance.choice([{}, {"restartPolicy": "Always"}]) for _ in range(chance.randint(0, 4))]
    return {
        "containers": [container(f"work-{n}") for n in range(chance.randint(1, 2))],
        "initContainers": [container(f"init-{n}") | kind for n, kind in enumerate(kinds)],
        "resources": chance.choice([None, None, {"requests": {"cpu": 20}}, {"limits": {"cpu": 30}}]),
    }


@pytest.mark.own_nodes
def test_amounts_agree_with_the_api_server(cluster):
    tenant, chance = cluster.tenant, random.Random(1)
    hard = {"requests.cpu": "0", f"requests.{GPU}": "0"}
    tenant.create("resourcequotas", {"metadata": {"name": "none"}, "spec": {"hard": hard}})
    eventually(lambda: tenant.call("GET", "resourcequotas/none")["status"].get("used"))
    for pod in (random_pod(chance) for _ in range(60)):
        with pytest.raises(RefusedError, match="exceeded quota") as refusal:
            tenant.create("pods", {"metadata": {"name": "probe"}, "spec": pod})
        asked = str(refusal.value).partition("requested: ")[2].partition(", used")[0]
        assert amounts(pod) == {name: parse_quantity(n) for name, n in re.findall(r"requests\.([^=]+)=(\w+)", asked)}
