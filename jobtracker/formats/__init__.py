"""The files that users write: job files, scripts and Kubernetes manifests."""
