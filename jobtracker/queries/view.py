"""A read-only view of a store, for one viewer."""

import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any
from weakref import WeakSet

from jobtracker.domain.errors import DeniedError, no_such_job
from jobtracker.domain.states import NO_TASK, JobId
from jobtracker.files.home import Home
from jobtracker.store.connection import FORMAT_VERSION, connect, require_usable_sqlite
from jobtracker.store.damage import OpenFiles, checked_format, refuse_if_damaged

# The data of the event `e`, in today's format. As `current_data` in `store/statements.py`.
CURRENT_DATA = "CASE WHEN e.format = current_format(e.type) THEN e.data ELSE upcast(e.type, e.format, e.data) END"
Values = Mapping[str, object] | Sequence[object]
# How often to check that the store's files are still there. A command that follows a job would otherwise
# read a deleted file for ever.
_CHECK_SECONDS = 1


class StoreView:
    """`viewer` is the user whose jobs alone are shown in full, or None for one who may see everything."""

    def __init__(self, home: Home, viewer: str | None = None) -> None:
        self.home = home
        self.viewer = viewer
        self._db: sqlite3.Connection | None = None
        self._checked_at = 0.0
        self._streams = WeakSet[sqlite3.Cursor]()

    @property
    def db(self) -> sqlite3.Connection | None:
        """None until something has been stored: reading creates nothing."""
        if self._db is None:
            self._open()
        elif abs(time.monotonic() - self._checked_at) > _CHECK_SECONDS:
            self._files.check()
            self._checked_at = time.monotonic()
        return self._db

    def _open(self) -> None:
        require_usable_sqlite()
        refuse_if_damaged(self.home)
        if not self.home.database.exists():
            return
        db = connect(self.home.database)
        found = checked_format(db, self.home)
        if 0 < found < FORMAT_VERSION:
            from jobtracker.store.migrations import prepare

            prepare(db, self.home)
        self._db = db if found else None
        self._files, self._checked_at = OpenFiles(self.home), time.monotonic()

    def rows(self, query: str, values: Values = ()) -> list[Any]:
        return self.db.execute(query, values).fetchall() if self.db else []

    def value(self, query: str, values: Values = ()) -> Any:
        """The first column of the first row, or None."""
        return next((row[0] for row in self.rows(query, values)), None)

    def stream(self, query: str, values: Values) -> Iterator[Any]:
        """The rows, fetched only as they are wanted."""
        if not self.db:
            return iter(())
        self._streams.add(cursor := self.db.execute(query, values))
        return cursor

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        """The queries inside all see the store as the first of them did."""
        if not (db := self.db):
            yield
            return
        db.execute("BEGIN")
        with db:
            yield

    def may_see(self, owner: str) -> bool:
        return self.viewer in (None, owner)

    def owner_of(self, job_id: JobId) -> str:
        exact = "" if job_id.task == NO_TASK else " AND task = :task"
        owner: str | None = self.value(f"SELECT user FROM jobs WHERE number = :number{exact} LIMIT 1", job_id._asdict())
        if owner is None:
            raise no_such_job(job_id)
        return owner

    def require_job(self, job_id: JobId) -> None:
        """Raises if there is no such job, task or array."""
        self.owner_of(job_id)

    def require_access(self, job_id: JobId) -> None:
        """Raises unless the viewer may see the job in full."""
        if not self.may_see(owner := self.owner_of(job_id)):
            raise DeniedError(f"Job {job_id} belongs to {owner}. Only its owner and the site's admins may do this.")

    def close(self) -> None:
        if self._db:
            # SQLite keeps the file open for as long as a cursor has rows left.
            while self._streams:
                self._streams.pop().close()
            self._db.close()
            self._db = None
