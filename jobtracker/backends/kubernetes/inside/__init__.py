"""Reaching into running pods: for the reconciler, and for sessions."""
