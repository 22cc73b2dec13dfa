"""`[server]`, `[access]` and `[limits]`: who may do what on a shared head node, and how much."""

import re
from typing import Annotated, Self

from pydantic import Field, model_validator

from jobtracker.domain.errors import UserError, quote
from jobtracker.domain.policy import Allowance, Shares
from jobtracker.domain.templates import check_template
from jobtracker.domain.units import DAY
from jobtracker.formats import values as v

check_address = v.matching(r"(\[[0-9a-fA-F:]+\]|[-\w.]+):([0-5]?[0-9]{1,4}|6[0-5][0-9]{3})", "the form HOST:PORT")


class Server(v.Section):
    socket: v.Line | None = None
    listen: Annotated[str, v.checked_by(check_address), v.A_SCALAR] | None = None
    tls_certificate: v.Line | None = None
    tls_key: v.Line | None = None
    # Where people reach the web page, if that is not `listen`.
    url: v.Line | None = None
    dashboard_url: Annotated[str, v.parsed_by(check_template), v.A_SCALAR] | None = None
    metrics_file: v.Line | None = None

    @model_validator(mode="after")
    def _has_whole_pair(self) -> Self:
        if bool(self.tls_certificate) != bool(self.tls_key):
            raise v.KeyedError("tls_key", "tls_certificate and tls_key go together. Give both.")
        return self


def _pattern(text: str) -> str:
    try:
        return re.compile(text).pattern
    except (re.error, OverflowError, RecursionError) as error:
        raise UserError(f"{quote(text)} is not a regular expression ({error}). Write it like '[0-9]+'.") from None


class ParamRule(v.Section):
    """For a value that a user gives. `pattern` must match all of it."""

    pattern: Annotated[str, v.parsed_by(_pattern), v.A_SCALAR] | None = None
    locked: v.Switch = False


class Access(v.Section):
    """Names in these lists are users, or groups written as `@group`; `*` is everyone."""

    admins: v.Names = ()
    run_as_submitter: v.Switch = False
    require_account: v.Switch = False
    # Those that are in `accounts` or in `limits.account` are known.
    only_known_accounts: v.Switch = False
    pod_fields: v.Names = ()
    profiles: dict[str, v.Names] = Field(default_factory=dict)
    volumes: dict[str, v.Names] = Field(default_factory=dict)
    secrets: dict[str, v.Names] = Field(default_factory=dict)
    accounts: dict[str, v.Names] = Field(default_factory=dict)
    receivers: dict[str, v.Names] = Field(default_factory=dict)
    params: dict[str, ParamRule] = Field(default_factory=dict)


class AllowanceSection(v.Section):
    jobs: v.Count | None = None
    cpus: v.Amount | None = None
    gpus: v.Count | None = None
    mem: v.Size | None = None
    monthly_gpu_hours: v.Amount | None = None
    queued: v.Count | None = None


class Limits(v.Section):
    max_time: v.TimeLimit = 0
    max_grace: v.Duration | None = None
    # The longest that a job's GPUs may all stay idle. 0 is no limit.
    idle_gpu: v.Duration = 0
    max_priority: v.Count | None = None
    cluster: AllowanceSection | None = None
    per_user: AllowanceSection | None = None
    per_account: AllowanceSection | None = None
    user: dict[str, AllowanceSection] = Field(default_factory=dict)
    account: dict[str, AllowanceSection] = Field(default_factory=dict)
    usage_window: v.Duration = DAY
    cpus_per_gpu: v.Amount = 8

    def shares(self) -> Shares:
        """For admission. A named user's or account's limits go over `per_user` or `per_account`, key by key."""

        def allowance(*layers: AllowanceSection | None) -> Allowance:
            return Allowance(**{key: value for layer in layers if layer for key, value in layer.given().items()})

        return Shares(
            allowance(self.cluster),
            allowance(self.per_user),
            allowance(self.per_account),
            {name: allowance(self.per_user, own) for name, own in self.user.items()},
            {name: allowance(self.per_account, own) for name, own in self.account.items()},
            self.usage_window,
            self.cpus_per_gpu,
        )
