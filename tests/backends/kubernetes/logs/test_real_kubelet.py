"""Logs that the real kubelet rotates faster than they are read."""

import threading

import pytest

from tests.support.lab import eventually


@pytest.mark.heavy
def test_a_log_that_is_read_two_rotations_late_is_whole_or_marked(cluster, proxy):
    shared, hurry = cluster.share(), threading.Event()
    proxy.inject("/log.*follow=true", times=1, pace=lambda piece: hurry.wait(len(piece) / 200_000))
    job = cluster.sh(
        f"for step in a b c; do echo before $step; until [ -e {shared}/$step ]; do sleep 0.1; done; "
        "[ $step = c ] || yes $step $(seq 300) | head -n 11000; done"
    )
    cluster.daemon()
    cluster.printed(job, "before a")
    path = f"pods/{cluster.pod(job)['metadata']['name']}/log"

    def first_stamp():
        return cluster.tenant.text(path, timestamps="true", limitBytes="30")

    for step in "ab":
        (shared / step).touch()
        head = eventually(first_stamp)
        eventually(lambda head=head: first_stamp() != head)
    (shared / "c").touch()
    hurry.set()
    gaps, log = cluster.ended(job)["attempts"][0]["log_gaps"], cluster.log(job)
    numbers = " ".join(map(str, range(1, 301)))
    printed = "".join(f"before {step}\n" + f"{step} {numbers}\n" * 11000 for step in "ab") + "before c\n"
    # A machine that is too loaded to probe in time can only mark the gap.
    assert bool(gaps) == ("[jobtracker: " in log) == (log != printed)
