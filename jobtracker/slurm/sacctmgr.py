"""`sacctmgr`: list the users, accounts and QOS. They come from the config, so nothing is changed here."""

from __future__ import annotations

import re

from jobtracker.client.connection import Connection
from jobtracker.formats.terminal import printable
from jobtracker.slurm import listing
from jobtracker.slurm import sacctmgr_rows as rows
from jobtracker.slurm.errors import SlurmError, error, note
from jobtracker.slurm.getopt import Grammar, Option
from jobtracker.slurm.keywords import keyword_among
from jobtracker.slurm.sacctmgr_rows import ENTITIES, FIELDS, Row

GRAMMAR = Grammar(
    "sacctmgr",
    [
        Option("help", "h"),
        Option("immediate", "i"),
        Option("noheader", "n"),
        Option("oneliner", "o"),
        Option("parsable", "p"),
        Option("parsable2", "P"),
        Option("quiet", "Q"),
        Option("readonly", "r"),
        Option("associations", "s"),
        Option("verbose", "v"),
        Option("version", "V"),
    ],
)
# Nothing is changed and every row is one line, so --immediate, --readonly, --oneliner and --quiet hold as it is.
_HELP = "Its command is list (or show) user|account|association|qos|cluster [CONDITION...] [format=FIELD,...]."
_COMMANDS = (
    "LIst SHOw VERSion HElp ADD CReate MODify UPdate DELete REMove ARCHive CLEAR DUMP LOad RECONFigure ROllup SHUTDOWN"
)
_NOT_KEPT = "CONfiguration Events Federation Problems RESource RESErvations RUNAwayjobs Stats TRAnsactions TRES Wckeys"
_FLAGS = "where withassoc withcoordinators withdeleted withrawqoslevel withsubaccounts wolimits wopinfo woplimits tree"
# Each condition, with the field that it is about. A name alone is about the entity's own.
_CONDITIONS = {
    "Names": None,
    "Users": "User",
    "ACcounts": "Account",
    "ACCT": "Account",
    "Clusters": "Cluster",
    "Qoslevel": "QOS",
    "PARTitions": "Partition",
    "DEFAULTAccount": "Def Acct",
    "ADminlevel": "Admin",
}


def main(connection: Connection, words: list[str]) -> int:
    typed, arguments = GRAMMAR.parse(words)
    options = [name for name, _ in typed]
    command = keyword_among(arguments[0], _COMMANDS) if arguments else None
    if listing.answer_about_itself(GRAMMAR, [*options, command or ""], {}, _HELP):
        return 0
    if not arguments:
        raise error("sacctmgr", f"The interactive mode is not supported. {_HELP}")
    if command is None:
        raise SlurmError(f"invalid keyword: {arguments[0]}", f"sacctmgr: error: {_HELP}")
    if command not in ("list", "show"):
        remedy = "Accounts, limits and QOS are in the config: see [access], [limits] and [slurm.qos]."
        raise error("sacctmgr", f"{command} is not supported. {remedy}")
    if "verbose" in options:
        note("sacctmgr", "--verbose is ignored: there is no more to tell")
    _list(connection, options, arguments[1:])
    return 0


def _list(connection: Connection, options: list[str], words: list[str]) -> None:
    entity = _entity(words[0] if words else "")
    conditions, formats, flags = _read(entity, words[1:])
    if "withdeleted" in flags or "tree" in flags or "withcoordinators" in flags:
        note("sacctmgr", "accounts here have no tree, no coordinators and no deleted entries")
    with_associations = "associations" in options or "withassoc" in flags
    columns = _columns(",".join(formats) or ENTITIES[entity].default_format(with_associations), entity)
    site = connection.partitions.describe_site({"accounts": True})
    found = [
        row
        for row in ENTITIES[entity].rows(site, with_associations or bool(conditions.keys() - {ENTITIES[entity].own}))
        if all(wanted & set(row.get(field, "").casefold().split(",")) for field, wanted in conditions.items())
    ]
    if entity in ("users", "accounts") and not with_associations:
        names = {row[ENTITIES[entity].own] for row in found}
        found = [row for row in ENTITIES[entity].rows(site, False) if row[ENTITIES[entity].own] in names]
    if site["any_account"] and entity not in ("qos", "clusters") and not site["accounts"] and "quiet" not in options:
        note("sacctmgr", "this site lists no accounts and takes any name; to list one, add it to [access.accounts]")
    _print(options, columns, found)


def _entity(word: str) -> str:
    if entity := keyword_among(word.lower().replace("acct", "account"), "ACcounts ASsociations CLusters Qos Users"):
        return entity
    remedy = "List one of user, account, association, qos and cluster."
    if entity := keyword_among(word, _NOT_KEPT):
        raise error("sacctmgr", f"list {entity} is not supported. {remedy}")
    raise SlurmError("No valid entity in list command", f"sacctmgr: error: {remedy}")


def _read(entity: str, words: list[str]) -> tuple[dict[str, set[str]], list[str], set[str]]:
    """The values that each field must have one of, the formats, and the flags."""
    conditions: dict[str, set[str]] = {}
    formats, flags = [], set()
    for word in words:
        key, equals, text = word.partition("=")
        if not equals and (flag := _flag(word)):
            flags.add(flag)
        elif equals and keyword_among(key, "Format"):
            formats.append(text)
        else:
            known = (name for name in _CONDITIONS if keyword_among(key, name))
            if (name := next(known, None) if equals else "Names") is None:
                remedy = "Choose by name, user, account, cluster, qos, partition, defaultaccount or adminlevel."
                raise SlurmError(f" Unknown condition: {word}", f"sacctmgr: error: {remedy}")
            field = _CONDITIONS[name] or ENTITIES[entity].own
            conditions.setdefault(field, set()).update(listing.words_of((text if equals else word).casefold()) or [""])
    return conditions, formats, flags


def _flag(word: str) -> str | None:
    """Fewer than five letters of one may be a name."""
    names = _FLAGS.split()
    return next((name for name in names if len(word) >= min(len(name), 5) and name.startswith(word.lower())), None)


def _columns(text: str, entity: str) -> list[tuple[str, int]]:
    """Each heading with its width, which is negative if the text begins at the left."""
    columns = []
    for word in listing.words_of(text):
        typed, _, rest = word.partition("%")
        if (heading := rows.field_named(typed)) is None:
            raise SlurmError(f"Unknown field '{typed}'", f"sacctmgr: error: The usual ones: {ENTITIES[entity].format}")
        digits = re.match("-?[0-9]+", rest)
        columns.append((heading, (digits and listing.width_of(digits[0])) or FIELDS[heading]))
    return columns


def _print(options: list[str], columns: list[tuple[str, int]], found: list[Row]) -> None:
    ending = next(({"parsable": "|", "parsable2": ""}[name] for name in reversed(options) if "parsable" in name), None)
    lines = [[printable(row.get(heading, "")) for heading, _ in columns] for row in found]
    if ending is None:
        lines = [[_cut(text, abs(width)) for text, (_, width) in zip(line, columns, strict=True)] for line in lines]
    if "noheader" not in options and ending is None:
        lines[:0] = [[heading[: abs(width)] for heading, width in columns], ["-" * abs(width) for _, width in columns]]
    elif "noheader" not in options:
        lines.insert(0, [heading for heading, _ in columns])
    for line in lines:
        cells = zip(line, columns, strict=True)
        padded = (f"{text.ljust(-width) if width < 0 else text.rjust(width)} " for text, (_, width) in cells)
        print("".join(padded) if ending is None else "|".join(line) + ending)


def _cut(text: str, size: int) -> str:
    return text if len(text) <= size else f"{text[: size - 1]}+"
