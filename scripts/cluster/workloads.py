"""An image with Open MPI, MPICH, sshd and Python from Debian's packages, and a folder with PyTorch to mount in it."""

import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from scripts.cluster.common import TOOLS, Api, wait_for
from scripts.cluster.images import import_image

IMAGE = "science:test"
TORCH = TOOLS / "torch"
_PACKAGES = (
    "dash bash coreutils debianutils hostname libc-bin openssh-server openssh-client openmpi-bin mpich python3-mpi4py"
)
_FILES = {
    "etc/passwd": "root:x:0:0::/root:/bin/sh\nsshd:x:100:65534::/run/sshd:/bin/false\nlab:x:1000:1000::/tmp:/bin/sh\n",
    "etc/group": "root:x:0:\nlab:x:1000:\n",
    "etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
    "usr/bin/torchrun": '#!/bin/sh\nexec python3 -m torch.distributed.run "$@"\n',
}
# Debian makes these when it configures a package, and here they are only unpacked.
_LINKS = {"usr/bin/mpirun": "orterun", "usr/bin/python": "python3", "usr/bin/which": "which.debianutils"}


def _run(*argv: object) -> None:
    subprocess.run([str(word) for word in argv], check=True, stdout=subprocess.DEVNULL)


def _unpack(rootfs: Path) -> None:
    debs = TOOLS / "science-debs"
    (debs / "partial").mkdir(parents=True, exist_ok=True)
    # With an empty list of installed packages, apt fetches everything that these need.
    settings = ["-oDir::State::status=/dev/null", f"-oDir::Cache::archives={debs}", "-oAPT::Sandbox::User=root"]
    _run("apt-get", "install", "-qqy", "--download-only", "--no-install-recommends", *settings, *_PACKAGES.split())
    for deb in debs.glob("*.deb"):
        _run("dpkg", "-x", deb, rootfs)
    for unneeded in (debs, rootfs / "usr/share/doc", rootfs / "usr/share/locale", rootfs / "usr/share/man"):
        shutil.rmtree(unneeded)
    for name, text in _FILES.items():
        (rootfs / name).write_text(text)
        (rootfs / name).chmod(0o755)
    for name, target in _LINKS.items():
        (rootfs / name).symlink_to(target)
    for folder in ("root", "run", "tmp"):
        (rootfs / folder).mkdir(exist_ok=True)
    (rootfs / "tmp").chmod(0o1777)


def provide(root: Path) -> None:
    rootfs = TOOLS / "science"
    if not all((rootfs / name).exists() for name in ("tmp", *_LINKS)):
        shutil.rmtree(rootfs, ignore_errors=True)
        _unpack(rootfs)
    import_image(root, IMAGE, rootfs, ["/bin/sh"])
    if not (TORCH / "torch").exists():
        version = (rootfs / "usr/bin/python3").readlink().name.removeprefix("python")
        wheels = ["--python-version", version, "--only-binary=:all:", "torch==2.13.0"]
        _run(sys.executable, "-m", "pip", "install", "-q", "--target", TORCH, *wheels)
    wait_for(IMAGE, lambda: is_on(Api(root).call("GET", "/api/v1/nodes/localhost")))


def is_on(node: dict[str, Any]) -> bool:
    """The kubelet takes a while to report a new image."""
    return any(name.endswith(IMAGE) for image in node["status"].get("images", ()) for name in image["names"])
