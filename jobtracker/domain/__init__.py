"""The rules, free of I/O and of the clock: standard library only."""
