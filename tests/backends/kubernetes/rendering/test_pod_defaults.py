"""What a pod gets unless the site says otherwise, for software that the test cluster does not have."""

import json

import pytest
import yaml

EVICTABLE = "cluster-autoscaler.kubernetes.io/safe-to-evict"
ISTIO = "sidecar.istio.io/inject"


def template(lab, **keys):
    printed = lab.submit("--dry-run", "-f", "-", stdin=json.dumps({"image": "fit"} | keys).encode())
    return next(item for item in yaml.safe_load_all(printed) if item["kind"] == "Job")["spec"]["template"]


def test_autoscalers_and_istio_leave_work_alone_unless_the_site_says_otherwise(lab):
    metadata = template(lab, command=["fit"], nodes=2, launcher="torch")["metadata"]
    assert metadata["annotations"] == {"karpenter.sh/do-not-disrupt": "true", EVICTABLE: "false"}
    assert metadata["labels"][ISTIO] == "false" and ISTIO not in template(lab)["metadata"]["labels"]
    lab.configure(defaults={"metadata": {"annotations": {EVICTABLE: "true", ISTIO: "true"}}})
    metadata = template(lab, command=["fit"], nodes=2, launcher="torch")["metadata"]
    assert metadata["annotations"][EVICTABLE] == "true" and ISTIO not in metadata["labels"]


@pytest.mark.parametrize(
    "keys",
    [{}, {"command": ["/init", "fit"]}, {"command": ["fit"], "pod": {"shareProcessNamespace": False}}],
    ids=["entrypoint", "s6", "asked for"],
)
def test_an_init_is_process_1(lab, keys):
    pod = template(lab, **keys)["spec"]
    assert not pod.get("shareProcessNamespace") and pod["containers"][0].get("command") == keys.get("command")


def test_a_jobs_own_stop_hook_is_kept(lab):
    hook = {"preStop": {"sleep": {"seconds": 3}}}
    pod = template(lab, command=["fit"], pod={"containers": [{"name": "main", "lifecycle": hook}]})["spec"]
    assert (pod["containers"][0]["lifecycle"], pod["containers"][0]["command"]) == (hook, ["fit"])
