"""Jobs and CronJobs. A Job keeps its own meaning: Kubernetes replaces its pods and decides its outcome."""

import re

from jobtracker.domain.errors import UserError, quote
from jobtracker.domain.merge import merge, present
from jobtracker.domain.spec import MAIN
from jobtracker.formats.manifests.reading import Fields, Import, read_metadata, read_template, role_from
from jobtracker.formats.pods import refuse_near_misses

_JOB_FIELDS = (
    "activeDeadlineSeconds backoffLimit backoffLimitPerIndex completionMode completions maxFailedIndexes parallelism "
    "podFailurePolicy podReplacementPolicy successPolicy suspend template ttlSecondsAfterFinished"
).split()
_OVERLAP = {"Allow": "allow", "Forbid": "skip", "Replace": "replace"}


def read_job(spec: Fields, result: Import) -> None:
    if result.job_name and not re.fullmatch("[a-z0-9][-a-z0-9.]{0,62}", result.job_name):
        raise UserError("metadata.name is not a Job's name. Use up to 63 lower-case letters, digits and '-'.")
    refuse_near_misses(spec.rest, _JOB_FIELDS)
    result.read_lifetime(spec)
    template = read_template(spec.section("template", required=True))
    if template["spec"].get("restartPolicy") not in ("Never", "OnFailure"):
        template["spec"]["restartPolicy"] = "Never"
        result.notes.append("restartPolicy becomes Never, as a Job allows only that and OnFailure")
    # The output of `kubectl get -o yaml` has a selector, which fits only the Job that it came from.
    spec.skip("selector")
    if spec.take("manualSelector", bool):
        result.notes.append("not honoured: spec.manualSelector; Kubernetes makes the selector")
    if spec.take("managedBy", str) not in (None, "kubernetes.io/job-controller"):
        result.notes.append("not honoured: spec.managedBy; the Job runs in this cluster")
    result.job_spec = dict(spec.rest)
    parallelism = spec.count("parallelism", 1, 100_000)
    completions = spec.count("completions", parallelism, 2**31)
    at_once = min(parallelism, completions)
    if not at_once:
        raise UserError("spec.parallelism or spec.completions is 0, so nothing would run. Raise it, or use --hold.")
    if completions > 1:
        result.notes.append("after `jobtracker suspend`, every completion runs again; kubectl's suspend keeps them")
    spec.skip(*result.job_spec)
    result.roles = [role_from(MAIN, at_once, template)]


def read_cron_job(spec: Fields, result: Import) -> None:
    """Its timing goes into `result.schedule`, and its job template is read as a Job."""
    policy = spec.take("concurrencyPolicy", str) or "Allow"
    if policy not in _OVERLAP:
        raise UserError(f"spec.concurrencyPolicy is {quote(policy)}. Use one of: {', '.join(_OVERLAP)}.")
    deadline = spec.take("startingDeadlineSeconds", int)
    # Before `timeZone` existed, the zone was a prefix of the cron line.
    line = (spec.take("schedule", str) or "").strip()
    zoned = re.fullmatch(r"(?:CRON_)?TZ=(\S+) +(.*)", line)
    result.schedule = present(
        name=result.keys.get("name"),
        cron=zoned[2] if zoned else line,
        tz=spec.take("timeZone", str) or (zoned and zoned[1]),
        overlap=_OVERLAP[policy],
        missed_within=None if deadline is None else f"{deadline}s",
        paused=spec.take("suspend", bool),
    )
    for key in ("successfulJobsHistoryLimit", "failedJobsHistoryLimit"):
        if spec.take(key, int) is not None:
            result.notes.append(f"{key} has no effect: history keeps every job, and `keep` says how long pods stay")
    job = spec.section("jobTemplate", required=True)
    metadata = job.section("metadata")
    metadata.skip("name")
    result.keys["metadata"] = merge(result.keys.get("metadata", {}), read_metadata(metadata))
    result.job_name = result.job_name and f"{result.job_name.rstrip('-')}-"
    read_job(job.section("spec", required=True), result)
