"""Run the command line in a fork of a process that has its libraries loaded, which saves a second each time."""

import multiprocessing
import os
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload([__name__, "tests.support.preloaded"])


def run_forked(module, words, folder, env, stdin, timeout):
    """Returns the exit code, stdout and stderr of `module.main()`."""
    with tempfile.TemporaryDirectory() as scratch:
        streams = [Path(scratch, name) for name in ("in", "out", "err")]
        streams[0].write_bytes(stdin)
        child = _FORKS.Process(target=_as_command, args=(module, words, folder, env, streams))
        child.start()
        child.join(timeout)
        child.kill()
        child.join()
        return child.exitcode, streams[1].read_bytes(), streams[2].read_bytes()


def _as_command(module, words, folder, env, streams):
    for number, (name, path) in enumerate(zip(("stdin", "stdout", "stderr"), streams, strict=True)):
        os.dup2(os.open(path, os.O_RDWR | os.O_CREAT), number)
        setattr(sys, name, open(number, "w" if number else "r", encoding="utf-8", closefd=False))  # noqa: SIM115
    main = import_module(module).main
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    time.tzset()
    sys.argv = ["jobtracker", *words]
    main()
