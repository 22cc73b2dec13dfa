"""`doctor` finds what would stop jobs on this cluster, and the manual's recipes mend it."""

import json
import re
import tomllib

import pytest

from jobtracker.backends.kubernetes.connection.api import Api
from jobtracker.service.doctor import examine
from tests.support.lab import PROJECT, eventually

ENFORCE, WARN = "pod-security.kubernetes.io/enforce", "pod-security.kubernetes.io/warn"


def findings(lab, prefix="dry run of "):
    found = examine(lab.home, str(lab.config))
    return {one.check.removeprefix(prefix): one for one in found if one.check.startswith(prefix)}


def statuses(lab, prefix="dry run of "):
    return {check: one.status for check, one in findings(lab, prefix).items()}


def label(tenant, labels):
    tenant.call("PATCH", f"namespaces/{tenant.namespace}", {"metadata": {"labels": labels}})


def test_a_restricted_namespace_fails_until_the_manual_s_recipe_is_followed(cluster):
    label(cluster.tenant, {ENFORCE: "restricted"})
    eventually(lambda: statuses(cluster) == {"[defaults]": "fail"})
    advice = cluster.run("doctor", code=1).out
    assert 'PodSecurity "restricted:latest"' in advice and '"Pod Security" in docs/head-node.md' in advice
    manual = (PROJECT / "docs/head-node.md").read_text()
    cluster.configure(**tomllib.loads(re.search("# Pod Security.*?```toml\n(.+?)```", manual, re.DOTALL)[1]))
    assert statuses(cluster) == {"[defaults]": "ok"} and not cluster.tenant.leftovers()
    job = cluster.sh("id -u")
    cluster.settle()
    assert (cluster.outcome(job)[0], cluster.log(job)) == ("SUCCEEDED", "1000\n")
    cluster.run("doctor")


def test_each_profile_is_tried_and_its_pod_too_where_that_is_allowed(cluster, admin_kubeconfig, monkeypatch):
    source = {"hostPath": {"path": "/runs/{params.run}"}}
    profiles = {
        "invalid": {"pod": {"dnsPolicy": "Sometimes"}},
        "on-host": {"pod": {"hostNetwork": True}},
        "no-account": {"pod": {"serviceAccountName": "absent"}},
        "with-params": {"volumes": ["run"]},
        "here": {"backend": "local"},
    }
    cluster.configure(cluster={"namespace": cluster.tenant.namespace}, profile=profiles)
    cluster.configure(volume={"run": {"mount": "/run", "persistent_volume": source}})
    label(cluster.tenant, {ENFORCE: "baseline"})
    wanted = {"[defaults]": "ok", "[profile.invalid]": "fail", "[profile.on-host]": "fail"}
    wanted |= {"[profile.no-account]": "ok", "[profile.with-params]": "ok"}
    eventually(lambda: statuses(cluster) == wanted, lambda: findings(cluster), 20)
    assert "dnsPolicy" in findings(cluster)["[profile.invalid]"].detail

    monkeypatch.setenv("KUBECONFIG", str(admin_kubeconfig))
    label(cluster.tenant, {WARN: "restricted"})
    wanted |= {"[defaults]": "warn", "[profile.no-account]": "fail", "[profile.with-params]": "warn"}
    eventually(lambda: statuses(cluster) == wanted, lambda: findings(cluster), 20)
    assert all(one.remedy for one in findings(cluster).values()) and not cluster.tenant.leftovers()


def test_a_full_quota_or_a_refused_stand_in_image_is_only_a_warning(cluster, proxy):
    proxy.inject("dryRun", status=403, message="exceeded quota: all, requested: count/jobs.batch=1", times=1)
    assert statuses(cluster) == {"[defaults]": "warn"}
    proxy.inject("dryRun", status=403, message="denied the request: use our registry")
    cluster.config.write_text('profile.ours.image = "registry.example/ours"')
    assert statuses(cluster) == {"[defaults]": "warn", "[profile.ours]": "fail"}


def test_a_cluster_that_would_run_a_failed_pod_again_fails(cluster, proxy, monkeypatch):
    for version, status in {
        "v1.28.9-eks-1": "fail",
        "v1.29.0-gke.1": "ok",
        "v1.100.0": "ok",
        "nightly": "warn",
    }.items():
        proxy.inject("/version", line=json.dumps({"gitVersion": version}).encode(), times=1)
        assert statuses(cluster, "Kubernetes") == {"": status}
    real = Api.try_create

    def without_the_feature(*request):
        admitted, warnings = real(*request)
        del admitted["spec"]["backoffLimitPerIndex"]
        return admitted, warnings

    monkeypatch.setattr(Api, "try_create", without_the_feature)
    found = findings(cluster)["[defaults]"]
    assert found.status == "fail" and "1.29" in found.remedy


@pytest.mark.roles("role.yaml")
def test_each_missing_permission_says_what_it_costs(cluster):
    cluster.tenant.call("DELETE", "rolebindings/jobtracker")
    eventually(lambda: "ok" not in statuses(cluster, "RBAC ").values())
    found = findings(cluster, "RBAC ")
    assert found["pods/log"][1:3] == ("fail", "cannot get; needed for every cluster job")
    assert found["secrets"].status == "warn" and "MPI" in found["secrets"].detail
    assert not findings(cluster)


def test_a_receiver_with_a_secret_that_every_user_may_use_is_a_warning(lab):
    url, token = "https://portal.example/jobs", {"Authorization": "Bearer hunter2"}
    receivers = {
        "header": {"url": url, "headers": token},
        "query": {"url": f"{url}?key=hunter2"},
        "file": {"url": {"file": lab.write("url", url)}},
        "chat": {"url": "slack://hunter2/room"},
        "limited": {"url": url, "headers": token},
        "plain": {"url": url, "headers": {"Accept": "*/*"}},
    }
    lab.configure(notify=receivers, access={"receivers": {"limited": ["@staff"]}})
    assert not findings(lab, "notify.")
    lab.configure(server={"socket": lab.folder / "socket"})
    assert statuses(lab, "notify.") == dict.fromkeys(("header", "query", "file", "chat"), "warn")
    assert "hunter2" not in str(findings(lab, "notify."))


@pytest.mark.parametrize("page", ["docs/clusters.md", "docs/head-node.md", "docs/pipeline.md"])
def test_doctor_can_try_every_config_in_the_manual(cluster, page):
    for config in re.findall("```toml\n(.+?)```", (PROJECT / page).read_text(), re.DOTALL):
        cluster.config.write_text(config)
        tried = [one for one in cluster.json("doctor", code=None) if one["check"].startswith("dry run")]
        assert tried and "fail" not in {one["status"] for one in tried}, tried
