"""What a supervisor measures. Each program reports what it has used, so that a busy machine changes nothing."""

import json
import os
import sys
from contextlib import closing
from pathlib import Path

import pytest

from jobtracker.backends.local import orphans, processes
from jobtracker.backends.local.ledger import Ledger
from jobtracker.domain.units import MIB
from tests.support.gpus import FakeGpus
from tests.support.lab import Lab, eventually

TOOLS = """
import glob, json, mmap, os, resource, signal, sys, time

def burn(seconds):
    until = time.process_time() + seconds
    while time.process_time() < until:
        pass

def hold(mib):
    return b"x" * (mib << 20)

def own(label="VmHWM:"):
    return next(int(line.split()[1]) * 1024 for line in open("/proc/self/status") if line.startswith(label))

def points():
    paths = glob.glob(f"{os.environ['HOME_OF_STORE']}/logs/0/{os.environ['JOBTRACKER_JOB_ID']}-*/*.usage")
    return open(paths[0]).readlines()[1:] if paths else []

def await_sample():
    # One may have been under way already.
    wanted = len(points()) + 2
    while len(points()) < wanted:
        time.sleep(0.1)

def report(**figures):
    os.write(1, json.dumps({"cpu": time.process_time() * 1000} | figures).encode() + b"\\n")

def fork(work):
    if not (pid := os.fork()):
        work()
        os._exit(0)
    return pid
"""
PROGRAMS = {
    "a spike between samples": "await_sample(); hold(200); burn(0.5); report(mem=own())",
    "several processes": """
        ready, done = os.pipe(), os.pipe()
        def work():
            data = hold(80); burn(0.3); os.write(ready[1], b"."); os.read(done[0], 1); report(mem=own("RssAnon:"))
        children = [fork(work) for _ in range(3)]
        for _ in children: os.read(ready[0], 1)
        await_sample(); os.write(done[1], b"...")
        for pid in children: os.waitpid(pid, 0)
        report()
    """,
    "forks that share pages": """
        data, done = hold(200), os.pipe()
        children = [fork(lambda: (burn(0.3), os.read(done[0], 1), report())) for _ in range(3)]
        await_sample(); os.write(done[1], b"...")
        for pid in children: os.waitpid(pid, 0)
        report(mem=own())
    """,
    "an orphan": """
        done = os.pipe()
        def work():
            data = hold(150); burn(1); report(mem=own()); os.write(done[1], b".")
        os.waitpid(fork(lambda: (os.setsid(), fork(work))), 0)
        os.read(done[0], 1); report()
    """,
    "a child that nobody waits for": """
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        ready, done = os.pipe(), os.pipe()
        fork(lambda: (burn(1), report(), os.write(ready[1], b"."), os.read(done[0], 1)))
        data = hold(100); os.read(ready[0], 1); await_sample(); os.write(done[1], b".")
        burn(0.5); report(mem=own())
    """,
}


def submit_program(lab, text):
    lines = "\n".join(line.removeprefix(" " * 8) for line in text.splitlines())
    return lab.submit("-e", f"HOME_OF_STORE={lab.home.root}", "--", sys.executable, "-S", "-c", TOOLS + lines)


def usage_of(lab, job):
    lab.ended(job)
    [event] = [event for event in lab.event_log(job) if event["type"] == "UsageMeasured"]
    [run] = event["data"]["runs"]
    return run


def meter_of(lab, job):
    """Its reading and its points so far."""
    paths = list(lab.home.logs.glob(f"0/{job}-*/*.usage"))
    reading, *points = map(json.loads, paths[0].read_text().splitlines()) if paths else [{"totals": {}}]
    return reading, points


def assert_measured_as_reported(lab, job):
    assert lab.outcome(job)[0] == "SUCCEEDED", lab.log(job)
    used, reports = usage_of(lab, job), list(map(json.loads, lab.log(job).splitlines()))
    assert used["source"] == "processes" and "problems" not in used
    assert used["cpu_time"] == pytest.approx(sum(one["cpu"] for one in reports), rel=0.15)
    assert used["mem_peak"] == pytest.approx(sum(one.get("mem", 0) for one in reports), rel=0.15)


@pytest.mark.slow
def test_a_known_program_is_measured_and_a_supervisor_carries_nothing_over_to_the_next(lab):
    lab.configure(local={"cpus": 1})
    large, small = submit_program(lab, "data = hold(150); burn(0.6); report(mem=own())"), lab.submit("true")
    lab.daemon()
    assert_measured_as_reported(lab, large)
    used = usage_of(lab, small)
    assert used["cpu_time"] < 500
    # A very busy machine may leave even `true` there to be sampled.
    assert used.get("mem_peak", 0) < 50 * MIB and ("mem_peak" in used or "too little" in used["problems"]["mem"])


@pytest.mark.heavy
@pytest.mark.parametrize("name", PROGRAMS)
def test_cpu_time_and_peak_memory_are_within_15_percent(lab, name):
    lab.configure(usage={"interval": "1s"})
    job = submit_program(lab, PROGRAMS[name])
    lab.daemon()
    assert_measured_as_reported(lab, job)


def test_an_interval_of_0_measures_nothing(lab):
    gpus = FakeGpus(lab.folder / "gpus")
    lab.env = gpus.env(lab.env)
    lab.configure(usage={"interval": 0}, local={"gpus": 1})
    job = lab.submit("--gpus", 1, "true")
    lab.settle()
    assert "cpu_time" not in usage_of(lab, job) and not list(lab.home.logs.rglob("*.usage")) and not gpus.calls


def test_a_meter_that_cannot_be_written_does_not_harm_the_job(lab):
    block = f'echo hello; until cd {lab.home.logs}/0/1-* 2>/dev/null; do sleep 0.05; done; rm -f *.usage; mkdir "$0"'
    job = lab.submit("--", "sh", "-c", f"{block} 2>/dev/null; exit 3", "1.local.main.0.usage")
    lab.settle()
    assert lab.outcome(job) == ("FAILED", "ExitCode", 3) and lab.log(job) == "hello\n"


@pytest.fixture
def gpu_lab(tmp_path):
    with closing(Lab(tmp_path)) as lab:
        lab.gpus = FakeGpus(lab.folder / "gpus", 3)
        lab.env = lab.gpus.env(lab.env)
        lab.configure(usage={"interval": "1s"}, local={"gpus": [2, 0]})
        yield lab


@pytest.mark.heavy
def test_each_job_is_measured_on_its_own_gpus(gpu_lab):
    lab = gpu_lab
    lab.gpus.set(90, 4096, gpu=2)
    lab.gpus.set(0, 512, gpu=0)
    # The job's own PATH has no nvidia-smi.
    busy, idle = (lab.submit("--gpus", 1, "-e", f"PATH={os.defpath}", "sleep", 600) for _ in range(2))
    lab.daemon()
    eventually(lambda: all(meter_of(lab, job)[0]["totals"].get("gpus") for job in (busy, idle)))
    lab.run("cancel", busy, idle)
    [of_busy], [of_idle] = (usage_of(lab, job)["gpus"] for job in (busy, idle))
    assert of_busy["busy"] == pytest.approx(0.9 * of_busy["measured"], rel=0.01) and of_busy["idle"] == 0
    assert (of_busy["mem_peak"], of_idle["mem_peak"]) == (4096 * MIB, 512 * MIB)
    assert of_idle["idle"] == of_idle["measured"] > 0


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("fault", "problem"),
    [
        ("exit 9", "nvidia-smi failed"),
        ("printf 'No devices \\377\\n'; exit", "nvidia-smi shows 0 GPUs, and the job has 1"),
        ("exec yes", "nvidia-smi failed"),
        (None, "nvidia-smi failed"),
    ],
)
def test_a_faulty_nvidia_smi_is_a_problem_of_the_sample_and_no_more(gpu_lab, fault, problem):
    lab = gpu_lab
    if fault:
        lab.gpus.misbehave(fault)
    else:
        lab.gpus.program.write_text("#!/no/such/interpreter\n")
    job = lab.sh("until [ -e go ]; do sleep 0.1; done; echo done", "--gpus", 1)
    lab.daemon()
    eventually(lambda: meter_of(lab, job)[0]["totals"].get("problems") == {"gpu": problem})
    lab.write("go", "")
    assert lab.outcome(job)[0] == "SUCCEEDED" and lab.log(job) == "done\n"
    assert usage_of(lab, job)["mem_peak"] and "idle_since" not in meter_of(lab, job)[0]


@pytest.mark.heavy
def test_an_nvidia_smi_that_hangs_is_no_part_of_the_job(gpu_lab):
    lab = gpu_lab
    # What it leaves in a session of its own outlives the supervisor's SIGKILL, as a process stuck in the driver does.
    stuck = f"echo $$ >> {lab.folder}/stuck; while [ ! -e {lab.folder}/released ]; do sleep 0.1; done"
    lab.gpus.misbehave(f"echo $$ >> {lab.folder}/readers; setsid timeout 600 sh -c '{stuck}'")
    job = lab.submit("--gpus", 1, "--grace", "10m", "sleep", 600)
    lab.daemon()
    try:
        eventually(lambda: len(meter_of(lab, job)[1]) >= 2 and (lab.folder / "stuck").exists())
        [path] = lab.home.attempts.glob("*.ledger")
        ledger = Ledger(lab.home, path.stem.partition(".")[0], 1)
        entries = ledger.read()[0]
        assert processes.descendants(entries["supervisor"]) == orphans.find(ledger, entries | {"tag": None})
        assert set(orphans.find(ledger, entries)) == {entries["supervisor"], entries["leader"]}
        lab.run("cancel", job)
        assert lab.outcome(job)[::2] == ("CANCELLED", 143)
        used = usage_of(lab, job)
        assert used["problems"] == {"gpu": "nvidia-smi did not answer in time"} and used["mem_peak"]
        readers = (lab.folder / "readers").read_text().split()
        eventually(lambda: not any(Path("/proc", pid, "cwd").exists() for pid in readers))
    finally:
        lab.write("released", "")
