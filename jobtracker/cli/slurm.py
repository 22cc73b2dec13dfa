"""`slurm` and `slurm link`. The commands themselves are in `jobtracker/slurm/`."""

import click

from jobtracker.client.connection import Connection
from jobtracker.slurm import COMMANDS
from jobtracker.slurm.running import run


class _WithOwnGrammar(click.Command):
    """Its words are passed on as they are. Click would take a `--` out of them."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.args = args
        return args

    def invoke(self, ctx: click.Context) -> None:
        assert self.name
        run(self.name, ctx.args, ctx.obj["home"], ctx.obj["config"], _srun if self.name == "srun" else None)


def _srun(connection: Connection, words: list[str]) -> int:
    from jobtracker.cli.attached import piped_input
    from jobtracker.cli.running import submit_and_follow
    from jobtracker.slurm.srun import main

    return main(connection, words, piped_input, submit_and_follow)


@click.group(commands=[_WithOwnGrammar(name, help=text) for name, text in COMMANDS.items()])
def slurm() -> None:
    """Slurm's own commands, for existing scripts and tools."""


@slurm.command()
@click.argument("folder", metavar="DIR")
def link(folder: str) -> None:
    """Put the commands in DIR under their own names."""
    from jobtracker.cli.output import note
    from jobtracker.slurm.links import link_commands

    for text in link_commands(folder):
        note(text)
