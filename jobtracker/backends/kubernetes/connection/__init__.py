"""Calls to the API server: the kubeconfig, credentials and transport."""
