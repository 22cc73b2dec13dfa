"""Create a store, or bring an older one up to the current format, in one transaction.

The SQL is plain text, because SQLModel has no statements for PRAGMAs or triggers.
"""

import sqlite3
from collections.abc import Callable

from jobtracker.files.home import Home, sync_folder
from jobtracker.store import connection as formats
from jobtracker.store.damage import checked_format
from jobtracker.store.tables import schema_statements

# By the format that each step starts from. Events are never rewritten (see `UPCASTS`), so a step changes projections.
MIGRATIONS: dict[int, Callable[[sqlite3.Connection], None]] = {}


def prepare(connection: sqlite3.Connection, home: Home) -> None:
    """Leave the store in the current format, creating it if it is empty."""
    if checked_format(connection, home) == formats.FORMAT_VERSION:
        return
    # Switching to WAL fails at once, whatever the timeout, if another process is doing the same.
    with home.lock("format", wait=True):
        home.make_private()
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("BEGIN IMMEDIATE")
        with connection:
            if found := formats.format_of(connection, home.database):
                for version in range(found, formats.FORMAT_VERSION):
                    MIGRATIONS[version](connection)
            else:
                for statement in schema_statements():
                    connection.execute(statement)
            connection.execute(f"PRAGMA application_id = {formats.APPLICATION_ID}")
            connection.execute(f"PRAGMA user_version = {formats.FORMAT_VERSION}")
        sync_folder(home.root)
