"""Merge Kubernetes objects as kubectl does: maps by key, certain lists by the field that names their items."""

from typing import Any

from jobtracker.domain.spec import Json

_MERGE_KEYS = {
    **dict.fromkeys(("containers", "initContainers", "volumes", "env", "imagePullSecrets"), "name"),
    **dict.fromkeys(("resourceClaims", "schedulingGates"), "name"),
    "volumeMounts": "mountPath",
    "volumeDevices": "devicePath",
    "ports": "containerPort",
    "hostAliases": "ip",
    "topologySpreadConstraints": "topologyKey",
}
# An item here has one source (`value` or `valueFrom`, one kind of volume), so two cannot be blended.
_REPLACED_WHOLE = ("env", "volumes", "volumeMounts")


def merge(under: Json, over: Json) -> Json:
    """A null in `over` removes the key. Neither argument is changed, but the result shares parts of both."""
    merged = dict(under)
    for key, value in over.items():
        below = merged.get(key)
        if value is None:
            merged.pop(key, None)
        elif isinstance(value, dict) and isinstance(below, dict):
            merged[key] = merge(below, value)
        elif key in _MERGE_KEYS and _is_keyed(value, _MERGE_KEYS[key]) and _is_keyed(below, _MERGE_KEYS[key]):
            merged[key] = _merge_items(key, merged[key], value)
        else:
            merged[key] = value
    return merged


def _is_keyed(items: Any, key: str) -> bool:
    return isinstance(items, list) and all(isinstance(i, dict) and isinstance(i.get(key), str | int) for i in items)


def _merge_items(field: str, under: list[Json], over: list[Json]) -> list[Json]:
    key = _MERGE_KEYS[field]
    items = {item[key]: item for item in under}
    for item in over:
        items[item[key]] = item if field in _REPLACED_WHOLE else merge(items.get(item[key], {}), item)
    return list(items.values())


def present(**fields: Any) -> Json:
    """The fields that have something in them."""
    return {key: value for key, value in fields.items() if value not in (None, "", [], {}, ())}
