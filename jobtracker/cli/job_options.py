"""The options that describe a job, and the drafts that they make."""

import os
from typing import Any

import click

from jobtracker.cli.options import together
from jobtracker.cli.output import note
from jobtracker.domain.errors import UserError, quote
from jobtracker.domain.json import Json
from jobtracker.domain.limits import MAX_FILE_BYTES, MAX_TEXT_BYTES
from jobtracker.formats.draft import Draft
from jobtracker.formats.text import decode, read_bytes, read_text, source_name

# Everything after the command's first word is the command's own, with or without `--`.
SETTINGS = {"allow_interspersed_args": False}
_MAPS = {
    "labels": "--label",
    "params": "--param",
    "env": "--env",
    "secret_env": "--secret-env",
    "node_selector": "--node-selector",
}


def _one(flags: str, metavar: str, text: str) -> Any:
    return click.option(*flags.split(), metavar=metavar, help=text)


def _many(flags: str, metavar: str, text: str) -> Any:
    return click.option(*flags.split(), metavar=metavar, multiple=True, help=f"{text} Repeatable.")


job_options = together(
    click.argument("command", nargs=-1, type=click.UNPROCESSED),
    click.option(
        "-f",
        "--file",
        "files",
        metavar="FILE",
        multiple=True,
        help="Job keys or manifests, in YAML or JSON; - is stdin.",
    ),
    _one("--script", "FILE", "A script, stored now and run by its #! line or sh."),
    _many("--arg args", "WORD", "An argument for the script or the image's entrypoint."),
    _one("-J --name --job-name name", "TEXT", "Default: the command's name."),
    _one("-A --account", "TEXT", "What its usage is charged to."),
    _one("-p --profile", "NAME", "Job keys from the config."),
    _many("--label labels", "K=V", "A label for `history` and `report`."),
    _many("--param params", "K=V", "Fills {params.K} in volumes."),
    _one("--key", "TEXT", "Submitting again with this key gives the same id."),
    _one("--backend", "local|kubernetes", "Default: kubernetes if there is an image."),
    _many("-e --env", "K[=V]", "A variable; K alone takes its current value."),
    _one("--workdir", "DIR", "The working folder."),
    _one("-c --cpus", "N", "CPUs for each pod."),
    _one("--mem", "SIZE", "Memory for each pod, such as 4G."),
    _one("-t --time", "D", "The limit on an attempt's running time: 90s, 2h, 1:30:00, or minutes."),
    _one("--grace", "D", "From SIGTERM to SIGKILL. Default: 30s."),
    _one("--stall", "D", "Fail it if its log is silent for this long."),
    _one("--keep", "D", "Leave its objects in the cluster for this long after its end."),
    _one("--begin", "TIME", "Start no sooner: 22:00, tomorrow, now+2h."),
    _one("--retries", "N", "Further attempts after a failure of the work."),
    _many("--retry-on", "REASONS", "Retry for these reasons only, or `none`."),
    _one("-a --array", "SPEC", "Tasks, such as 0-999%20."),
    _many("-d --dependency", "SPEC", "afterok:ID, afternotok:ID, afterany:ID or singleton."),
    _one("--priority", "N", "Higher starts sooner. Default: 0."),
    click.option("--hold/--no-hold", default=None, help="Submit it suspended."),
    _one("--result", "last-line", "Read a JSON result from the log's last line."),
    _many("--notify", "NAME", "A receiver from the config."),
    _one("--image", "IMAGE", "Run on the cluster, in this image."),
    _one("-G --gpus", "N", "GPUs for each pod."),
    _one("--shm", "SIZE", "The size of /dev/shm."),
    _one("-N --nodes", "N", "Pods that run together."),
    _one("--launcher", "torch|mpi", "How the pods find each other."),
    _one("--procs-per-node", "N", "Processes in each pod. Default: its GPUs."),
    _many("--volume volumes", "NAME", "A volume from the config."),
    _many("--secret-env", "K=SECRET/KEY", "A variable from a Secret."),
    _many("--node-selector", "K=V", "Run only on nodes with this label."),
    click.option("--dry-run", is_flag=True, help="Print the Kubernetes objects as YAML, and store nothing."),
)


def drafts_from(options: Json, kinds: tuple[str, ...] = ()) -> list[Draft]:
    flags: Json = {
        key: list(value) if isinstance(value, tuple) else value
        for key, value in options.items()
        if value not in (None, ())
    }
    files, drafts = flags.pop("files", []), []
    flags |= {key: dict(_pair(flag, item) for item in flags[key]) for key, flag in _MAPS.items() if key in flags}
    if script := flags.get("script"):
        flags["script"] = _read_script(script)
        # As with sbatch, what follows a script is its arguments.
        flags |= {"args": [*flags.get("args", ()), *flags.pop("command")]} if "command" in flags else {}
    for path in files:
        from jobtracker.formats.jobfile import JOB_KINDS, read_jobs

        found, notes = read_jobs(read_text(path, MAX_FILE_BYTES), source_name(path), JOB_KINDS + kinds)
        drafts += found
        for text in notes:
            note(text)
    drafts = [draft._replace(flags=flags).from_here() for draft in drafts or [Draft.of()]]
    if script and script != "-":
        return [draft._replace(default_name=os.path.basename(script)) for draft in drafts]
    return drafts


def _read_script(path: str) -> str:
    data, name = read_bytes(path, MAX_TEXT_BYTES), source_name(path)
    script = decode(data, name, MAX_TEXT_BYTES)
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
    import json

    import yaml

    class Dumper(yaml.SafeDumper):
        def represent_str(self, data: str) -> yaml.ScalarNode:
            # Kubernetes's parser takes more words for numbers and booleans than PyYAML does.
            doubtful = data.lower() in ("y", "n") or (
                data[:1] in "+-.0123456789" and data[-1:].isalnum() and " " not in data
            )
            return self.represent_scalar(
                "tag:yaml.org,2002:str", data, "|" if "\n" in data else "'" if doubtful else None
            )

    Dumper.add_representer(str, Dumper.represent_str)
    # Through JSON, so that no part is shared and written as an alias.
    plain = json.loads(json.dumps(objects))
    click.echo(yaml.dump_all(plain, Dumper=Dumper, sort_keys=False, width=120, allow_unicode=True), nl=False)
