"""How the main containers of an attempt fared, where that may differ from the attempt itself.

Init containers and sidecars run before or after them, and a manifest's pods may follow one another.
"""

from collections.abc import Iterator

from jobtracker.domain.json import Json
from jobtracker.domain.states import Reason
from jobtracker.domain.units import Millis
from jobtracker.domain.usage.evidence import Course
from jobtracker.queries.measured import main_runs


def courses_of(detail: Json, ended_at: Millis) -> list[Course]:
    """In the order of the attempt's `usage`. `ended_at` stands in for the end of a run that has none."""
    return [
        Course(
            max((run.get("ended_at") or ended_at - pod.get("skew", 0)) - run["started_at"], 0),
            run.get("out_of_memory", False) or _is_blamed_for_memory(detail, pod),
            _name_of(run),
            tuple(_beside(pod, run)),
        )
        for pod, run in main_runs(detail)
    ]


def _is_blamed_for_memory(detail: Json, pod: Json) -> bool:
    return (
        detail.get("reason") == Reason.OUT_OF_MEMORY
        and detail.get("pod") in (None, pod["name"])
        and detail.get("container") in (None, pod.get("main", "main"))
    )


def _beside(pod: Json, main: Json) -> Iterator[str]:
    """An init container that is still there once the main one has started is a sidecar."""
    for run in pod["containers"]:
        has_ended_before = run.get("init") and 0 < run.get("ended_at", 0) <= main["started_at"]
        if _name_of(run) != _name_of(main) and not has_ended_before:
            yield _name_of(run)


def _name_of(run: Json) -> str:
    return str(run.get("name", "main"))
