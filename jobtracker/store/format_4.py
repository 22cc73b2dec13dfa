"""The migration from format 3, which adds the tables of measured usage.

They start empty, since no earlier release measured anything. So it is one short transaction.
"""

import sqlite3

from jobtracker.store.measured import MEASURED_TRIGGERS
from jobtracker.store.tables import MEASURED_ATTEMPTS, MEASURED_TOTALS, table_statements


def advance(db: sqlite3.Connection) -> float:
    for statement in (*table_statements(MEASURED_ATTEMPTS), *table_statements(MEASURED_TOTALS), *MEASURED_TRIGGERS):
        db.execute(statement)
    return 1
