"""The options that describe a job, and the drafts that they make."""

import os

import click

from jobtracker.cli.options import Command
from jobtracker.cli.output import note
from jobtracker.client.connection import Connection
from jobtracker.client.submitter import folder_of, from_here
from jobtracker.domain.draft import Draft
from jobtracker.domain.errors import UserError, quote
from jobtracker.domain.json import Json
from jobtracker.domain.limits import MAX_FILE_BYTES, MAX_TEXT_BYTES
from jobtracker.domain.options import FLAGS, MAP_KEYS, Flag
from jobtracker.formats.text import read_bytes, source_name, to_text

# Everything after the command's first word is the command's own, with or without `--`.
SETTINGS = {"allow_interspersed_args": False}


def _option(key: str, flag: Flag) -> click.Option:
    if flag.metavar is None:
        return click.Option([f"{flag.name}/--no-{flag.name.removeprefix('--')}", key], default=None, help=flag.help)
    text = f"{flag.help} Repeatable." if flag.repeatable else flag.help
    return click.Option([*flag.names.split(), key], metavar=flag.metavar, multiple=flag.repeatable, help=text)


# Built once and shared, since building them for each command that takes them would slow the start of `submit`.
_PARAMETERS = (
    click.Argument(["command"], nargs=-1, type=click.UNPROCESSED),
    click.Option(
        ["-f", "--file", "files"],
        metavar="FILE",
        multiple=True,
        help="Job keys or manifests, in YAML or JSON; - is stdin.",
    ),
    *(_option(key, flag) for key, flag in FLAGS.items()),
    click.Option(["--dry-run"], is_flag=True, help="Print the Kubernetes objects as YAML, and store nothing."),
)


def job_options(command: Command) -> Command:
    """Adds the command to run, `--file`, the flag of each job key, and `--dry-run`."""
    # Where click's own decorators collect parameters, last first.
    vars(command).setdefault("__click_params__", []).extend(reversed(_PARAMETERS))
    return command


def job_parameters() -> tuple[click.Parameter, ...]:
    return _PARAMETERS


def drafts_from(connection: Connection, options: Json, kinds: tuple[str, ...] = (), *, dry_run: bool) -> list[Draft]:
    """A draft for each job in the files, or one for the flags alone. Their code is sent, and notes are printed.

    `options` are the values of `job_options`, and `kinds` the kinds of manifest to accept beyond the usual ones.
    """
    flags: Json = {
        key: list(value) if isinstance(value, tuple) else value
        for key, value in options.items()
        if value not in (None, ())
    }
    files = flags.pop("files", [])
    if len(axes := [item.partition("=")[0] for item in flags.get("grid", ())]) > len(set(axes)):
        raise UserError("--grid: a param is given twice. Join its values with commas, as in lr=1e-3,1e-2.")
    flags |= {key: dict(_pair(FLAGS[key].name, item) for item in flags[key]) for key in MAP_KEYS if key in flags}
    if script := flags.get("script"):
        flags["script"] = _read_script(script)
        # As with sbatch, what follows a script is its arguments.
        if "command" in flags:
            flags["args"] = [*flags.get("args", ()), *flags.pop("command")]
    drafts = [draft for path in files for draft in _read_job_file(path, kinds)] or [Draft()]
    drafts = [from_here(draft._replace(flags=flags)) for draft in drafts]
    if any(folder_of(draft) for draft in drafts):
        from jobtracker.cli.transfer import showing_transfer
        from jobtracker.client.code import with_snapshots

        with showing_transfer() as watcher:
            drafts = with_snapshots(connection, drafts, watcher, send=not dry_run)
    if script and script != "-":
        return [draft._replace(default_name=os.path.basename(script)) for draft in drafts]
    return drafts


def _read_job_file(path: str, kinds: tuple[str, ...]) -> list[Draft]:
    from jobtracker.formats.jobfile import JOB_KINDS, read_job_file

    drafts, notes = read_job_file(read_bytes(path, MAX_FILE_BYTES), source_name(path), JOB_KINDS + kinds)
    for text in notes:
        note(text)
    return drafts


def _read_script(path: str) -> str:
    data, name = read_bytes(path, MAX_TEXT_BYTES), source_name(path)
    script, notes = to_text(data, name, MAX_TEXT_BYTES)
    for text in notes:
        note(text)
    if script.encode() != data:
        note(f"{name} is converted to plain UTF-8 with Unix line endings, so the bytes that run differ from its own")
    return script


def _pair(flag: str, item: str) -> tuple[str, str]:
    key, equals, value = item.partition("=")
    if equals:
        return key, value
    if flag != "--env":
        raise UserError(f"{flag}: {quote(item)} has no value. Write it as {flag} NAME=VALUE.")
    if key not in os.environ:
        raise UserError(f"--env: {quote(key)} is not set here. Set it, or write --env NAME=VALUE.")
    return key, os.environ[key]


def print_objects(objects: list[Json]) -> None:
    """As YAML that kubectl reads back unchanged."""
    import json

    import yaml

    class Dumper(yaml.SafeDumper):
        def represent_str(self, data: str) -> yaml.ScalarNode:
            # Kubernetes's parser takes more words for numbers and booleans than PyYAML does.
            doubtful = data.lower() in ("y", "n") or (
                data[:1] in "+-.0123456789" and data[-1:].isalnum() and " " not in data
            )
            style = "|" if "\n" in data else "'" if doubtful else None
            return self.represent_scalar("tag:yaml.org,2002:str", data, style)

    Dumper.add_representer(str, Dumper.represent_str)
    # A copy in which no two parts are the same object, which PyYAML would write as an alias.
    plain = json.loads(json.dumps(objects))
    click.echo(yaml.dump_all(plain, Dumper=Dumper, sort_keys=False, width=120, allow_unicode=True), nl=False)
