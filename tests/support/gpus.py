"""A stand-in for nvidia-smi, whose figures a test sets as it runs. It needs only sh and cat, so it works in a pod."""

import os
from pathlib import Path

_SCRIPT = """#!/bin/sh
folder='{folder}'
echo "$*" >> "$folder/calls"
. "$folder/fault"
chosen=$(cat "$folder/indexes")
while [ $# -gt 0 ]; do
  [ "$1" = -i ] && chosen=$2
  shift
done
IFS=,
for gpu in $chosen; do
  cat "$folder/gpu-$gpu" || exit 6
done
"""


class FakeGpus:
    """`count` idle GPUs, known as 0, 1, ... and as `uuid(0)`, ... Put `folder` on the PATH, or use `env`."""

    def __init__(self, folder, count=1):
        self.folder, self.count = Path(folder), count
        self.folder.mkdir(parents=True, exist_ok=True)
        self.program = self.folder / "nvidia-smi"
        self._write("indexes", ",".join(map(str, range(count))))
        self._write("calls", "", 0o666)
        self.misbehave("")
        self.set(0)
        self._write(self.program.name, _SCRIPT.format(folder=self.folder), 0o755)

    @staticmethod
    def uuid(index):
        return f"GPU-{index:08x}-0000-0000-0000-000000000000"

    def env(self, base):
        """`base`, with the stand-in first on its PATH: `lab.env = gpus.env(lab.env)`."""
        return base | {"PATH": f"{self.folder}:{base['PATH']}"}

    def set(self, percent, mib=0, *, gpu=None):
        """For one GPU, or all. A figure may be text, such as "[N/A]"."""
        for index in range(self.count) if gpu is None else [gpu]:
            for name in (index, self.uuid(index)):
                self._write(f"gpu-{name}", f"{percent}, {mib}\n")

    def misbehave(self, script):
        """From now on it runs this first, such as `exit 9` or `sleep 600`. "" mends it."""
        self._write("fault", script)

    @property
    def calls(self):
        """The arguments of each so far."""
        return (self.folder / "calls").read_text().splitlines()

    def _write(self, name, text, mode=0o644):
        (temporary := self.folder / f".{name}").write_text(text)
        temporary.chmod(mode)
        os.replace(temporary, self.folder / name)
