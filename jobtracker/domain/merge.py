"""Merge Kubernetes objects as kubectl does: maps by key, certain lists by the field that names their items."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

from jobtracker.domain.json import Json

_MERGE_KEYS = {
    **dict.fromkeys(("containers", "initContainers", "volumes", "env", "imagePullSecrets"), "name"),
    **dict.fromkeys(("resourceClaims", "schedulingGates"), "name"),
    "volumeMounts": "mountPath",
    "volumeDevices": "devicePath",
    "ports": "containerPort",
    "hostAliases": "ip",
    "topologySpreadConstraints": "topologyKey",
}
# An item here has one source, so two cannot be blended.
_REPLACED_WHOLE = ("volumes", "volumeMounts")
# Several items here can have the same key, as one port has for TCP and for UDP.
_REPEATABLE = ("ports", "hostAliases", "topologySpreadConstraints")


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
            merged[key] = _merge_env(merged[key], value) if key == "env" else _merge_items(key, merged[key], value)
        else:
            merged[key] = value
    return merged


def _is_keyed(items: Any, key: str) -> bool:
    return isinstance(items, list) and all(isinstance(i, dict) and isinstance(i.get(key), str | int) for i in items)


def _merge_items(field: str, under: list[Json], over: list[Json]) -> list[Json]:
    items = dict(_identified(field, under))
    for key, item in _identified(field, over):
        items[key] = item if field in _REPLACED_WHOLE else merge(items.get(key, {}), item)
    return list(items.values())


def _identified(field: str, items: list[Json]) -> Iterable[tuple[object, Json]]:
    """Each item with what identifies it: its key, and where keys may repeat, which occurrence it is."""
    repeats: Counter[object] = Counter()
    for item in items:
        key = item[_MERGE_KEYS[field]]
        if field in _REPEATABLE:
            repeats[key] += 1
        yield (key, repeats[key]), item


def _merge_env(under: list[Json], over: list[Json]) -> list[Json]:
    """Order has a meaning here: $(NAME) is the latest NAME before it, and a name can be set twice.

    A plain value takes the place of the one that it replaces, so whatever referred to that one gets it. Any other
    stays in its order, and the one that it replaces is kept only if something refers to it.
    """
    if under == over:
        return under
    counts, below = Counter(item["name"] for item in over), {item["name"] for item in under}
    needed = {name for item in under if item["name"] not in counts for name in _references(item)}
    in_place: dict[str, Json] = {}
    appended: list[Json] = []
    defined: set[str] = set()
    read_early: set[str] = set()
    for item in over:
        name, references = item["name"], _references(item)
        read_early |= references - defined
        defined.add(name)
        if name in below and counts[name] == 1 and not references and name not in read_early:
            in_place[name] = item
        else:
            appended.append(item)
    dropped = defined - in_place.keys() - needed - read_early
    return [in_place.get(item["name"], item) for item in under if item["name"] not in dropped] + appended


def _references(variable: Json) -> set[str]:
    """The names that its value uses as $(NAME). After $$ that is plain text."""
    return set(re.findall(r"\$\$|\$\(([^$)]+)\)", str(variable.get("value")))) - {""}


def present(**fields: Any) -> Json:
    """The fields that have something in them."""
    return {key: value for key, value in fields.items() if value not in (None, "", [], {}, ())}
