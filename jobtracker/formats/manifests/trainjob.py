"""TrainJobs. The runtime is one in the same file, or the profile of that name."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from jobtracker.domain.errors import UserError, quote
from jobtracker.domain.json import Json
from jobtracker.domain.merge import merge, present
from jobtracker.domain.spec import MAIN
from jobtracker.formats.manifests.kubeflow import read_mpi_options, read_worker_command, set_processes, with_variables
from jobtracker.formats.manifests.reading import Fields, Import, read_metadata, read_template, role_from
from jobtracker.formats.manifests.restarts import read_limit, read_restarts
from jobtracker.formats.pods import check_pod

_NODE, _LAUNCHER = "node", "launcher"
_BARE: Json = {"metadata": {}, "spec": {"containers": [{"name": _NODE}]}}
_STEP_LABEL = "trainer.kubeflow.org/trainjob-ancestor-step"


@dataclass
class _Runtime:
    # Pod templates, under `node` and `launcher`.
    templates: dict[str, Json] = field(default_factory=dict)
    # Which of the two each replicated job is, by its own name.
    steps: dict[str, str] = field(default_factory=lambda: {_NODE: _NODE, _LAUNCHER: _LAUNCHER, "worker": _NODE})
    backoff_limits: dict[str, int] = field(default_factory=dict)
    nodes: int = 1
    processes: object = None
    launcher_is_node: bool = True


def read_train_job(spec: Fields, result: Import, runtimes: list[Json], profiles: Mapping[str, Json]) -> None:
    """`runtimes` are those in the same file, and `profiles` the keys of each profile in the config."""
    if spec.rest.get("initializer"):
        raise UserError(
            "spec.initializer needs Kubeflow's own download steps, which the tracker does not run. "
            "Fetch the data in a job of its own, and make this one depend on it."
        )
    result.read_lifetime(spec)
    spec.skip("managedBy")
    result.keys["metadata"] = merge(result.keys.get("metadata", {}), read_metadata(spec))
    runtime = _read_runtime(spec.section("runtimeRef", required=True), result, runtimes, profiles)
    _patch(spec, runtime, result)
    templates, is_mpi = runtime.templates, result.keys.get("launcher") == "mpi"
    policies = {step: template["spec"].pop("restartPolicy", None) for step, template in templates.items()}
    deciding = _LAUNCHER if is_mpi and _LAUNCHER in templates else _NODE
    read_restarts([policies[deciding]], runtime.backoff_limits.get(deciding), result)

    trainer = spec.section("trainer")
    nodes = trainer.count("numNodes", runtime.nodes) or 1
    processes = trainer.take("numProcPerNode", object) or runtime.processes
    # Left to itself, torchrun would count the CPUs of the node, and not those of the pod.
    variables = set_processes(None if processes == "auto" else processes, result)
    shared = present(
        image=trainer.take("image", str),
        env=trainer.take("env", list),
        resources=trainer.take("resourcesPerNode", dict),
    )
    work = present(command=trainer.take("command", list), args=trainer.take("args", list))

    def add_role(job: str, name: str, count: int, fields: Json, **options: bool) -> None:
        role = role_from(name, count, templates.get(job, templates[_NODE]), _NODE, **options)
        patch = check_pod({"containers": [{"name": role.container} | fields]})
        result.roles.append(with_variables(replace(role, template=merge(role.template, {"spec": patch})), variables))

    if not is_mpi:
        add_role(_NODE, MAIN, nodes, shared | work)
        return
    if runtime.launcher_is_node:
        add_role(_LAUNCHER, _LAUNCHER, 1, shared | work)
    else:
        add_role(_LAUNCHER, _LAUNCHER, 1, present(**shared | {"resources": None}) | work, hosts_ranks=False)
    if workers := nodes - 1 if runtime.launcher_is_node else nodes:
        add_role(_NODE, "worker", workers, shared, decides=False)
        read_worker_command(result)


def _read_runtime(reference: Fields, result: Import, runtimes: list[Json], profiles: Mapping[str, Json]) -> _Runtime:
    name = reference.take("name", str) or ""
    reference.skip("apiGroup", "kind")
    for source in runtimes:
        runtime = Fields(source, f"{source['kind']}.")
        if runtime.section("metadata").take("name", str) == name:
            spec = runtime.section("spec", required=True)
            found = _read_runtime_spec(spec, result)
            if unread := spec.unread():
                result.notes.append(f"not honoured: {', '.join(unread)}")
            return found
    if name not in profiles:
        raise UserError(
            f"its runtime {quote(name)} is unknown. Put that TrainingRuntime in the same file, "
            f"or add [profile.{name[:60]}] to the config with its image and launcher."
        )
    result.keys |= {"profile": name, "launcher": profiles[name].get("launcher", "torch")}
    return _Runtime({_NODE: _BARE}, nodes=profiles[name].get("nodes", 1))


def _read_runtime_spec(spec: Fields, result: Import) -> _Runtime:
    policy = spec.section("mlPolicy")
    runtime = _Runtime(nodes=policy.count("numNodes", 1))
    frameworks = list(policy.rest)
    if set(frameworks) - {"torch", "mpi"}:
        raise UserError(f"its runtime uses {', '.join(frameworks)}. The launchers here are torch and mpi; use one.")
    framework = policy.section("mpi" if "mpi" in frameworks else "torch")
    runtime.processes = framework.take("numProcPerNode", object)
    runtime.templates = templates = _read_jobs(spec.section("template", required=True), runtime, result)
    if _NODE not in templates or not all(template["spec"].get("containers") for template in templates.values()):
        raise UserError("its runtime has no replicated job called `node` with a container. Add one.")
    if "mpi" in frameworks:
        read_mpi_options(framework, result)
        runtime.launcher_is_node = framework.take("runLauncherAsNode", bool) or _LAUNCHER not in templates
        if _LAUNCHER not in templates:
            result.notes.append("its runtime has no launcher, so the first node is the launcher")
        # 1 is Kubeflow's default, which it takes to mean one process for each GPU.
        if runtime.processes == 1:
            runtime.processes = None
    elif _LAUNCHER in templates:
        raise UserError("its runtime has a launcher, which only MPI uses. Add mlPolicy.mpi, or remove that step.")
    elif frameworks:
        result.keys["launcher"] = "torch"
    return runtime


def _read_jobs(job_set: Fields, runtime: _Runtime, result: Import) -> dict[str, Json]:
    result.keys["metadata"] = merge(read_metadata(job_set.section("metadata")), result.keys["metadata"])
    templates = {}
    for replicated in job_set.section("spec").sections("replicatedJobs"):
        name, job = replicated.take("name", str) or "", replicated.section("template")
        if read_metadata(Fields(job.take("metadata", dict) or {}, "")).get("labels", {}).get(_STEP_LABEL) == "trainer":
            runtime.steps.setdefault(name, _NODE)
        step = runtime.steps.get(name)
        if step is None or step in templates:
            raise UserError(f"its runtime has the step {quote(name)}. Run that as a job of its own, with a dependency.")
        job_spec = job.section("spec")
        templates[step] = read_template(job_spec.section("template"), partial=True)
        if (limit := read_limit(job_spec)) is not None:
            runtime.backoff_limits[step] = limit
    return templates


def _patch(spec: Fields, runtime: _Runtime, result: Import) -> None:
    patches: list[tuple[str, Json]] = []
    for patch in spec.sections("runtimePatches"):
        patch.skip("manager", "time")
        patches += _read_jobs(patch.section("trainingRuntimeSpec").section("template"), runtime, result).items()
    for override in spec.sections("podTemplateOverrides"):
        targets = [target.take("name", str) or "" for target in override.sections("targetJobs")]
        template = read_template(override, partial=True)
        patches += [(target, template) for target in targets]
    for name, template in patches:
        if (step := runtime.steps.get(name)) is None:
            raise UserError(f"it patches the step {quote(name)}, which is not run. Remove that patch.")
        runtime.templates[step] = merge(runtime.templates.get(step, runtime.templates[_NODE]), template)
