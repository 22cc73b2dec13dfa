"""What a program says about its own work, and how that changes the outcome."""

import json
from dataclasses import replace

from jobtracker.domain.facts import LogReport, Outcome, Result
from jobtracker.domain.limits import MAX_DEPTH, MAX_RESULT_BYTES, depth_of
from jobtracker.domain.spec import Spec
from jobtracker.domain.states import Reason, State


def read_result(spec: Spec, logs: LogReport, failed_statuses: frozenset[str]) -> Result | None:
    """From the result file, or else from the log's last line if the job asks for that. None if there is neither."""
    if logs.result_cut:
        return Result(problem=f"no result: {logs.result_cut}", cut=True)
    if logs.result_file.strip():
        source, text = "the result file", logs.result_file
    elif spec.result and logs.end_cut:
        return Result(problem="no result: the end of the log is missing", cut=True)
    elif spec.result:
        source, text = "the log's last line", logs.last_line
    else:
        return None
    if not text.strip():
        return Result(problem="no result: the log is empty")
    if len(text) > MAX_RESULT_BYTES:
        return Result(problem=f"no result: {source} is longer than {MAX_RESULT_BYTES // 1024} KiB", cut=True)
    try:
        # Python's json.dumps writes NaN, which is not JSON and which no receiver could read.
        value = json.loads(text.decode("utf-8-sig", "replace"), parse_constant=lambda _: None)
        value = json.loads(json.dumps(value, ensure_ascii=False, allow_nan=False).encode(errors="replace"))
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, dict) or depth_of(value) > MAX_DEPTH:
        return Result(problem=f"no result: {source} is not a JSON object")
    return Result(value, failed=str(value.get("status")).strip().lower() in failed_statuses)


def amend_outcome(outcome: Outcome, last_words: str | None, result: Result | None) -> Outcome:
    """Let a reported failure turn a success into a failure, and the program's own words replace "exit code N".

    The outcome of work that something else ended, such as a signal, a limit or the cluster, is left as it is.
    """
    succeeded = outcome.state is State.SUCCEEDED
    killed_by_signal = 128 < (outcome.exit_code or 0) < 160
    if not succeeded and (outcome.reason != Reason.EXIT_CODE or killed_by_signal):
        return outcome
    if result and result.value and result.failed:
        message = str(result.value.get("status_message") or f"reported status {result.value['status']}")[:1000]
        return replace(outcome, state=State.FAILED, reason=outcome.reason or Reason.REPORTED, message=message)
    if succeeded and result and result.cut:
        return replace(outcome, state=State.FAILED, reason=Reason.RESULT_UNREADABLE, message=result.problem)
    if succeeded:
        notes = (outcome.message, result.problem if result else None)
        return replace(outcome, message="; ".join(filter(None, notes)) or None)
    return replace(outcome, message=last_words) if last_words else outcome
