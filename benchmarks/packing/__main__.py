"""The command `python -m benchmarks.packing`."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import click

from benchmarks.packing import sweep
from benchmarks.packing.sweep import CARDS_MIB, NODES, SweepJob
from tests.lab import Lab

PROBE_S = 2
PATIENCE = 10  # a sweep is given up after this many times its lower bound


class Result(NamedTuple):
    seconds: float
    failed: int = 0
    ooms: int = 0


@contextmanager
def cluster() -> Iterator[Lab]:
    with Lab(config="") as lab:
        lab.start_redis()
        for name, cards in NODES.items():
            lab.add(name, ",".join(f"{gib}G" for gib in cards))
        yield lab


def measure(lab: Lab, jobs: list[SweepJob], one_per_gpu: bool = False) -> Result:
    """Run the jobs, and time them from the submit to the last end by their own records."""
    # Told each job's memory, one job per GPU never puts a job on a card that is too small.
    told = " # gpuqueue: --exclusive --mem {}M" if one_per_gpu else ""
    timeout_s, began = 60 + PATIENCE * sweep.lower_bound_s(jobs), time.time()
    ids = lab.submit("".join(f"{job.command}{told.format(job.mib)}\n" for job in jobs), "-t", PROBE_S)
    lab.run("wait", "--timeout", round(timeout_s), *ids, code=None, timeout_s=2 * timeout_s)
    ends, ooms = ([event for event in lab.events(name) if event["time"] > began] for name in ("end", "oom"))
    seconds = max((event["time"] for event in ends), default=time.time()) - began
    return Result(seconds, len(jobs) - len({tuple(event["argv"]) for event in ends}), len(ooms))


def results(jobs: list[SweepJob]) -> Iterator[tuple[str, Result]]:
    yield "lower bound", Result(sweep.lower_bound_s(jobs))
    with cluster() as lab:
        yield "gpuqueue, cold", measure(lab, jobs)
        yield "gpuqueue, warm", measure(lab, jobs)
    with cluster() as lab:
        yield "one job per GPU", measure(lab, jobs, one_per_gpu=True)


@click.command()
@click.option("--stretch", type=click.FloatRange(0.1, 1000), default=1, help="Make every job this many times as long.")
@click.option("--mix", type=click.Choice(list(sweep.MIXES)), default="real", help="large: each job fills a card.")
def main(stretch: float, mix: str) -> None:
    """Run a sweep on simulated GPUs: with nothing known, with history, and with one job per GPU."""
    jobs, failed = sweep.jobs(stretch, mix), 0
    bound_s, cards = sweep.lower_bound_s(jobs), ", ".join(str(mib // 1024) for mib in CARDS_MIB)
    click.echo(f"{len(jobs)} jobs on simulated GPUs of {cards} GiB")
    click.echo(f"{'':15}  BATCH TIME  X BOUND  FAILED  OUT OF MEMORY")
    for name, result in results(jobs):
        seconds = result.seconds
        click.echo(f"{name:15}  {seconds:8.1f} s  {seconds / bound_s:7.2f}  {result.failed:6}  {result.ooms:13}")
        failed += result.failed
    sys.exit(failed > 0)


if __name__ == "__main__":
    main()
