"""What the readers of each kind share: typed access to fields, and the result that they fill in."""

from dataclasses import dataclass, field
from typing import Any, TypeVar

from jobtracker.domain.errors import UserError, quote
from jobtracker.domain.json import Json
from jobtracker.domain.merge import present
from jobtracker.domain.podspec import KUEUE_LABEL
from jobtracker.domain.spec import Role
from jobtracker.formats.jobfile import title_of
from jobtracker.formats.pods import check_pod

T = TypeVar("T")

_KIND_NAMES: dict[type, str] = {
    dict: "a map",
    list: "a list",
    str: "text",
    int: "a whole number",
    bool: "true or false",
}
# What the cluster, kubectl or an earlier run adds to an object, and an export therefore holds.
_EXPORTED = (
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "managedFields",
    "selfLink",
    "ownerReferences",
)
_ADDED_PREFIXES = (
    "batch.kubernetes.io/",
    "jobtracker/",
    "kubectl.kubernetes.io/last-applied",
    "pv.kubernetes.io/",
    "volume.kubernetes.io/",
    "volume.beta.kubernetes.io/storage-provisioner",
)


class Fields:
    """A map that knows which of its keys were never read, so that none is dropped in silence."""

    def __init__(self, data: object, path: str) -> None:
        if not isinstance(data, dict):
            raise UserError(f"{path.rstrip('.')} is {quote(data)}. Write it as a map.")
        self.path = path
        self.rest: Json = {key: value for key, value in data.items() if value is not None}
        self._sections: list[Fields] = []

    def take(self, key: str, kind: type[T]) -> T | None:
        """The key's value, or None. Here and in the methods below, the key then counts as read."""
        value = self.rest.pop(key, None)
        if value is not None and (not isinstance(value, kind) or (kind is int and isinstance(value, bool))):
            raise UserError(f"{self.path}{key} is {quote(value)}. Write it as {_KIND_NAMES[kind]}.")
        return value

    def count(self, key: str, default: int, most: int = 4096) -> int:
        """A whole number from 0 to `most`."""
        value = self.take(key, int)
        if value is not None and not 0 <= value <= most:
            raise UserError(f"{self.path}{key} is {value}. Give a number from 0 to {most:,}.")
        return default if value is None else value

    def section(self, key: str, *, required: bool = False) -> "Fields":
        """A nested map, which is empty if the key is missing."""
        if required and key not in self.rest:
            raise UserError(f"{self.path}{key} is missing. Add it.")
        self._sections.append(Fields(self.rest.pop(key, {}), f"{self.path}{key}."))
        return self._sections[-1]

    def sections(self, key: str) -> list["Fields"]:
        """A list of nested maps."""
        items = [Fields(item, f"{self.path}{key}[{index}].") for index, item in enumerate(self.take(key, list) or ())]
        self._sections += items
        return items

    def skip(self, *keys: str) -> None:
        for key in keys:
            self.rest.pop(key, None)

    def unread(self) -> list[str]:
        """The dotted paths of the keys that were never read, here and in the nested maps."""
        return [f"{self.path}{key}" for key in self.rest] + [
            name for inner in self._sections for name in inner.unread()
        ]


def read_metadata(metadata: Fields) -> Json:
    """Labels and annotations, without those that the cluster added to an exported object."""
    metadata.skip(*_EXPORTED)
    return present(
        **{
            part: {
                key: value
                for key, value in (metadata.take(part, dict) or {}).items()
                if key not in ("controller-uid", "job-name") and not key.startswith(_ADDED_PREFIXES)
            }
            for part in ("labels", "annotations")
        }
    )


def read_template(template: Fields, *, partial: bool = False) -> Json:
    """A pod template, checked. A `partial` one is a patch, and need have no containers."""
    metadata = template.section("metadata")
    # Kubernetes ignores both in a template.
    metadata.skip("name", "namespace")
    try:
        pod = check_pod(template.take("spec", dict) or {})
    except UserError as error:
        raise UserError(f"{template.path}spec: {error}") from None
    if not partial and not pod.get("containers"):
        raise UserError(f"{template.path}spec.containers is missing. Add a container.")
    return {"metadata": read_metadata(metadata), "spec": pod}


def role_from(name: str, count: int, template: Json, preferred: str | None = None, **options: Any) -> Role:
    """Its main container is the one that kubectl's annotation names, or else `preferred`, or else the first."""
    names = [container["name"] for container in template["spec"]["containers"]]
    preferred = template["metadata"].get("annotations", {}).get("kubectl.kubernetes.io/default-container", preferred)
    return Role(name, count, str(preferred if preferred in names else names[0]), template=template, **options)


@dataclass
class Import:
    """A manifest in the tracker's terms, as its reader fills it in. `Manifest` describes the fields that it stores."""

    kind: str
    # The last part of its apiVersion, if it has one.
    version: str = ""
    keys: Json = field(default_factory=dict)
    roles: list[Role] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    companions: list[Json] = field(default_factory=list)
    job_name: str | None = None
    job_spec: Json | None = None
    ssh_folder: str | None = None
    mpi_flavour: str | None = None
    adds_sshd: bool = False
    peer_names: tuple[str, ...] = ()
    # From a CronJob: the options of `schedule add`.
    schedule: Json = field(default_factory=dict)

    @property
    def is_queued_by_kueue(self) -> bool:
        return KUEUE_LABEL in self.keys.get("metadata", {}).get("labels", {})

    def read_header(self, document: Fields) -> None:
        self.version = (document.take("apiVersion", str) or "").rpartition("/")[2]
        document.skip("kind", "status")
        metadata = document.section("metadata")
        name, prefix = metadata.take("name", str), (metadata.take("generateName", str) or "").rstrip("-")
        self.job_name = name or (f"{prefix}-" if prefix else None)
        self.keys |= present(name=name or prefix, metadata=read_metadata(metadata))
        self._note_namespace(metadata.take("namespace", str))

    def read_lifetime(self, spec: Fields) -> None:
        """The fields that Jobs and Kubeflow's kinds have in common."""
        if (deadline := spec.take("activeDeadlineSeconds", int)) is not None:
            self.keys["time"] = f"{deadline}s"
            self.notes.append(f"activeDeadlineSeconds becomes time = {deadline}s, which does not count waiting")
        if (lifetime := spec.take("ttlSecondsAfterFinished", int)) is not None:
            self.keys["keep"] = f"{lifetime}s"
            self.notes.append(f"ttlSecondsAfterFinished becomes keep = {lifetime}s")
        # Under Kueue, `suspend` only means that the job waits for its quota.
        if spec.take("suspend", bool) and not self.is_queued_by_kueue:
            self.keys["hold"] = True
            self.notes.append("suspend becomes hold; start it with `jobtracker resume`")

    def add_companion(self, source: Json) -> None:
        """A ConfigMap, Service or claim from the same file, to be applied before the job."""
        metadata = Fields(source.get("metadata", {}), f"{title_of(source)}: metadata.")
        name = metadata.take("name", str)
        if not name:
            raise UserError(f"{title_of(source)} has no metadata.name. Give it one.")
        self._note_namespace(metadata.take("namespace", str))
        companion = {key: value for key, value in source.items() if key != "status"}
        companion["metadata"] = {"name": name} | read_metadata(metadata)
        spec = companion.get("spec")
        if "uid" in source["metadata"] and isinstance(spec, dict) and spec.get("clusterIP") != "None":
            # An exported object has the address or the volume that the cluster gave to the original.
            given = ("clusterIP", "clusterIPs", "volumeName")
            companion["spec"] = {key: value for key, value in spec.items() if key not in given}
        self.companions.append(companion)
        self.notes.append(f"{title_of(source)} is applied first, and left in place")

    def _note_namespace(self, namespace: str | None) -> None:
        if namespace:
            self.notes.append(f"its namespace {quote(namespace)} gives way to the store's")
