"""Tell receivers how jobs ended, at least once. `receiver/NAME` holds how far each has got in the log."""
