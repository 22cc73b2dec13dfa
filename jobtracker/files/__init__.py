"""The store's folder, and the log files in it."""
