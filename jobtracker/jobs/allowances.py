"""What the site's limits ask of a job before it is stored: an account, a size that could start, and room to wait."""

from dataclasses import replace

from jobtracker.config.model import Config
from jobtracker.domain.errors import UserError, quote, suggest
from jobtracker.domain.policy import Policy
from jobtracker.domain.queue.capacity import Capacity
from jobtracker.domain.queue.limits import SLACK, limits_of
from jobtracker.domain.queue.needs import lane_for, needs_of
from jobtracker.domain.spec import Spec
from jobtracker.domain.states import Reason
from jobtracker.jobs.access import Caller
from jobtracker.jobs.budgets import check_fits_a_month
from jobtracker.jobs.resolve import Resolved


def known_accounts(config: Config) -> list[str]:
    return sorted(config.limits.account.keys() | config.access.accounts.keys())


def with_known_account(resolved: Resolved, config: Config) -> Resolved:
    """With its account spelt as in the config. Another case would otherwise escape that account's rules."""
    account, known = resolved.spec.account, known_accounts(config)
    if account is None or account in known:
        return resolved
    if spelt := next((name for name in known if name.casefold() == account.strip().casefold()), None):
        note = f"the account {account} is taken as {spelt}"
        return resolved._replace(spec=replace(resolved.spec, account=spelt), notes=[*resolved.notes, note])
    return resolved


def check_account(spec: Spec, caller: Caller, config: Config) -> None:
    access, known = config.access, known_accounts(config)
    is_missing = access.require_account and spec.account is None
    is_unknown = access.only_known_accounts and spec.account is not None and spec.account not in known
    if not (is_missing or is_unknown):
        return
    usable = [name for name in known if caller.is_owner or caller.is_among(access.accounts.get(name, ["*"]))]
    if is_missing:
        choice = f", with one of: {', '.join(usable)}" if usable else ""
        raise UserError(f"account: this site requires one. Add --account{choice}.")
    remedy = suggest(spec.account or "", usable) if usable else "Ask an admin for one."
    raise UserError(f"account: {quote(spec.account)} is not one of this site's. {remedy}")


def check_size(spec: Spec, user: str, policy: Policy) -> None:
    """Refuses a job that is larger than one of the site's limits."""
    lane, needs = lane_for(spec, user), needs_of(spec)
    for limit in limits_of(lane, policy, Capacity()):
        is_size = limit.reason is Reason.LIMIT and limit.resource != "jobs"
        if is_size and (total := needs.total(limit.resource)) > limit.most + SLACK:
            asked = f"it asks for {limit.amount(total)} in all, and {limit}"
            raise UserError(f"{limit.resource}: this job could never start, since {asked}. Ask for less.")
    check_fits_a_month(spec, user, spec.time or 0, policy.shares)
