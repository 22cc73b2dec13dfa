"""Turn a folder into a one-layer image on the real node, which can pull nothing."""

import hashlib
import json
import shutil
import subprocess
import tempfile
from pathlib import Path

from scripts.cluster.common import TOOLS


def import_image(root: Path, name: str, rootfs: Path, command: list[str]) -> None:
    with tempfile.TemporaryDirectory(dir=root) as scratch:
        work = Path(scratch)
        subprocess.run(["tar", "-C", rootfs, "-cf", work / "layer.tar", "."], check=True)
        with open(work / "layer.tar", "rb") as layer:
            digest = hashlib.file_digest(layer, "sha256").hexdigest()
        (work / "config.json").write_text(
            json.dumps(
                {
                    "architecture": "amd64",
                    "os": "linux",
                    "config": {"Cmd": command, "Env": ["PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"]},
                    "rootfs": {"type": "layers", "diff_ids": [f"sha256:{digest}"]},
                }
            )
        )
        (work / "manifest.json").write_text(
            json.dumps([{"Config": "config.json", "RepoTags": [name], "Layers": ["layer.tar"]}])
        )
        subprocess.run(
            ["tar", "-C", work, "-cf", work / "image.tar", "manifest.json", "config.json", "layer.tar"], check=True
        )
        subprocess.run(
            [
                TOOLS / "debian/usr/bin/ctr",
                "-a",
                root / "containerd.sock",
                "-n",
                "k8s.io",
                "images",
                "import",
                work / "image.tar",
            ],
            check=True,
            stdout=subprocess.DEVNULL,
        )


def import_busybox(root: Path) -> None:
    """Provide busybox:test for jobs and pause:test for pod sandboxes."""
    rootfs = root / "busybox"
    for folder in ("bin", "etc", "tmp"):
        (rootfs / folder).mkdir(parents=True)
    (rootfs / "tmp").chmod(0o1777)
    busybox = shutil.copy(TOOLS / "debian/bin/busybox", rootfs / "bin")
    for applet in subprocess.check_output([busybox, "--list"], text=True).split():
        if applet != "busybox":
            (rootfs / "bin" / applet).symlink_to("busybox")
    import_image(root, "busybox:test", rootfs, ["/bin/sh"])
    import_image(root, "pause:test", rootfs, ["/bin/sleep", "2147483647"])


def import_shell_less(root: Path) -> None:
    """Provide no-shell:test, which has only /opt/busybox. Through that a test can still say what it is to do."""
    rootfs = root / "no-shell"
    (rootfs / "opt").mkdir(parents=True)
    shutil.copy(TOOLS / "debian/bin/busybox", rootfs / "opt")
    import_image(root, "no-shell:test", rootfs, [])
