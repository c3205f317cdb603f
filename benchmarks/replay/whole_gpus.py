"""The scheduler to compare with: one job per GPU, in order of arrival, with backfill."""

import heapq
import math
from collections import deque
from collections.abc import Mapping, Sequence

from benchmarks.replay.workload import SimulatedJob


def finish_times(jobs: Sequence[SimulatedJob], nodes: Mapping[str, Sequence[int]]) -> dict[int, float]:
    """Return when each job ends, by its id.

    Any job that fits starts, on the fullest node that has room. Nobody has given a run time, so no room is kept for a
    wide job. That is good for the mean, and such a job may wait until the arrivals stop.
    """
    free = {name: len(cards) for name, cards in nodes.items()}
    coming, ends = deque(jobs), {}
    waiting: list[SimulatedJob] = []
    running: list[tuple[float, str, int]] = []  # the end, the node and the number of GPUs
    while coming or running:
        now = min(coming[0].submitted_at if coming else math.inf, running[0][0] if running else math.inf)
        while running and running[0][0] <= now:
            _, node, gpus = heapq.heappop(running)
            free[node] += gpus
        while coming and coming[0].submitted_at <= now:
            waiting.append(coming.popleft())
        for job in waiting:
            if roomy := [node for node, gpus in free.items() if gpus >= job.gpus]:
                node = min(roomy, key=free.__getitem__)
                free[node] -= job.gpus
                ends[job.id] = now + job.seconds
                heapq.heappush(running, (ends[job.id], node, job.gpus))
        waiting = [job for job in waiting if job.id not in ends]
    return ends
