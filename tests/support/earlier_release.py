"""Write to a store as the releases of formats 1 and 2 did: without the later columns, and billing the whole demand."""

import json
import re
from contextlib import closing, contextmanager
from operator import itemgetter

import pytest

from jobtracker.store import connection, migrations, projections, writer
from jobtracker.store.tables import ADDED_COLUMNS, EVENTS
from tests.support.busy_site import BusySite
from tests.support.lab import PROJECT

_ADDED = {column.split()[0] for _, column in ADDED_COLUMNS}


def _job_row(job):
    row = {name: value for name, value in projections.job_row(job).items() if name not in _ADDED}
    lane = row["lane"] and json.dumps([job.spec.backend, job.user, job.spec.account, "as it was"])
    return row | {"lane": lane, "gpus": job.spec.gpus, "mem": job.spec.mem}


def _attempt_row(job, attempt):
    row, spec = projections.attempt_row(job, attempt), job.spec
    detail = {key: value for key, value in json.loads(row["detail"]).items() if not key.startswith("gpus_")}
    for pod in detail["pods"]:
        pod.pop("held", None)
    stated = spec.demand._asdict() | ({"gpus": spec.gpus * spec.nodes} if spec.pod else {})
    return row | stated | {"detail": projections.to_json(detail)}


def _inserter(table):
    names = [name for name in table.columns.keys() if name not in _ADDED]  # noqa: SIM118
    verb = "INSERT" if table is EVENTS else "INSERT OR REPLACE"
    return f"{verb} INTO {table.name} ({', '.join(names)}) VALUES ({', '.join('?' * len(names))})", itemgetter(*names)


@contextmanager
def as_earlier_release():
    with pytest.MonkeyPatch.context() as patch:
        for name, earlier in (("job_row", _job_row), ("attempt_row", _attempt_row), ("_inserter", _inserter)):
            patch.setattr(writer, name, earlier)
        yield


class EarlierSite(BusySite):
    def __init__(self, seed):
        super().__init__(seed, uneven=True, measuring=False)

    def work(self, store, steps):
        with as_earlier_release():
            super().work(store, steps)


def without_later_keys(history):
    return re.sub(r',"total_gpus":\d+', "", history)


def open_released(home, number):
    """The dump of that format as a store, opened for writing without being migrated."""
    home.create()
    with closing(connection.connect(home.database)) as db:
        db.executescript((PROJECT / f"tests/store/released/format-{number}.sql").read_text())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(connection, "FORMAT_VERSION", number)
        patch.setattr(migrations.outdated, "count", lambda _: 0)
        store = writer.Store(home)
    store.db.execute("PRAGMA synchronous = OFF")
    return store
