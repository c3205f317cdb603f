"""The command `python -m benchmarks.replay`."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import click

from benchmarks.replay import trace, whole_gpus, workload
from benchmarks.replay.simulation import Simulation
from benchmarks.replay.workload import SimulatedJob
from gpuqueue.errors import InputError

MAX_GPUS = 1024
MADE_UP_START = "2000-01-01"


class Turnaround(NamedTuple):
    """The time from submit to result, over the jobs that succeeded."""

    mean_hours: float
    p95_hours: float
    lost: int


def turnaround(jobs: Sequence[SimulatedJob], finish_times: Mapping[int, float]) -> Turnaround:
    hours = sorted((finish_times[job.id] - job.submitted_at) / 3600 for job in jobs if job.id in finish_times)
    if not hours:
        return Turnaround(0, 0, len(jobs))
    return Turnaround(round(fmean(hours), 4), round(hours[math.ceil(0.95 * len(hours)) - 1], 4), len(jobs) - len(hours))


def turnarounds(jobs: Sequence[SimulatedJob], gpus: int) -> Iterator[tuple[str, Turnaround]]:
    nodes = workload.nodes_of(gpus)
    yield "floor", turnaround(jobs, {job.id: job.submitted_at + job.seconds for job in jobs})
    yield "whole_gpus", turnaround(jobs, whole_gpus.finish_times(jobs, nodes))
    yield "gpuqueue", turnaround(jobs, Simulation(nodes).play(jobs))
    yield "resumable", turnaround(jobs, Simulation(nodes, resumable=True).play(jobs))


def jobs_to_replay(path: Path | None, date: str | None, gpus: int, seed: int, mix: str) -> list[SimulatedJob]:
    start = trace.parse_time(MADE_UP_START if date is None else date)
    rows, window = (
        (trace.read(path), trace.WINDOW) if path else (trace.made_up(start, gpus, seed), trace.MADE_UP_WINDOW)
    )
    if path and date is None:
        start = min(rows).submitted
    rows = trace.chosen(rows, start, window, gpus, min(gpus, workload.CARDS_PER_NODE), seed)
    load = trace.load(rows, window, gpus)
    short = f" (too few for {trace.LOAD:.0%})" if load < trace.LOAD else ""
    click.echo(f"{len(rows)} jobs on {gpus} simulated GPUs, at {load:.0%} load{short}", err=True)
    return workload.jobs_of(rows, start, mix, seed)


@click.command()
@click.option(
    "--trace",
    "path",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help=f"CSV with the columns {', '.join(trace.COLUMNS)}. Without it, a small trace is made up.",
)
@click.option("--start", metavar="DATE", help="Replay the four weeks from here. Default: from the first job.")
@click.option("--gpus", type=click.IntRange(1, MAX_GPUS), default=32, show_default=True, help="Each node has 8.")
@click.option("--seed", type=int, default=0, show_default=True, help="Picks the jobs, and their memory and compute.")
@click.option("--mix", type=click.Choice(list(workload.MIXES)), default="small", help="large: each job fills a card.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def main(path: Path | None, start: str | None, gpus: int, seed: int, mix: str, as_json: bool) -> None:
    """Replay a cluster's jobs on a simulated clock, and print the time from submit to result."""
    try:
        jobs = jobs_to_replay(path, start, gpus, seed, mix)
    except InputError as error:
        raise click.ClickException(str(error)) from None
    if as_json:
        click.echo(json.dumps({name: found._asdict() for name, found in turnarounds(jobs, gpus)}))
        return
    click.echo(f"{'':10}      MEAN  95TH PERCENTILE  LOST")
    for name, found in turnarounds(jobs, gpus):
        click.echo(f"{name:10}  {found.mean_hours:6.2f} h  {found.p95_hours:13.2f} h  {found.lost:4}")


if __name__ == "__main__":
    main()
