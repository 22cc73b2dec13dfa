"""Split a file into its jobs: job keys, Kubernetes manifests, or many of either."""

from collections.abc import Iterator
from typing import Any

from jobtracker.domain.draft import Draft
from jobtracker.domain.errors import UserError, quote
from jobtracker.domain.json import Json
from jobtracker.domain.limits import MAX_FILE_BYTES, MAX_JOBS_AT_ONCE
from jobtracker.formats.documents import parse_documents
from jobtracker.formats.scalars import Map, as_kubernetes, as_text, is_null
from jobtracker.formats.text import to_text

JOB_KINDS = ("Job", "PyTorchJob", "MPIJob", "TrainJob")
COMPANION_KINDS = ("ConfigMap", "Service", "PersistentVolumeClaim")
RUNTIME_KINDS = ("TrainingRuntime", "ClusterTrainingRuntime")


def read_job_file(data: bytes, name: str, kinds: tuple[str, ...] = JOB_KINDS) -> tuple[list[Draft], list[str]]:
    """As `read_jobs`, from the bytes of a file, a request or a message. The notes also cover its encoding."""
    decoded = to_text(data, name, MAX_FILE_BYTES)
    drafts, notes = read_jobs(decoded.text, name, kinds)
    return drafts, [*decoded.notes, *notes]


def read_jobs(text: str, name: str, kinds: tuple[str, ...] = JOB_KINDS) -> tuple[list[Draft], list[str]]:
    """The jobs, and notes on what else the file holds. `kinds` are the kinds of manifest that count as jobs."""
    drafts, others, notes = [], [], []
    for document in _flattened(parse_documents(text, name)):
        if not isinstance(document, Map):
            raise UserError(
                f"{name}: {quote(document)} is not a job. Write keys and values, such as `command: [date]`."
            )
        draft = Draft(origin=name, lines=dict(_lines(document)))
        if "kind" not in document and "apiVersion" not in document:
            drafts.append(draft._replace(keys=_job_keys(document)))
            continue
        manifest = as_kubernetes(document)
        kind, title = manifest.get("kind"), title_of(manifest)
        if kind == "Secret":
            raise UserError(
                f"{name} holds {title}, and what is submitted is stored for ever. "
                "Create the Secret with kubectl, and take it out of the file."
            )
        if (group := _foreign_group(manifest)) and kind in JOB_KINDS + COMPANION_KINDS + RUNTIME_KINDS + kinds:
            notes.append(f"{title} of {quote(group)} is an unsupported kind, and is left to kubectl")
        elif kind in kinds:
            drafts.append(draft._replace(manifests=[manifest]))
        elif kind in COMPANION_KINDS + RUNTIME_KINDS:
            others.append(manifest)
        else:
            notes.append(f"{title} is left to {'`jobtracker schedule add -f`' if kind == 'CronJob' else 'kubectl'}")
    if others and not any(draft.manifests for draft in drafts):
        notes += [f"{title_of(other)} is left to kubectl" for other in others]
    if not drafts:
        found = f" of a supported kind ({'; '.join(notes[:5])})" if notes else ""
        raise UserError(f"{name} holds no job{found}. Give job keys, or a manifest of kind {', '.join(kinds)}.")
    if len(drafts) > MAX_JOBS_AT_ONCE:
        raise UserError(f"{name} holds more than {MAX_JOBS_AT_ONCE:,} jobs. Split it, or use an array.")
    return [draft._replace(manifests=draft.manifests + others) if draft.manifests else draft for draft in drafts], notes


def title_of(manifest: Json) -> str:
    """What messages call a manifest, such as `Job 'fit'`."""
    metadata = manifest.get("metadata")
    name = metadata.get("name") or metadata.get("generateName") if isinstance(metadata, dict) else None
    kind = str(manifest.get("kind") or "an object with no kind")[:60]
    return f"{kind} {quote(name)}" if name else kind


def _foreign_group(manifest: Json) -> str | None:
    """The API group, if it is another project's. Kinds are not unique: Volcano has a Job, and Knative a Service."""
    group = str(manifest.get("apiVersion")).rpartition("/")[0]
    return group if "." in group and not f".{group}".endswith(".kubeflow.org") else None


def _flattened(documents: list[Any]) -> Iterator[Any]:
    for document in documents:
        if isinstance(document, Map) and str(document.get("kind")).endswith("List") and "items" in document:
            document = document["items"]
        yield from _flattened(document) if isinstance(document, list) else [document]


def _job_keys(document: Map) -> Json:
    return {
        key: None if is_null(value) else as_kubernetes(value, lenient=True) if key == "pod" else as_text(value)
        for key, value in document.items()
        # Editors read it to find the JSON Schema.
        if key != "$schema"
    }


def _lines(document: Map) -> Iterator[tuple[str, int]]:
    for key, line in document.lines.items():
        yield key, line
        if isinstance(document[key], Map):
            yield from ((f"{key}.{inner}", line) for inner, line in document[key].lines.items())
