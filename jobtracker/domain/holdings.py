"""What each pod of an attempt holds, and for how long. Only the time from the attempt's start to its end counts."""

from itertools import accumulate
from typing import NamedTuple

from jobtracker.domain.facts import Pod, PodState
from jobtracker.domain.job import Attempt
from jobtracker.domain.spec import Demand, Spec
from jobtracker.domain.units import Millis


class Holding(NamedTuple):
    """One pod's resources, which it has had from `since` on. `span` is None while it still has them."""

    amounts: Demand
    since: Millis
    span: Millis | None


def holdings_of(spec: Spec, attempt: Attempt) -> list[Holding] | None:
    """One for each of the attempt's pods, or None if they are alike and hold the whole demand all the time."""
    start, pods = attempt.started_at, attempt.pods
    if start is None or not pods or (spec.pod_count == 1 and not spec.is_native_job):
        return None
    if attempt.ended_at is not None and not attempt.elapsed:
        return None
    roles = {role.name: Demand(role.cpus or 0, role.mem or 0, role.gpus) for role in spec.roles}
    end = _last_change(attempt) if attempt.ended_at is None else attempt.ended_at
    found = []
    for pod in pods:
        amounts = roles.get(pod.role) or next(iter(roles.values()))
        since = min(max(pod.started_at or start, start), end)
        if pod.started_at is None and pod.state is not PodState.RUNNING and (spec.is_native_job or not pod.node):
            found.append(Holding(amounts, since, 0))
        elif pod.state is not PodState.ENDED and attempt.ended_at is None:
            found.append(Holding(amounts, since, None))
        else:
            found.append(Holding(amounts, since, max(min(pod.ended_at or pod.gone_at or end, end) - since, 0)))
    if any(pod.ended_at is None and pod.state is PodState.ENDED for pod in pods) or attempt.running_since != start:
        found = _no_more_than(spec.pod_count * attempt.ran_until(end), found, end)
    throughout = Holding(found[0].amounts, start, None if attempt.ended_at is None else attempt.elapsed)
    return None if len(found) == spec.pod_count and set(found) == {throughout} else found


def _last_change(attempt: Attempt) -> Millis:
    times = (at for pod in attempt.pods for at in (pod.started_at, pod.ended_at, pod.gone_at))
    return max(filter(None, (attempt.started_at, attempt.running_since, *times)), default=0)


def _no_more_than(most: Millis, holdings: list[Holding], end: Millis) -> list[Holding]:
    """A pod that vanished may have done so long before that was seen. The job had no more pods than it asked for."""
    left = max(most - sum(end - one.since for one in holdings if one.span is None), 0)
    spans = sum(one.span or 0 for one in holdings)
    if spans <= left:
        return holdings
    return [one._replace(span=one.span and one.span * left // spans) for one in holdings]


def mean_held(attempt: Attempt, holdings: list[Holding]) -> tuple[float, int, float]:
    """CPUs, memory and GPUs. Times its running time, they are what the attempt used, or until it ends, no less."""
    end = _last_change(attempt) if attempt.ended_at is None else attempt.ended_at
    ran = attempt.ran_until(end)

    def mean(resource: int) -> float:
        used = sum(one.amounts[resource] * (end - one.since if one.span is None else one.span) for one in holdings)
        return max(used / ran if ran else 0, sum(one.amounts[resource] for one in holdings if one.span is None))

    return mean(0), min(round(mean(1)), 2**62), mean(2)


def most_gpus_at_once(pods: tuple[Pod, ...], holdings: list[Holding]) -> int:
    """Of those that the cluster gave. A pod that was over within the clock's one second counts at that instant."""
    changes: list[tuple[float, int]] = []
    for pod, holding in zip(pods, holdings, strict=True):
        changes.append((holding.since, pod.gpus))
        if holding.span is not None:
            changes.append((holding.since + (holding.span or 0.5), -pod.gpus))
    unended = sum(pod.gpus for pod in pods if pod.state is not PodState.ENDED)
    return max(unended, *accumulate(gpus for _, gpus in sorted(changes)))
