"""What an attempt's runs have used: as on record once it is over, and until then as its meters stand."""

from collections.abc import Iterator

from jobtracker.domain.json import Json
from jobtracker.domain.usage.totals import RunUsage
from jobtracker.files import meters
from jobtracker.files.archive import Log
from jobtracker.files.home import Home


def logs_of_runs(home: Home, key: str, attempt: int, detail: Json) -> Iterator[tuple[Json, Json, Log]]:
    """Each run that is measured: its pod and itself as in the attempt's `detail`, and the log that its meter is by."""
    for pod in detail["pods"]:
        for run in pod.get("containers", ()):
            if (name := run.get("name", "main")) == pod.get("main", "main") and run.get("started_at"):
                yield pod, run, Log(home, key, attempt, pod["name"], name, run.get("run", 0))


def runs_so_far(home: Home, key: str, attempt: int, detail: Json) -> list[RunUsage]:
    """For an attempt whose `detail` has no `usage` yet. They lack their requests."""
    runs = []
    for pod, _, log in logs_of_runs(home, key, attempt, detail):
        own, reading = RunUsage(rank=pod.get("rank", 0), node=pod.get("node", "")), meters.read(log)
        runs.append(RunUsage(**own, **(reading["totals"] if reading else {})))
    return runs
