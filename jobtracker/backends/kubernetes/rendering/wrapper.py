"""What the tracker adds to a pod, so that the scripts of `scripts.py` run in it. The image's own shell runs them.

- The *wrapper* is the container's command. It starts the job's command, and outlives it.
- The *stop hook* is the container's preStop. It signals all of the container's processes.
- An init container waits until the job's code has been sent, if it has any.
"""

import posixpath
import re
from typing import NamedTuple

from jobtracker.backends.kubernetes.rendering import scripts
from jobtracker.backends.kubernetes.rendering.scripts import NOTE, SH, TOOLS
from jobtracker.domain.job import Job
from jobtracker.domain.json import Json
from jobtracker.domain.merge import merge, present
from jobtracker.domain.podspec import CODE, CODE_CONTAINER, WORK_PATH, container_named, literal
from jobtracker.domain.policy import PodSettings
from jobtracker.domain.spec import Role, Spec
from jobtracker.domain.units import SECOND

# The names of the tracker's own init containers and volumes begin with this.
_PREFIX = "jobtracker-"
# The termination message of a wrapper that found no such command begins with this.
NOT_FOUND = f"{NOTE.decode()}not-found "

_NOBODY = 65534
_WORK_MOUNT = {"name": f"{_PREFIX}work", "mountPath": WORK_PATH}
# The last pause lets the exec that has put the code there give its answer.
_AWAIT_CODE = f"trap 'exit 143' TERM; until [ -e {WORK_PATH}/{CODE} ]; do sleep 0.1; done; sleep 0.1"
_WRAPPER_NAME, _SHELL_CHECK = "jobtracker", f"{_PREFIX}shell"
_SHELLS = ("sh", "ash", "bash", "dash")
# s6-overlay's init, which must be process 1.
_INITS = ("/init",)
# A shell drops the variables whose names it cannot hold, and sets these anew.
_KEPT_BY_SH = re.compile(r"(?!(IFS|LINENO|OPTIND|PPID|PS[124]|RANDOM|SECONDS|SHELLOPTS)$)[A-Za-z_][A-Za-z0-9_]*")
_START_FAILURES = ("StartError", "ContainerCannotRun", "CreateContainerError", "RunContainerError")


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
        return Injection(f"{TOOLS}/sh", wrapped, tools_image)
    # If the command is a shell, that can run the wrapper too. bash does so only where sh would drop some of the job's
    # variables, since it would read $BASH_ENV twice.
    own_shell = (
        wrapped and _is_shell(main) and (main["command"][0].rpartition("/")[2] == "sh" or not _keeps_variables(main))
    )
    return Injection(main["command"][0] if own_shell else SH, wrapped, needs_pid_1=needs_pid_1)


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


def is_wrapped(spec: Spec) -> bool:
    """Whether the job's own pods get the wrapper, if their image has a shell."""
    roles = (role for role in spec.roles if role.decides)
    return all(plan_injection(spec, role, spec.pod_of(role), None, no_shell=False).wrapped for role in roles)


def inject(job: Job, role: Role, pod: Json, injection: Injection, settings: PodSettings) -> Json:
    """The pod with the stop hook, the wrapper and the place for its code, if it is to have them."""
    spec, main = job.spec, container_named(pod, role.container)
    if not injection.needs_pid_1 and not pod.get("hostPID"):
        # As process 1, a program with no handler would ignore SIGTERM.
        pod = {"shareProcessNamespace": True} | pod
    # Running time begins with the job's first init container, and so must the time that its deadline counts from.
    own_inits = [one for one in pod.get("initContainers") or () if not is_trackers(one["name"])]
    notes_start = injection.wrapped and bool(job.time_limit and own_inits)
    if spec.code or notes_start or (injection.wrapped and (spec.collect or spec.attached)):
        mounted = {"name": role.container, "volumeMounts": [_WORK_MOUNT]}
        pod = merge(pod, {"volumes": [{"name": _WORK_MOUNT["name"], "emptyDir": {}}], "containers": [mounted]})
    changes: Json = {"name": role.container}
    if injection.shell:
        hook = scripts.stop_hook(spec, wrapped=injection.wrapped)
        changes["lifecycle"] = {"preStop": {"exec": {"command": [injection.shell, "-c", hook]}}}
    if injection.wrapped:
        with_tools = injection.tools_image is not None
        script = scripts.wrapper_script(spec, role, job.time_limit, settings, with_tools=with_tools)
        changes["command"] = [injection.shell, "-c", literal(script), _WRAPPER_NAME, *main["command"]]
        pod = _with_shell_init_container(pod, main, injection, notes_start=notes_start)
        if spec.collect:
            pod = pod | {"terminationGracePeriodSeconds": -(-(spec.grace + settings.files_patience) // SECOND)}
    if spec.code:
        changes["workingDir"] = posixpath.normpath(f"{WORK_PATH}/{CODE}/{spec.workdir or ''}")
        # Every one of the job's own containers comes after it, so none runs on half of the code.
        waiting = {"command": ["sh", "-c", literal(_AWAIT_CODE)], "volumeMounts": [_WORK_MOUNT]}
        pod = _with_first(pod, {"name": CODE_CONTAINER} | _like_main(pod, main, settings.tools_image) | waiting)
    return merge(pod, {"containers": [changes]})


def _with_shell_init_container(pod: Json, main: Json, injection: Injection, *, notes_start: bool) -> Json:
    """Provide a shell, or find out that there is none before any other container has done its work."""
    last_step, mounts = (literal(scripts.NOTE_START), [_WORK_MOUNT]) if notes_start else (":", [])
    if injection.tools_image:
        volume = {"name": f"{_PREFIX}tools"}
        mounts = [volume | {"mountPath": TOOLS}, *mounts]
        install = f"cp /bin/busybox {TOOLS}/ && {TOOLS}/busybox --install -s {TOOLS}"
        command = ["sh", "-c", f"{install} && {{ {last_step}; }}" if notes_start else install]
        mounted = {"name": main["name"], "volumeMounts": [mounts[0] | {"readOnly": True}]}
        pod = merge(pod, {"volumes": [volume | {"emptyDir": {}}], "containers": [mounted]})
    elif len(pod["containers"]) > 1 or not all(is_trackers(one["name"]) for one in pod.get("initContainers") or ()):
        command = [str(injection.shell), "-c", last_step]
    else:
        return pod
    own = present(command=command, volumeMounts=mounts)
    return _with_first(pod, {"name": _SHELL_CHECK} | _like_main(pod, main, injection.tools_image) | own)


def _like_main(pod: Json, main: Json, tools_image: str | None) -> Json:
    """The fields of an init container that is allowed wherever the main one is, and needs no more."""
    fields = present(**{key: main.get(key) for key in ("securityContext", "resources")})
    if not tools_image:
        return fields | present(image=main["image"], imagePullPolicy=main.get("imagePullPolicy"))
    context = (pod.get("securityContext") or {}) | fields.get("securityContext", {})
    if context.get("runAsNonRoot") and "runAsUser" not in context:
        # The job's image may name a user, but busybox's is root.
        fields = merge({"securityContext": {"runAsUser": _NOBODY}}, fields)
    return fields | {"image": tools_image}


def _with_first(pod: Json, init_container: Json) -> Json:
    return pod | {"initContainers": [init_container, *(pod.get("initContainers") or ())]}


def is_trackers(container: str) -> bool:
    """Whether the tracker added this container, which is then no part of the job's work."""
    return container.startswith(_PREFIX)


def wrapper_shell(raw: Json, container: str) -> str | None:
    """The shell that runs the wrapper of a pod's container, if it has one."""
    command = container_named(raw["spec"], container).get("command") or []
    return str(command[0]) if len(command) > 4 and command[1] == "-c" and command[3] == _WRAPPER_NAME else None


def takes_samples(raw: Json, container: str) -> bool:
    """Whether a pod's container has a wrapper that reports what it uses."""
    command = container_named(raw["spec"], container).get("command") or []
    return wrapper_shell(raw, container) is not None and scripts.STOP_SAMPLER in command[2]


def with_commands_exit(raw: Json, container: str) -> Json:
    """The pod, with the command's own exit code where the wrapper has put `STOPPED_WITH_0` in its place."""
    for place, status in enumerate(found := raw.get("status", {}).get("containerStatuses") or ()):
        ended = status.get("state", {}).get("terminated") or {}
        is_marked = status["name"] == container and ended.get("exitCode") == scripts.STOPPED_WITH_0
        # An earlier release's wrapper passes that code on as any other.
        if is_marked and f"code={scripts.STOPPED_WITH_0};" in str(container_named(raw["spec"], container)):
            own = status | {"state": {"terminated": ended | {"exitCode": 0}}}
            return raw | {"status": raw["status"] | {"containerStatuses": [*found[:place], own, *found[place + 1 :]]}}
    return raw


def lacks_shell(raw: Json, container: str, statuses: list[Json]) -> bool:
    """Whether the container could not start because its image has no shell for the wrapper.

    containerd ends such a container with a start error, and CRI-O keeps it waiting. Both name the missing program.
    """
    for status in statuses:
        state = status.get("state", {})
        failure = state.get("terminated") or state.get("waiting") or {}
        if status["name"] in (container, _SHELL_CHECK) and failure.get("reason") in _START_FAILURES:
            shell = wrapper_shell(raw, container)
            if shell and not shell.startswith(TOOLS):
                return bool(re.search(rf"""["`']{re.escape(shell)}["`']""", failure.get("message", "")))
    return False
