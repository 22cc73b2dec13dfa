"""`scripts/test --quick`."""

import os
import subprocess
import sys

import pytest

from tests.support.lab import PROJECT

SAMPLE = """
import pytest

def test_plain(lab): pass
def test_with_a_cluster(proxy): pass
def test_with_other_users(users): pass
@pytest.mark.needs("root")
def test_as_root(): pass
@pytest.mark.needs("cluster")
def test_with_a_cluster_later(): pass
@pytest.mark.slow
def test_slow(): pass
@pytest.mark.heavy
def test_heavy(): pass
"""


def run_tests(*words):
    env = {name: value for name, value in os.environ.items() if not name.startswith("JOBTRACKER_TEST_")}
    command = [sys.executable, PROJECT / "scripts/run_tests.py", *words]
    return subprocess.run(command, env=env, capture_output=True, text=True)


@pytest.mark.slow
def test_it_deselects_what_needs_a_cluster_or_root_or_is_slow(tmp_path):
    (sample := tmp_path / "test_sample.py").write_text(SAMPLE)
    done = run_tests("--quick", "--collect-only", "-c", PROJECT / "pyproject.toml", "-p", "tests.conftest", sample)
    assert "::test_plain\n" in done.stdout and "1/7 tests collected (6 deselected)" in done.stdout, done


@pytest.mark.parametrize("other", [["--all"], ["--kubeconfig", os.devnull]], ids=["all", "kubeconfig"])
def test_it_is_refused_beside_an_option_that_needs_a_cluster(other):
    done = run_tests("--quick", "--collect-only", *other)
    assert done.returncode == 2 and "cannot go with --all or --kubeconfig" in done.stderr
