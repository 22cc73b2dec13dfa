"""Jobs that leave marks in one file as they run, and the requests that will be made about each."""

import random
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from scripts.cluster.tenant import Json


class Kind(NamedTuple):
    ending: str
    keys: Json
    # The state and exit code of each attempt that is left alone. The last holds for later attempts too.
    outcomes: tuple[tuple[str, int], ...]


_FOR_EVER = "while :; do sleep 1; mark beat; done"
ENDLESS = Kind(_FOR_EVER, {}, ())
_SUCCEEDS = Kind("finish 0", {}, (("SUCCEEDED", 0),))
_KINDS = [
    *[_SUCCEEDS] * 5,
    *[Kind("finish 3", {}, (("FAILED", 3),))] * 2,
    *[Kind("finish $((JOBTRACKER_ATTEMPT == 1))", {"retries": 1}, (("FAILED", 1), ("SUCCEEDED", 0)))] * 2,
    Kind(_FOR_EVER, {"time": "10s"}, (("TIMEOUT", 0),)),
    ENDLESS,
]
_GANG_KINDS = [_SUCCEEDS, Kind(f"[ $JOBTRACKER_RANK = 0 ] && finish 3; {_FOR_EVER}", {}, (("FAILED", 3),)), ENDLESS]
_STORIES = [*[[]] * 6, ["cancel"], ["suspend", "resume"], ["suspend", "resume"], ["suspend", "cancel"]]
_STORIES_IF_ENDLESS = [["cancel"], ["suspend", "resume", "cancel"], ["suspend", "resume", "suspend", "cancel"]]
# Work that is stopped exits 0, which must never count as a success.
_SCRIPT = """\
mark() {{ now=$(date +%s) && echo "$run ${{JOBTRACKER_RANK:-0}} $1 $now" >> {marks}; }}
finish() {{ mark end; exit $1; }}
trap 'mark stopped; exit 0' TERM
run="{name} ${{JOBTRACKER_ARRAY_INDEX:--}} $JOBTRACKER_ATTEMPT"
echo "$run"; mark start
until [ "$(grep -c "^$run . start" {marks})" -ge {ranks} ]; do sleep 0.5; done
sleep {seconds:.1f}; mark beat
{ending}
"""


@dataclass
class Submission:
    name: str
    keys: Json
    kind: Kind
    ranks: int
    # Array indexes, or "-" for a job that is no array.
    tasks: list[str]
    # The verbs still to be sent, and the one task that they are about, if not all.
    story: list[str]
    only_task: str | None
    # Each id that a submission of it was answered with.
    ids: set[str] = field(default_factory=set)

    def id_of(self, task: str | None) -> str:
        return min(self.ids) + ("" if task in (None, "-") else f"_{task}")


def make_submission(dice: random.Random, backend: str, index: int, marks: Path) -> Submission:
    """Goes by `index` for the shape, so that even a small run has an array and a job of several nodes."""
    name, ranks = f"{backend}-{index}", 2 if backend == "cluster" and index % 8 == 2 else 1
    tasks = ["0", "1", "2"] if index % 8 == 1 else ["-"]
    kind = dice.choice(_KINDS if ranks == 1 else _GANG_KINDS)
    script = _SCRIPT.format(name=name, marks=marks, ranks=ranks, seconds=dice.uniform(0, 3), ending=kind.ending)
    keys = {"name": name, "key": name, "script": script} | kind.keys
    keys |= {"backend": "local"} if backend == "local" else {"volumes": ["marks", "own"][: dice.choice((1, 1, 2))]}
    keys |= {"nodes": ranks} if ranks > 1 else {}
    keys |= {"array": "0-2%2"} if len(tasks) > 1 else {}
    story = dice.choice(_STORIES_IF_ENDLESS if kind is ENDLESS else _STORIES)
    only_task = None if kind is ENDLESS else dice.choice([None, *tasks])
    return Submission(name, keys, kind, ranks, tasks, list(story), only_task)
