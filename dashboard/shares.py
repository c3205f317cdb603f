"""Works out who holds a GPU's memory, for the page's bars and for the metrics."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from gpuqueue.model.gpus import Gpu
from gpuqueue.model.nodes import Node


class Split(NamedTuple):
    """A GPU's memory in parts that do not overlap. The rest of the card is the driver's share and the safety margin."""

    jobs_mib: int
    untaken_mib: int
    outside_mib: int
    room_mib: int


@dataclass
class Holdings:
    """What one user holds on the cluster's GPUs."""

    gpus: set[str] = field(default_factory=set)
    jobs: set[int] = field(default_factory=set)
    jobs_mib: int = 0
    untaken_mib: int = 0
    outside_mib: int = 0


def split(gpu: Gpu) -> Split | None:
    """Return the GPU's memory in parts, or None if the driver gives no figures. A `pick` is outside the queue."""
    if gpu.problem or gpu.used_mib is None or gpu.free_mib is None:
        return None
    jobs_mib = min(gpu.used_mib, sum(claim.used_mib for claim in gpu.claims if claim.job is not None))
    untaken_mib = sum(gpu.free_mib if claim.whole else claim.untaken_mib for claim in gpu.claims)
    return Split(jobs_mib, min(gpu.free_mib, untaken_mib), gpu.used_mib - jobs_mib, gpu.room_mib)


def outsiders(gpu: Gpu) -> Iterator[tuple[str, int]]:
    """Yield the user and the MiB of everything that computes on the GPU and is no job."""
    yield from ((claim.user, claim.used_mib) for claim in gpu.claims if claim.job is None)
    if gpu.outsiders:
        yield from ((p.user or "?", p.mem_mib or 0) for p in gpu.processes if not p.claim and not p.graphics)


def by_user(nodes: Iterable[Node]) -> dict[str, Holdings]:
    """Return what each user holds on the nodes that are not offline."""
    users: dict[str, Holdings] = defaultdict(Holdings)
    for gpu in (gpu for node in nodes if node.state != "offline" for gpu in node.gpus):
        for claim in gpu.claims:
            holdings = users[claim.user]
            holdings.gpus.add(gpu.uuid)
            holdings.untaken_mib += claim.untaken_mib
            if claim.job is not None:
                holdings.jobs.add(claim.job)
                holdings.jobs_mib += claim.used_mib
        for user, mib in outsiders(gpu):
            users[user].gpus.add(gpu.uuid)
            users[user].outside_mib += mib
    return dict(users)
