"""How a command or the Python API reaches a store: directly, or through a daemon."""
