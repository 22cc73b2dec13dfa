"""Jobs on a Kubernetes cluster. Only `api` imports the client library, which is slow to load."""
