"""A file that changes between the moment that it is measured and the moment that it is read."""

import os
import tarfile
from types import SimpleNamespace

import pytest

from jobtracker.channels.process import ProcessChannel
from jobtracker.files.collected import PodFiles
from jobtracker.files.home import Home
from jobtracker.transfers.collection import collect


@pytest.mark.parametrize("change", ["echo more >>", "echo less >"])
@pytest.mark.parametrize("changing", ["a", "b", "c"])
def test_it_is_named_and_the_others_are_kept_whole(tmp_path, changing, change):
    home, work = Home(tmp_path / "home"), tmp_path / "work"
    home.create()
    work.mkdir()
    files = {name: name.encode() * 70_001 for name in "abc"}
    for name, data in files.items():
        (work / name).write_bytes(data)

    def shell(script, words):
        meddling = f'cat(){{ [ "$1" != ./{changing} ] || {change} "$1"; command cat "$1"; }}\n'
        return ProcessChannel(["sh", "-c", meddling + script, "sh", *words], str(work), os.environ)

    job = SimpleNamespace(key="0" * 32, attempt=SimpleNamespace(number=1), spec=SimpleNamespace(collect=["*"]))
    collect(shell, home, job, 0, 10**6)

    kept = PodFiles(home, job.key, 1, 0)
    assert kept.index()["gaps"] == [f"'{changing}' changed while it was read"]
    assert list(kept.faults()) == []
    del files[changing]
    with tarfile.open(kept.tar) as tar:
        assert {member.name: tar.extractfile(member).read() for member in tar} == files
