"""`sbatch` and `srun` in this process, as far as the stored job. Nothing runs it."""

import io
import os
import shlex
import sys
from contextlib import closing
from typing import NamedTuple

import pytest

from jobtracker.client.connection import Connection
from jobtracker.domain.errors import TrackerError
from jobtracker.domain.merge import merge
from jobtracker.slurm import sbatch, srun
from jobtracker.slurm.errors import SlurmError
from tests.support.lab import toml


class Said(NamedTuple):
    code: int
    out: str
    err: list[str]


class Submitter:
    def __init__(self, folder, monkeypatch, capsys):
        self.folder, self._monkeypatch, self._capsys, self._settings = folder, monkeypatch, capsys, {}
        self.drafts = []
        for name in [name for name in os.environ if name.startswith(("SLURM", "SBATCH_", "SRUN_", "JOBTRACKER_SLURM"))]:
            monkeypatch.delenv(name)
        monkeypatch.chdir(folder)
        monkeypatch.setenv("JOBTRACKER_CONFIG", str(folder / "config.toml"))
        monkeypatch.setattr(sbatch, "keep_going", lambda *_: None)
        submit = sbatch._submit
        monkeypatch.setattr(sbatch, "_submit", lambda to, draft: self.drafts.append(draft) or submit(to, draft))
        self.configure(local={"cpus": 8})

    def configure(self, **sections):
        self._settings = merge(self._settings, sections)
        text = "".join(f"{name} = {toml(value)}\n" for name, value in self._settings.items())
        (self.folder / "config.toml").write_text(text)

    def with_cluster(self, **profile):
        """The default partition, `main`, has nodes of 8 CPUs, 16,000 MiB and 2 GPUs that share this folder."""
        node = {"cpus": 8, "mem": 16000, "gpus": 2}
        self.configure(
            profile={"main": {"image": "busybox", "volumes": ["home"], "whole_node": node} | profile},
            volume={"home": {"mount": str(self.folder), "source": {"hostPath": {"path": str(self.folder)}}}},
            gpu={"a100": {"node_selector": {"gpu": "a100"}}},
            slurm={"default_partition": "main"},
        )
        return self

    def __call__(self, line="", stdin=b"#!/bin/sh\ntrue\n", env=None, main=sbatch.main):
        with self._monkeypatch.context() as patch, closing(Connection()) as connection:
            patch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
            for name, value in (env or {}).items():
                patch.setenv(name, value)
            lines = []
            try:
                code = main(connection, shlex.split(line))
            except SlurmError as failure:
                code, lines = failure.code, list(failure.lines)
            except TrackerError as failure:
                code, lines = 1, [str(failure)]
        out, err = self._capsys.readouterr()
        return Said(code, out, err.splitlines() + lines)

    def srun(self, line, env=None, piped=None):
        def store(connection, draft):
            self.drafts.append(draft)
            connection.jobs.submit_drafts({"drafts": [draft]})
            return 0

        return self(line, env=env, main=lambda connection, words: srun.main(connection, words, lambda: piped, store))

    def spec(self, line="", header="", **how):
        """Of the job that is stored. `header` follows the script's first line."""
        said = self(line, f"#!/bin/sh\n{header}\ntrue\n".encode(), **how)
        assert said.code == 0, said.err
        self.notes = [text.removeprefix("sbatch: note: ") for text in said.err]
        return self.stored()

    def refusal(self, line="", **how):
        """Nothing may be stored."""
        before, said = self.count(), self(line, **how)
        assert said.code and not said.out and self.count() == before
        return said

    def count(self):
        with closing(Connection()) as connection:
            return len(connection.history.summarize_jobs({})["jobs"])

    def stored(self):
        with closing(Connection()) as connection, connection.context.lend_store() as store:
            return store.submission(self.count()).submitted.spec


@pytest.fixture
def submit(tmp_path, monkeypatch, capsys):
    return Submitter(tmp_path, monkeypatch, capsys)
