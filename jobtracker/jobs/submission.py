"""Store one submission, unless its idempotency key shows that it repeats an earlier one."""

import secrets

from jobtracker.domain import events as ev
from jobtracker.domain.arrays import parse_array
from jobtracker.domain.errors import UserError, quote
from jobtracker.domain.policy import Shares
from jobtracker.domain.spec import LOCAL
from jobtracker.domain.states import JobId
from jobtracker.files import disk
from jobtracker.jobs import recheck
from jobtracker.jobs.queue_length import claim_places
from jobtracker.store import lookups
from jobtracker.store.writer import Transaction

_UID_LETTERS = "bcdfghjklmnpqrstvwxz23456789"
_MOST_TASKS_AT_ONCE = 1_000_000
# What a waiting job adds to the database and to its WAL, roughly.
_BYTES_PER_TASK = 600


def new_uid() -> str:
    """A submission's random id, which keeps the names of its objects apart from those of any other store."""
    return "".join(secrets.choice(_UID_LETTERS) for _ in range(10))


def add_submission(transaction: Transaction, submitted: ev.Submitted, shares: Shares) -> int:
    """Returns its number, or for a repeat the number of the first."""
    store, spec = transaction.store, submitted.spec
    if spec.key is not None or spec.dependency:
        # The key or the dependency may name a submission of this same transaction.
        transaction.flush()
    if spec.key and (number := lookups.number_with_key(store.db, submitted.user, spec.key)):
        if difference := _difference(store.submission(number).submitted, submitted):
            raise UserError(f"key: {quote(spec.key)} already stands for job {number}, {difference}. Use a new key.")
        return number
    for target in (JobId.parse(item.on) for item in spec.dependency if item.on):
        if not lookups.exists(store.db, target):
            raise UserError(f"dependency: there is no job {target}. `jobtracker history` lists the jobs.")
    tasks = len(parse_array(spec.array).indexes) if spec.array else 1
    claim_places(transaction, submitted.user, spec, shares)
    disk.require_room(store.home, (transaction.jobs_added + tasks) * _BYTES_PER_TASK + len(spec.script or ""))
    submission = transaction.submit(submitted)
    if transaction.jobs_added > _MOST_TASKS_AT_ONCE:
        raise UserError(f"These arrays have more than {_MOST_TASKS_AT_ONCE:,} tasks together. Submit fewer at once.")
    return submission.number


def _difference(first: ev.Submitted, repeat: ev.Submitted) -> str | None:
    """What keeps a submission from being a repeat of another. The site's settings may change between the two."""
    if recheck.without_uid(first.request) != recheck.without_uid(repeat.request):
        return "a different request"
    if first.spec.backend == repeat.spec.backend == LOCAL and first.spec.workdir != repeat.spec.workdir:
        return f"which was submitted to run in {first.spec.workdir}"
    return None
