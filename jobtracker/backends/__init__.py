"""Where work runs. Each backend keeps the contract in `contract.py`."""
