"""What scripts/test does once the project is installed: provide a cluster if it can, and run pytest."""

import argparse
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from scripts.cluster import control, slurm_clients, workloads
from scripts.cluster.common import PROJECT, TOOLS

_SIMULATED_NODES = 8
# The tests mostly wait, so there are more workers than cores.
_WORKERS = 4


def oldest_sqlite() -> Path:
    """The library of the oldest SQLite that jobtracker runs on."""
    library = TOOLS / "sqlite-3.26/lib/libsqlite3.so.0"
    if not library.exists():
        create = ["micromamba", "create", "-qy", "-p", library.parents[1], "-c", "conda-forge", "sqlite=3.26"]
        subprocess.run(create, check=True, stdout=sys.stderr)
    return library


def main() -> int:
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument(
        "--all", action="store_true", help="also test PyTorch, MPI, Slurm's clients and SQLite 3.26, and skip nothing"
    )
    parser.add_argument("--kubeconfig", type=Path, help="an administrator's kubeconfig, instead of the test cluster")
    parser.add_argument("--quick", action="store_true", help="leave out what needs a cluster or root, or is slow")
    given, for_pytest = parser.parse_known_args()
    if given.quick and (given.all or given.kubeconfig):
        parser.error("--quick uses no cluster, so it cannot go with --all or --kubeconfig. Give one or the other.")
    settings = {"JOBTRACKER_TEST_NO_SKIPS": "1", "JOBTRACKER_TEST_SQLITE": str(oldest_sqlite())} if given.all else {}
    if given.all:
        slurm_clients.provide()
    with ExitStack() as stack:
        if given.quick:
            settings |= {"JOBTRACKER_TEST_QUICK": "1", "JOBTRACKER_TEST_KUBECONFIG": ""}
            settings["JOBTRACKER_TEST_NO_CLUSTER"] = '--quick has no cluster; mark them needs("cluster")'
        elif given.kubeconfig:
            settings["JOBTRACKER_TEST_KUBECONFIG"] = str(given.kubeconfig.resolve())
        elif obstacle := control.obstacle():
            settings["JOBTRACKER_TEST_NO_CLUSTER"] = obstacle
        else:
            print("Starting the test cluster ...", file=sys.stderr)
            try:
                root = stack.enter_context(control.running(node=True, simulated=_SIMULATED_NODES))
                settings["JOBTRACKER_TEST_KUBECONFIG"] = str(root / "kubeconfig")
            except (OSError, subprocess.CalledProcessError) as error:
                settings["JOBTRACKER_TEST_NO_CLUSTER"] = f"the test cluster did not start: {error}"
            else:
                if given.all:
                    workloads.provide(root)
        pytest = [sys.executable, "-m", "pytest", "-q", f"--numprocesses={_WORKERS}", "--dist=loadgroup", *for_pytest]
        return subprocess.run(pytest, cwd=PROJECT, env=os.environ | settings, check=False).returncode


if __name__ == "__main__":
    sys.exit(main())
