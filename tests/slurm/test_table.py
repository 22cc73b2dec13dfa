"""The same command lines get the same answers as from real Slurm, but for the differences that are written down."""

import getpass

import pytest

from jobtracker.slurm import COMMANDS
from tests.slurm.table import Answer, normalised, play, recorded
from tests.slurm.table_differences import DIFFERENCES
from tests.slurm.table_lines import LINES


def played_here(slurm):
    slurm.lab.configure(
        slurm={"default_partition": "main", "cluster_name": "oracle"},
        profile={"main": {"backend": "local"}, "debug": {"backend": "local"}},
        defaults={"account": "lab"},
        limits={"max_time": "2d"},
    )
    slurm.lab.daemon()
    slurm.folder = slurm.folder / "table"
    slurm.folder.mkdir()

    def run(script):
        done = slurm.run(["bash", "-c", script], code=None, env={"USER": getpass.getuser()})
        return Answer(done.out, done.err, done.code)

    return play(LINES, run)


def test_every_line_of_the_table_has_been_recorded_from_real_slurm():
    assert list(recorded()["answers"]) == LINES
    assert DIFFERENCES.keys() <= set(LINES)
    assert len(LINES) >= 100
    # `seff` prints only measured figures, which differ from run to run.
    assert all(any(command in line for line in LINES) for command in COMMANDS.keys() - {"seff"})


@pytest.mark.heavy
def test_each_line_gets_real_slurms_answer_or_differs_only_as_is_written_down(slurm):
    slurms, ours, wrong = normalised(recorded()), normalised(played_here(slurm)), []
    for line in LINES:
        difference = DIFFERENCES.get(line)
        if not (difference.explains(slurms[line], ours[line]) if difference else slurms[line] == ours[line]):
            wrong.append(f"$ {line}\nSlurm: {slurms[line]}\nHere:  {ours[line]}\nKnown: {difference}")
    assert not wrong, "\n\n".join(wrong)
