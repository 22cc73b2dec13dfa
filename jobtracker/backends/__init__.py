"""Where work runs. Each backend keeps the contract in `contract.py`, and is listed in `registry.py`.

The local supervisor imports this package, so this file imports nothing.
"""
