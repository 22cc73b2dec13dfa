"""Whole passes, under the lock. The daemon, `reconcile`, `run` and `wait` all make theirs here."""
