"""The event log and its projections. Writing uses SQLModel; reading needs only `sqlite3`, so nothing is here."""
