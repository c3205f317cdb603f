"""Runs jobs under each scheduler, and sums up how long they took."""

import math
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from statistics import fmean
from typing import NamedTuple

from benchmarks.replay import trace, whole_gpus, workload
from benchmarks.replay.simulation import Simulation
from benchmarks.replay.trace import TraceRow
from benchmarks.replay.workload import SimulatedJob
from gpuqueue.model.rules import Limits

SHORT_S = 600
SHORT_LANE = Limits(short_gpus=1, short_time_s=SHORT_S)
WIDE_GPUS = 8

Scheduler = Callable[[Sequence[SimulatedJob], Mapping[str, Sequence[int]]], Mapping[int, float]]
# Each returns when the jobs succeeded, by their ids.
SCHEDULERS: dict[str, Scheduler] = {
    "floor": lambda jobs, _: {job.id: job.submitted_at + job.seconds for job in jobs},
    "whole_gpus": whole_gpus.finish_times,
    "gpuqueue": lambda jobs, nodes: Simulation(nodes).play(jobs),
    "resumable": lambda jobs, nodes: Simulation(nodes, resumable=True).play(jobs),
    "short_lane": lambda jobs, nodes: Simulation(nodes, limits=SHORT_LANE).play(jobs),
}


class Turnaround(NamedTuple):
    """The time from submit to result, over the jobs that succeeded. A job's wait is that, less its time alone."""

    mean_hours: float
    p95_hours: float
    lost: int
    short_wait_hours: float  # the mean wait of one-GPU jobs of under ten minutes, or 0 if there is none
    wide_wait_hours: float  # of jobs on 8 GPUs


def turnaround(jobs: Sequence[SimulatedJob], finish_times: Mapping[int, float]) -> Turnaround:
    took_s = {job: finish_times[job.id] - job.submitted_at for job in jobs if job.id in finish_times}
    waited_s = {job: max(0, seconds - job.seconds) for job, seconds in took_s.items()}
    ranked_s = sorted(took_s.values())
    return Turnaround(
        mean_hours=_mean_hours(ranked_s),
        p95_hours=_mean_hours(ranked_s[math.ceil(0.95 * len(ranked_s)) - 1 :][:1]),
        lost=len(jobs) - len(took_s),
        short_wait_hours=_mean_hours([s for job, s in waited_s.items() if job.gpus == 1 and job.seconds < SHORT_S]),
        wide_wait_hours=_mean_hours([s for job, s in waited_s.items() if job.gpus == WIDE_GPUS]),
    )


def _mean_hours(seconds: Sequence[float]) -> float:
    return round(fmean(seconds) / 3600, 4) if seconds else 0


def replay(scheduler: str, jobs: Sequence[SimulatedJob], gpus: int) -> Turnaround:
    return turnaround(jobs, SCHEDULERS[scheduler](jobs, workload.nodes_of(gpus)))


class Sample(NamedTuple):
    """Four weeks of a trace, thinned to fit a cluster."""

    start: datetime
    gpus: int
    seed: int

    def jobs(self, rows: Sequence[TraceRow], mix: str) -> list[SimulatedJob]:
        widest = min(self.gpus, workload.CARDS_PER_NODE)
        chosen = trace.chosen(rows, self.start, trace.WINDOW, self.gpus, widest, self.seed)
        return workload.jobs_of(chosen, self.start, mix, self.seed)
