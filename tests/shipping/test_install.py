"""The package as others get it: from a wheel or a git URL, run outside the checkout."""

import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from jobtracker import __version__
from tests.support.lab import PROJECT

pytestmark = [pytest.mark.needs("git"), pytest.mark.xdist_group("install")]


def call(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """In a new virtual environment, with only the dependencies that it declares, each at its oldest version."""
    folder = tmp_path_factory.mktemp("installed")
    call(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, PROJECT)
    call(sys.executable, "-m", "venv", folder / "venv")
    declared = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]["dependencies"]
    call(
        folder / "venv/bin/pip",
        "install",
        "--no-compile",
        *folder.glob("*.whl"),
        *(one.replace(">=", "==") for one in declared),
    )
    return folder / "venv"


@pytest.mark.own_nodes
@pytest.mark.parametrize("reconciler", ["daemon", "cron"])
@pytest.mark.heavy
def test_from_a_wheel_a_job_times_out_and_leaves_only_its_log_and_data(installed, cluster, reconciler):
    cluster.program = [installed / "bin/jobtracker"]
    cluster.configure(volume={"out": {"mount": "/out", "persistent_volume": {"hostPath": {"path": cluster.folder}}}})
    job = cluster.sh("echo hi | tee /out/kept; sleep 60", "--image", "busybox:test", "--time", "5s", "--volume", "out")
    if reconciler == "daemon":
        cluster.daemon()
    cluster.until(job, state="TIMEOUT", passes=reconciler == "cron")
    cluster.assert_clean()
    assert "TIMEOUT" in cluster.run("history").out
    assert cluster.log(job) == (cluster.folder / "kept").read_text() == "hi\n"
    pod = cluster.job(job)["attempts"][0]["pods"][0]
    assert (pod["node"], pod["containers"][0]["image_digest"][:7]) == ("localhost", "sha256:")


@pytest.mark.heavy
def test_from_a_git_url(installed, lab):
    source = lab.folder / "source"
    shutil.copytree(PROJECT / "jobtracker", source / "jobtracker", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(PROJECT / name, source)
    for words in ("init", "add .", "-c user.name=test -c user.email=test@example.org commit -m all"):
        call("git", *words.split(), cwd=source)
    call(installed / "bin/pip", "install", "--force-reinstall", "--no-deps", f"git+{source.as_uri()}")
    lab.program = [installed / "bin/jobtracker"]
    assert (lab.run("--version").out, lab.run("run", "echo", "hi").out) == (f"jobtracker {__version__}\n", "hi\n")
    assert list(installed.glob("lib/*/site-packages/jobtracker/web/static/index.html"))


@pytest.mark.needs("bash")
def test_shell_completion(lab):
    script = 'eval "$(jobtracker completion bash)"; COMP_WORDS="jobtracker hi" COMP_CWORD=1; '
    script += '_jobtracker_completion jobtracker; echo "${COMPREPLY[@]}"'
    assert call("bash", "-c", script, env=lab.env) == "history\n"


@pytest.mark.needs("systemd-analyze")
def test_the_units_pass_systemds_own_check_and_leave_local_jobs_running(tmp_path):
    for unit in (PROJECT / "systemd").glob("jobtracker*"):
        text = unit.read_text()
        assert unit.suffix == ".timer" or "\nKillMode=process\n" in text
        (tmp_path / unit.name).write_text(text.replace("/opt/jobtracker/bin", str(Path(sys.executable).parent)))
    done = subprocess.run(["systemd-analyze", "verify", *tmp_path.iterdir()], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("name", ["jobtracker.service", "jobtracker-reconcile.service"])
def test_the_units_leave_plugins_a_home_and_local_jobs_the_gpus(name):
    lines = (PROJECT / "systemd" / name).read_text().splitlines()
    settings = [line.split("=", 1) for line in lines if "=" in line and not line.startswith("#")]
    words = {(key, word) for key, value in settings for word in value.split()}
    (home,) = (word.removeprefix("HOME=") for key, word in words if key == "Environment" and word.startswith("HOME="))
    assert ("StateDirectory", str(Path(home).relative_to("/var/lib"))) in words
    assert not {key for key, _ in words} & {"PrivateDevices", "ProtectClock", "DevicePolicy", "DeviceAllow"}
