"""What an attempt's runs have used: as on record once it is over, and until then as its meters stand."""

from collections.abc import Iterator

from jobtracker.domain.json import Json
from jobtracker.domain.usage.totals import RunUsage
from jobtracker.files import meters
from jobtracker.files.archive import Log
from jobtracker.files.home import Home


def main_runs(detail: Json) -> Iterator[tuple[Json, Json]]:
    """Each run that is measured: its pod and itself, as in the attempt's `detail`."""
    for pod in detail["pods"]:
        for run in pod.get("containers", ()):
            if run.get("name", "main") == pod.get("main", "main") and run.get("started_at"):
                yield pod, run


def logs_of_runs(home: Home, key: str, attempt: int, detail: Json) -> Iterator[tuple[Json, Json, Log]]:
    """The `main_runs`, each with the log that its meter is by."""
    for pod, run in main_runs(detail):
        yield pod, run, Log(home, key, attempt, pod["name"], pod.get("main", "main"), run.get("run", 0))


def runs_so_far(home: Home, key: str, attempt: int, detail: Json) -> list[RunUsage]:
    """For an attempt whose `detail` has no `usage` yet. They lack their requests."""
    runs = []
    for pod, _, log in logs_of_runs(home, key, attempt, detail):
        own, reading = RunUsage(rank=pod.get("rank", 0), node=pod.get("node", "")), meters.read(log)
        runs.append(RunUsage(**own, **(reading["totals"] if reading else {})))
    return runs
