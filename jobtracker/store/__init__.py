"""The event log and its projections.

Commands that only read import `connection`, `damage` and, for `history --as-of`, `as_of`, `replay` and `projections`.
Those use `sqlite3` alone, and this file imports nothing. The other modules write their queries with SQLModel.
"""
