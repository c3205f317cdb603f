"""The command `python -m benchmarks.replay`."""

import json
from pathlib import Path

import click

from benchmarks.replay import trace, workload
from benchmarks.replay.results import SCHEDULERS, replay
from benchmarks.replay.workload import SimulatedJob
from gpuqueue.errors import InputError

MAX_GPUS = 1024
MADE_UP_START = "2000-01-01"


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
        click.echo(json.dumps({name: replay(name, jobs, gpus)._asdict() for name in SCHEDULERS}))
        return
    click.echo(f"{'':10}      MEAN  95TH PERCENTILE  SHORT WAIT  WIDE WAIT  LOST")
    for name in SCHEDULERS:
        found = replay(name, jobs, gpus)
        click.echo(
            f"{name:10}  {found.mean_hours:6.2f} h  {found.p95_hours:13.2f} h  "
            f"{found.short_wait_hours:8.2f} h  {found.wide_wait_hours:7.2f} h  {found.lost:4}"
        )


if __name__ == "__main__":
    main()
