import signal
from itertools import count

import pytest

from tests.steps.nodes import BUSYBOX, Run, image

_OTHER_SHELLS = [
    pytest.param(name, marks=[pytest.mark.heavy, pytest.mark.needs(program)])
    for name, program in (("bash", "bash"), ("busybox", BUSYBOX))
]


@pytest.fixture(params=[pytest.param("dash", marks=pytest.mark.needs("dash")), *_OTHER_SHELLS])
def shell(request):
    """What the image has as /bin/sh."""
    return request.param


@pytest.fixture
def start(tmp_path, shell):
    programs, runs, numbers = image(tmp_path, shell), [], count()

    def start(script, **keys):
        (root := tmp_path / str(next(numbers))).mkdir()
        runs.append(Run(root, programs, script, **keys))
        return runs[-1]

    yield start
    for node in (node for run in runs for node in run.nodes):
        node.signal_all(signal.SIGKILL)
        node.process.kill()
        node.process.wait()


@pytest.fixture
def run(start):
    return lambda script, **keys: start(script, **keys).finish()
