"""Turn the manifests that people already have into job keys and roles."""

from collections.abc import Mapping

from jobtracker.domain.errors import UserError
from jobtracker.domain.json import Json
from jobtracker.formats.jobfile import COMPANION_KINDS, RUNTIME_KINDS, title_of
from jobtracker.formats.manifests import batch, kubeflow, peers, trainjob
from jobtracker.formats.manifests.reading import Fields, Import

__all__ = ["Import", "convert"]


def convert(manifests: list[Json], profiles: Mapping[str, Json]) -> Import:
    """`manifests` is a job's own, followed by the objects that came with it."""
    source, *others = manifests
    result = Import(str(source.get("kind")))
    document = Fields(source, "")
    try:
        result.read_header(document)
        spec = document.section("spec", required=True)
        match result.kind:
            case "Job":
                batch.read_job(spec, result)
            case "CronJob":
                batch.read_cron_job(spec, result)
            case "PyTorchJob":
                kubeflow.read_pytorch_job(spec, result)
            case "MPIJob":
                kubeflow.read_mpi_job(spec, result)
            case "TrainJob":
                runtimes = [other for other in others if other.get("kind") in RUNTIME_KINDS]
                trainjob.read_train_job(spec, result, runtimes, profiles)
            case _:
                raise UserError("this kind of manifest is not a job. Apply it with kubectl.")
        for other in others:
            if other.get("kind") in COMPANION_KINDS:
                result.add_companion(other)
        if result.job_spec is None:
            peers.read_peers(result)
    except UserError as error:
        raise UserError(f"{title_of(source)}: {error}") from None
    if unread := document.unread():
        result.notes.append(f"not honoured: {', '.join(unread[:20])}")
    result.notes = [f"{title_of(source)}: {note}" for note in dict.fromkeys(result.notes)]
    return result
