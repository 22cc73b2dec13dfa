from contextlib import closing

import pytest

from jobtracker.backends.kubernetes.usage import collector
from tests.support.lab import PATIENCE
from tests.support.prometheus import Server


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    """A loaded machine must not pass for a source that hangs."""
    monkeypatch.setattr(collector, "PATIENCE_SECONDS", PATIENCE)
    monkeypatch.setattr(collector, "_QUICK_FAILURE_SECONDS", PATIENCE)


@pytest.fixture
def server():
    with closing(Server()) as server:
        yield server
