"""A shared daemon, and real Unix accounts that every Debian has: `games` and `man`, with `news` as an admin."""

import os
import pwd
import shutil
import subprocess
import tempfile
from contextlib import closing
from importlib import import_module
from pathlib import Path

import pytest

from scripts.cluster.control import free_port, write_credentials
from tests.support.lab import Done, Lab

SYSTEM_PROGRAM = ("/usr/bin/python3", "-m", "jobtracker")


@pytest.fixture(scope="session")
def public_install():
    """The client and its few libraries, where other users can read them. The checkout may be private."""
    if os.geteuid() or not os.path.exists("/usr/bin/python3"):
        pytest.skip("they need root, and the system's Python")
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        for name in (
            "jobtracker",
            "charset_normalizer",
            "click",
            "yaml",
            "tzlocal",
            "pathspec",
            "websocket",
            "websockets",
        ):
            shutil.copytree(Path(import_module(name).__file__).parent, Path(folder, name))
        subprocess.run(["chmod", "-R", "a+rX", folder], check=True)
        yield Path(folder)


class User:
    def __init__(self, name, install, lab):
        account = pwd.getpwnam(name)
        self.name, self.uid, self._lab = name, account.pw_uid, lab
        self._identity = {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}
        self.home = lab.folder / name
        self.home.mkdir()
        shutil.chown(self.home, name)
        self._env = {"PYTHONPATH": str(install), "HOME": str(self.home), "JOBTRACKER_CONFIG": str(lab.config)}
        self._env |= {"KUBECONFIG": os.devnull, "LANG": "C.UTF-8", "USER": "root", "LOGNAME": "root"}

    def call(self, *command, stdin=""):
        options = {"input": stdin.encode(), "capture_output": True, "env": self._env, "cwd": self.home, "timeout": 120}
        done = subprocess.run(command, **options, **self._identity)
        return Done(done.returncode, done.stdout, done.stderr.decode())

    def run(self, *words, code=0, stdin=""):
        done = self.call(*SYSTEM_PROGRAM, *words, stdin=stdin)
        assert done.code == code and "Traceback" not in done.err and "fault in" not in done.err, done
        return done

    def options(self):
        """For `subprocess.Popen`."""
        return {"env": self._env, "cwd": self.home, **self._identity}

    def submit(self, *words, **options):
        return self.run("submit", *words, **options).out.strip()


@pytest.fixture
def head_node():
    """A lab in a folder that others can enter, serving a socket and a port."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, closing(Lab(Path(folder))) as lab:
        lab.folder.chmod(0o755)
        address = f"127.0.0.1:{free_port()}"
        lab.url = f"http://{address}"
        lab.configure(server={"socket": lab.folder / "api.sock", "listen": address}, access={"admins": ["@news"]})
        yield lab


def use_tls(head_node):
    """Have the port use TLS. Returns the environment of a client of it."""
    certificate, key = head_node.folder / "tls.crt", head_node.folder / "tls.key"
    write_credentials(head_node.folder, 0, "unused")
    head_node.kubeconfig.unlink()
    head_node.configure(server={"tls_certificate": certificate, "tls_key": key})
    head_node.url = head_node.url.replace("http:", "https:")
    token = head_node.run("--config", os.devnull, "token", "create").out.strip()
    return {"JOBTRACKER_URL": head_node.url, "JOBTRACKER_TOKEN": token, "SSL_CERT_FILE": str(certificate)}


@pytest.fixture
def users(head_node, public_install):
    return [User(name, public_install, head_node) for name in ("games", "man", "news")]
