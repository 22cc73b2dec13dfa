"""`show` and `why`."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from jobtracker.cli import figures
from jobtracker.cli.options import as_json, connected
from jobtracker.cli.output import (
    Column,
    clock_time,
    local_time,
    paint,
    plain,
    print_json,
    print_table,
    with_local_times,
)
from jobtracker.client.connection import Connection
from jobtracker.domain.errors import plural
from jobtracker.domain.states import FINAL_STATES, JobId
from jobtracker.domain.units import approximate_size, format_size
from jobtracker.formats.terminal import printable

if TYPE_CHECKING:
    from jobtracker.domain.requests.history import JobDetail

_ATTEMPTS = (
    Column("attempt", "ATTEMPT", right=True),
    Column("state", "STATE", coloured=True),
    Column("reason", "REASON"),
    Column("exit_code", "EXIT", right=True),
    Column("started_at", "STARTED", local_time, drop_order=1),
    Column("elapsed_seconds", "ELAPSED", clock_time, right=True),
    Column("node_names", "NODES", may_cut=True),
    Column("log", "LOG", drop_order=2),
)
_PODS = (
    Column("rank", "RANK", right=True),
    Column("role", "ROLE"),
    Column("state", "STATE"),
    Column("node", "NODE", may_cut=True),
    Column("host_ip", "HOST IP"),
    Column("gpus", "GPUS", right=True),
    Column("name", "POD", drop_order=1),
)
_SHOWN_ELSEWHERE = ("name", "backend", "account", "labels", "gpus", "manifest", "managed", "redacted")


@click.command()
@click.argument("job_id", metavar="ID")
@as_json
@connected
def show(connection: Connection, job_id: str, as_json: bool) -> None:
    """Show one job in full: its spec, attempts and pods. Only --json shows what looks like a secret."""
    job = connection.history.show_job(JobId.parse(job_id))
    if as_json:
        print_json(job)
        return
    from jobtracker.formats.masking import masked

    # Of a script, only the number of lines is shown.
    script = job["spec"].get("script")
    job = masked(job)
    job["spec"] |= {"script": script} if script else {}
    state = paint(job["state"], job["state"]) + (f" ({printable(job['reason'])})" if job["reason"] else "")
    print(f"{paint('Job ' + job['id'], 'title')}  {printable(job['name'])}  {state}")
    facts = [(label, value) for label, value in _facts(job) if value not in (None, "-", "")]
    width = max(len(label) for label, _ in facts)
    for label, value in facts:
        print(f"  {label:{width}}  {printable(plain(value))}")
    if attempts := job["attempts"]:
        print()
        logs, has_logs = f"jobtracker logs {job['id']} --attempt", "redacted" not in job["spec"]
        print_table(
            [{**one, "log": f"{logs} {one['attempt']}" if one["pods"] and has_logs else None} for one in attempts],
            _ATTEMPTS,
            indent="  ",
        )
        if (pods := attempts[-1]["pods"]) and job["backend"] != "local":
            print()
            print_table(
                [{**pod, "role": f"{pod['role']} (chief)"} if pod["chief"] else pod for pod in pods], _PODS, indent="  "
            )


def _facts(job: JobDetail) -> Iterator[tuple[str, object]]:
    """Labels and their values, in the order in which they are shown. Some values are empty."""
    spec, last = job["spec"], job["attempts"][-1] if job["attempts"] else None
    pods = last["pods"] if last else []
    if redaction := spec.get("redacted"):
        when = local_time(redaction["at"])
        yield "redacted", f"by {redaction['by']} at {when}; its program, messages, result and logs were removed"
    yield "message", _told(job["message"] or "", job["state"])
    for key in ("exit_code", "user", "account", "labels", "backend"):
        yield key.replace("_", " "), plain(job.get(key))
    yield "tasks", ", ".join(f"{count} {state}" for state, count in job.get("task_counts", {}).items())
    yield "submitted", local_time(job["submitted_at"])
    yield "expected start", local_time(job.get("expected_start_at"))
    yield "started", local_time(job["started_at"])
    yield "ended", local_time(job["ended_at"])
    yield "elapsed", job["started_at"] and clock_time(job["elapsed_seconds"])
    # An older daemon does not send the total.
    if requested := job.get("total_gpus", job["gpus"] * job["nodes"]):
        yield "gpus", f"{requested} requested, {last['gpus_allocated'] if last else 0} allocated"
    yield "used", ", ".join(_use(job))
    yield "rerun of", job.get("rerun_of")
    yield "from", "adopted" if spec.get("managed") is False else spec.get("manifest", {}).get("kind")
    # What is left of these in a redacted job is for accounting and reaping.
    left_out = [*_SHOWN_ELSEWHERE, *(("pod", "volumes") if redaction else ())]
    if unlike := _unlike_pods(job):
        left_out += ("cpus", "mem")
    yield from (("pods", line) for line in unlike)
    for key in (key for key in spec if key not in left_out):
        yield key.replace("_", " "), _spec_value(key, spec[key])
    yield from (("digest", run["image_digest"]) for pod in pods[:1] for run in pod["containers"][-1:])
    yield "result", job["result"] and json.dumps(job["result"], ensure_ascii=False)
    runs = (run for pod in pods for run in pod["containers"])
    yield "out of memory", ", ".join(sorted({f"container {run['name']}" for run in runs if run.get("out_of_memory")}))
    yield from (("log gap", gap) for gap in (last["log_gaps"] if last else ()))
    for attempt in job["attempts"]:
        if files := attempt.get("files"):
            kept = f"{plural(files['count'], 'file')}, {approximate_size(files['bytes'])}"
            yield "collected", f"attempt {attempt['attempt']}: {kept}"
            yield from (("not kept", gap) for gap in files["gaps"])
    yield from job.get("links", {}).items()


def _told(message: str, state: str) -> str:
    """That of a job that has ended can be the last words of its program, which stay as they are."""
    return message if state in FINAL_STATES else with_local_times(message)


def _unlike_pods(job: JobDetail) -> list[str]:
    """What whole pods ask for, if a manifest's roles differ in that."""
    alike: dict[str, int] = {}
    for role in job["spec"].get("manifest", {}).get("roles", ()):
        cpus, mem, gpus = (role.get(key) for key in ("cpus", "mem", "gpus"))
        amounts = (cpus and f"cpus {plain(cpus)}", mem and f"mem {format_size(mem)}", gpus and f"gpus {gpus}")
        own = ", ".join(filter(None, amounts)) or "no request"
        alike[own] = alike.get(own, 0) + role.get("count", 1)
    return [f"{count} with {own}" for own, count in alike.items()] if len(alike) > 1 else []


def _use(job: JobDetail) -> Iterator[str]:
    """Against the request, for each pod's main container. An older daemon sends none."""
    if not (used := job.get("usage")):
        return
    if used["cpus_mean"] is not None:
        cpus = used["cpus_requested"]
        yield f"{figures.cpus(used['cpus_mean'])}{f' of {plain(cpus)}' if cpus else ''} CPUs"
    if used["mem_peak_bytes"] is not None:
        asked = used["mem_requested_bytes"]
        yield f"{figures.size(used['mem_peak_bytes'])}{f' of {figures.size(asked)}' if asked else ''} at its peak"
    if used["gpu_percent"] is not None:
        yield f"GPUs {figures.percent(used['gpu_percent'])} busy"


def _spec_value(key: str, value: Any) -> object:
    match key:
        case "command" | "args":
            import shlex

            return shlex.join(value)
        case "env":
            from jobtracker.domain.draft import is_passed_on

            return plain({name: text for name, text in value.items() if not is_passed_on(name)})
        case "volumes":
            return ", ".join(f"{volume['name']} at {volume['mount']}" for volume in value)
        case "code":
            state = {True: ", dirty", False: ", clean", None: ""}[value["dirty"]]
            git = f"git commit {value['commit']}" if value["commit"] else "no git commit"
            return f"{git}{state}; snapshot {value['digest'][:12]}, {approximate_size(value['size'])}"
        case "grid":
            return " ".join(f"{name}={','.join(axis)}" for name, axis in value.items())
        case "script":
            return f"{len(value.splitlines())} lines; --json has the text"
    return json.dumps(value) if key in ("pod", "metadata") else value


@click.command()
@click.argument("job_id", metavar="ID")
@as_json
@connected
def why(connection: Connection, job_id: str, as_json: bool) -> None:
    """Say why a job waits or failed, and what to do next."""
    answer = connection.history.explain_job(JobId.parse(job_id))
    if as_json:
        print_json(answer)
        return
    print(paint(printable(answer["summary"]), answer["state"]))
    for fact in answer["evidence"]:
        print(f"  - {printable(_told(fact, answer['state']))}")
    for line in answer["log"]:
        print(f"  | {printable(line.expandtabs())}")
    print(f"Next: {answer['remedy']}")
