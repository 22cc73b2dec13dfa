"""What `sacctmgr` lists. A field that a row lacks is blank, which for a limit means that there is none."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from jobtracker.domain.slurm.states import DEFAULT_QOS
from jobtracker.domain.units import plain_number
from jobtracker.slurm.notation import format_memory, format_span

if TYPE_CHECKING:
    from jobtracker.domain.requests.partitions import Allowance, Site, SiteUser

Row = dict[str, str]
# Each heading with its width, in the order in which an abbreviation is tried. A `_` stands for a blank.
_WIDTHS = """
    Account=10 Admin=9 Cluster=10 ControlHost=15 ControlPort=12 Coord_Accounts=20 Def_Acct=10 Def_QOS=9 Def_WCKey=10
    Descr=20 Flags=20 GraceTime=10 ID=6 GrpCPUs=8 GrpCPUMins=11 GrpJobs=7 GrpJobsAccrue=13 GrpMem=7 GrpNodes=8
    GrpSubmit=9 GrpTRES=13 GrpTRESMins=13 GrpTRESRunMin=13 GrpWall=11 MaxCPUs=8 MaxCPUMins=11 MaxCPUsPU=9 MaxJobs=7
    MaxJobsAccrue=13 MaxJobsPA=9 MaxJobsPU=9 MaxNodes=8 MaxNodesPU=10 MaxSubmit=9 MaxSubmitPA=11 MaxSubmitPU=11
    MaxTRES=13 MaxTRESMins=13 MaxTRESPA=13 MaxTRESPerNode=14 MaxTRESPU=13 MaxWall=11 MinTRES=13 Name=10 Org=20
    Partition=10 ParentName=10 Priority=10 Preempt=10 PreemptExemptTime=19 PreemptMode=11 QOS=20 RPC=5 Share=9
    User=10 UsageFactor=11 UsageThres=10
"""
# The names that are not the beginning of a heading.
_LONG_NAMES = """
    acct=Account adminlevel=Admin coordinators=Coord_Accounts defaultaccount=Def_Acct defaultqos=Def_QOS
    defaultwckey=Def_WCKey description=Descr fairshare=Share grpmemory=GrpMem grpsubmitjobs=GrpSubmit
    grptresrunmins=GrpTRESRunMin qoslevel=QOS maxcpusperjob=MaxCPUs maxcpusperuser=MaxCPUsPU
    maxcpuminsperjob=MaxCPUMins maxjobsperaccount=MaxJobsPA maxjobsperuser=MaxJobsPU maxnodesperjob=MaxNodes
    maxnodesperuser=MaxNodesPU maxsubmitjobs=MaxSubmit maxsubmitjobsperaccount=MaxSubmitPA
    maxsubmitjobsperuser=MaxSubmitPU maxsubmitjobspu=MaxSubmitPU maxsubmitjobspa=MaxSubmitPA maxtresperjob=MaxTRES
    maxtresminsperjob=MaxTRESMins maxtresperaccount=MaxTRESPA maxtresperuser=MaxTRESPU maxwalldurationperjob=MaxWall
    mintresperjob=MinTRES organization=Org shares=Share usagethreshold=UsageThres users=User accounts=Account
    clusters=Cluster
"""


def _pairs(table: str) -> dict[str, str]:
    return dict(word.replace("_", " ").split("=") for word in table.split())


FIELDS = {heading: int(width) for heading, width in _pairs(_WIDTHS).items()}


def field_named(typed: str) -> str | None:
    names = {heading.lower(): heading for heading in FIELDS} | _pairs(_LONG_NAMES)
    return next((heading for name, heading in names.items() if typed and name.startswith(typed.lower())), None)


def _of_site(site: Site) -> Row:
    qos = ",".join(sorted({DEFAULT_QOS, *(one["name"] for one in site["qos"])}))
    longest = format_span(site["max_time"]) if site["max_time"] else ""
    return {"Cluster": site["cluster"], "Share": "1", "QOS": qos, "MaxWall": longest}


def _limits(limits: Allowance) -> Row:
    """All of a user's or an account's jobs count against them together."""
    cpus = str(plain_number(limits["cpus"])) if "cpus" in limits else ""
    memory = format_memory(limits["mem"]) if "mem" in limits else ""
    tres = {"cpu": cpus, "gres/gpu": str(limits.get("gpus", "")), "mem": memory}
    hours = limits.get("monthly_gpu_hours")
    return {
        "GrpJobs": str(limits.get("jobs", "")),
        "GrpCPUs": cpus,
        "GrpMem": memory,
        "GrpSubmit": str(limits.get("queued", "")),
        "GrpTRES": ",".join(f"{name}={amount}" for name, amount in tres.items() if amount),
        "GrpTRESMins": "" if hours is None else f"gres/gpu={round(hours * 60)}",
    }


def _user(site: Site, user: SiteUser) -> Row:
    admin = "Administrator" if user["is_admin"] else "None"
    return {"User": user["name"], "Def Acct": site["default_account"] or "", "Admin": admin}


def _association(site: Site, user: SiteUser, account: str) -> Row:
    limits = _limits(user["limits"])
    own = {"Account": account, "MaxJobs": limits["GrpJobs"], "MaxSubmit": limits["GrpSubmit"]}
    return _of_site(site) | _user(site, user) | limits | own


def _users(site: Site, with_associations: bool) -> Iterator[Row]:
    for user in site["users"]:
        if with_associations:
            yield from (_association(site, user, account) for account in user["accounts"] or [""])
        else:
            yield _user(site, user)


def _accounts(site: Site, with_associations: bool) -> Iterator[Row]:
    for account in site["accounts"]:
        name = account["name"]
        own = {"Account": name, "Descr": name, "Org": name}
        yield own | _of_site(site) | _limits(account["limits"]) if with_associations else own
        if with_associations:
            yield from (own | _association(site, user, name) for user in site["users"] if name in user["accounts"])


def _associations(site: Site, _: bool) -> Iterator[Row]:
    yield from (_association(site, user, "") for user in site["users"] if not user["accounts"])
    yield from _accounts(site, True)


def _qos(site: Site, _: bool) -> Iterator[Row]:
    priorities = {DEFAULT_QOS: None} | {one["name"]: one["priority"] for one in site["qos"]}
    usual = {"GraceTime": format_span(0), "PreemptMode": "cluster", "UsageFactor": "1.000000"}
    for name, priority in priorities.items():
        yield usual | {"Name": name, "QOS": name, "Priority": str(priority or 0)}


class Entity(NamedTuple):
    # The field that its names are in.
    own: str
    rows: Callable[[Site, bool], Iterator[Row]]
    format: str
    with_associations: str = ""

    def default_format(self, with_associations: bool) -> str:
        return f"{self.format},{self.with_associations}" if with_associations else self.format


_MAXIMA = "MaxJobs,MaxNodes,MaxCPUs,MaxSubmit,MaxWall,MaxCPUMins,QOS,DefaultQOS"
ENTITIES = {
    "users": Entity("User", _users, "User,DefaultAccount,Admin", f"Cluster,Account,Partition,Share,Priority,{_MAXIMA}"),
    "accounts": Entity(
        "Account",
        _accounts,
        "Account,Descr,Org",
        f"Cluster,ParentName,User,Share,Priority,GrpJobs,GrpNodes,GrpCPUs,GrpMem,GrpSubmit,GrpWall,GrpCPUMins,{_MAXIMA}",
    ),
    "associations": Entity(
        "Account",
        _associations,
        "Cluster,Account,User,Partition,Share,Priority,GrpJobs,GrpTRES,GrpSubmit,GrpWall,GrpTRESMins,MaxJobs,MaxTRES,"
        "MaxTRESPerNode,MaxSubmit,MaxWall,MaxTRESMins,QOS,DefaultQOS,GrpTRESRunMins",
    ),
    "qos": Entity(
        "Name",
        _qos,
        "Name,Priority,GraceTime,Preempt,PreemptExemptTime,PreemptMode,Flags%40,UsageThres,UsageFactor,GrpTRES,"
        "GrpTRESMins,GrpTRESRunMins,GrpJobs,GrpSubmit,GrpWall,MaxTRES,MaxTRESPerNode,MaxTRESMins,MaxWall,MaxTRESPU,"
        "MaxJobsPU,MaxSubmitPU,MaxTRESPA,MaxJobsPA,MaxSubmitPA,MinTRES",
    ),
    "clusters": Entity(
        "Cluster",
        lambda site, _: iter([_of_site(site)]),
        "Cluster,ControlHost,ControlPort,RPC,Share,GrpJobs,GrpTRES,GrpSubmit,MaxJobs,MaxTRES,MaxSubmit,MaxWall,QOS,"
        "DefaultQOS",
    ),
}
