"""A read-only view of a store, for one viewer."""

import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from jobtracker.domain.errors import DeniedError, no_such_job
from jobtracker.domain.states import NO_TASK, JobId
from jobtracker.home import Home
from jobtracker.store.connection import FORMAT_VERSION, connect, format_of

Json = dict[str, Any]
Values = Mapping[str, object] | Sequence[object]


class Source:
    """`viewer` is the user whose jobs alone are shown in full, or None for one who may see everything."""

    def __init__(self, home: Home, viewer: str | None = None) -> None:
        self.home = home
        self.viewer = viewer
        self._db: sqlite3.Connection | None = None

    @property
    def db(self) -> sqlite3.Connection | None:
        """None until something has been stored: reading creates nothing."""
        if self._db is None and self.home.database.exists():
            db = connect(self.home.database)
            found = format_of(db, self.home.database)
            if 0 < found < FORMAT_VERSION:
                from jobtracker.store.migrations import prepare

                prepare(db, self.home)
            self._db = db if found else None
        return self._db

    def rows(self, query: str, values: Values = ()) -> list[Any]:
        return self.db.execute(query, values).fetchall() if self.db else []

    def value(self, query: str, values: Values = ()) -> Any:
        return next((row[0] for row in self.rows(query, values)), None)

    def stream(self, query: str, values: Values) -> Iterator[Any]:
        return self.db.execute(query, values) if self.db else iter(())

    def may_see(self, owner: str) -> bool:
        return self.viewer in (None, owner)

    def owner_of(self, job_id: JobId) -> str:
        exact = "" if job_id.task == NO_TASK else " AND task = :task"
        owner: str | None = self.value(f"SELECT user FROM jobs WHERE number = :number{exact} LIMIT 1", job_id._asdict())
        if owner is None:
            raise no_such_job(job_id)
        return owner

    def require_access(self, job_id: JobId) -> None:
        if not self.may_see(owner := self.owner_of(job_id)):
            raise DeniedError(f"Job {job_id} belongs to {owner}. Only its owner and the site's admins may do this.")

    def close(self) -> None:
        if self._db:
            self._db.close()
            self._db = None
