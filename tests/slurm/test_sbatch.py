"""From `sbatch`'s words and script to the stored job. Slurm's lines and exit codes are those of release 22.05.8."""

import os
import socket

import pytest

from jobtracker.domain.slurm.batch import SHELL, STEPS
from jobtracker.domain.slurm.options import READERS
from jobtracker.domain.spec import Notice
from jobtracker.domain.units import GIB, HOUR, MIB, MINUTE, SECOND
from jobtracker.files.home import clock
from jobtracker.slurm import submit_options as tables
from tests.slurm.submitted import submit  # noqa: F401

# ruff: noqa: F811 - the fixture is imported.
FAILED = "sbatch: error: Batch job submission failed: "


def test_a_script_is_copied_with_its_arguments_and_runs_in_this_folder(submit):
    (path := submit.folder / "fit.sh").write_text(script := "#!/bin/bash\necho $1\n")
    assert submit("fit.sh -n : 'a b'") == (0, "Submitted batch job 1\n", [])
    spec = submit.stored()
    assert (spec.name, spec.script, spec.args) == ("fit.sh", script, ("-n", ":", "a b"))
    assert (spec.backend, spec.workdir, spec.cpus, spec.env) == ("local", str(submit.folder), 1, {})
    assert (spec.batch.script_path, spec.batch.output) == (str(path), f"{submit.folder}/slurm-%j.out")


@pytest.mark.parametrize(
    ("line", "name", "script"),
    [("", "sbatch", "true"), ("/dev/stdin", "stdin", "true"), ("--wrap '#SBATCH -x'", "wrap", "#SBATCH -x")],
)
def test_a_script_can_come_from_standard_input_or_wrap(submit, line, name, script):
    assert submit(line).code == 0
    spec = submit.stored()
    assert (spec.name, spec.script, spec.batch.script_path) == (name, f"#!/bin/sh\n{script}\n", None)


@pytest.mark.parametrize(
    ("line", "out"),
    [
        ("--parsable", "1\n"),
        ("--parsable -M lab", "1;lab\n"),
        ("--cluster all", "Submitted batch job 1 on cluster lab\n"),
        ("-Q --hint=nomultithread", ""),
    ],
)
def test_the_answer(submit, line, out):
    submit.configure(slurm={"cluster_name": "lab"})
    assert submit(line) == (0, out, [])


HEADERS = {
    "the last one wins": ("#SBATCH -J a\n#SBATCH --job-name=b", "b"),
    "quotes": ('#SBATCH -J "a \'b"c # comment', "a 'bc"),
    "a hash within quotes": ("#SBATCH -J 'a#b'", "a#b"),
    "a hash within a word": ("#SBATCH -J a#b", "a"),
    "an escaped hash": ("#SBATCH -J a\\#b", "a#b"),
    "no variables": ("#SBATCH -J $USER", "$USER"),
    "several on a line": ("#SBATCH\t-c2 --job a -t 5", "a"),
    "no blank": ("#SBATCH-Ja", "a"),
    "a value on the next line": ("#SBATCH -J\n#SBATCH a", "a"),
    "an empty value": ("#SBATCH --comment '' -J a", "a"),
    "after comments and blank lines": ("\n  # x\n \n#SBATCH -J a", "a"),
    "commented out": ("##SBATCH -J a\n# SBATCH -J b", "sbatch"),
}


@pytest.mark.parametrize(("header", "name"), HEADERS.values(), ids=list(HEADERS))
def test_how_a_header_is_read(submit, header, name):
    assert (submit.spec(header=header).name, submit.notes) == (name, [])


@pytest.mark.parametrize(
    ("header", "note"),
    [
        (" #SBATCH -J a", "line 2 is not read, since #SBATCH must begin its line"),
        ("cd /\n#SBATCH -J a", "line 3 is not read, since #SBATCH lines end at the first command"),
        ("#PBS -N a", "#PBS lines are not read; write them as #SBATCH lines, or add --ignore-pbs"),
        ("#SBATCH --wrap=true", "--wrap is ignored in a script"),
        ("cat <<END\n#SBATCH -J a\nEND", None),
        ("#SBATCH --ignore-pbs\n#PBS -N a", None),
    ],
)
def test_a_line_that_is_not_read_gets_a_note_unless_that_was_meant(submit, header, note):
    assert (submit.spec(header=header).name, submit.notes) == ("sbatch", [note] if note else [])


def test_words_go_over_variables_and_those_over_the_script(submit):
    header, env = "#SBATCH -J script -t 1 -A script", {"SBATCH_JOB_NAME": "variable", "SBATCH_TIMELIMIT": "2"}
    spec = submit.spec("-t 3", header, env=env)
    assert (spec.account, spec.name, spec.time) == ("script", "variable", 3 * MINUTE)


def test_a_variable_for_memory_gives_way_to_another_kind_in_the_script(submit):
    assert submit.spec("", "#SBATCH --mem=1G", env={"SBATCH_MEM_PER_CPU": "7"}).mem == GIB


@pytest.mark.parametrize(("text", "is_set"), [("", True), ("yes", True), ("2", True), ("0", False), ("no", False)])
def test_a_switch_in_a_variable(submit, text, is_set):
    assert submit.spec(env={"SBATCH_NO_REQUEUE": text}).batch.may_requeue != is_set


def test_abbreviations_and_older_names(submit):
    (submit.folder / "sub").mkdir()
    spec = submit.spec("--out o --err e --tasks 3 --workdir sub --part default")
    assert (spec.batch.output, spec.batch.error) == (f"{submit.folder}/sub/o", f"{submit.folder}/sub/e")
    assert spec.batch.variables["SLURM_NTASKS_PER_NODE"] == "3"
    assert spec.batch.variables["SLURM_SUBMIT_DIR"] == str(submit.folder)


KEYS = [
    ("-t 90", "time", 90 * MINUTE),
    ("-t 0:10", "time", MINUTE),
    ("-t 1-2", "time", 26 * HOUR),
    ("-t UNLIMITED", "time", None),
    ("--mem 1500K", "mem", 2 * MIB),
    ("--mem 2gb", "mem", 2 * GIB),
    ("--mem=0", "mem", None),
    ("--exclusive", "cpus", 8),
    ("-N1-4 -n3 -c2", "cpus", 6),
    ("-H", "hold", True),
    ("-a 0-9%2", "array", "0-9%2"),
    ("--nice", "priority", -100),
    ("--nice=5", "priority", -5),
    ("--priority=7", "priority", 7),
    ("--no-requeue", "retry_on", ()),
    ("--no-requeue --requeue", "retry_on", None),
    ("--signal=USR1", "signal", Notice("USR1", MINUTE, STEPS)),
    ("--signal=B:SIGTERM@30 -t5", "signal", Notice("TERM", 30 * SECOND, SHELL)),
    ("--signal=R:12@90 -t1", "signal", Notice("USR2", 30 * SECOND, STEPS)),
]


@pytest.mark.parametrize(("line", "key", "value"), KEYS, ids=[row[0] for row in KEYS])
def test_an_option_becomes_a_key(submit, line, key, value):
    assert getattr(submit.spec(line), key) == value


def test_what_is_kept_only_for_slurms_commands(submit):
    previous = os.umask(0o027)
    try:
        batch = submit.spec("--comment 'a b' --wckey k --open-mode=append -i in -q normal").batch
    finally:
        assert os.umask(previous) == 0o027
    assert (batch.comment, batch.wckey, batch.qos, batch.append, batch.umask) == ("a b", "k", "normal", True, 0o027)
    assert batch.input == f"{submit.folder}/in"


def test_a_begin_time_counts_from_now(submit):
    before = clock()
    assert before + HOUR <= submit.spec("--begin=now+1hour").begin <= clock() + HOUR


@pytest.mark.parametrize(
    ("line", "output", "error"),
    [
        ("-a 1-2", "{here}/slurm-%A_%a.out", None),
        ("-o /x/%j -e e%a", "/x/%j", "{here}/e%a"),
        ("-o same -e same", "{here}/same", None),
        ("-o none", "/dev/null", None),
        ("-D /100%j -o %x", "/100%%j/%x", None),
    ],
)
def test_files_are_absolute_patterns(submit, line, output, error):
    batch = submit.spec(line).batch
    assert (batch.output, batch.error) == (
        output.format(here=submit.folder),
        error and error.format(here=submit.folder),
    )


def test_a_missing_folder_to_run_in_gets_a_note_and_one_for_the_output_is_left_to_the_job(submit):
    submit.spec("-D logs -o new/%j.out -e %A/e")
    assert submit.notes == ["you can reach no folder 'logs' here; the job fails unless it can when it starts"]


@pytest.mark.parametrize(
    ("text", "stored"),
    [
        ("afterok:1:2,singleton", "afterok:1 afterok:2 singleton"),
        ("1", "afterany:1"),
        ("afterok:2000000001,afternotok:2_3,afterany:2_*", "afterok:2_1 afternotok:2_3 afterany:2"),
        ("0", ""),
    ],
)
def test_dependencies_take_slurms_ids(submit, text, stored):
    submit(), submit("-a 1-3")
    assert " ".join(map(str, submit.spec(f"-d {text}").dependency)) == stored


def test_a_trial_stores_nothing(submit):
    note = "sbatch: note: the job would be accepted, using 2 processors on 1 node in partition default"
    assert (submit("--test-only -c2"), submit.count()) == ((0, "", [note]), 0)
    assert submit.refusal("--test-only -a x").err[0] == "allocation failure: Invalid job array specification"


MISTAKES = [
    ("--bogus", 255, "sbatch: unrecognized option '--bogus'"),
    ("--no-", 255, "sbatch: option '--no-' is ambiguous; possibilities: '--no-kill' '--no-requeue'"),
    ("-t 1h -t 5", 255, "sbatch: error: Invalid --time specification"),
    ("--mem=1.5G", 255, "sbatch: error: Invalid --mem specification"),
    ("-n0", 1, 'sbatch: error: Invalid numeric value "0" for --ntasks.'),
    ("-Nx", 255, 'sbatch: error: "x" is not a valid node count'),
    ("-N3-2", 255, "sbatch: error: Maximum node count 2 is less than minimum node count 3"),
    ("--signal=USR1@70000", 255, "sbatch: error: Invalid --signal specification"),
    ("--begin=x", 255, "sbatch: error: Invalid --begin specification"),
    ("--open-mode=x", 255, "sbatch: error: Invalid --open-mode specification"),
    ("--mail-type=x", 255, "sbatch: error: Invalid --mail-type specification"),
    ("--exclusive=x", 255, "sbatch: error: Invalid --exclusive specification"),
    ("--gres=fpga:1", 1, "sbatch: error: Invalid generic resource (gres) specification"),
    ("--mem=1 --mem-per-cpu=1", 1, "sbatch: fatal: --mem, --mem-per-cpu, and --mem-per-gpu are mutually exclusive."),
    ("-c1 --cpus-per-gpu=1", 1, "sbatch: error: --cpus-per-gpu is mutually exclusive with --cpus-per-task"),
    ("missing.sh", 1, "sbatch: error: Unable to open file missing.sh"),
    ("--wrap true x", 1, "sbatch: error: Script arguments not permitted with --wrap option"),
    ("--export-file=missing", 1, "sbatch: error: Could not open user environment file missing"),
    ("-M other", 1, "sbatch: error: No cluster 'other' known by database."),
    ("-a 3-1", 1, f"{FAILED}Invalid job array specification"),
    ("-d afterok:name", 1, f"{FAILED}Job dependency problem"),
    ("-d after:1+5", 1, f"{FAILED}Job dependency problem"),
    ("-C fast", 1, f"{FAILED}Invalid feature specification"),
    ("-q high", 1, f"{FAILED}Invalid qos specification"),
    ("-w elsewhere", 1, f"{FAILED}Invalid node name specified"),
    (f"-x {socket.gethostname()}", 1, f"{FAILED}Invalid node name specified"),
]


@pytest.mark.parametrize(("line", "code", "first"), MISTAKES, ids=[row[0][:30].split(" ")[0] for row in MISTAKES])
def test_a_mistake_is_told_in_slurms_words(submit, line, code, first):
    said = submit.refusal(line)
    assert (said.code, said.err[0]) == (code, first)


def test_an_unknown_partition_is_followed_by_those_that_exist(submit):
    submit.configure(profile={"long": {}})
    assert submit.refusal("-p long,nope").err == [
        "sbatch: error: invalid partition specified: nope",
        f"{FAILED}Invalid partition name specified",
        "sbatch: error: There is no partition 'nope'. Use one of: default, long.",
    ]


@pytest.mark.parametrize(("line", "lack"), [("--gres=gpu:1", "gives jobs no GPUs"), ("-N2", "is one node")])
def test_this_machine_is_one_node_with_no_gpus(submit, line, lack):
    first, remedy = submit.refusal(line).err
    assert first == f"{FAILED}Requested node configuration is not available"
    assert f"this machine, which {lack}. Name a partition that runs on the cluster" in remedy


SCRIPTS = {
    "empty": (b"", 1, "Batch script is empty!"),
    "blank": (b" \n", 1, "Batch script contains only whitespace!"),
    "no #!": (b"true\n", 1, "This does not look like a batch script.  The first"),
    "no interpreter": (b"#!\ntrue\n", 1, "names no interpreter"),
    "DOS": (b"#!/bin/sh\r\n", 1, "Batch script contains DOS line breaks (\\r\\n)"),
    "NUL": (b"#!/bin/sh\n\0", 1, "The Slurm controller does not allow scripts that"),
    "too long": (b"#!/bin/sh\n" + b"#" * 2**17, 1, "larger than the limit of 128 KiB"),
    "a stray word": (b"#!/bin/sh\n#SBATCH -J a b\n", 255, "Invalid directive found in batch script: b"),
    "an open quote": (b'#!/bin/sh\n#SBATCH -J "a\n', 1, 'sbatch: fatal: standard input: line 2: Unmatched `"`'),
    "a pasted blank": ("#!/bin/sh\n#SBATCH\u00a0-c2\n".encode(), 255, "Line 2 has a special space"),
    "hetjob": (b"#!/bin/sh\n#SBATCH -n1\n#SBATCH hetjob\n", 1, "Heterogeneous jobs"),
}


@pytest.mark.parametrize(("script", "code", "told"), SCRIPTS.values(), ids=list(SCRIPTS))
def test_a_script_that_is_refused(submit, script, code, told):
    said = submit.refusal(stdin=script)
    assert said.code == code and told in "\n".join(said.err)


def test_a_byte_order_mark_changes_nothing(submit):
    assert submit(stdin=b"\xef\xbb\xbf#!/bin/sh\n#SBATCH -J a\n").err == []
    assert submit.stored().script == "#!/bin/sh\n#SBATCH -J a\n"


@pytest.mark.parametrize("option", ["--deadline=now", "--reservation=r", "--licenses=l", "--uid=0"])
def test_an_option_that_cannot_be_honoured_is_refused_by_name(submit, option):
    assert submit.refusal(option).err[0].startswith(f"sbatch: error: {option.partition('=')[0]} is not supported. ")


def test_a_colon_between_options_is_refused_by_name(submit):
    assert "Heterogeneous jobs" in submit.refusal("-n1 : -n1").err[0]


def test_harmless_options_get_one_note_for_each_reason(submit):
    submit.spec("--hint=nomultithread --mem-bind=local --tmp=1G --kill-on-invalid-dep=yes")
    assert submit.notes == [
        "--hint, --mem-bind are ignored: tasks are not bound to hardware",
        "--tmp is ignored: no local disk is reserved",
    ]


def test_no_option_is_dropped_in_silence():
    by_the_command = "help usage version verbose quiet export nodefile".split()
    own = {
        tables.SBATCH: "parsable wait wrap export-file".split(),
        tables.SRUN: "label kill-on-bad-exit wait pty unbuffered".split(),
    }
    for grammar, names in own.items():
        known = {*READERS, *tables.NOTED, *tables.REFUSED, *tables.ALWAYS_SO, *tables.SYNONYMS, *by_the_command, *names}
        assert {option.name for option in grammar.options} - known == set()


def test_help_sorts_the_options_and_submits_nothing(submit):
    honoured, noted, refused = submit("--help").out.split(":\n")[1:]
    assert "-t/--time" in honoured and "--hint" in noted and "--deadline" in refused
    assert "22.05.8" in submit("-V").out and submit("--usage").out.startswith("Usage: sbatch")
    assert submit.count() == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "code"), [(["--wrap=exit 3"], 3), (["-a0-2", "--wrap=exit $SLURM_ARRAY_TASK_ID"], 2)]
)
def test_wait_exits_with_the_highest_code(slurm, options, code):
    assert slurm("sbatch", "-W", *options, code=code).out == "Submitted batch job 1\n"


@pytest.mark.slow
def test_a_daemon_stores_and_refuses_as_the_command_itself_would(slurm):
    slurm.lab.daemon()
    assert slurm("sbatch", "-H", "--parsable", "-c2", "--wrap=true").out == "1\n"
    assert slurm.lab.job("1")["spec"]["batch"]["cpus_on_node"] == 2
    assert slurm("sbatch", "-p", "nope", "--wrap=true", code=1).err.splitlines() == [
        "sbatch: error: invalid partition specified: nope",
        f"{FAILED}Invalid partition name specified",
        "sbatch: error: There is no partition 'nope'. Use one of: default.",
    ]
