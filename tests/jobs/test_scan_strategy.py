from itertools import combinations

import pytest

from jobtracker.jobs.scans.strategy import FAIL, PASS, next_trials, result_of_node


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
