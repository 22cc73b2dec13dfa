"""The wall clock jumps. libfaketime moves it for one process, by the offset in a file."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import closing
from glob import iglob
from itertools import chain

import pytest

from jobtracker.backends.local.ledger import Ledger
from jobtracker.domain.units import HOUR, SECOND
from jobtracker.files.home import clock, replace_file
from tests.support.lab import PATIENCE, eventually
from tests.support.receivers import Portal


@pytest.fixture
def movable_clock(lab):
    """The variables for a process whose clock follows the file `offset`."""
    # The command `faketime` would name it, but fails if a killed process with the same id has left its semaphore.
    library = next(chain(*(iglob(f"/usr/{lib}/faketime/libfaketimeMT.so.1") for lib in ("lib*", "lib/*", "local/lib"))))
    offset = lab.write("offset", "+0")
    return {"LD_PRELOAD": library, "FAKETIME_TIMESTAMP_FILE": str(offset), "FAKETIME_NO_CACHE": "1"}


@pytest.mark.heavy
@pytest.mark.needs("faketime")
@pytest.mark.parametrize("offset", ["+2h", "-2h"])
def test_a_jump_of_the_daemons_clock_harms_no_job_and_stops_nothing(lab, movable_clock, offset):
    with closing(Portal()) as portal, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(str(lab.folder / "notify"))
        systemd.settimeout(PATIENCE)
        lab.configure(notify={"portal": {"url": portal.url}}, server={"metrics_file": lab.folder / "metrics"})
        portal.answer = lambda _: 200 if portal.calls else 503
        lab.daemon(env=movable_clock | {"NOTIFY_SOCKET": str(lab.folder / "notify")})
        healthy = lab.sh(
            "echo on; until [ -e go ]; do sleep 0.1; done", "--time", "1h", "--stall", "1h", "--notify", "portal"
        )
        lab.until(healthy, state="RUNNING")
        replace_file(lab.folder / "offset", offset.encode())
        eventually(lambda: "the clock jumped" in lab.daemon_log)

        silent, limited = lab.sh("sleep 600", "--stall", "1s"), lab.sh("echo $PPID; sleep 600", "--time", "1h")
        # With its supervisor frozen, only the daemon can notice the limit.
        supervisor = int(eventually(lambda: lab.log(limited)))
        os.kill(supervisor, signal.SIGSTOP)
        try:
            lab.run("update", limited, "--time", "1s")
            eventually(lambda: "StopRequested" in lab.events(limited))
        finally:
            os.kill(supervisor, signal.SIGCONT)
        assert (lab.outcome(limited)[0], lab.outcome(silent)[1]) == ("TIMEOUT", "Stalled")
        lab.write("go", "")
        assert lab.outcome(healthy)[0] == "SUCCEEDED"
        assert all(1 < job["elapsed_seconds"] < 1800 for job in map(lab.job, (healthy, limited, silent)))
        eventually(portal.accepted)
        eventually((lab.folder / "metrics").exists)

        last_pass = lab.home.last_heartbeat()["uptime"]
        systemd.setblocking(False)
        with pytest.raises(BlockingIOError):
            while systemd.recv(100):
                pass
        systemd.settimeout(PATIENCE)
        assert systemd.recv(100) == b"WATCHDOG=1"
        eventually(lambda: lab.home.last_heartbeat()["uptime"] > last_pass)
        assert abs(lab.home.last_heartbeat()["at"] - clock()) < HOUR


@pytest.mark.needs("faketime")
@pytest.mark.parametrize("offset", ["+2h", "-2h"])
def test_a_supervisors_times_do_not_jump_with_the_machines_clock(lab, movable_clock, offset):
    lab.home.attempts.mkdir(parents=True)
    ledger = Ledger(lab.home, "1-key", 1)
    ledger.path.touch()
    argv = ["sh", "-c", f"echo {offset} > next; mv next offset; sleep 0.2; echo after"]
    instructions = {"home": str(lab.home.root), "key": "1-key", "attempt": 1, "argv": argv, "folder": str(lab.folder)}
    instructions |= {"env": lab.env, "limit": HOUR, "grace": SECOND, "log_cap": 2**21}
    code = f"from jobtracker.backends.local.supervisor import Supervisor; Supervisor({instructions!r}).run()"
    env = movable_clock | {"FAKETIME_DONT_FAKE_MONOTONIC": "1"}
    subprocess.run([sys.executable, "-c", code], env=env, check=True, timeout=PATIENCE)
    entries = ledger.read()[0]
    assert (entries["exit_code"], entries["stopped_by"]) == (0, None)
    for at in (ledger.last_output_at(), entries["ended_at"]):
        assert 200 <= at - entries["started_at"] < HOUR
