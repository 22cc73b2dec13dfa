"""Folders of code, and a daemon that is killed partway through moving them."""

import sys

_DYING = """
import importlib, os, signal, sys
from jobtracker import cli
module, _, path = sys.argv.pop(1).partition(":")
*owners, name = path.split(".")
owner = importlib.import_module(module)
for one in owners:
    owner = getattr(owner, one)
real, calls = getattr(owner, name), []
def count():
    calls.append(1)
    if len(calls) == 3:
        os.kill(os.getpid(), signal.SIGKILL)
def each(pieces):
    for piece in pieces:
        yield piece
        count()
def dying(*arguments):
    found = real(*arguments)
    if hasattr(found, "__next__"):
        return each(found)
    count()
    return found
setattr(owner, name, dying)
cli.main()
"""


def project(parent, files, name="project"):
    folder = parent / name
    for path, content in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def dying_daemon(lab, function):
    """It gets SIGKILL after the third piece that `function`, written as MODULE:NAME, has handled."""
    lab.program = (sys.executable, "-c", _DYING, function)
    try:
        return lab.daemon()
    finally:
        lab.program = None
