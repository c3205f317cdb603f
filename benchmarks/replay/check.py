"""The command `python -m benchmarks.replay.check`, which compares the simulation with real workers."""

import sys
from collections.abc import Iterator, Sequence
from tempfile import TemporaryDirectory

import click

from benchmarks.packing import __main__ as packing
from benchmarks.packing import sweep
from benchmarks.replay.simulation import Simulation
from benchmarks.replay.workload import SimulatedJob
from gpuqueue.memory.fingerprint import Kinds
from gpuqueue.worker.loop import YOUNG_POLL_S

TOLERANCE = 0.1
START_UP_S = 0.2  # time for the worker to launch a job, and for Python to start


def predicted_s(jobs: Sequence[sweep.SweepJob]) -> Iterator[float]:
    """Yield the simulated time of the sweep with nothing known, and then of the same sweep again."""
    nodes = {name: [gib * 1024 for gib in cards] for name, cards in sweep.NODES.items()}
    simulation = Simulation(nodes, probe_s=packing.PROBE_S, sample_s=YOUNG_POLL_S)
    with TemporaryDirectory() as folder:
        kinds = [Kinds("user", {}).of(job.command, folder, "", {}) for job in jobs]
    for batch in (1, 2):
        began = simulation.now
        submitted = [
            SimulatedJob(
                id=batch * len(jobs) + line,
                batch=batch,
                user="user",
                submitted_at=began,
                gpus=1,
                kind=kind.name,
                mib=job.mib,
                util=job.util,
                load_s=START_UP_S,
                work_s=job.seconds,
                spikes="--spike" in job.command,
                signature=kind.signature,
            )
            for line, (job, kind) in enumerate(zip(jobs, kinds, strict=True))
        ]
        finish_times = simulation.play(submitted)
        yield max(finish_times[job.id] for job in submitted) - began


@click.command()
@click.option("--stretch", type=click.FloatRange(0.1, 1000), default=1, help="Make every job this many times as long.")
def main(stretch: float) -> None:
    """Simulate the sweep of benchmarks.packing, run it with real workers, and fail if the times differ by over 10%."""
    jobs, errors = sweep.jobs(stretch), []
    click.echo("      SIMULATED     LIVE   ERROR")
    with packing.cluster() as lab:
        for name, simulated_s in zip(("cold", "warm"), predicted_s(jobs), strict=True):
            live_s = packing.measure(lab, jobs).seconds
            errors.append(simulated_s / live_s - 1)
            click.echo(f"{name}  {simulated_s:7.1f} s  {live_s:5.1f} s  {errors[-1]:+6.1%}")
    sys.exit(max(map(abs, errors)) > TOLERANCE)


if __name__ == "__main__":
    main()
