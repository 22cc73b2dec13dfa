"""The lines of the table whose answer is deliberately not real Slurm's, each with exactly how it differs."""

from typing import NamedTuple

from tests.slurm.table import Answer


class OneMoreLine(NamedTuple):
    """Slurm's whole answer, and then a remedy or a note, since Slurm's words do not say what to do."""

    kind: str
    words: str
    stream: str = "err"

    def explains(self, slurms, ours):
        *same, last = getattr(ours, self.stream).splitlines(keepends=True) or [""]
        is_that_line = last.partition(": ")[2].startswith(f"{self.kind}: ") and self.words in last
        return is_that_line and ours._replace(**{self.stream: "".join(same)}) == slurms


class Replaced(NamedTuple):
    """Slurm's answer, with each of these texts replaced by another."""

    why: str
    texts: dict[str, str]

    def explains(self, slurms, ours):
        out, err, code = slurms
        for old, new in self.texts.items():
            if old not in out + err:
                return False
            out, err = out.replace(old, new), err.replace(old, new)
        return ours == Answer(out, err, code)


class Instead(NamedTuple):
    """Another answer altogether."""

    why: str
    answer: Answer

    def explains(self, slurms, ours):
        return ours == self.answer != slurms


_REMEDIES = {
    "scontrol hold 1": "Submit it again",
    "scontrol update JobId=1 TimeLimit=5": "Submit it again",
    "scancel -s USR1 1": "squeue lists",
    "squeue -j abc": "An id looks like",
    "sacct -j abc": "An id looks like",
    "sacct -o Bogus": "--helpformat",
    "sinfo -M nope": "The only cluster is 'oracle'",
    "sacctmgr show assoc format=bogus": "Cluster,Account,User",
    "sacctmgr show assoc bogus=1": "Choose by name",
    "sacctmgr bogus": "Its command is list",
    "scontrol show job 99999": "sacct -j",
    "scontrol show job abc": "Give one id",
    "scontrol show hostnames": "give a list",
    "scontrol show bogus": "Show a job",
    "scontrol bogus": "Its commands are",
    "sbatch bad-time.sh": "1:30:00",
    "sbatch missing.sh": "--wrap",
    "sbatch dos.sh": "dos2unix",
    "sbatch -p nope hello.sh": "debug, main",
    "sbatch -t abc hello.sh": "1:30:00",
    "sbatch -c x hello.sh": "whole number",
    "sbatch --mem=1.5G hello.sh": "1500M",
    "sbatch -C nope hello.sh": "no feature 'nope'",
    "sbatch -a 5-1 hello.sh": "0-99",
    "sbatch -d bogus hello.sh": "afterok",
    "sbatch --signal=BOGUS hello.sh": "USR1",
    "sbatch --wrap true hello.sh": "Quote the whole command",
    "scontrol hold 99999": "squeue lists",
    "scontrol requeue 99999": "squeue lists",
    "scontrol requeue 4": "It will start anyway",
    "scontrol update JobId=3 Account=lab": "only TimeLimit",
    "scontrol update JobId=4 TimeLimit=x": "1:30:00",
    "scontrol update JobId=4 Bogus=1": "Nice and Priority can change",
    "scontrol update JobId=4": "Nice and Priority can change",
    "scancel": "Give job ids",
    "scancel abc": "An id looks like",
    "scancel -s BOGUS 3": "USR1",
    "scancel -s USR1 99999": "squeue lists",
    "scancel -u no-such-user": "name or uid",
}
_NOTES = {
    "asked '%j|%P|%l|%c|%m' lines.sh": "line 9 is not read",
    "asked '%j|%l' -J typed -t 2:30:00 lines.sh": "line 9 is not read",
    "SBATCH_JOB_NAME=from-env SBATCH_TIMELIMIT=1-12 asked '%j|%l' lines.sh": "line 9 is not read",
    "scontrol hold 3 && squeue -h -j 3 -o %T": "what runs of job 3 goes on",
}
DIFFERENCES = {
    **{line: OneMoreLine("error", words) for line, words in _REMEDIES.items()},
    **{line: OneMoreLine("note", words) for line, words in _NOTES.items()},
    "inside --wrap 'srun -n9 true'": OneMoreLine("error", "Ask sbatch for more", "out"),
    "squeue --noheader -o '%i %t' -t all --only-job-state | sort": Instead(
        "The option is from a later Slurm, and Nextflow can be set to use it.",
        Answer("1 CD\n2 F\n3 R\n4 PD\n5 PD\n6 CA\n7_[0-5%2] PD\n8_0 CD\n8_1 CD\n", "", 0),
    ),
    "sacct -X -P -j 3 -o reqtres,alloctres,comment,qos,cluster": Replaced(
        "Slurm's accounting gets a job's comment only when it ends.", {"||normal": "|note|normal"}
    ),
    "sinfo -p debug -o '%P %l'": Replaced("All partitions have the site's one limit.", {"30:00": "2-00:00:00"}),
    "sinfo -V": Replaced("It says what it is.", {"slurm-wlm 22.05.8": "slurm 22.05.8 (jobtracker)"}),
    "scontrol show job 3": Replaced(
        "Priorities are the tracker's, Slurm's scheduler is not there, and a local job needs no list of nodes.",
        {
            "Priority=4294901757": "Priority=2147483648",
            " LastSchedEval=YYYY-MM-DDThh:mm:ss Scheduler=Backfill": "",
            " AllocNode:Sid=localhost:0": "",
            "ReqNodeList=<node>": "ReqNodeList=(null)",
        },
    ),
    "scontrol -o show job 7_2 | grep -o '^JobId=.*JobName=array'": Replaced(
        "A task has its own number from the start.", {"JobId=7 ArrayJobId": "JobId=7000000002 ArrayJobId"}
    ),
    "scontrol show config | grep MaxArraySize": Replaced("Arrays can be larger.", {"1001": "100000"}),
    "SLURM_JOB_NODELIST='c[9-10]' scontrol show hostname": Instead(
        "Slurm's manual names this variable, but this release reads only SLURM_NODELIST.", Answer("c9\nc10\n", "", 0)
    ),
    "scontrol suspend 3": Instead(
        "No one can suspend a job in Slurm's sense.",
        Answer(
            "",
            "scontrol: error: suspend is not supported. `scancel --full --signal=STOP` stops its processes, "
            "and `scontrol requeuehold` frees its resources.\n",
            1,
        ),
    ),
}
