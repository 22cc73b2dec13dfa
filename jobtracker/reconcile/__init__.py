"""Make the backends match the log: observe, decide, record, and only then act."""
