"""The Kubernetes objects for a job. Nothing here does I/O."""
