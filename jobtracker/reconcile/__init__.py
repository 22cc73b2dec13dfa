"""Make the backends match the event log: observe, decide, record, and only then act."""
