from dataclasses import replace

import pytest

from jobtracker.backends.local.ledger import Ledger
from jobtracker.backends.time_limit import time_limit_changed
from jobtracker.domain import events as ev
from jobtracker.domain.spec import KUBERNETES, LOCAL
from jobtracker.domain.units import HOUR, MINUTE
from jobtracker.files.home import Home
from tests.support.jobs import RUNNING, job_after

CASES = {
    "a running local job": (LOCAL, RUNNING, HOUR),
    "a local job that waits": (LOCAL, (), MINUTE),
    "a cluster job": (KUBERNETES, RUNNING, MINUTE),
}


@pytest.mark.parametrize(("backend", "events", "limit_in_ledger"), CASES.values(), ids=list(CASES))
def test_only_a_running_local_job_has_a_supervisor_to_tell(backend, events, limit_in_ledger):
    home, job = Home(), job_after(*events, ev.TimeLimitChanged(HOUR), time=MINUTE)
    home.attempts.mkdir(parents=True)
    ledger = Ledger(home, job.key, 1)
    ledger.path.touch()
    time_limit_changed(home, replace(job, spec=replace(job.spec, backend=backend)))
    assert ledger.changed_limit(MINUTE) == limit_in_ledger
