"""The use cases that change jobs: submit, cancel, suspend, resume, update and rerun."""
