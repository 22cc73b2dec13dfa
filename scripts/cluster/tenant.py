"""A namespace of its own, with credentials that have only the permissions in systemd/rbac/."""

import json
import secrets
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import yaml
from kubernetes import client, config

from scripts.cluster.common import PROJECT, wait_for

Json = dict[str, Any]
ALL_ROLES = ("role.yaml", "static-volumes.yaml", "nodes.yaml")
_RBAC = "apis/rbac.authorization.k8s.io/v1"
_GROUPS = {"jobs": "apis/batch/v1"} | dict.fromkeys(
    ("roles", "rolebindings", "clusterroles", "clusterrolebindings"), _RBAC
)
_GROUPS |= dict.fromkeys(
    ("validatingadmissionpolicies", "validatingadmissionpolicybindings"), "apis/admissionregistration.k8s.io/v1"
)
_CLUSTER_WIDE = ("namespaces", "nodes", "persistentvolumes", "cluster", "validating", "runtimeclasses")
_GROUPS["runtimeclasses"] = "apis/node.k8s.io/v1"


class RefusedError(OSError):
    def __init__(self, status: int, body: bytes) -> None:
        super().__init__(f"{status} {body[:600].decode(errors='replace')}")
        self.status = status


class Tenant:
    """Its methods act as the cluster's administrator."""

    def __init__(self, admin_kubeconfig: Path, roles: tuple[str, ...] = ALL_ROLES) -> None:
        self._settings = client.Configuration()
        config.load_kube_config(str(admin_kubeconfig), client_configuration=self._settings)
        self._pool = client.rest.RESTClientObject(self._settings).pool_manager
        # Asking for these reads the environment, which is not safe once a test's threads run beside its fixtures.
        self._credentials = {auth["key"]: auth["value"] for auth in self._settings.auth_settings().values()}
        self.server, self.authority = self._settings.host, self._settings.ssl_ca_cert
        self.namespace = f"jt-test-{secrets.token_hex(4)}"
        self._made_outside: list[str] = []
        self.create("namespaces", {"metadata": {"name": self.namespace}})
        for name in roles:
            self.grant(name)
        wait_for("the namespace's service account", lambda: self.call("GET", "serviceaccounts/default"))
        self.token = self.new_token()

    def call(self, method: str, path: str, body: object = None, **query: str) -> Any:
        return json.loads(self.text(path, method, body, **query))

    def text(self, path: str, method: str = "GET", body: object = None, **query: str) -> bytes:
        resource = path.partition("/")[0]
        scope = "" if resource.startswith(_CLUSTER_WIDE) else f"/namespaces/{self.namespace}"
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = self._credentials | {"Content-Type": kind}
        url = f"{self.server}/{_GROUPS.get(resource, 'api/v1')}{scope}/{path}?{urlencode(query)}"
        reply = self._pool.urlopen(
            method, url, body=None if body is None else json.dumps(body), headers=headers, timeout=60
        )
        if reply.status >= 400:
            raise RefusedError(reply.status, reply.data)
        return reply.data

    def create(self, resource: str, body: Json) -> Json:
        made = self.call("POST", resource, body)
        if resource.startswith(_CLUSTER_WIDE):
            self._made_outside.append(f"{resource}/{made['metadata']['name']}")
        return made

    def items(self, resource: str, **query: str) -> list[Json]:
        items = self.call("GET", resource, **query)["items"]
        if resource == "persistentvolumes":
            return [item for item in items if item["spec"].get("claimRef", {}).get("namespace") == self.namespace]
        return items

    def grant(self, name: str) -> None:
        for item in yaml.safe_load_all((PROJECT / "systemd/rbac" / name).read_text()):
            if item["kind"].startswith("Cluster"):
                for holder in (item["metadata"], item.get("roleRef", {})):
                    holder["name"] = f"{item['metadata']['name'].removesuffix(self.namespace)}{self.namespace}"
                for subject in item.get("subjects", ()):
                    subject["namespace"] = self.namespace
            self.create(f"{item['kind'].lower()}s", item)

    def new_token(self) -> str:
        request = {"spec": {"expirationSeconds": 4 * 3600}}
        return self.call("POST", "serviceaccounts/jobtracker/token", request)["status"]["token"]

    def write_kubeconfig(self, path: Path, *, server: str | None = None, user: Json | None = None) -> Path:
        cluster = {"server": server} if server else {"server": self.server, "certificate-authority": self.authority}
        context = {"cluster": "test", "user": "jobtracker", "namespace": self.namespace}
        document = {
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "jobtracker", "user": user or {"token": self.token}}],
            "contexts": [{"name": "test", "context": context}],
        }
        path.write_text(json.dumps({"apiVersion": "v1", "kind": "Config"} | document))
        return path

    def leftovers(self) -> list[str]:
        kinds = ("jobs", "pods", "persistentvolumeclaims", "persistentvolumes", "services", "secrets")
        return [f"{kind}/{item['metadata']['name']}" for kind in kinds for item in self.items(kind)]

    def close(self) -> None:
        self.call("DELETE", "jobs", propagationPolicy="Background")
        self.call("DELETE", "pods", gracePeriodSeconds="0")
        volumes = [f"persistentvolumes/{item['metadata']['name']}" for item in self.items("persistentvolumes")]
        for path in (*self._made_outside, *volumes):
            try:
                self.call("DELETE", path)
            except RefusedError as error:
                if error.status != 404:
                    raise
        self._pool.clear()
