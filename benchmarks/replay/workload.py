"""Makes up what a trace does not say: each job's kind, memory and compute.

docs/reference/measurements.md has the assumptions.
"""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from benchmarks.replay.trace import TraceRow
from gpuqueue.model.signature import Signature

CARDS_PER_NODE, CARD_MIB = 8, 24 * 1024
KIND_S = 3600  # a user's jobs on equally many GPUs, submitted in one such span, are a sweep of one kind
LOAD_S = 30  # the part of a job's time before it touches a GPU
# (share of the kinds, per cent of a GPU's compute, MiB). The shares are those of the 66 jobs measured for Lucid (Hu et
# al., ASPLOS 2023), and the sizes lie between those of its models at each end of the range.
MIXES = {
    "small": (
        (24, (5, 19), (2051, 3968)),
        (38, (20, 59), (2330, 8570)),
        (20, (60, 94), (2330, 8570)),
        (18, (95, 100), (8570, 20162)),
    ),
    "large": ((1, (97, 100), (20162, 23000)),),
}


@dataclass(frozen=True)
class SimulatedJob:
    """What a job will do. Of this, the scheduler is told only its user, its batch, its kind and its number of GPUs."""

    id: int
    batch: int
    user: str
    submitted_at: float
    gpus: int
    kind: str
    mib: int
    util: int
    load_s: float  # the time that it loads at the start of each attempt
    work_s: float  # the time that it then works, with its GPUs to itself
    spikes: bool = False
    signature: Signature | None = None

    @property
    def seconds(self) -> float:
        return self.load_s + self.work_s


def nodes_of(gpus: int) -> dict[str, list[int]]:
    """Return the sizes of each node's cards. The last node has what is left over."""
    counts = [min(CARDS_PER_NODE, gpus - first) for first in range(0, gpus, CARDS_PER_NODE)]
    return {f"node{number:03}": [CARD_MIB] * count for number, count in enumerate(counts)}


def jobs_of(rows: Sequence[TraceRow], start: datetime, mix: str, seed: int) -> list[SimulatedJob]:
    """Return a job for each row. Each is submitted by itself, and so is a batch of its own."""
    jobs = []
    for number, row in enumerate(rows, 1):
        at = (row.submitted - start).total_seconds()
        kind = f"{row.user} {row.gpus} {at // KIND_S:.0f}"
        draw = random.Random(f"{kind} {seed}")
        _, utils, sizes = draw.choices(MIXES[mix], [share for share, *_ in MIXES[mix]])[0]
        mib, util, load_s = draw.randint(*sizes), draw.randint(*utils), min(LOAD_S, row.seconds / 2)
        # A node that is open to all takes no job of root's, whatever a trace calls its users.
        user = f"user {row.user}"
        jobs.append(SimulatedJob(number, number, user, at, row.gpus, kind, mib, util, load_s, row.seconds - load_s))
    return jobs
