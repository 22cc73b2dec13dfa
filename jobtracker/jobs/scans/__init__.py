"""Health checks of nodes, run as tracked jobs. `scan/N` holds one scan, and `node/NAME` what is known of a node."""
