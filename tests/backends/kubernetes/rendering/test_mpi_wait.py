"""The launcher's wait for its workers, under a real shell, with ssh's answers and the clock played by the test."""

import subprocess

import pytest

from jobtracker.backends.kubernetes.rendering.mpi import AWAIT_WORKERS

# Each pause is half a minute.
FAKES = """
now=0
date() { echo $now; }
sleep() { now=$((now + 30)); }
cat() { echo one two; }
ssh() {
  [ "$1" = launcher ] && { echo "$OWN_ANSWER"; return 255; }
  [ $now -ge "$UP_AT" ] || { printf '%s\\r\\n' "$ANSWER"; return 255; }
}
trap 'echo "$now"' EXIT
"""
UNNAMED, CLOSED, CUT = "Could not resolve hostname", "Connection refused", "Connection timed out"
NEVER = 10**6
# The sshd, what workers and the launcher itself answer, and when workers are up; the exit code, words and time.
CASES = {
    "a slow worker is awaited": ("given", UNNAMED, CLOSED, 900, (0, "", 900)),
    "and a slow sshd": ("given", CLOSED, CLOSED, 900, (0, "", 900)),
    "but not for ever": ("given", UNNAMED, CLOSED, NEVER, (1, "cannot reach one", 1800)),
    "a uid with no account": ("given", "No user exists for uid 7", CLOSED, NEVER, (1, "/etc/passwd", 0)),
    "a passing refusal": ("given", "Connection reset", CLOSED, 60, (0, "", 60)),
    "no DNS": ("given", UNNAMED, UNNAMED, NEVER, (1, "dnsPolicy", 300)),
    "a filtered port": ("given", CUT, CLOSED, NEVER, (1, "NetworkPolicies", 300)),
    "an own sshd that wants another login": ("own", "Permission denied", CLOSED, NEVER, (0, "", 0)),
    "an own sshd on a port that is not shown": ("own", CLOSED, CLOSED, NEVER, (0, "going on without one", 300)),
}


@pytest.mark.parametrize(("sshd", "answer", "own_answer", "up_at", "expected"), CASES.values(), ids=list(CASES))
def test_the_wait_lasts_only_while_it_can_succeed(sshd, answer, own_answer, up_at, expected):
    env = {"ANSWER": answer, "OWN_ANSWER": own_answer, "UP_AT": str(up_at)}
    command = ["/bin/sh", "-c", FAKES + AWAIT_WORKERS, "wait", "launcher", sshd]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)
    code, words, seconds = expected
    assert (done.returncode, int(done.stdout.split()[-1]), done.stderr) == (code, seconds, "")
    assert words in done.stdout
