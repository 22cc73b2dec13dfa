"""A job's volumes as pod fields, and as the objects that are made for it."""

from jobtracker.backends.kubernetes.rendering import names
from jobtracker.domain.job import Job
from jobtracker.domain.json import Json
from jobtracker.domain.merge import merge
from jobtracker.domain.spec import Volume
from jobtracker.domain.units import GIB, format_size

_VOLUME_LABEL = "jobtracker/volume"


def pod_volumes(job: Job) -> tuple[list[Json], list[Json]]:
    """The pod's volumes, and the main container's mounts."""
    volumes, mounts = [], []
    for index, volume in enumerate(job.spec.volumes):
        name = volume.name if _is_dns_label(volume.name) else f"jobtracker-{index}"
        read_only = {"readOnly": True} if volume.read_only else {}
        claim = {"persistentVolumeClaim": {"claimName": names.volume_name(job, volume)} | read_only}
        volumes.append((claim if volume.source is None else volume.source) | {"name": name})
        mounts.append({"name": name, "mountPath": volume.mount} | read_only)
    return volumes, mounts


def volume_objects(job: Job, namespace: str) -> list[Json]:
    """The PersistentVolumes and claims that are made for this job, each volume before its claim."""
    objects = []
    for volume in job.spec.volumes:
        if volume.persistent_volume is not None:
            objects.append(_static_volume(job, volume, namespace))
        if volume.made_per_job:
            objects.append(_claim(job, volume))
    return objects


def _is_dns_label(name: str) -> bool:
    return len(name) < 64 and name.isascii() and name.replace("-", "").isalnum() and name == name.lower().strip("-")


def _size(volume: Volume) -> Json:
    return {"storage": format_size(volume.size or GIB)}


def _static_volume(job: Job, volume: Volume, namespace: str) -> Json:
    name, given = names.volume_name(job, volume), volume.persistent_volume or {}
    spec = {"capacity": _size(volume), "accessModes": [volume.access_mode], "storageClassName": ""}
    # The kubelet would treat two volumes that share a handle as one mount.
    spec = merge(spec | ({"csi": {"volumeHandle": name}} if "csi" in given else {}), given)
    spec |= {"persistentVolumeReclaimPolicy": "Retain", "claimRef": {"namespace": namespace, "name": name}}
    metadata = {"name": name, "labels": names.job_labels(job) | {_VOLUME_LABEL: name}}
    return {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": metadata, "spec": spec}


def _claim(job: Job, volume: Volume) -> Json:
    name = names.volume_name(job, volume)
    spec: Json = {"accessModes": [volume.access_mode], "resources": {"requests": _size(volume)}}
    if (static := volume.persistent_volume) is not None:
        # Naming the volume here would delay binding by up to 15 s. The selector keeps other volumes away.
        spec |= {"storageClassName": "", "selector": {"matchLabels": {_VOLUME_LABEL: name}}}
        spec |= {key: static[key] for key in ("storageClassName", "accessModes", "volumeMode") if key in static}
    metadata = {"name": name, "labels": names.job_labels(job)}
    spec = merge(spec, volume.claim or {})
    return {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec}
