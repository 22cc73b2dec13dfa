"""`scontrol`: its commands, each of which may be cut short."""

from jobtracker.client.connection import Connection
from jobtracker.slurm import listing
from jobtracker.slurm.errors import SlurmError, error, note
from jobtracker.slurm.getopt import REQUIRED, Grammar, Option
from jobtracker.slurm.keywords import keyword_among
from jobtracker.slurm.site import check_clusters

GRAMMAR = Grammar(
    "scontrol",
    [
        Option("all", "a"),
        Option("cluster", "M", REQUIRED, ("clusters",)),
        Option("details", "d"),
        Option("federation"),
        Option("future", "F"),
        Option("help", "h"),
        Option("hide"),
        Option("local"),
        Option("oneliner", "o"),
        Option("quiet", "Q"),
        Option("sibling"),
        Option("uid", "u", REQUIRED),
        Option("usage"),
        Option("verbose", "v"),
        Option("version", "V"),
    ],
)
# There is one cluster, with no future nodes. So --federation, --local, --sibling and --future hold as it is.
_REFUSED_OPTIONS = {"uid": "a change is made in your own name. Leave it out."}
_HELP = (
    "Its commands are show, hold, uhold, release, requeue, requeuehold, update, write batch_script, ping and version."
)
_COMMANDS = "SHOw HOLD HOLDU UHOLD RELease REQueue REQUEUEHold Update WRITE PINg VERSion HElp"
_IN_THE_CONFIG = "Partitions are the config's profiles: edit it, and restart the daemon."
_ON_THE_DAEMON = "The daemon is started and stopped by the system's service manager."
_ON_NODES = "Nodes are the cluster's: use kubectl."
_IN_THE_JOB = "`jobtracker exec ID ps` lists a job's processes."
# With what to use instead.
_REFUSED = {
    "SUspend": "`scancel --full --signal=STOP` stops its processes, and `scontrol requeuehold` frees its resources.",
    "RESume": "`scancel --full --signal=CONT` lets stopped processes go on, and `scontrol release` lifts a hold.",
    "TOP": "Use `scontrol update JobId=ID Priority=N`.",
    "Notify": "`scancel --signal` sends a job a signal.",
    "WAIT_Job": "A job's script starts only once it has its nodes, so leave it out.",
    "COmpleting": "Use `squeue --states=completing`.",
    "ERRnumstr": "Every error here is given in words.",
    "TOKen": "Use `jobtracker token create`.",
    **dict.fromkeys(("Listpids", "PIDinfo"), _IN_THE_JOB),
    **dict.fromkeys(("CReate", "DELete", "RECOnfigure", "FSdampeningfactor"), _IN_THE_CONFIG),
    **dict.fromkeys(("ABORT", "SHUTDOWN", "TAKEOVER", "SETDebug", "SETDEBUGFlags", "SCHedloglevel"), _ON_THE_DAEMON),
    **dict.fromkeys(("REBoot_nodes", "CANcel_reboot"), _ON_NODES),
}


def main(connection: Connection, words: list[str]) -> int:
    typed, arguments = GRAMMAR.parse(words)
    options = {name: text or "" for name, text in typed}
    command = keyword_among(arguments[0], _COMMANDS) if arguments else None
    if listing.answer_about_itself(GRAMMAR, [*options, command or ""], _REFUSED_OPTIONS, _HELP):
        return 0
    listing.refuse(GRAMMAR, options, _REFUSED_OPTIONS)
    if not arguments:
        raise error("scontrol", f"The interactive mode is not supported. {_HELP}")
    if command is None:
        for keyword, remedy in _REFUSED.items():
            if name := keyword_among(arguments[0], keyword):
                raise error("scontrol", f"{name} is not supported. {remedy}")
        raise SlurmError(f"invalid keyword: {arguments[0]}", f"scontrol: error: {_HELP}")
    check_clusters(connection, "scontrol", options.get("cluster", ""))
    if "verbose" in options:
        note("scontrol", "--verbose is ignored: there is no more to tell")
    if command != "ping" and len(arguments) == 1:
        slurms = "too few arguments for update keyword" if command == "update" else None
        raise SlurmError(
            slurms or f"too few arguments for keyword:{arguments[0]}", f"scontrol: error: {_usage(command)}"
        )
    return _run(connection, command, arguments[1:], set(options))


def _usage(command: str) -> str:
    forms = {"show": "job 12", "update": "JobId=12 TimeLimit=2:00:00", "write": "batch_script 12"}
    return f"Write it like `scontrol {command} {forms.get(command, '12')}`."


def _run(connection: Connection, command: str, words: list[str], options: set[str]) -> int:
    """Each part is loaded only if it is needed, since scripts run `show hostnames` as they start."""
    if command in ("show", "ping", "write"):
        from jobtracker.slurm import scontrol_show

        if command == "write":
            return scontrol_show.write(connection, words)
        return scontrol_show.ping(connection) if command == "ping" else scontrol_show.show(connection, words, options)
    from jobtracker.slurm.scontrol_jobs import change

    return change(connection, command, words, is_quiet="quiet" in options)
