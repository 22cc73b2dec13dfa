"""Store one submission, unless its idempotency key shows that it repeats an earlier one."""

import secrets

from jobtracker.domain import events as ev
from jobtracker.domain.arrays import parse_array
from jobtracker.domain.errors import UserError, quote
from jobtracker.domain.json import Json
from jobtracker.domain.policy import Shares
from jobtracker.domain.spec import LOCAL, Spec
from jobtracker.files import disk, snapshots
from jobtracker.files.home import Home
from jobtracker.jobs import recheck
from jobtracker.jobs.pipelines import check_targets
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


def add_submission(
    transaction: Transaction, submitted: ev.Submitted, shares: Shares, *, every_task: bool = True
) -> int:
    """Returns its number, or for a repeat the number of the first. `every_task` is as for `check_targets`."""
    store, spec = transaction.store, submitted.spec
    if spec.key is not None or spec.dependency:
        # The key or the dependency may name a submission of this same transaction.
        transaction.flush()
    if spec.key and (number := lookups.number_with_key(store.db, submitted.user, spec.key)):
        if difference := _difference(store.submission(number).submitted, submitted):
            raise UserError(f"key: {quote(spec.key)} already stands for job {number}, {difference}. Use a new key.")
        return number
    check_targets(store, spec, every_task=every_task)
    require_code(store.home, spec)
    tasks = len(parse_array(spec.array).indexes) if spec.array else 1
    claim_places(transaction, submitted.user, spec, shares)
    disk.require_room(store.home, (transaction.jobs_added + tasks) * _BYTES_PER_TASK + len(spec.script or ""))
    submission = transaction.submit(submitted)
    if transaction.jobs_added > _MOST_TASKS_AT_ONCE:
        raise UserError(f"These arrays have more than {_MOST_TASKS_AT_ONCE:,} tasks together. Submit fewer at once.")
    return submission.number


def require_code(home: Home, spec: Spec) -> None:
    """Call it inside the transaction that stores the spec. Snapshots are removed only under the same lock."""
    if spec.code and not snapshots.path_of(home, spec.code.digest).exists():
        raise UserError("code: its snapshot is not in the store. Submit it again.")


def _difference(first: ev.Submitted, repeat: ev.Submitted) -> str | None:
    """What keeps a submission from being a repeat of another. The site's settings may change between the two."""

    def asked(submitted: ev.Submitted) -> Json:
        return recheck.without_uid(submitted.request) | {"snapshot": None}

    if asked(first) != asked(repeat):
        return "a different request"
    if first.spec.code and repeat.spec.code and first.spec.code.digest != repeat.spec.code.digest:
        return "whose code was different"
    if first.spec.backend == repeat.spec.backend == LOCAL and first.spec.workdir != repeat.spec.workdir:
        return f"which was submitted to run in {first.spec.workdir}"
    return None
