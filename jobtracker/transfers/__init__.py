"""Code into a job and files out of it, by short sh scripts that are the same on every backend."""
