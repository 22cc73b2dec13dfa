"""TrainJobs. The runtime is one in the same file, or the profile of that name."""

from collections.abc import Mapping
from dataclasses import replace

from jobtracker.domain.errors import UserError, quote
from jobtracker.domain.merge import merge, present
from jobtracker.domain.spec import MAIN, Json
from jobtracker.formats.manifests.kubeflow import read_mpi_options, set_processes, with_variables
from jobtracker.formats.manifests.reading import Fields, Import, read_metadata, read_template, role_from
from jobtracker.formats.pods import check_pod

_NODE, _LAUNCHER = "node", "launcher"
_BARE: Json = {"metadata": {}, "spec": {"containers": [{"name": _NODE}]}}


def read_train_job(spec: Fields, result: Import, runtimes: list[Json], profiles: Mapping[str, Json]) -> None:
    if spec.rest.get("initializer"):
        raise UserError(
            "spec.initializer needs Kubeflow's own download steps, which the tracker does not run. "
            "Fetch the data in a job of its own, and make this one depend on it."
        )
    result.read_lifetime(spec)
    spec.skip("managedBy")
    result.keys["metadata"] = merge(result.keys.get("metadata", {}), read_metadata(spec))
    templates, nodes, processes = _read_runtime(spec.section("runtimeRef", required=True), result, runtimes, profiles)
    _patch(spec, templates, result)

    trainer = spec.section("trainer")
    nodes = trainer.count("numNodes", nodes) or 1
    variables = set_processes(trainer.take("numProcPerNode", object) or processes, result)
    shared = present(
        image=trainer.take("image", str),
        env=trainer.take("env", list),
        resources=trainer.take("resourcesPerNode", dict),
    )
    work = present(command=trainer.take("command", list), args=trainer.take("args", list))

    def role_for(job: str, name: str, count: int, fields: Json, decides: bool = True) -> None:
        role = role_from(name, count, templates.get(job, templates[_NODE]), _NODE, decides=decides)
        patch = check_pod({"containers": [{"name": role.container} | fields]})
        result.roles.append(with_variables(replace(role, template=merge(role.template, {"spec": patch})), variables))

    if result.keys.get("launcher") != "mpi":
        role_for(_NODE, MAIN, nodes, shared | work)
        return
    role_for(_LAUNCHER, _LAUNCHER, 1, shared | work)
    if nodes > 1:
        role_for(_NODE, "worker", nodes - 1, shared, decides=False)


def _read_runtime(
    reference: Fields, result: Import, runtimes: list[Json], profiles: Mapping[str, Json]
) -> tuple[dict[str, Json], int, object]:
    """The pod templates by the name of their replicated job, the number of nodes, and the processes on each."""
    name = reference.take("name", str) or ""
    reference.skip("apiGroup", "kind")
    for source in runtimes:
        runtime = Fields(source, f"{source['kind']}.")
        if runtime.section("metadata").take("name", str) == name:
            spec = runtime.section("spec", required=True)
            found = _read_runtime_spec(spec, result)
            result.notes += [f"not honoured: {', '.join(unread)}" for unread in [spec.unread()] if unread]
            return found
    if name not in profiles:
        raise UserError(
            f"its runtime {quote(name)} is unknown. Put that TrainingRuntime in the same file, "
            f"or add [profile.{name[:60]}] to the config with its image and launcher."
        )
    result.keys |= {"profile": name, "launcher": profiles[name].get("launcher", "torch")}
    return {_NODE: _BARE}, profiles[name].get("nodes", 1), None


def _read_runtime_spec(spec: Fields, result: Import) -> tuple[dict[str, Json], int, object]:
    policy = spec.section("mlPolicy")
    nodes = policy.count("numNodes", 1)
    frameworks = list(policy.rest)
    if set(frameworks) - {"torch", "mpi"}:
        raise UserError(f"its runtime uses {', '.join(frameworks)}. The launchers here are torch and mpi; use one.")
    framework = policy.section("mpi" if "mpi" in frameworks else "torch")
    if "mpi" in frameworks:
        read_mpi_options(framework, result)
        if framework.take("runLauncherAsNode", bool) is False:
            result.notes.append("not honoured: runLauncherAsNode: false; the launcher is one of the nodes")
    elif frameworks:
        result.keys["launcher"] = "torch"
    templates = _read_jobs(spec.section("template", required=True), result)
    if _NODE not in templates or not all(template["spec"].get("containers") for template in templates.values()):
        raise UserError("its runtime has no replicated job called `node` with a container. Add one.")
    return templates, nodes, framework.take("numProcPerNode", object)


def _read_jobs(job_set: Fields, result: Import) -> dict[str, Json]:
    result.keys["metadata"] = merge(read_metadata(job_set.section("metadata")), result.keys["metadata"])
    templates = {}
    for replicated in job_set.section("spec").sections("replicatedJobs"):
        name = replicated.take("name", str) or ""
        if name not in (_NODE, _LAUNCHER):
            raise UserError(f"its runtime has the step {quote(name)}. Run that as a job of its own, with a dependency.")
        job = replicated.section("template")
        job.skip("metadata")
        templates[name] = read_template(job.section("spec").section("template"), partial=True)
    return templates


def _patch(spec: Fields, templates: dict[str, Json], result: Import) -> None:
    patches: list[tuple[str, Json]] = []
    for patch in spec.sections("runtimePatches"):
        patch.skip("manager", "time")
        patches += _read_jobs(patch.section("trainingRuntimeSpec").section("template"), result).items()
    for override in spec.sections("podTemplateOverrides"):
        targets = [target.take("name", str) or "" for target in override.sections("targetJobs")]
        template = read_template(override, partial=True)
        patches += [(target, template) for target in targets]
    for name, template in patches:
        if name not in (_NODE, _LAUNCHER):
            raise UserError(f"it patches the step {quote(name)}, which is not run. Remove that patch.")
        templates[name] = merge(templates.get(name, templates[_NODE]), template)
