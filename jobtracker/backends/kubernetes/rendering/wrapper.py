"""The few lines of POSIX sh that the tracker adds to a pod. The image's own shell runs them, in three places.

- The *wrapper* is the container's command. It starts the job's command, and outlives it.
- The *stop hook* is the container's preStop. It signals all of the container's processes.
- `FLUSH` is run by an exec, which needs a permission. It ends an unfinished line where there is no wrapper.

They report through *notes*: marked lines in the container's log, which are removed as it is archived. So a pod needs no
credentials, and a pass from cron misses nothing.
"""

import re
from typing import NamedTuple

from jobtracker.domain.json import Json
from jobtracker.domain.limits import MAX_RESULT_BYTES
from jobtracker.domain.merge import merge, present
from jobtracker.domain.podspec import container_named, literal
from jobtracker.domain.spec import Role, Spec
from jobtracker.domain.units import MINUTE, SECOND, Millis

# What each note begins with.
NOTE = b"\x1ejobtracker:"
# The names of the tracker's own init containers and volumes begin with this.
_PREFIX = "jobtracker-"
# The termination message of a wrapper that found no such command begins with this.
NOT_FOUND = f"{NOTE.decode()}not-found "

_SH, _TOOLS, _NOBODY = "/bin/sh", "/jobtracker/tools", 65534
_WRAPPER_NAME, _SHELL_CHECK = "jobtracker", f"{_PREFIX}shell"
_SHELLS = ("sh", "ash", "bash", "dash")
# s6-overlay's init, which must be process 1.
_INITS = ("/init",)
# A shell drops the variables whose names it cannot hold, and sets these anew.
_KEPT_BY_SH = re.compile(r"(?!(IFS|LINENO|OPTIND|PPID|PS[124]|RANDOM|SECONDS|SHELLOPTS)$)[A-Za-z_][A-Za-z0-9_]*")
# A result up to this many characters fits in a termination message.
_SHORT_RESULT = 1000
_START_FAILURES = ("StartError", "ContainerCannotRun", "CreateContainerError", "RunContainerError")

_NOTE = f"""note(){{ printf '\\036{NOTE[1:].decode()}%s\\n' "$1"; }}\n"""

# Lists this container's other processes: those that the runtime started in $roots, the rest in $work, and those that
# are stopped in $still. They are known by the id of their root mount, which anyone may read, and which no change of
# group, session or user alters. Parents come first, or a script could see its child end and go on to its next step.
_SCAN = """\
scan(){ roots= work= still=; cd /proc; read m x <$$/mountinfo; for p in ? ?? ??? ???? [1-9]????*; do
read n x <$p/mountinfo && [ $n = $m -a $p != $$ -a $p -gt 0 ] && read -r s <$p/stat && s=${s##*) } &&
case $s in ?\\ 0\\ *) roots="$roots $p";; T*) work="$work $p" still="$still $p";; *) work="$work $p";; esac; done; }
"""
# A job may send these to its own process group.
_GROUP_SIGNALS = "HUP INT QUIT USR1 USR2 ALRM"

# The command runs in the foreground, since sh makes a background one ignore SIGINT. So the wrapper cannot pass SIGTERM
# on, and the hook does. Until the command has ended, no variable is set that could be one of the job's.
_BEFORE_WORK = f"""\
exec 2>/dev/null; trap : {_GROUP_SIGNALS}; trap jobtracker_stop=1 TERM
{_NOTE}note start
(IFS=:; set -f; case $1 in */*) PATH=:;; esac; for d in $PATH; do f=${{d:+$d/}}$1; [ -f "$f" -a -x "$f" ] && exit
done; note "not-found $1" >"$JOBTRACKER_RESULT"; false) || {{ note end; exit 128; }}
"""
# Its two streams become one, as a local job's do. The runtime would not keep their order.
_WORK = """[ "$jobtracker_stop" ] && exit 143; (exec "$@" 2>&1); code=$?; PATH=/usr/bin:/bin:$PATH\n"""
# What the command has left running gets SIGTERM once, and its grace. A long result goes into the log. The pause after
# 10 kB of output lets the runtime copy it all: containerd 1.6 drops what it has not read when the container ends.
_AFTER_WORK = f"""\
{_SCAN}[ "$jobtracker_stop" ] || note exited; scan; [ "$jobtracker_stop" ] || {{ kill $work; kill -CONT $still; }}
while [ "$work" -a $((tenths-=1)) -ge 0 ] && sleep 0.1; do scan; done
r=; [ -s "$JOBTRACKER_RESULT" ] && r=$(head -c {MAX_RESULT_BYTES + 1} "$JOBTRACKER_RESULT" | tr '\\n' ' ')
[ ${{#r}} -gt {_SHORT_RESULT} ] && note "result $r"
note end; {{ read x; read x n; }} <$$/io && [ $n -gt 10000 ] && sleep 1; exit $code
"""
# The runtime holds an unfinished line back, such as a progress bar. A note ends the line.
_TICKS = f"(trap '' {_GROUP_SIGNALS}; PATH=/usr/bin:/bin:$PATH; while sleep %d; do note tick; done) &\n"
# Writes a note to the stdout and stderr of each process that the runtime started. It skips a pipe that another of the
# job's processes reads, since that is not the log.
_FLUSH = f"""\
{_NOTE}{_SCAN}scan 2>/dev/null; for p in $roots; do for f in $p/fd/1 $p/fd/2; do
for q in $roots $work; do [ $q/fd/0 -ef $f ] && continue 2; done
[ -p $f ] && note tick >$f && echo flushed; done; done
"""
FLUSH = [_SH, "-c", _FLUSH]


class Injection(NamedTuple):
    """What the tracker adds to a role's pods."""

    # The shell that runs the stop hook and the wrapper. None if the pod gets neither.
    shell: str | None = None
    wrapped: bool = False
    # The image from which an init container copies that shell, if the job's own image has none.
    tools_image: str | None = None
    # The container's command must stay process 1: it may be an init, or the job has asked for that.
    needs_pid_1: bool = False


def plan_injection(spec: Spec, role: Role, pod: Json, tools_image: str | None, *, no_shell: bool) -> Injection:
    """As much as can be added without changing how the job runs. `no_shell`: its image is known to have none."""
    main = container_named(pod, role.container)
    command = main.get("command")
    if spec.is_native_job or (command and command[0] in _INITS):
        return Injection(needs_pid_1=True)
    needs_pid_1 = not command or pod.get("shareProcessNamespace") is False
    if (main.get("lifecycle") or {}).get("preStop") or _may_escape_signals(main) or (no_shell and not tools_image):
        return Injection(needs_pid_1=needs_pid_1)
    wrapped = not needs_pid_1 and (_is_shell(main) or (_keeps_variables(main) and _has_one_image(spec)))
    if no_shell and wrapped:
        return Injection(f"{_TOOLS}/sh", wrapped, tools_image)
    # If the command is a shell, that can run the wrapper too. bash does so only where sh would drop some of the job's
    # variables, since it would read $BASH_ENV twice.
    own_shell = (
        wrapped and _is_shell(main) and (main["command"][0].rpartition("/")[2] == "sh" or not _keeps_variables(main))
    )
    return Injection(main["command"][0] if own_shell else _SH, wrapped, needs_pid_1=needs_pid_1)


def _may_escape_signals(container: Json) -> bool:
    """Whether it may change its user while lacking CAP_KILL. Then only the kubelet could signal it."""
    capabilities = (container.get("securityContext") or {}).get("capabilities")
    if not isinstance(capabilities, dict):
        return False
    added, dropped = ({str(name).upper() for name in capabilities.get(key) or ()} for key in ("add", "drop"))
    return "KILL" not in added and ("KILL" in dropped or ("ALL" in dropped and "SETUID" in added))


def _is_shell(container: Json) -> bool:
    return container["command"][0].rpartition("/")[2] in _SHELLS


def _keeps_variables(container: Json) -> bool:
    """Whether sh is sure to pass all of the container's variables on unchanged."""
    names = (variable["name"] for variable in container.get("env") or ())
    return not container.get("envFrom") and all(map(_KEPT_BY_SH.fullmatch, names))


def _has_one_image(spec: Spec) -> bool:
    """Pods are started again if their shell is missing, which is only safe if then none of them has run."""
    mains = (container_named(role.template.get("spec", {}), role.container) for role in spec.roles)
    return len({main.get("image") for main in mains}) == 1


def tick_interval(stall: Millis) -> Millis:
    """How often the wrapper of a job with this stall limit prints the note `tick`."""
    return min(max(stall // 4 // SECOND * SECOND, SECOND), MINUTE)


def inject(spec: Spec, role: Role, pod: Json, injection: Injection) -> Json:
    """The pod with the stop hook and the wrapper, if it is to have them."""
    if not injection.needs_pid_1 and not pod.get("hostPID"):
        # As process 1, a program with no handler would ignore SIGTERM.
        pod = {"shareProcessNamespace": True} | pod
    if injection.shell is None:
        return pod
    main = container_named(pod, role.container)
    # The kubelet itself signals the container's first process. The wrapper must hear of it before its command does.
    targets = "$roots $work" if injection.wrapped else "$work"
    hook = f"exec 2>/dev/null\n{_SCAN}scan; kill {targets}; kill -CONT $still; :"
    changes: Json = {
        "name": role.container,
        "lifecycle": {"preStop": {"exec": {"command": [injection.shell, "-c", hook]}}},
    }
    if injection.wrapped:
        changes["command"] = [
            injection.shell,
            "-c",
            literal(_script(spec, injection)),
            _WRAPPER_NAME,
            *main["command"],
        ]
        pod = _with_shell_init_container(pod, main, injection)
    return merge(pod, {"containers": [changes]})


def _script(spec: Spec, injection: Injection) -> str:
    ticks = _TICKS % (tick_interval(spec.stall) // SECOND) if spec.stall else ""
    path = f"PATH=$PATH:{_TOOLS}\n" if injection.tools_image else ""
    return f"{path}{_BEFORE_WORK}{ticks}{_WORK}tenths={spec.grace // 100}\n{_AFTER_WORK}"


def _with_shell_init_container(pod: Json, main: Json, injection: Injection) -> Json:
    """Provide a shell, or find out that there is none before any other container has done its work."""
    first = present(**{key: main.get(key) for key in ("securityContext", "resources")})
    if injection.tools_image:
        volume = {"name": f"{_PREFIX}tools"}
        mounts = [volume | {"mountPath": _TOOLS}]
        install = f"cp /bin/busybox {_TOOLS}/ && {_TOOLS}/busybox --install -s {_TOOLS}"
        first |= {"image": injection.tools_image, "command": ["sh", "-c", install], "volumeMounts": mounts}
        context = (pod.get("securityContext") or {}) | first.get("securityContext", {})
        if context.get("runAsNonRoot") and "runAsUser" not in context:
            # The job's image may name a user, but busybox's is root.
            first = merge({"securityContext": {"runAsUser": _NOBODY}}, first)
        mounted = {"name": main["name"], "volumeMounts": [mounts[0] | {"readOnly": True}]}
        pod = merge(pod, {"volumes": [volume | {"emptyDir": {}}], "containers": [mounted]})
    elif len(pod["containers"]) > 1 or not all(is_trackers(one["name"]) for one in pod.get("initContainers") or ()):
        first |= present(image=main["image"], imagePullPolicy=main.get("imagePullPolicy"))
        first |= {"command": [injection.shell, "-c", ":"]}
    else:
        return pod
    return pod | {"initContainers": [{"name": _SHELL_CHECK} | first, *(pod.get("initContainers") or ())]}


def is_trackers(container: str) -> bool:
    """Whether the tracker added this container, which is then no part of the job's work."""
    return container.startswith(_PREFIX)


def wrapper_shell(raw: Json, container: str) -> str | None:
    """The shell that runs the wrapper of a pod's container, if it has one."""
    command = container_named(raw["spec"], container).get("command") or []
    return str(command[0]) if len(command) > 4 and command[1] == "-c" and command[3] == _WRAPPER_NAME else None


def lacks_shell(raw: Json, container: str, statuses: list[Json]) -> bool:
    """Whether the container could not start because its image has no shell for the wrapper.

    containerd ends such a container with a start error, and CRI-O keeps it waiting. Both name the missing program.
    """
    for status in statuses:
        state = status.get("state", {})
        failure = state.get("terminated") or state.get("waiting") or {}
        if status["name"] in (container, _SHELL_CHECK) and failure.get("reason") in _START_FAILURES:
            shell = wrapper_shell(raw, container)
            if shell and not shell.startswith(_TOOLS):
                return bool(re.search(rf"""["`']{re.escape(shell)}["`']""", failure.get("message", "")))
    return False
