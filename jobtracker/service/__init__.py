"""Answers every request that `domain/requests/` declares, with one module for each noun.

The command line, the Python API, the HTTP API and the intake queue all come here, so the same rules hold for each.
"""
