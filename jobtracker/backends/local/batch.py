"""The files of `steps/` for a local job from `sbatch`. They are in the attempt's scratch folder, and go with it."""

import os
import socket
import sys
from pathlib import Path

from jobtracker.backends.contract import inherited_by
from jobtracker.backends.local.ledger import Ledger
from jobtracker.domain.job import Job
from jobtracker.files.home import Home, replace_file
from jobtracker.steps import runtime


def place_of(home: Home, job: Job) -> runtime.Place:
    ledger = Ledger(home, job.key, job.attempt.number)
    commands = ("env", f"JOBTRACKER_HOME={home.root}", sys.executable, "-P", "-m", "jobtracker", "slurm")
    folder, state = f"{ledger.work}/slurm", f"{ledger.work}/slurm-state"
    return runtime.Place(folder, state, str(ledger.script), (socket.gethostname(),), commands)


def write_runtime(home: Home, job: Job) -> None:
    """The scratch folder must exist."""
    place = place_of(home, job)
    os.makedirs(place.state, 0o700, exist_ok=True)
    for name, text in runtime.files(job, place, inherited_by(home, job)).items():
        (path := Path(place.folder, name)).parent.mkdir(0o700, parents=True, exist_ok=True)
        replace_file(path, text.encode(), mode=0o500)
