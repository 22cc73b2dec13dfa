"""The command line: options and output, and no rules. A command's module is imported only when it is run."""

import gc
import os
import sys
from importlib import import_module
from typing import NoReturn

import click

from jobtracker import __version__
from jobtracker.domain.errors import TrackerError, UserError, describe_failure, suggest
from jobtracker.formats.terminal import printable

# By module, in the order of the help page.
COMMANDS = {
    "Run jobs": {
        "submit": "submit run",
        "rerun": "rerun",
        "waiting": "wait",
        "control": "cancel suspend resume update",
        "schedule": "schedule",
        "slurm": "slurm",
    },
    "Reach into jobs": {
        "inside": "exec shell port",
        "fetch": "fetch",
    },
    "Look at jobs": {
        "history": "history",
        "show": "show why",
        "usage": "usage",
        "logs": "logs",
        "events": "events",
        "report": "report",
        "top": "top",
    },
    "Run the site": {
        "reconcile": "daemon reconcile web",
        "queue": "queue",
        "doctor": "doctor",
        "store": "store",
        "cluster": "adopt scan nodes",
        "site": "deliveries token completion",
    },
}
_MODULES = {
    name: module for section in COMMANDS.values() for module, names in section.items() for name in names.split()
}
_INTERRUPTED = 130


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            if ctx.resilient_parsing:
                return None
            raise click.UsageError(f"There is no command {cmd_name!r}. {suggest(cmd_name, _MODULES)}", ctx)
        command: click.Command = getattr(import_module(f"jobtracker.cli.{_MODULES[cmd_name]}"), cmd_name)
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, words = super().resolve_command(ctx, args)
        if command and not ctx.resilient_parsing:
            _refuse_flags_as_values(command, words)
        return name, command, words

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, section in COMMANDS.items():
            commands = {name: self.get_command(ctx, name) for names in section.values() for name in names.split()}
            with formatter.section(title):
                formatter.write_dl(
                    [(name, command.get_short_help_str(90)) for name, command in commands.items() if command]
                )

    def invoke(self, ctx: click.Context) -> object:
        # Click would turn both into exit code 1.
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            _leave_closed_pipe()
        except KeyboardInterrupt:
            sys.exit(_INTERRUPTED)


def _refuse_flags_as_values(command: click.Command, words: list[str]) -> None:
    """With $NAME unset, `--name $NAME --dry-run` would run a job called --dry-run."""
    if isinstance(command, click.Group) and words and words[0] in command.commands:
        command, words = command.commands[words[0]], words[1:]
    options = {flag: option for option in command.params if isinstance(option, click.Option) for flag in option.opts}
    remaining = iter(words)
    for word in remaining:
        is_argument = not word.startswith("-")
        if word == "--" or (is_argument and command.context_settings.get("allow_interspersed_args") is False):
            return
        if word in options and not options[word].is_flag:
            value = next(remaining, None)
            if (value == "--" or value in options) and word != "--arg":
                long = max(options[word].opts, key=len)
                raise UserError(
                    f"{word} has no value before {value}. Give it one, or write {long}={value} if that is it."
                )


@click.group(
    "jobtracker", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.option("--home", metavar="DIR", help="The folder of the store and the logs.  [env: JOBTRACKER_HOME]")
@click.option("--config", metavar="FILE", help="The config file.  [env: JOBTRACKER_CONFIG]")
@click.version_option(__version__, message="%(prog)s %(version)s")
@click.pass_context
def root(context: click.Context, home: str | None, config: str | None) -> None:
    """Slurm's habits and accounting for Kubernetes."""
    context.obj = {"home": home, "config": config}


def main() -> NoReturn:
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    try:
        try:
            root(prog_name="jobtracker")
        finally:
            # Python would otherwise search all that was imported for garbage as it exits.
            gc.freeze()
            if sys.stdout:
                sys.stdout.flush()
    except BrokenPipeError:
        _leave_closed_pipe()
    except Exception as error:
        if os.environ.get("JOBTRACKER_DEBUG") and not isinstance(error, TrackerError | OSError):
            raise
        _fail(describe_failure(error), error.exit_code if isinstance(error, TrackerError) else 1)
    sys.exit(0)


def _fail(message: str, code: int) -> NoReturn:
    print(f"Error: {printable(message)}", file=sys.stderr, flush=True)
    _drop_unwritten_output()
    sys.exit(code)


def _leave_closed_pipe() -> NoReturn:
    _drop_unwritten_output()
    sys.exit(0)


def _drop_unwritten_output() -> None:
    # Python would try again on its way out, and complain.
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
