"""`--grid`: an array whose tasks have every combination of some params, and the program with those filled in."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from jobtracker.domain.arrays import MAX_TASKS
from jobtracker.domain.errors import UserError, quote
from jobtracker.domain.grid_axes import params_of, range_of, task_count
from jobtracker.domain.json import Json
from jobtracker.domain.podspec import literal
from jobtracker.domain.spec import Role, Spec

# `${params.NAME}` and `{{params.NAME}}` belong to other programs, such as Nextflow.
PLACEHOLDER = re.compile(r"(?<![${])\{params\.([^{}]+)\}")
_MOST_LISTED = 1000


def grid_values(items: Iterable[str]) -> list[str]:
    """One param's axis, checked."""
    axis = list(items)
    for item in axis:
        if range_of(item) == range(0):
            raise UserError(f"{quote(item)} is an empty range. Write the lower end first.")
        if not range_of(item) and re.fullmatch(r"[-+.0-9eE]*[0-9]\.\.[-+.0-9eE:]*", item):
            raise UserError(f"{quote(item)} is not a range of whole numbers, like 0..4. List the values instead.")
    if len(axis) > _MOST_LISTED:
        raise UserError(f"it lists more than {_MOST_LISTED:,} values. Use a range, or split the grid.")
    return axis


def check_grid(grid: dict[str, list[str]]) -> dict[str, list[str]]:
    if task_count(grid) > MAX_TASKS:
        raise UserError(f"it has more than {MAX_TASKS:,} combinations. Split it into several grids.")
    return grid


def spec_of_task(spec: Spec, task: int) -> Spec:
    """With the task's params, and with those in place of their placeholders."""
    params = spec.params | params_of(spec.grid, task)

    def filled(text: str, escape: Callable[[str], str] = str) -> str:
        return PLACEHOLDER.sub(lambda match: escape(params[match[1]]) if match[1] in params else match[0], text)

    return _with_texts(replace(spec, params=params), filled)


def placeholders_in(spec: Spec) -> Iterator[str]:
    """The params that the job's program names."""
    texts: list[str] = []

    def noted(text: str, _escape: Callable[[str], str] = str) -> str:
        texts.append(text)
        return text

    _with_texts(spec, noted)
    return (name for text in texts for name in PLACEHOLDER.findall(text))


def _with_texts(spec: Spec, change: Callable[..., str]) -> Spec:
    """`change` is given each text of the command, the variables and the globs, and how to escape what it adds."""

    def in_container(container: Json) -> Json:
        words = {key: [change(word, literal) for word in container[key]] for key in _given(container, "command args")}
        env = [
            one | {"value": change(one["value"], literal)} if isinstance(one.get("value"), str) else one
            for one in container.get("env") or ()
        ]
        return container | words | ({"env": env} if env else {})

    def in_role(role: Role) -> Role:
        pod = role.template["spec"]
        containers = [in_container(one) if one["name"] == role.container else one for one in pod["containers"]]
        return replace(role, template=role.template | {"spec": pod | {"containers": containers}})

    return replace(
        spec,
        command=tuple(map(change, spec.command)),
        args=tuple(map(change, spec.args)),
        collect=tuple(map(change, spec.collect)),
        env={name: change(text) for name, text in spec.env.items()},
        manifest=spec.manifest and replace(spec.manifest, roles=tuple(map(in_role, spec.manifest.roles))),
    )


def _given(container: Json, keys: str) -> list[str]:
    """Those that are lists of text. Anything else is for the API server to refuse."""
    lists = (key for key in keys.split() if isinstance(container.get(key), list))
    return [key for key in lists if all(isinstance(word, str) for word in container[key])]
