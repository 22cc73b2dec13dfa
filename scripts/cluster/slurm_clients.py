"""The tools that speak Slurm, unmodified, in a virtual environment that this machine and the science image can run."""

import shutil
import subprocess
import sys

from scripts.cluster.common import TOOLS

FOLDER = TOOLS / "slurm-clients"
# Debian's, which the image has at the same path.
_PYTHON = "/usr/bin/python3"
_PACKAGES = [
    "submitit==1.5.4",
    "hydra-core==1.3.8",
    "hydra-submitit-launcher==1.2.0",
    "snakemake==9.27.2",
    "snakemake-executor-plugin-slurm==2.8.0",
    "snakemake-executor-plugin-slurm-jobstep==0.6.1",
    "dask==2026.11.0",
    "dask-jobqueue==0.9.0",
    "parsl==2026.11.30",
    "torchx==0.7.0",
]
_INSTALLED = FOLDER / "installed.txt"


def is_provided() -> bool:
    return _INSTALLED.exists() and _INSTALLED.read_text().split() == _PACKAGES


def provide() -> None:
    if is_provided():
        return
    shutil.rmtree(FOLDER, ignore_errors=True)
    subprocess.run([_PYTHON, "-m", "venv", "--without-pip", FOLDER], check=True)
    pip = [sys.executable, "-m", "pip", "--python", FOLDER / "bin/python"]
    subprocess.run([*pip, "install", "-qq", *_PACKAGES], check=True, stdout=sys.stderr)
    _INSTALLED.write_text("\n".join(_PACKAGES))
