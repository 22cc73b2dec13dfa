"""Pass a changed time limit on to running work. Commands call this, so it loads no backend and connects to nothing."""

from jobtracker.backends.local.ledger import Ledger
from jobtracker.domain.job import Job
from jobtracker.domain.spec import LOCAL
from jobtracker.files import disk
from jobtracker.files.home import Home


def time_limit_changed(home: Home, job: Job) -> None:
    """Call this after the change is committed, with the job as it then stands. It is harmless for any job.

    A local job's supervisor enforces the limit even when no reconciler runs, so it is told at once. In a cluster the
    reconciler enforces the limit, and reads it from the store.
    """
    if job.live and job.spec.backend == LOCAL:
        disk.make_room(home)
        Ledger(home, job.key, job.attempt.number).set_limit(job.time_limit, job.version)
