"""Containers' output, from the kubelet into the archive."""
