"""The POSIX sh that runs in a job's container: the wrapper, the stop hook, and what the tracker runs by an exec.

They report through *notes*: marked lines in the container's log, which are removed as it is archived. So a pod needs no
credentials, and a pass from cron misses nothing.
"""

from jobtracker.backends.kubernetes.rendering.sampler import start_sampler
from jobtracker.backends.kubernetes.rendering.scanning import GROUP_SIGNALS, SCAN
from jobtracker.domain.limits import MAX_RESULT_BYTES, time_to_drain
from jobtracker.domain.podspec import WORK_PATH
from jobtracker.domain.policy import PodSettings
from jobtracker.domain.spec import INPUT, TERMINAL, Role, Spec
from jobtracker.domain.units import MINUTE, SECOND, Millis
from jobtracker.steps.runtime import WORKER_STOPPED
from jobtracker.transfers.attachment import AWAIT_TERMINAL, HOLDER, PIPE

# What each note begins with.
NOTE = b"\x1ejobtracker:"
SH, TOOLS = "/bin/sh", "/jobtracker/tools"
# The folder in which the scripts of `steps/` keep their state.
SLURM_STATE = "/jobtracker/slurm-state"
# The wrapper's exit code for a command that was told to stop, and exited with 0. If its pod is then gone before it is
# read, only the Job's status is left, and that must not count it as completed.
STOPPED_WITH_0 = 231
# A result up to this many characters fits in a termination message.
_SHORT_RESULT = 1000
_PATH = f"PATH=/usr/bin:/bin:$PATH:{TOOLS}"

_PRINT_NOTE = f"""note(){{ printf '\\036{NOTE[1:].decode()}%s\\n' "$1"; }}\n"""

# The command runs in the foreground, since sh makes a background one ignore SIGINT. So the wrapper cannot pass SIGTERM
# on, and the hook does. Until the command has ended, no variable is set that could be one of the job's.
_BEFORE_WORK = f"""\
exec 2>/dev/null; trap : {GROUP_SIGNALS}; trap jobtracker_stop=1 TERM
{_PRINT_NOTE}note start
(IFS=:; set -f; case $1 in */*) PATH=:;; esac; for d in $PATH; do f=${{d:+$d/}}$1; [ -f "$f" -a -x "$f" ] && exit
done; note "not-found $1" >"$JOBTRACKER_RESULT"; false) || {{ note end; exit 128; }}
"""
# Its two streams become one, as a local job's do. The runtime would not keep their order.
_WORK = """[ "$jobtracker_stop" ] && { %sexit 143; }; (%s); code=$?; PATH=/usr/bin:/bin:$PATH\n"""
_MARK_A_STOP = f"""\
case $code,$jobtracker_stop in 0,1) code={STOPPED_WITH_0};; {STOPPED_WITH_0},*) code={STOPPED_WITH_0 + 1};; esac
"""
STOP_SAMPLER = "stop_sampler; "
_COMMAND = 'exec "$@" 2>&1'
# Only the first pod gets the input, on descriptor 9. See `transfers/attachment.py`.
_OPEN_INPUT = f"""\
exec 9</dev/null; if [ "${{JOB_COMPLETION_INDEX:-0}}" = 0 ] && ({_PATH}; mkfifo {WORK_PATH}/{PIPE}); then
exec 8<>{WORK_PATH}/{PIPE} 9<{WORK_PATH}/{PIPE}; (trap '' {GROUP_SIGNALS}; {_PATH}; exec sleep {2**31 - 1} >&8) &
echo $! >{WORK_PATH}/{HOLDER}; exec 8>&-; fi
"""
# What the command has left running gets SIGTERM once, and its grace. Those that read a pipe get it only after $n tenths
# of a second, unless they also write to it, and so would never see its end, or belong to a session of `exec`.
_STOP_THE_REST = """\
n=%d readers= others=; for p in $work; do read -r s <$p/stat && set -- ${s##*) } && [ -p $p/fd/0 ] &&
{ read x; read x s; } <$p/fdinfo/0 && case "$roots $s" in *" $4 "*|*[!0]) false;; esac &&
readers="$readers $p" || others="$others $p"; done
kill $others; kill -CONT $still; while [ "$readers" -a -z "$jobtracker_stop" ]; do
[ $((n-=1)) -ge 0 ] || { kill $readers; break; }; sleep 0.1; tenths=$((tenths - 1)); set -- $readers; readers=
for p; do [ -e $p/cwd ] && readers="$readers $p"; done; done"""
# A long result goes into the log. The pause after 10 kB of output lets the runtime copy it all: containerd 1.6 drops
# what it has not read when the container ends.
_AFTER_WORK = f"""\
[ "$jobtracker_stop" ] || note exited; %sscan; [ "$jobtracker_stop" ] || {{ %s; }}
%s
r=; [ -s "$JOBTRACKER_RESULT" ] && r=$(head -c {MAX_RESULT_BYTES + 1} "$JOBTRACKER_RESULT" | tr '\\n' ' ')
[ ${{#r}} -gt {_SHORT_RESULT} ] && note "result $r"
note end; {{ read x; read x n; }} <$$/io && [ $n -gt 10000 ] && sleep 1; exit $code
"""
_AWAIT_THE_REST = """while [ "$work" -a $((tenths-=1)) -ge 0 ] && sleep 0.1; do %sscan; done"""
# A container that has ended takes no exec, so the wrapper stays until its files are collected. The pod's grace period
# is longer by that much, and the job's own is kept by the hook, whose `sleep` is then no part of the work.
_KNOW_THE_HOOK = f"read jobtracker_hook <{WORK_PATH}/stopping; "
_AWAIT_COLLECTION = f"""
kill -9 $work; true >{WORK_PATH}/ended; n=0
until [ -e {WORK_PATH}/collected -o $n -ge %d ]; do [ $((n %% 50)) = 0 ] && note files; n=$((n + 1)); sleep 0.1; done"""
_HOOK_THAT_KILLS = f"""\
exec 2>/dev/null; [ -e {WORK_PATH}/ended ] && exit; echo $$ >{WORK_PATH}/stopping; {_PATH}
{SCAN}scan; kill $roots $work; kill -CONT $still; tenths=%d
until [ -e {WORK_PATH}/ended ]; do [ $((tenths-=1)) -ge 0 ] || {{ scan; kill -9 $work; break; }}; sleep 0.1; done; :
"""
LET_GO = f"true >{WORK_PATH}/collected"
# Given a signal, its bit if it is only for the processes that handle it, and whether the first process is the wrapper.
# It leaves out the sessions of `exec` and `shell`, and the holder of the job's input.
SIGNAL = f"""\
exec 2>/dev/null; name=$1 mask=$2 wrapped=$3 all= handlers= sleepers= mpi=; read holder <{WORK_PATH}/{HOLDER}
{SCAN}scan; set -f -- $roots; [ "$wrapped" ] || work="$1 $work"; shift; others=" $* $holder "
for p in $work; do read -r s <$p/stat || continue; set -- ${{s##*) }}
case $others in *" $4 "*|*" $p "*) continue;; esac; all="$all $p"
case "$mpi " in *" $2 "*) mpi="$mpi $p"; continue;; esac
if [ $((${{32}} & mask)) != 0 ]; then handlers="$handlers $p"
case $s in *"(mpirun"*|*"(mpiexec"*|*"("[op]"rterun) "*) mpi="$mpi $p";; esac
else case $s in *"(sleep) "*) case "$handlers " in *" $2 "*) read -r c <$p/cmdline
case ${{c##*sleep}} in [0-9]|[0-9][.s]*|.*) ;; *) sleepers="$sleepers $p";; esac;; esac;; esac; fi; done
kill -$name ${{handlers:-$all}} $sleepers; :
"""
# The runtime holds an unfinished line back, such as a progress bar. A note ends the line.
_TICKS = f"(trap '' {GROUP_SIGNALS}; PATH=/usr/bin:/bin:$PATH; while sleep %d; do note tick; done) &\n"
# Writes a note to the stdout and stderr of each process that the runtime started. It skips a pipe that another of the
# job's processes reads, since that is not the log.
_FLUSH = f"""\
{_PRINT_NOTE}{SCAN}scan 2>/dev/null; for p in $roots; do for f in $p/fd/1 $p/fd/2; do
for q in $roots $work; do [ $q/fd/0 -ef $f ] && continue 2; done
[ -p $f ] && note tick >$f && echo flushed; done; done
"""
FLUSH = [SH, "-c", _FLUSH]


def tick_interval(stall: Millis) -> Millis:
    """How often the wrapper of a job with this stall limit prints the note `tick`."""
    return min(max(stall // 4 // SECOND * SECOND, SECOND), MINUTE)


# The tracker's first init container notes the time, if the job's own would otherwise run before the wrapper could.
NOTE_START = f"({_PATH}; date +%s >{WORK_PATH}/started) 2>/dev/null; :"


def wrapper_script(spec: Spec, role: Role, limit: Millis | None, settings: PodSettings, *, with_tools: bool) -> str:
    patience, is_chief, stop_sampler = settings.files_patience, role == spec.roles[0], ""
    before = (f"PATH=$PATH:{TOOLS}\n" if with_tools else "") + _BEFORE_WORK + SCAN
    if settings.usage_interval and settings.samples_in_pod:
        before += start_sampler(spec.main_container_of(role)[2], settings.usage_interval)
        stop_sampler = STOP_SAMPLER
    if limit:
        started = f"$({_PATH}; cat {WORK_PATH}/started || date +%s)"
        before += f"jobtracker_at={started} && export JOBTRACKER_DEADLINE=$((jobtracker_at + {limit // SECOND}))\n"
    before += _TICKS % (tick_interval(spec.stall) // SECOND) if spec.stall else ""
    work, after = _COMMAND, ""
    if spec.attached == INPUT and is_chief:
        before, work = before + _OPEN_INPUT, f"{_COMMAND} <&9 9<&-"
    elif spec.attached == TERMINAL and is_chief:
        # An interactive shell ignores SIGTERM.
        work, after = f"set -- {WORK_PATH}\n{AWAIT_TERMINAL}", "kill -HUP $work; "
    if spec.collect:
        after += f"{_KNOW_THE_HOOK}scan; {_AWAIT_THE_REST % _KNOW_THE_HOOK}{_AWAIT_COLLECTION % (patience // 100)}"
    else:
        after += _AWAIT_THE_REST % ""
    if spec.batch and spec.is_gang and is_chief:
        # A script may well exit with 0 after its tasks on another pod were stopped.
        after += f"\n[ $code = 0 -a -e {SLURM_STATE}/{WORKER_STOPPED} ] && code=143"
    after = _AFTER_WORK % (stop_sampler, _STOP_THE_REST % (time_to_drain(spec.grace) // 100), after)
    return f"{before}{_WORK % (stop_sampler, work)}{_MARK_A_STOP}tenths={spec.grace // 100}\n{after}"


def stop_hook(spec: Spec, *, wrapped: bool) -> str:
    """The kubelet itself signals the container's first process. The wrapper must hear of it before its command does."""
    if wrapped and spec.collect:
        return _HOOK_THAT_KILLS % (spec.grace // 100)
    return f"exec 2>/dev/null\n{SCAN}scan; kill {'$roots $work' if wrapped else '$work'}; kill -CONT $still; :"
