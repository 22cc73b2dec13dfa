"""Notice a store on a network filesystem, where head nodes often keep home folders and SQLite's WAL is unsafe."""

import os
from pathlib import Path

from jobtracker.domain.errors import TrackerError

MOUNTS = Path("/proc/self/mounts")
_NETWORK_KINDS = tuple("nfs cifs smb lustre gpfs ceph beegfs afs 9p fuse.sshfs fuse.gluster".split())


def nearest_folder(path: Path) -> Path:
    """The path if it exists, or else the nearest folder above it that does."""
    real = path.resolve()
    return next(folder for folder in (real, *real.parents) if os.path.exists(folder))


def filesystem_under(path: Path) -> str:
    """The type of the filesystem that holds the path, such as `ext4`."""
    mounts = map(str.split, MOUNTS.read_text(errors="replace").splitlines())
    # Of two mounts at one point, the one that is listed later is in use.
    kinds = {Path(point.replace("\\040", " ")): kind for _, point, kind, *_ in mounts}
    real = path.resolve()
    return next((kinds[folder] for folder in (real, *real.parents) if folder in kinds), "unknown")


def network_warning(root: Path) -> TrackerError | None:
    """What is wrong, if the folder is on a network filesystem. It is shown, and not raised."""
    if (kind := filesystem_under(root)).startswith(_NETWORK_KINDS):
        return TrackerError(
            f"The store {root} is on {kind}, where SQLite's locks are not safe", "Set JOBTRACKER_HOME to a local disk."
        )
    return None
