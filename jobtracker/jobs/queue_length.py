"""The site's caps on how many jobs may wait."""

from weakref import WeakKeyDictionary

from jobtracker.domain.arrays import parse_array
from jobtracker.domain.errors import QueueFullError, UserError, plural
from jobtracker.domain.policy import Shares
from jobtracker.domain.queue.limits import Level, allowances_of
from jobtracker.domain.queue.needs import Lane
from jobtracker.domain.spec import Spec
from jobtracker.store import worklist
from jobtracker.store.writer import Transaction

# By scope, the jobs that waited before a transaction and those that it has added. Counting again for each job of a
# large submission would take quadratic time.
_counted: WeakKeyDictionary[Transaction, dict[str, tuple[int, int]]] = WeakKeyDictionary()


def claim_places(transaction: Transaction, user: str, spec: Spec, shares: Shares) -> None:
    """Count in a submission that is about to be stored, or refuse it if more jobs would wait than the site allows."""
    counts: dict[str, tuple[int, int]] = {}
    for scope, level, allowance in allowances_of(Lane(spec.backend, user, spec.account), shares):
        if allowance.queued is None:
            continue
        if (counted := _counted.get(transaction, {}).get(scope)) is None:
            transaction.flush()
            among = {Level.USER: (user, None, None), Level.ACCOUNT: (None, spec.account, None)}
            counted = worklist.count_waiting(transaction.store, *among.get(level, (None, None, spec.backend))), 0
        before, added = counts[scope] = (
            counted[0],
            counted[1] + (len(parse_array(spec.array).indexes) if spec.array else 1),
        )
        if before + added > allowance.queued:
            cause = (
                f"With this, {plural(before + added, 'job')} would be queued, and {scope} may have {allowance.queued:,}"
            )
            if added > allowance.queued:
                raise UserError(cause, "Submit fewer at once.")
            raise QueueFullError(cause, "Submit fewer, or wait for some to start.")
    if counts:
        _counted.setdefault(transaction, {}).update(counts)
