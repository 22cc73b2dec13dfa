"""Play the table of command lines against a Slurm, real or not, and hide only what must differ between two runs."""

import json
import re
from pathlib import Path
from typing import NamedTuple

RECORDING = Path(__file__).with_name("table.json")
# What a line can use besides the commands.
PRELUDE = r"""
NODE=$(cat node 2>/dev/null)
# Wait until a command prints this.
until_says() {
    for _ in $(seq 300); do [ "$(eval "$2")" = "$1" ] && return; sleep 0.2; done
    echo "gave up: $2" >&2; return 1
}
# What squeue shows, in this format, of a job with these options.
asked() { f=$1; shift; j=$(sbatch -H --parsable "$@") || return; squeue -h -j "$j" -o "$f"; scancel "$j"; }
# The output of a job on one node, with these options.
inside() { rm -f out; sbatch -Q -W -p debug -o out "$@" >/dev/null; c=$?; cat out; return $c; }
"""
# It leaves jobs 1 to 8. Slurm gives the tasks of the last their own ids, so later ones are not the same on both sides.
SCENARIO = r"""
set -e
sinfo -h -p debug -o %N >node
printf '#!/bin/sh\necho "hello $*"\n' >hello.sh
printf '#!/bin/sh\n#SBATCH --bogus=1\ntrue\n' >bad-option.sh
printf '#!/bin/sh\n#SBATCH --time=abc\ntrue\n' >bad-time.sh
printf 'true\n' >no-shebang.sh
printf '#!/bin/sh\r\ntrue\r\n' >dos.sh
: >empty.sh
printf '#!/bin/sh\n# a comment\n#SBATCH -J first\n#SBATCH --job-name="two words"  # why\n' >lines.sh
printf '#SBATCH --time 5 -c2\n##SBATCH --mem=9G\n#SBATCH --part=debug --mem=1g\ntrue\n#SBATCH --time=9\n' >>lines.sh
printf '#!/bin/bash\n#SBATCH -J nf-align_(1)\n#SBATCH -o nf.log\n#SBATCH --no-requeue\n' >.command.run
printf '#SBATCH --signal B:USR2@30\n#SBATCH -c 2\n#SBATCH -t 01:00:00\n' >>.command.run
printf '#SBATCH --mem 1024M\n#SBATCH -p main\n#SBATCH -A lab\nsleep 3000\n' >>.command.run
submit() { sbatch --parsable -w "$(cat node)" --mem=500M "$@"; }
[ "$(submit -J done hello.sh a b)" = 1 ] || { echo "There have been jobs before. Start with none." >&2; exit 1; }
submit -J fails -t 5 --wrap 'exit 3'
submit -J a-long-running-name -t 20 -c2 --comment=note --wrap 'sleep 3000'
submit -J held -H -p debug -t 10 hello.sh
submit -J waits -d afterok:3 -t 1-0 hello.sh
submit -J stopped --wrap 'sleep 3000'
submit -J array -H -a 0-5%2 hello.sh
submit -J pair -a 0-1 hello.sh
until_says RUNNING 'squeue -h -j 6 -o %T'
scancel 6
until_says '3R4PD5PD7_[0-5%2]PD' "squeue -h -S i -o %i%t | tr -d '\n'"
until_says Dependency 'squeue -h -j 5 -o %r'
until_says COMPLETEDFAILEDRUNNINGPENDINGPENDINGCANCELLEDPENDINGCOMPLETEDCOMPLETED \
    "sacct -n -X -P -j 1,2,3,4,5,6,7,8 -o state | cut -d' ' -f1 | tr -d '\n'"
"""


class Answer(NamedTuple):
    out: str
    err: str
    code: int


def play(lines, run):
    """`run` runs a script with bash, in a folder that is empty at first, and returns an `Answer`."""
    for script in (SCENARIO, 'printf "%s\\n" "$USER" "$(id -u)" "$NODE" "$PWD"'):
        facts = run(PRELUDE + script)
        assert facts.code == 0, f"the scenario failed: {facts.err}"
    site = dict(zip(("user", "uid", "node", "folder"), facts.out.splitlines(), strict=True))
    return {"site": site, "answers": {line: run(PRELUDE + line)._asdict() for line in lines}}


def recorded():
    return json.loads(RECORDING.read_text())


def normalised(played):
    """By line, its answer without the user, node, folder, times and later ids. Columns keep their widths."""
    site = played["site"]
    return {
        line: Answer(_hidden(answer["out"], site), _hidden(answer["err"], site), answer["code"])
        for line, answer in played["answers"].items()
    }


def _hidden(text, site):
    user, node = site["user"], re.escape(site["node"])
    text = text.replace(site["folder"], "<folder>")
    text = re.sub(r"(UserId|GroupId)=\S+\(\d+\)", r"\1=<id>", text).replace(f"by {site['uid']}", "by <uid>")
    # Where a name is in a column, it ends at the column's right edge.
    names = "|".join(map(re.escape, (user, f"{user[:9]}+", user[:8])))
    text = re.sub(rf"( *)(?<![\w/])(?:{names})(?![\w/])", lambda m: "@".rjust(len(m[0]) if m[1] else 0), text)
    text = re.sub(rf"(?<![\w-]){node}(?![\w-])", "<node>", text)
    text = re.sub(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d", "YYYY-MM-DDThh:mm:ss", text)
    text = re.sub(r"\w{3} \w{3} \d\d \d\d:\d\d:\d\d \d{4}", "<date>", text)
    text = re.sub(r"(?<=RunTime=)[\d:]+", "hh:mm:ss", text)
    text = re.sub(r"( R|RUNNING)( +\d+:\d\d)(?= )", lambda m: m[1] + "m:ss".rjust(len(m[2])), text)
    return re.sub(r"(batch job|step for job) \d+", r"\1 <id>", text)
