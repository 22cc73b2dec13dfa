"""A file that changes between the moment that it is measured and the moment that it is read."""

import os
import tarfile

import pytest

from jobtracker.channels.process import ProcessChannel
from jobtracker.files.collected import PodFiles
from jobtracker.files.home import Home
from jobtracker.transfers.collection import collect
from tests.support.jobs import RUNNING, job_after
from tests.support.projects import project


@pytest.mark.parametrize("change", ["echo more >>", "echo less >"])
@pytest.mark.parametrize("changing", ["a", "b", "c"])
def test_it_is_named_and_the_others_are_kept_whole(tmp_path, changing, change):
    files = {name: name.encode() * 70_001 for name in "abc"}
    home, work = Home(tmp_path / "home"), project(tmp_path, files)
    home.create()

    def shell(script, words):
        meddling = f'cat(){{ [ "$1" != ./{changing} ] || {change} "$1"; command cat "$1"; }}\n'
        return ProcessChannel(["sh", "-c", meddling + script, "sh", *words], str(work), os.environ)

    job = job_after(*RUNNING, collect=("*",))
    collect(shell, home, job, 0, 10**6)

    kept = PodFiles(home, job.key, 1, 0)
    assert kept.index()["gaps"] == [f"'{changing}' changed while it was read"]
    assert list(kept.faults()) == []
    del files[changing]
    with tarfile.open(kept.tar) as tar:
        assert {member.name: tar.extractfile(member).read() for member in tar} == files
