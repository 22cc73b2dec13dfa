"""`[gpu.TYPE]`: what asking for a type adds to a job, and which type a job's pods amount to."""

from collections.abc import Iterator
from dataclasses import replace

from jobtracker.config.model import Config
from jobtracker.domain.errors import UserError, quote
from jobtracker.domain.json import Json
from jobtracker.domain.podspec import GPU, is_gpu, required_labels
from jobtracker.domain.spec import LOCAL, Spec
from jobtracker.formats.keys import TypedGpus


def with_type_resolved(keys: Json, config: Config) -> Json:
    """Job keys in which `gpus` is a count. A type becomes the keys `gpu_type` and `gpu_resource`."""
    if not isinstance(gpus := keys.get("gpus"), TypedGpus):
        return keys
    if gpus.type not in config.gpu:
        remedy = (
            f"Use one of: {', '.join(sorted(config.gpu))}." if config.gpu else "It has none, so give only a number."
        )
        raise UserError(f"gpus: the type {quote(gpus.type)} is not in the config. {remedy}")
    typed = {"gpu_type": gpus.type, "gpu_resource": config.gpu[gpus.type].resource}
    return keys | {"gpus": gpus.number} | (typed if gpus.number else {})


def selector_of(gpu_type: str | None, pod: Json, config: Config) -> dict[str, str]:
    """The labels that the type adds to this pod's `nodeSelector`. It may not undo what the pod already requires."""
    selector = config.gpu[gpu_type].node_selector if gpu_type else {}
    for label, value in required_labels(pod).items():
        if selector.get(label, value) != value:
            raise UserError(
                f"gpus: the type {gpu_type} is on nodes with {label}={selector[label]}, but this job must run on one "
                f"with {label}={value}. Change the type or the node selector."
            )
    return selector


def with_gpus_identified(spec: Spec, config: Config) -> Spec:
    """The spec with the type that its pods ask for, however they do it, so that its GPUs are charged at that rate."""
    if not config.gpu or spec.backend == LOCAL or not (spec.gpus or spec.pod or spec.manifest):
        return spec
    held = {name for role in spec.roles for name in spec.requests_of(role)}
    named = tuple(sorted(name for name in held & config.named_gpus if not is_gpu(name)))
    # A job has one rate. If its pods fit several types, a cheap one must not lower the rate of the others.
    found = max(sorted(set(_types_in(spec, config))), key=config.gpu_rate, default=None)
    return replace(spec, named_gpus=named, gpu_type=found)


def _types_in(spec: Spec, config: Config) -> Iterator[str]:
    for role in spec.roles:
        labels = required_labels(spec.pod_of(role)).items()
        for resource in spec.requests_of(role):
            selectors = {
                name: one.node_selector.items() for name, one in config.gpu.items() if one.resource == resource
            }
            fitting = [name for name, selector in selectors.items() if selector <= labels]
            closest = [name for name in fitting if not any(selectors[name] < selectors[other] for other in fitting)]
            if spec.gpu_type in closest:
                yield spec.gpu_type
            elif len(closest) == 1 or any(selectors[name] for name in closest):
                yield from closest
            elif len(selectors) == 1 and resource != GPU:
                yield from selectors
