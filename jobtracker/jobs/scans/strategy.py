"""Which check to run next, and what the checks so far say about each node. This does no I/O."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

from jobtracker.domain.job import Job
from jobtracker.domain.json import Json
from jobtracker.domain.states import Reason, State

PASS, FAIL, SKIPPED, UNCHECKED = "pass", "fail", "skipped", "unchecked"
_OWN_FAILURES = (Reason.EXIT_CODE, Reason.REPORTED, Reason.OUT_OF_MEMORY, Reason.STALLED, Reason.TIME_LIMIT)
_COMMAND_MISSING = (126, 127)
_MOST_PARTNERS = 3


class Trial(NamedTuple):
    """One check job. With `judges`, its outcome is that node's alone. `verdict` is None until it has ended."""

    nodes: tuple[str, ...]
    judges: str | None = None
    job: int = 0
    verdict: str | None = None
    message: str | None = None


def verdict_of(job: Job) -> str | None:
    outcome = job.outcome
    if outcome is None:
        return None
    if outcome.state is State.SUCCEEDED:
        return PASS
    return FAIL if outcome.reason in _OWN_FAILURES and outcome.exit_code not in _COMMAND_MISSING else UNCHECKED


def next_trials(nodes: Sequence[str], trials: Sequence[Trial], *, in_pairs: bool) -> list[Trial]:
    if not in_pairs:
        return [] if trials else [Trial((node,), node) for node in nodes]
    if not trials:
        return [Trial(pair) for pair in zip(nodes[::2], nodes[1::2], strict=False)]
    busy = {node for trial in trials if trial.verdict is None for node in trial.nodes}
    passed = {node for trial in trials if trial.verdict == PASS for node in trial.nodes}
    if not passed:
        return [] if busy else list(_new_pairs(nodes, trials))
    settled = passed | busy | {trial.judges for trial in trials}
    in_doubt = (node for node in nodes if node not in settled)
    return [Trial((node, partner), node) for node, partner in zip(in_doubt, sorted(passed - busy), strict=False)]


def _new_pairs(nodes: Sequence[str], trials: Sequence[Trial]) -> Iterator[Trial]:
    """Every pair so far may have held one bad node. If none could even run, another round would not either."""
    if not any(trial.verdict == FAIL for trial in trials):
        return
    tried, tries = (
        {frozenset(trial.nodes) for trial in trials},
        Counter(node for trial in trials for node in trial.nodes),
    )
    free = {node for node in nodes if tries[node] < _MOST_PARTNERS}
    for pair in combinations(nodes, 2):
        if free.issuperset(pair) and frozenset(pair) not in tried:
            free.difference_update(pair)
            yield Trial(pair)


def result_of(node: str, trials: Sequence[Trial]) -> Json:
    own = [trial for trial in trials if node in trial.nodes]
    decisive = next((trial for trial in own if trial.verdict == PASS or trial.judges == node), None)
    trial = decisive or next((trial for trial in own if trial.verdict == FAIL), own[-1] if own else None)
    if trial is None:
        return result(node, UNCHECKED, "there was no node to pair it with")
    if decisive is None and trial.verdict == FAIL:
        message = f"{' and '.join(trial.nodes)} failed together, and neither could be tried with a good node"
        return result(node, UNCHECKED, message, trial.job) | {"suspect": True}
    return result(node, trial.verdict or UNCHECKED, trial.message, trial.job)


def result(node: str, verdict: str, message: str | None, job: int | None = None) -> Json:
    return {"node": node, "result": verdict, "job": job and str(job), "message": message}
