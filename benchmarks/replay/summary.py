"""The command `python -m benchmarks.replay.summary`, which compares schedulers over many samples of a trace."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import fmean, geometric_mean
from typing import NamedTuple

import click

from benchmarks.replay import trace, workload
from benchmarks.replay.results import SCHEDULERS, Sample, Turnaround, replay
from gpuqueue.errors import InputError

BASELINE = "whole_gpus"
STARTS = ("2017-10-02", "2017-10-16", "2017-10-30", "2017-11-13")  # within the Philly trace
GPUS = (16, 24, 32, 48)


class Comparison(NamedTuple):
    """A scheduler's figures over the samples, each as a multiple of the baseline's."""

    time: float  # the geometric mean of the samples' ratios of the mean time to result
    worst_time: float
    short_wait: float  # the mean over the samples, divided by the baseline's
    wide_wait: float


def compare(results: Sequence[Turnaround], baseline: Sequence[Turnaround]) -> Comparison:
    def wait_ratio(field: str) -> float:
        own, other = (fmean(getattr(one, field) for one in some) for some in (results, baseline))
        return own / other if other else float("nan")

    times = [own.mean_hours / other.mean_hours for own, other in zip(results, baseline, strict=True)]
    return Comparison(geometric_mean(times), max(times), wait_ratio("short_wait_hours"), wait_ratio("wide_wait_hours"))


@click.command()
@click.option("--trace", "path", required=True, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--start", "starts", metavar="DATE", multiple=True, default=STARTS, show_default=True)
@click.option("--gpus", "sizes", type=click.IntRange(1), multiple=True, default=GPUS, show_default=True)
@click.option("--seed", type=int, default=5000, show_default=True, help="The first sample's; the others count up.")
@click.option("--mix", type=click.Choice(list(workload.MIXES)), default="large", show_default=True)
@click.option("--row", "names", type=click.Choice(list(SCHEDULERS)), multiple=True, default=("gpuqueue", "short_lane"))
@click.option("--processes", type=click.IntRange(1), help="Default: one for each core.")
def main(
    path: Path,
    starts: Sequence[str],
    sizes: Sequence[int],
    seed: int,
    mix: str,
    names: Sequence[str],
    processes: int | None,
) -> None:
    """Replay one sample for each start and number of GPUs, and compare each row with whole GPUs."""
    try:
        rows, pairs = trace.read(path), itertools.product(map(trace.parse_time, starts), sizes)
        samples = [Sample(start, gpus, number) for number, (start, gpus) in enumerate(pairs, seed)]
        jobs = {sample: sample.jobs(rows, mix) for sample in samples}
    except InputError as error:
        raise click.ClickException(str(error)) from None
    results: dict[str, list[Turnaround]] = defaultdict(list)
    runs = list(itertools.product(samples, dict.fromkeys([BASELINE, *names])))
    click.echo(f"START       GPUS  SEED  {'':10}      MEAN  SHORT WAIT  WIDE WAIT  LOST")
    with ProcessPoolExecutor(processes) as pool:
        futures = [pool.submit(replay, name, jobs[sample], sample.gpus) for sample, name in runs]
        for (sample, name), future in zip(runs, futures, strict=True):
            results[name].append(found := future.result())
            click.echo(
                f"{sample.start.date()}  {sample.gpus:4}  {sample.seed:4}  {name:10}  {found.mean_hours:6.2f} h  "
                f"{found.short_wait_hours:8.2f} h  {found.wide_wait_hours:7.2f} h  {found.lost:4}"
            )
    click.echo(f"\nAgainst {BASELINE}  TIME  WORST  SHORT WAIT  WIDE WAIT")
    for name in names:
        time, worst, short, wide = compare(results[name], results[BASELINE])
        click.echo(f"{name:18}  {time:4.2f}  {worst:5.2f}  {short:10.2f}  {wide:9.2f}")


if __name__ == "__main__":
    main()
