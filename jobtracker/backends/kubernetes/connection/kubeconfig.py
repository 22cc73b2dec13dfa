"""Find the cluster, user and namespace that kubectl would use. The client library merges the files."""

import base64
import os
from pathlib import Path
from typing import Any, NamedTuple

from jobtracker.domain.errors import TrackerError
from jobtracker.domain.json import Json

_SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


class NoKubeconfigError(TrackerError):
    """There is none at all, as on a machine that runs only local jobs."""


class Entry(NamedTuple):
    """A cluster or a user. Its relative paths start from the file that defines it."""

    name: str
    fields: Json
    file: Path

    def path(self, key: str) -> Path:
        """The file that a field names."""
        return self.file.parent / str(self.fields[key])

    def content(self, key: str) -> bytes | None:
        """The bytes of a field that is given either inline, as `KEY-data`, or as a file's path."""
        if data := self.fields.get(f"{key}-data"):
            return base64.b64decode(data)
        return self.path(key).read_bytes() if self.fields.get(key) else None


class Context(NamedTuple):
    cluster: Entry
    user: Entry
    namespace: str

    @property
    def server(self) -> str:
        server = str(self.cluster.fields["server"]).rstrip("/")
        return server if "://" in server else f"https://{server}"


def kubeconfig_files() -> list[Path]:
    """Where kubectl would look. They need not exist."""
    return [Path(path).expanduser().absolute() for path in _search_path().split(os.pathsep) if path]


def _search_path() -> str:
    return os.environ.get("KUBECONFIG") or "~/.kube/config"


def read_context(name: str | None) -> Context:
    """The context called `name`, or the current one. In a pod with no kubeconfig, that of its service account."""
    # The library refuses an empty file, which kubectl skips.
    if files := [file for file in kubeconfig_files() if file.exists() and file.read_bytes().strip()]:
        return _from_files(files, name)
    if os.environ.get("KUBECONFIG") or "KUBERNETES_SERVICE_HOST" not in os.environ:
        raise NoKubeconfigError(f"there is no kubeconfig at {_search_path()}. Set KUBECONFIG where the reconciler runs")
    return _from_own_pod()


def configured_namespace(context: str | None) -> str:
    """The context's namespace, or `default` if it cannot be read: a dry run must work with no kubeconfig."""
    try:
        return read_context(context).namespace
    except Exception:
        return "default"


def _from_files(files: list[Path], name: str | None) -> Context:
    # Slow to import, and a daemon with only local jobs asks this module just where to look.
    from kubernetes.config import kube_config

    merger = kube_config.KubeConfigMerger(os.pathsep.join(map(str, files)))
    # For kubectl the first file that names a context decides; for the library, the last.
    currents = (document.get("current-context") for document in merger.config_files.values())
    if not (name := name or next(filter(None, currents), None)):
        raise TrackerError("the kubeconfig has no current context. Choose one with `kubectl config use-context`")

    def entry(kind: str, called: str) -> Entry:
        found: Any = next((one for one in merger.config.value[f"{kind}s"] if one["name"] == called), None)
        if found is None:
            raise TrackerError(f"the kubeconfig has no {kind} called {called!r}. Add it, or choose another context")
        return Entry(called, found.value.get(kind) or {}, Path(found.path))

    context = entry("context", name)
    cluster = entry("cluster", context.fields.get("cluster", ""))
    if not cluster.fields.get("server"):
        raise TrackerError(f"the kubeconfig's cluster {cluster.name!r} has no `server`. Add it")
    has_user = any(one["name"] == context.fields.get("user") for one in merger.config.value["users"])
    user = entry("user", context.fields["user"]) if has_user else Entry("", {}, context.file)
    return Context(cluster, user, str(context.fields.get("namespace") or "default"))


def _from_own_pod() -> Context:
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    namespace = _SERVICE_ACCOUNT / "namespace"
    return Context(
        Entry("", {"server": server, "certificate-authority": "ca.crt"}, namespace),
        Entry("", {"tokenFile": "token"}, namespace),
        namespace.read_text().strip(),
    )
