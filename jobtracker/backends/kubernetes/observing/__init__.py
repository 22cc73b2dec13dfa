"""From Jobs and pods to what is known about an attempt."""
