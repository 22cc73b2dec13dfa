"""`usage`."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import click

from jobtracker.cli import figures, plots
from jobtracker.cli.options import as_json, connected
from jobtracker.cli.output import Column, Row, clock_time, paint, plain, print_json, print_table, terminal_width
from jobtracker.client.connection import Connection
from jobtracker.domain.errors import plural
from jobtracker.domain.limits import LARGEST_NUMBER
from jobtracker.domain.states import JobId
from jobtracker.formats.terminal import printable

if TYPE_CHECKING:
    from jobtracker.domain.requests.usage import MeasuredUsage, RoleUsage, Series, UsageQuery

_USUAL_WIDTH, _WIDEST, _NARROWEST_PLOT = 80, 110, 10
_HEIGHT, _MOST_GPUS, _MOST_RUNS = 3, 16, 8
_TOTALS = (
    Column("what", ""),
    Column("used", "USED", right=True),
    Column("requested", "REQUESTED", right=True),
    Column("share", "SHARE", figures.share, right=True),
    Column("more", "", str, drop_order=1),
)
_SPREAD = (
    Column("what", ""),
    *(Column(key, key.upper(), right=True, drop_order=order) for key, order in (("count", 3), ("min", 2))),
    *(Column(key, key.upper(), right=True, drop_order=order) for key, order in (("median", 0), ("p95", 1), ("max", 0))),
    Column("max_id", "MAX IN"),
)
_SPREAD_ROWS: dict[str, tuple[str, Callable[[float], str]]] = {
    "cpus_mean": ("CPUs", figures.cpus),
    "cpu_seconds": ("CPU time", clock_time),
    "mem_peak_bytes": ("Memory", figures.size),
    "gpu_percent": ("GPU", figures.percent),
    "elapsed_seconds": ("Time", clock_time),
}
_LACKS = {"cpu_seconds": "CPU", "mem_peak_bytes": "memory", "gpu_percent": "GPU"}


class _Plot(NamedTuple):
    title: str
    seconds: Sequence[float]
    values: Sequence[float | None]
    top: float
    show: Callable[[float], str]
    join: Callable[[list[float]], float]
    height: int


@click.command()
@click.argument("job_id", metavar="ID")
@click.option("--attempt", type=click.IntRange(1, LARGEST_NUMBER), metavar="N", help="Default: all of them together.")
@click.option("--series", is_flag=True, help="Also give the samples, of the last attempt that ran.")
@as_json
@connected
def usage(connection: Connection, job_id: str, attempt: int | None, series: bool, as_json: bool) -> None:
    """Show what a job or an array has used, and what to ask for next time."""
    query: UsageQuery = {"series": series or not as_json}
    if attempt:
        query["attempt"] = attempt
    job = connection.usage.measured_usage(JobId.parse(job_id), query)
    if as_json:
        print_json(job)
        return
    width = min(terminal_width() or _USUAL_WIDTH, _WIDEST)
    state = paint(job["state"], job["state"]) + (f" ({printable(job['reason'])})" if job["reason"] else "")
    print(f"{paint('Job ' + job['id'], 'title')}  {printable(job['name'])}  {state}{_scope(job, attempt)}\n")
    print_table(list(_totals(job)), _TOTALS, indent="  ")
    if job["spread"]:
        print()
        print_table(list(_spread(job)), _SPREAD, indent="  ")
    if job["series"]:
        print(f"\n  Attempt {job['series'][0]['attempt']}:" if len(job["attempts"]) > 1 else "")
        _print_plots(job, job["series"], width)
    for paragraph in (list(_lacks(job, with_series=series)), list(_advice(job))):
        print(end="\n" if paragraph else "")
        for text in paragraph:
            # Flags stay on one line, to be pasted.
            print(text if text.startswith("Next") else textwrap.fill(printable(text), width, subsequent_indent="    "))
    if series and job["series"]:
        print()
        _print_samples(job["series"])


def _scope(job: MeasuredUsage, attempt: int | None) -> str:
    parts = [plural(job["tasks"], "task")] if job["tasks"] else []
    parts += [f"only attempt {attempt}"] if attempt else []
    parts += [f"{len(job['attempts'])} attempts"] if len(job["attempts"]) > 1 else []
    parts += [f"for each of {job['pods']} pods at a time"] if job["pods"] > 1 else []
    return f"  {', '.join(parts)}" if parts else ""


def _totals(job: MeasuredUsage) -> Iterator[Row]:
    asked = job["requested"]

    def row(what: str, used: str, requested: str, share: float | None, more: str = "") -> Row:
        return {"what": what, "used": used, "requested": requested, "share": share, "more": more}

    roles: list[tuple[str, RoleUsage | MeasuredUsage]] = [(f", {role['name']}", role) for role in job["roles"] or ()]
    for whose, pods in roles or [("", job)]:
        cpus, mem, peak = pods["requested"]["cpus"], pods["requested"]["mem_bytes"], pods["mem_peak_bytes"]
        cpu_time = "" if pods["cpu_seconds"] is None else f"on average; {clock_time(pods['cpu_seconds'])} of CPU time"
        yield row(f"CPUs{whose}", figures.cpus(pods["cpus_mean"]), plain(cpus), pods["cpu_efficiency"], cpu_time)
        share = peak / mem if peak and mem else None
        yield row(f"Memory{whose}", figures.size(peak), figures.size(mem), share, "at its peak" if peak else "")
    if asked["gpus"] or job["gpus"]:
        busy, idle = job["gpu_percent"], job["idle_gpu_seconds"]
        used = figures.cpus(None if busy is None else asked["gpus"] * busy / 100)
        more = "" if idle is None else f"on average; {clock_time(idle)} of idle GPU time"
        yield row("GPUs", used, plain(asked["gpus"]), busy and busy / 100, more)
    for gpu in job["gpus"][:_MOST_GPUS]:
        name = f"{gpu['rank']}.{gpu['index']}" if job["pods"] > 1 else gpu["index"]
        held = "" if gpu["mem_peak_bytes"] is None else f"{figures.size(gpu['mem_peak_bytes'])} of its memory at most"
        yield row(f"  GPU {name}", "", "", gpu["percent"] and gpu["percent"] / 100, held)
    if len(job["gpus"]) > _MOST_GPUS:
        yield row("  ...", "", "", None, f"--json has all {len(job['gpus']):,}")
    # The limit is for each attempt of each task.
    longest, limit = (job["spread"] or {}).get("elapsed_seconds"), asked["time_limit_seconds"]
    ran = longest["max"] if longest else job["elapsed_seconds"] if job["attempts"] else None
    more = "in all; the limit is for each attempt" * (len(job["attempts"]) > 1)
    more = "in the longest task, with any retries" if longest else more
    share = ran / limit if ran is not None and limit and len(job["attempts"]) <= 1 else None
    yield row("Time", clock_time(ran), clock_time(limit), share, more)


def _spread(job: MeasuredUsage) -> Iterator[Row]:
    for key, (what, show) in _SPREAD_ROWS.items():
        if one := (job["spread"] or {}).get(key):
            shown = {"min": one["min"], "median": one["median"], "p95": one["p95"], "max": one["max"]}
            yield {**one, **{name: show(value) for name, value in shown.items()}, "what": what}


def _plots_of(job: MeasuredUsage, runs: list[Series]) -> Iterator[_Plot]:
    """The top is the request, unless more was used. Runs that asked for the same share a scale, with a row each."""
    height = _HEIGHT if len(runs) == 1 else 1
    # A manifest's Job can have one pod at a time, and each has a rank of its own.
    is_one_pod = job["pods"] == 1 and len({run["rank"] for run in runs}) == 1
    ranks = ["" if is_one_pod else f" {run['rank']}" for run in runs]
    cpus: list[Sequence[float | None]] = [run["cpus"] for run in runs]
    mem: list[Sequence[float | None]] = [run["mem_bytes"] for run in runs]
    of_rank = {rank: role["requested"] for role in job["roles"] or () for rank in role["ranks"]}
    requests = [of_rank.get(run["rank"], job["requested"]) for run in runs]
    for title, all_values, all_asked, show, join in (
        ("CPUs", cpus, [one["cpus"] or 0 for one in requests], figures.cpus, _mean),
        ("Memory", mem, [one["mem_bytes"] or 0 for one in requests], figures.size, max),
    ):
        tops = dict[float, float]()
        for asked, values in zip(all_asked, all_values, strict=True):
            tops[asked] = max([tops.get(asked, asked), *filter(None, values)])
        for run, rank, asked, values in zip(runs, ranks, all_asked, all_values, strict=True):
            yield _Plot(title + rank, run["seconds"], values, tops[asked], show, join, height)
    gpus = [(run, rank, *gpu) for run, rank in zip(runs, ranks, strict=True) for gpu in enumerate(run["gpu_percent"])]
    for run, rank, index, values in gpus[:_MOST_GPUS]:
        title = f"GPU{rank}.{index}" if rank else f"GPU {index}"
        yield _Plot(title, run["seconds"], values, 100, figures.percent, _mean, _HEIGHT if len(gpus) == 1 else 1)


def _print_plots(job: MeasuredUsage, series: list[Series], width: int) -> None:
    runs = series[:_MOST_RUNS]
    shown = [plot for plot in _plots_of(job, runs) if any(value is not None for value in plot.values)]
    length = max(run["seconds"][-1] for run in runs)
    # The one sample of a job that ends at once would fill the plot.
    if not shown or length < 1:
        return
    titles, tops = max(len(plot.title) for plot in shown), max(len(plot.show(plot.top)) for plot in shown)
    margin = titles + tops + 4
    room = max(width - margin - 2, _NARROWEST_PLOT)
    for plot in shown:
        rows = plots.bars(plots.resampled(plot.seconds, plot.values, length, room, plot.join), plot.top, plot.height)
        for place, row in enumerate(rows):
            label = "" if place else f"  {plot.title:{titles}} {plot.show(plot.top):>{tops}}"
            print(f"{label:{margin}}|{row}|")
    print(f"{'':{margin}}0{clock_time(length):>{room + 1}}")
    if len(runs) < len(series):
        print(f"  These are the first {len(runs)} runs of its pods; --series has more.")


def _mean(values: list[float]) -> float:
    return sum(values) / len(values)


def _lacks(job: MeasuredUsage, *, with_series: bool) -> Iterator[str]:
    lacks, by_reason = job["unmeasured"], dict[str, list[str]]()
    for key, name in _LACKS.items():
        if key in lacks and (name != "GPU" or job["requested"]["gpus"]):
            by_reason.setdefault(lacks[key], []).append(name)
    yield from (f"Not measured ({', '.join(names)}): {why}." for why, names in by_reason.items())
    if "containers" in lacks:
        yield f"Containers: {lacks['containers']}."
    if "series" in lacks and (with_series or (job["sources"] and not job["tasks"])):
        yield f"Series: {lacks['series']}."


def _advice(job: MeasuredUsage) -> Iterator[str]:
    if job["flags"]:
        yield f"Next time: {paint(printable(job['flags']), 'title')}"
    elif job["roles"] and job["advice"]:
        yield "Next time:"
    elif not job["doubt"]:
        yield "Next time: ask for the same."
    yield from (f"  - {one['key']}: {one['why']}" for one in job["advice"])
    if job["doubt"] and (job["attempts"] or job["spread"]):
        yield f"Nothing is lowered: {job['doubt']}."


def _print_samples(series: list[Series]) -> None:
    gpus = range(max(len(run["gpu_percent"]) for run in series))
    columns = [
        Column("rank", "RANK", right=True),
        Column("seconds", "SECONDS", right=True),
        Column("cpus", "CPUS", figures.cpus, right=True),
        Column("mem", "MEMORY", figures.size, right=True),
    ]
    for gpu in gpus:
        columns.append(Column(f"use{gpu}", f"GPU {gpu}", figures.percent, right=True))
        columns.append(Column(f"mem{gpu}", f"GPU {gpu} MEM", figures.size, right=True, drop_order=1))
    rows = [
        {"rank": run["rank"], "seconds": second, "cpus": run["cpus"][place], "mem": run["mem_bytes"][place]}
        | {f"use{gpu}": values[place] for gpu, values in enumerate(run["gpu_percent"])}
        | {f"mem{gpu}": values[place] for gpu, values in enumerate(run["gpu_mem_bytes"])}
        for run in series
        for place, second in enumerate(run["seconds"])
    ]
    print_table(rows, columns)
