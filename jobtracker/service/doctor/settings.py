"""Settings that are valid, and yet unlikely to do what was meant."""

import grp
import json
import re
from collections import Counter
from collections.abc import Iterator

from jobtracker.config.model import Config
from jobtracker.domain.errors import quote, suggest
from jobtracker.domain.policy import Allowance
from jobtracker.formats.keys import JobKeys
from jobtracker.jobs.allowances import known_accounts
from jobtracker.service.doctor.finding import WARN, Finding

# `${NAME}` and `{{NAME}}` belong to other programs.
_PLACEHOLDER = re.compile(r"(?<![${])\{([A-Za-z_]+)(\.[-\w.]+)?\}")


def examine_settings(config: Config) -> Iterator[Finding]:
    for check, found in (("accounts", _accounts), ("limits", _budgets), ("access", _groups), ("config", _placeholders)):
        yield from (Finding(check, WARN, detail, remedy) for detail, remedy in found(config))


def _accounts(config: Config) -> Iterator[tuple[str, str]]:
    shares, access, known = config.policy.shares, config.access, known_accounts(config)
    if any(allowance != Allowance() for allowance in (shares.per_account, *shares.accounts.values())):
        if not access.require_account:
            detail = "accounts have limits, and a job that names no account is under none of them"
            yield detail, "Set access.require_account = true."
        elif not access.only_known_accounts:
            detail = "accounts have limits, which a user can escape by making up an account"
            yield detail, "Set access.only_known_accounts = true."
    spellings = Counter(map(str.casefold, known))
    if twins := [name for name in known if spellings[name.casefold()] > 1]:
        yield f"{', '.join(twins)} differ only in case, and each has rules of its own", "Spell each account one way."
    if access.only_known_accounts and not known:
        yield "only known accounts may be used, and there are none", "Add them, as limits.account.NAME = {}."
    elif access.only_known_accounts:
        for place, keys in _job_keys(config).items():
            if keys.account and keys.account.casefold() not in spellings:
                detail = f"{place}.account is {quote(keys.account)}, which is not known, so its jobs are refused"
                yield detail, suggest(keys.account, known)


def _budgets(config: Config) -> Iterator[tuple[str, str]]:
    if config.policy.shares.has_budgets and not config.limits.max_time:
        yield "a job with no time limit can overrun a budget of GPU-hours", "Set limits.max_time."


def _groups(config: Config) -> Iterator[tuple[str, str]]:
    """Users are not checked, since a token's user needs no Unix account."""
    access = config.access
    tables = (access.profiles, access.volumes, access.secrets, access.accounts, access.receivers)
    names = {*access.admins, *(name for table in tables for listed in table.values() for name in listed)}
    for group in sorted(name[1:] for name in names if name.startswith("@")):
        try:
            grp.getgrnam(group)
        except (KeyError, ValueError):
            yield f"there is no group {quote(group)} on this machine, so it stands for nobody", "Correct its name."


def _placeholders(config: Config) -> Iterator[tuple[str, str]]:
    for name, volume in config.volume.items():
        for text, field, path in _placeholders_in(volume.given()):
            if field not in (("params",) if path else ("user", "uid")):
                yield f"volume.{name} has {text}, which is not filled in", "Use {user}, {uid} or {params.NAME}."
    for place, keys in _job_keys(config).items():
        given = keys.given()
        # Braces are common in a variable, so only a near miss counts.
        for text, field, path in _placeholders_in([given.get("env"), given.get("metadata")]):
            is_misspelt = path and field != "params" and field.lower().startswith("param")
            if is_misspelt or text in ("{user}", "{uid}"):
                yield f"{place} has {text}, which is not filled in", "Only {params.NAME} is, outside volumes."


def _job_keys(config: Config) -> dict[str, JobKeys]:
    return {"defaults": config.defaults} | {f"profile.{name}": keys for name, keys in config.profile.items()}


def _placeholders_in(value: object) -> list[tuple[str, str, str | None]]:
    return list(dict.fromkeys((match[0], match[1], match[2]) for match in _PLACEHOLDER.finditer(json.dumps(value))))
