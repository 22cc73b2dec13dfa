"""Why a job stands where it does: what happened, the evidence, and what to do next."""

from __future__ import annotations

from typing import TYPE_CHECKING

from jobtracker.domain.errors import plural
from jobtracker.domain.explanations import EXPLANATIONS, FOR_BATCH_JOBS, describe_exit
from jobtracker.domain.json import Json
from jobtracker.domain.last_words import last_traceback, log_lines
from jobtracker.domain.states import JobId, Reason, State
from jobtracker.domain.units import GIB, SECOND, Millis, approximate_size, format_duration, format_size
from jobtracker.queries.detail import attempts_of, figures_of, summary_of
from jobtracker.queries.events import cancelled_by, suspended_by
from jobtracker.queries.health import reconciler_warning
from jobtracker.queries.logs import key_of, logs_of
from jobtracker.queries.queue_order import QueueOrder
from jobtracker.queries.slurm_specs import submitted
from jobtracker.queries.view import StoreView
from jobtracker.queries.waiting import facts_of_waiting

if TYPE_CHECKING:
    from jobtracker.domain.requests.history import JobSummary, Why
    from jobtracker.domain.requests.usage_figures import Figures

_TAIL_BYTES = 64 * 1024
_LAST_LINES, _TRACEBACK_LINES, _MOST_CONTAINERS = 5, 12, 8
_KILLED = 137
_HEADLINES = {
    State.PENDING: "is waiting",
    State.RUNNING: "is running",
    State.SUSPENDED: "is suspended",
    State.SUCCEEDED: "succeeded",
    State.FAILED: "failed",
    State.TIMEOUT: "timed out",
    State.CANCELLED: "was cancelled",
}
_REMEDIES = {
    State.RUNNING: "`jobtracker logs -f {id}` follows it.",
    State.SUSPENDED: "`jobtracker resume {id}` starts it.",
    State.SUCCEEDED: "Nothing. `{logs}` shows its output.",
}


def explain(view: StoreView, job_id: JobId, now: Millis, *, for_array: bool = False) -> Why:
    """An array is explained by the first of its tasks that is in the array's own state, with a remedy for them all."""
    job = summary_of(view, job_id, now)
    if counts := job.get("task_counts"):
        first_in_state = "SELECT min(task) FROM jobs WHERE number = ? AND state = ?"
        task = view.value(first_in_state, [job_id.number, job["state"]])
        sample = explain(view, JobId(job_id.number, task or 0), now, for_array=True)
        tally = ", ".join(f"{count} {state}" for state, count in counts.items())
        if job["state"] != State.PENDING and State.PENDING in counts:
            waiting = JobId(job_id.number, view.value(first_in_state, [job_id.number, State.PENDING]) or 0)
            sample["evidence"].append(f"`jobtracker why {waiting}` explains the first task that waits")
        return {**sample, "id": job["id"], "summary": f"Array {job_id} has {tally}. {sample['summary']}"}
    state, reason = State(job["state"]), job["reason"]
    explanation = EXPLANATIONS.get(reason or "")
    attempts = attempts_of(view, job_id)
    evidence = [job["message"]] if job["message"] else []
    evidence += _how_it_ran(job, attempts, _its_pods(view, job_id, state, attempts[-1])) if attempts else []
    evidence += facts_of_waiting(view, job_id, now) if state == State.PENDING else []
    job_mem = view.value("SELECT mem FROM jobs WHERE number = ? AND task = ?", job_id)
    evidence += _memory_limits(attempts, job_mem)
    used = figures_of(view, job_id, now, last_only=True) if reason in (Reason.OUT_OF_MEMORY, Reason.IDLE) else None
    evidence += _what_it_used(used, reason) if used else []
    least_mem = job_mem or (-(-(used["mem_peak_bytes"] or 0) // GIB) * GIB if used else None)
    canceller = cancelled_by(view, job_id) if reason == Reason.REQUESTED or not job["ended_at"] else None
    if canceller:
        evidence.append(f"cancelled by {canceller}" + ("" if job["ended_at"] else ", and not yet seen to stop"))
    if not job["ended_at"] and state != State.SUSPENDED and (warning := reconciler_warning(view, now)):
        if reason == Reason.DISK_FULL:
            evidence = [fact for fact in evidence if fact not in warning]
        evidence.append(warning)
    if attempts and view.may_see(job["user"]):
        evidence += [f"not collected: {gap}" for gap in attempts[-1].get("files", {}).get("gaps", ())[:3]]
    has_failed = attempts and attempts[-1].get("state") in (State.FAILED, State.TIMEOUT) and view.may_see(job["user"])
    log = _last_lines_of_log(view, job_id, attempts[-1]) if has_failed else []
    remedy = explanation.remedy if explanation else _REMEDIES.get(state, "See `jobtracker events {id}`.")
    if reason in FOR_BATCH_JOBS and submitted(view, [job_id.number], "batch")[job_id.number].get("batch") is not None:
        remedy = FOR_BATCH_JOBS[reason]
    last = attempts[-1] if attempts else {}
    if state == State.SUSPENDED and last and "state" not in last:
        remedy = "Wait for Kueue, or resume its Job with kubectl. `jobtracker cancel {id}` ends it."
    # The tracker's own holds have a message, and no user but an admin can suspend another's job.
    is_plain_hold = state == State.SUSPENDED and not job["message"] and view.may_see(job["user"])
    if is_plain_hold and (admin := suspended_by(view, job_id)) not in (None, job["user"]):
        evidence.append(f"suspended by {admin}, so only the site's admins may resume it")
    if reason == Reason.UNSCHEDULABLE and job_id in QueueOrder(view, now).offers:
        remedy = "Wait. It has its turn, and starts when running jobs leave it room or a node is added."
    if canceller and not job["ended_at"] and reason in (None, Reason.STARTING):
        remedy = "Wait for it to stop. `jobtracker cancel --force {id}` ends it without waiting."
    if last.get("awaits_node"):
        remedy = "Bring the node back or delete it; if it is gone for good, `jobtracker cancel --force {id}`."
    if for_array:
        remedy = remedy.replace("resume {id}", "resume {array}").replace("rerun {id}", "rerun {array} --failed")
    return {
        "id": job["id"],
        "state": state,
        "reason": reason,
        "summary": f"Job {job_id} {_HEADLINES[state]}"
        + (f" ({reason}): {explanation.meaning}." if explanation else "."),
        "evidence": [fact for fact in dict.fromkeys(evidence) if fact not in map(str.strip, log)],
        "log": log,
        "remedy": remedy.format(
            id=job_id,
            array=job_id.number,
            logs=f"jobtracker logs {job_id}{_rank_option(last)}",
            more_mem=format_size(2 * least_mem) if least_mem else "SIZE",
        ),
    }


def _its_pods(view: StoreView, job_id: JobId, state: State, attempt: Json) -> list[str]:
    """Most jobs fail with their first pod. A manifest's Job goes on to others, and runs on between them."""
    pods = attempt["pods"]
    is_between = state == State.RUNNING and "state" not in attempt and {pod["state"] for pod in pods} == {"ended"}
    if len(pods) < 2 and not is_between:
        return []
    decisive = [_place(pod) for pod in pods if pod["name"] == attempt.get("pod")]
    if submitted(view, [job_id.number], "manifest.job_spec")[job_id.number]["manifest.job_spec"] is None:
        return [f"first to fail: {place}" for place in decisive]
    failures = [(run, pod) for pod in pods for run in pod.get("containers", ()) if run.get("exit_code")]
    facts = [f"the outcome is that of {place}" for place in decisive]
    if failures:
        last, _ = max(failures, key=lambda failure: failure[0].get("ended_at") or 0)
        failed, code = len({pod["name"] for _, pod in failures}), describe_exit(last["exit_code"])
        facts.insert(0, f"{failed:,} of its {plural(len(pods), 'pod')} did not succeed; the last had {code}")
    return facts + ["no pod runs now; Kubernetes decides whether and when it starts another"] * is_between


def _place(pod: Json) -> str:
    return f"rank {pod.get('rank', 0)} on {pod.get('node', 'no node')}"


def _memory_limits(attempts: list[Json], job_mem: int | None) -> list[str]:
    """Those that were hit."""
    facts = []
    for attempt in attempts[-3:]:
        runs = (run for pod in attempt["pods"] for run in pod.get("containers", ()))
        if attempt.get("reason") == Reason.OUT_OF_MEMORY or any(run.get("out_of_memory") for run in runs):
            mem, whose = attempt.get("mem", job_mem), f"attempt {attempt['attempt']}" if len(attempts) > 1 else "it"
            limit = f"its memory limit of {format_size(mem)}" if mem else "a limit of its node or namespace"
            facts.append(f"{whose} hit {limit}")
    return facts


def _what_it_used(used: Figures, reason: str | None) -> list[str]:
    if reason == Reason.OUT_OF_MEMORY:
        peak = used["mem_peak_bytes"]
        return [f"it was measured to hold {approximate_size(peak)}; a last spike may have been missed"] if peak else []
    facts = []
    if used["gpu_percent"] is not None:
        idle = format_duration(round(used["idle_gpu_seconds"] or 0) * SECOND)
        facts.append(f"its GPUs were {used['gpu_percent']:.0f}% busy over the attempt, with {idle} of idle GPU time")
    return facts + ([] if used["cpus_mean"] is None else [f"it kept {used['cpus_mean']:.2f} CPUs busy on average"])


def _rank_option(attempt: Json) -> str:
    """The option of `logs` that shows the pod which decided the outcome."""
    rank = next((pod.get("rank") for pod in attempt.get("pods", ()) if pod["name"] == attempt.get("pod")), None)
    return f" --rank {rank}" if rank else ""


def _how_it_ran(job: JobSummary, attempts: list[Json], of_pods: list[str]) -> list[str]:
    last, facts = attempts[-1], []
    if job["exit_code"] and job["state"] != State.CANCELLED and job["reason"] != Reason.START_ERROR:
        facts.append(describe_exit(job["exit_code"]))
    if job["exit_code"] == _KILLED and job["state"] in (State.TIMEOUT, State.CANCELLED):
        facts.append("it was killed, as it had not ended within its --grace after SIGTERM")
    if "container" in last:
        facts.append(f"it ended in the container {last['container']}")
    facts += of_pods + _containers(last)
    if job["started_at"]:
        where = f" on {', '.join(job['node_names'][:5])}" if job["node_names"] else ""
        span = round(job["elapsed_seconds"] * 1000)
        started = sum(1 for one in attempts if one["started_at"])
        in_all = f", in its {started:,} attempts together" if started > 1 else ""
        facts.append(f"ran for {format_duration(span if span < 1000 else span // 1000 * 1000)}{where}{in_all}")
    earlier = attempts if not job["ended_at"] and "state" in last else attempts[:-1]
    earlier = [one for one in earlier if not one.get("withdrawn")]
    facts += [f"attempt {one['attempt']} ended as {one.get('reason') or one.get('state')}" for one in earlier[-3:]]
    facts += [last["result_problem"]] if "result_problem" in last else []
    facts += [f"a signal did not arrive: {last['signal_problem']}"] if "signal_problem" in last else []
    return facts + [f"gap in the log: {gap}" for gap in last.get("log_gaps", ())[:3]]


def _containers(attempt: Json) -> list[str]:
    facts = []
    if attempt.get("no_shell") and attempt.get("state") != State.SUCCEEDED:
        facts.append("its image has no shell of its own; cluster.tools_image can lend it one")
    for pod in attempt["pods"]:
        runs = {run.get("name", "main"): run for run in pod.get("containers", ())}
        place = f" of rank {pod.get('rank', 0)}" if len(attempt["pods"]) > 1 else ""
        for name, run in runs.items():
            title = f"the {'init ' if run.get('init') else ''}container {name}{place}"
            if run.get("out_of_memory"):
                facts.append(f"a process in {title} was killed for running out of memory")
            elif (
                pod["state"] != "ended"
                and list(runs) != [pod.get("main", "main")]
                and not name.startswith("jobtracker-")
            ):
                code = run.get("exit_code")
                facts.append(f"{title} " + ("still runs" if code is None else f"has ended, with {describe_exit(code)}"))
    return facts[:_MOST_CONTAINERS]


def _last_lines_of_log(view: StoreView, job_id: JobId, attempt: Json) -> list[str]:
    rank = next((pod.get("rank", 0) for pod in attempt["pods"] if pod["name"] == attempt.get("pod")), None)
    logs = list(logs_of(view, key_of(view, job_id), attempt, {"rank": rank or 0}, one_pod_at_a_time=False))
    lines = log_lines(logs[-1][1].tail(_TAIL_BYTES)) if logs else []
    traceback = last_traceback(lines)
    if len(traceback) > _TRACEBACK_LINES:
        return [traceback[0], "  ...", *traceback[2 - _TRACEBACK_LINES :]]
    return traceback or lines[-_LAST_LINES:]
