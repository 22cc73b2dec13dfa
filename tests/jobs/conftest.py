import grp
import os
import pwd

import pytest

from jobtracker.jobs import access

GROUP_IDS = {"users": 100, "vision": 200, "staff": 300}
# Each user's groups, the primary one first.
GROUPS = {"ann": ["users", "vision"], "bob": ["users"], "eve": ["staff"], "tracker": ["users"]}


@pytest.fixture
def accounts(monkeypatch):
    """Made-up Unix accounts, by name. `tracker` owns the store, and `portal` has no account."""
    known = {
        name: pwd.struct_passwd((name, "x", uid, GROUP_IDS[groups[0]], "", "/", "/bin/sh"))
        for uid, (name, groups) in enumerate(GROUPS.items(), 1001)
    }
    monkeypatch.setattr(pwd, "getpwnam", lambda name: known[name])
    monkeypatch.setattr(grp, "getgrnam", lambda name: grp.struct_group((name, "x", GROUP_IDS[name], [])))
    monkeypatch.setattr(os, "getgrouplist", lambda name, gid: [gid, *(GROUP_IDS[one] for one in GROUPS[name][1:])])
    monkeypatch.setattr(access, "user_name", lambda: "tracker")
    return known
