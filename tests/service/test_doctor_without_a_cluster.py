from contextlib import closing

from jobtracker.client.connection import Connection
from jobtracker.domain.draft import Draft
from jobtracker.files.home import Home
from jobtracker.service.doctor import examine
from jobtracker.store import filesystem


def test_doctor_gives_a_remedy_for_each_failure(lab):
    assert lab.run("doctor").out
    lab.submit("--image", "busybox", "true")
    lab.config.write_text("[clutser]")
    failures = {one["check"]: one["remedy"] for one in lab.json("doctor", code=1) if one["status"] == "fail"}
    assert failures.keys() == {"config", "reconciler", "credentials"} and all(failures.values())


def test_a_store_on_nfs_is_noticed(lab, monkeypatch):
    shared = f"{lab.folder}/my\\040home"
    mounts = f"/dev/a / ext4 rw 0 0\nfiler:/h {shared} nfs4 rw 0 0\n/dev/b {shared}/fast xfs rw 0 0\n"
    monkeypatch.setattr(filesystem, "MOUNTS", lab.write("mounts", mounts))
    homes = [Home(lab.folder / path) for path in ("my home/state", "my home/fast/state", "my homely")]
    found = [one.status for home in homes for one in examine(home, None) if one.check == "filesystem"]
    assert found == ["fail", "ok", "ok"]
    with closing(Connection(homes[0].root)) as connection:
        assert "is on nfs4" in connection.jobs.submit_drafts({"drafts": [Draft({"command": ["true"]})]})["warning"]


def test_a_cause_with_a_full_stop_in_it_is_kept_apart_from_the_remedy(lab):
    home = Home(lab.folder / "Dr. Who")
    home.create()
    home.database.write_bytes(b"not a database" * 100)
    (found,) = (one for one in examine(home, None) if one.check == "store")
    assert "Dr. Who" in found.detail and found.remedy.startswith("Restore it from a backup")
