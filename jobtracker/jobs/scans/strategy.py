"""Which check to run next, and what the checks so far say about each node. This does no I/O."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

from jobtracker.domain.events import ScanStarted
from jobtracker.domain.job import Job
from jobtracker.domain.requests.nodes import FAIL, PASS, UNCHECKED, NodeResult
from jobtracker.domain.spec import Spec
from jobtracker.domain.states import Reason, State

_OWN_FAILURES = (Reason.EXIT_CODE, Reason.REPORTED, Reason.OUT_OF_MEMORY, Reason.STALLED, Reason.TIME_LIMIT)
_COMMAND_MISSING = (126, 127)
_MOST_PARTNERS = 3


class Trial(NamedTuple):
    """One check job. Its `result` is None until it ends. With a `node_under_test`, it counts for that node alone."""

    nodes: tuple[str, ...]
    node_under_test: str | None = None
    job: int = 0
    result: str | None = None
    message: str | None = None


def result_of_job(job: Job) -> str | None:
    """A job that could not run its check says nothing about the node."""
    outcome = job.outcome
    if outcome is None:
        return None
    if outcome.state is State.SUCCEEDED:
        return PASS
    return FAIL if outcome.reason in _OWN_FAILURES and outcome.exit_code not in _COMMAND_MISSING else UNCHECKED


def next_trials(nodes: Sequence[str], trials: Sequence[Trial], *, in_pairs: bool) -> list[Trial]:
    """The jobs to submit now. In pairs, each node of a pair that failed is tried again with one that has passed."""
    if not in_pairs:
        return [] if trials else [Trial((node,), node) for node in nodes]
    if not trials:
        return [Trial(pair) for pair in zip(nodes[::2], nodes[1::2], strict=False)]
    busy = {node for trial in trials if trial.result is None for node in trial.nodes}
    passed = {node for trial in trials if trial.result == PASS for node in trial.nodes}
    if not passed:
        return [] if busy else list(_new_pairs(nodes, trials))
    settled = passed | busy | {trial.node_under_test for trial in trials}
    in_doubt = (node for node in nodes if node not in settled)
    return [Trial((node, partner), node) for node, partner in zip(in_doubt, sorted(passed - busy), strict=False)]


def next_trials_of(started: ScanStarted, trials: Sequence[Trial]) -> list[tuple[Trial, Spec]]:
    """The scan's next trials, each with its job. A node is paired only within its group."""
    groups = zip(started.groups or [started.nodes], started.group_specs or [started.spec], strict=True)
    upcoming = []
    for nodes, spec in groups:
        members = set(nodes)
        own = [trial for trial in trials if trial.nodes[0] in members]
        upcoming += [(trial, spec) for trial in next_trials(nodes, own, in_pairs=started.in_pairs)]
    return upcoming


def _new_pairs(nodes: Sequence[str], trials: Sequence[Trial]) -> Iterator[Trial]:
    """No pair has passed. Each that failed may hold one good node, so pair them anew. With no failure, give up."""
    if not any(trial.result == FAIL for trial in trials):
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


def result_of_node(node: str, trials: Sequence[Trial]) -> NodeResult:
    """The first trial that the node passed, or that tested it alone, decides. With none, it is unchecked."""
    own = [trial for trial in trials if node in trial.nodes]
    decisive = next((trial for trial in own if trial.result == PASS or trial.node_under_test == node), None)
    trial = decisive or next((trial for trial in own if trial.result == FAIL), own[-1] if own else None)
    if trial is None:
        return node_result(node, UNCHECKED, "there was no node to pair it with")
    if decisive is None and trial.result == FAIL:
        message = f"{' and '.join(trial.nodes)} failed together, and neither could be tried with a good node"
        return {**node_result(node, UNCHECKED, message, trial.job), "suspect": True}
    return node_result(node, trial.result or UNCHECKED, trial.message, trial.job)


def node_result(node: str, result: str, message: str | None, job: int | None = None) -> NodeResult:
    return {"node": node, "result": result, "job": str(job) if job else None, "message": message}
