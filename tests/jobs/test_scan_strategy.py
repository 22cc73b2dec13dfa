from itertools import combinations

import pytest

from jobtracker.domain import codec
from jobtracker.domain.events import ScanStarted
from jobtracker.domain.spec import KUBERNETES, Spec
from jobtracker.jobs.scans.strategy import FAIL, PASS, next_trials, next_trials_of, result_of_node


def scan(count, bad):
    nodes, trials = [f"n{index}" for index in range(count)], []
    while more := next_trials(nodes, trials, in_pairs=True):
        trials += [trial._replace(result=FAIL if bad & set(trial.nodes) else PASS) for trial in more]
    return {node: result_of_node(node, trials)["result"] for node in nodes}


@pytest.mark.parametrize("count", [4, 5, 8])
def test_pairs_find_exactly_the_bad_nodes(count):
    for size in (0, 1, 2):
        for bad in map(set, combinations([f"n{index}" for index in range(count)], size)):
            found = scan(count, bad)
            assert found == {node: FAIL if node in bad else PASS for node in found}


def test_with_no_good_node_to_compare_with_nobody_is_blamed():
    assert set(scan(2, {"n0"}).values()) == {"unchecked"}


def test_each_machine_type_has_its_own_job_and_its_own_pairs():
    small, big = Spec("check", KUBERNETES, gpus=4), Spec("check", KUBERNETES, gpus=8)
    groups = (("a", "c", "e"), ("b", "d", "f", "g"))
    started = ScanStarted("gpu", "ann", small, True, tuple("abcdefg"), (), 0, None, groups, (small, big))
    started, trials = codec.decode(ScanStarted, codec.encode(started)), []
    while more := next_trials_of(started, trials):
        assert all(set(trial.nodes) <= set(groups[spec == big]) for trial, spec in more)
        trials += [trial._replace(result=FAIL if "d" in trial.nodes else PASS) for trial, _ in more]
    assert [result_of_node(node, trials)["result"] for node in started.nodes] == [PASS] * 3 + [FAIL] + [PASS] * 3
