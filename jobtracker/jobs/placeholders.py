"""`{params.NAME}` in the site's variables and annotations. What a user typed is filled in only by a grid."""

from collections.abc import Callable, Iterator, Mapping

from jobtracker.domain.errors import UserError
from jobtracker.domain.grids import PLACEHOLDER, spec_of_task
from jobtracker.domain.json import Json
from jobtracker.domain.podspec import literal
from jobtracker.domain.spec import Spec

_CONTAINERS = ("containers", "initContainers")


def with_params(keys: Json, params: Mapping[str, str]) -> Json:
    """The site's job keys, filled in. A placeholder with no param stays, for `refuse_missing_params` to find."""
    if not params:
        return keys

    def filled(text: str, escape: Callable[[str], str] = str) -> str:
        return PLACEHOLDER.sub(lambda match: escape(params[match[1]]) if match[1] in params else match[0], text)

    def in_container(container: Json) -> Json:
        # Kubernetes expands $(NAME) here, by which a param could otherwise read another variable.
        env = [
            one | {"value": filled(one["value"], literal)} if isinstance(one.get("value"), str) else one
            for one in container.get("env") or ()
        ]
        return container | {"env": env} if env else container

    keys = dict(keys)
    if "env" in keys:
        keys["env"] = {name: filled(text) for name, text in keys["env"].items()}
    if annotations := keys.get("metadata", {}).get("annotations"):
        keys["metadata"] = keys["metadata"] | {"annotations": {name: filled(annotations[name]) for name in annotations}}
    if pod := keys.get("pod"):
        keys["pod"] = pod | {kind: list(map(in_container, pod[kind])) for kind in _CONTAINERS if pod.get(kind)}
    return keys


def refuse_missing_params(spec: Spec, site: Json, remedy: str = "") -> None:
    """`site` are the keys as the config has them. A value that the job has replaced or dropped needs no param."""
    spec = spec_of_task(spec, 0) if spec.grid else spec
    for place, text in _texts(site.get("env", {}), site.get("metadata", {}), site.get("pod", {})):
        for name in PLACEHOLDER.findall(text):
            if (name not in spec.params or name in spec.grid) and _is_left_in(spec, place, name):
                remedy = remedy or f"Add --param {name}=VALUE."
                raise UserError(f"The site's {place} needs the parameter {name}. {remedy}")


def _is_left_in(spec: Spec, place: str, name: str) -> bool:
    texts = (found for role in spec.roles for found in _texts({}, spec.metadata, spec.pod_of(role)))
    return any(found == place and name in PLACEHOLDER.findall(text) for found, text in texts)


def _texts(env: Mapping[str, str], metadata: Json, pod: Json) -> Iterator[tuple[str, str]]:
    """Each variable and annotation, as a message names it, with its value."""
    yield from ((f"variable {name}", text) for name, text in env.items())
    yield from ((f"annotation {name}", text) for name, text in metadata.get("annotations", {}).items())
    for container in (container for kind in _CONTAINERS for container in pod.get(kind) or ()):
        yield from ((f"variable {one.get('name')}", str(one.get("value"))) for one in container.get("env") or ())
