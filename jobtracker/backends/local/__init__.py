"""Jobs as processes on this machine. The supervisor imports this package, so this file imports nothing."""
