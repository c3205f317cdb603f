"""Works out who holds a GPU's memory, for the page's bars and for the metrics."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from gpuqueue.model.gpus import Gpu
from gpuqueue.model.nodes import Node

MIN_UNLISTED_MIB = 100  # less than this is not worth a line


class Split(NamedTuple):
    """A GPU's memory in parts that do not overlap. The rest of the card is the driver's share and the safety margin."""

    jobs_mib: int
    untaken_mib: int
    outside_mib: int
    room_mib: int


class Outsider(NamedTuple):
    """A process that holds a GPU outside the queue or, without a `pid`, the memory that no listed process holds."""

    user: str | None
    mib: int | None
    pid: int | None = None
    command: str | None = None
    is_desktop: bool = False  # it holds memory, but does not compute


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
    if not gpu.usable or gpu.used_mib is None or gpu.free_mib is None:
        return None
    jobs_mib = min(gpu.used_mib, sum(claim.used_mib for claim in gpu.claims if claim.job is not None))
    untaken_mib = sum(gpu.free_mib if claim.whole else claim.untaken_mib for claim in gpu.claims)
    return Split(jobs_mib, min(gpu.free_mib, untaken_mib), gpu.used_mib - jobs_mib, gpu.room_mib)


def outsiders(gpu: Gpu) -> list[Outsider]:
    """Return everything that holds the GPU and is no job, largest first."""
    found = []
    for pick in (claim for claim in gpu.claims if claim.job is None):
        own = next((process for process in gpu.processes if process.claim == pick.key), None)
        command = own.command if own else "gpuqueue pick"
        found.append(Outsider(pick.user, pick.used_mib, own.pid if own else pick.pid, command))
    # In a container a job's processes have the host's ids, and so no claim. The worker knows whether others compute.
    unclaimed = (p for p in gpu.processes if not p.claim and (p.graphics or gpu.outsiders))
    found += [Outsider(p.user, p.mem_mib, p.pid, p.command, p.graphics) for p in unclaimed]
    if (parts := split(gpu)) and all(one.mib is not None for one in found):
        rest_mib = parts.outside_mib - sum(one.mib or 0 for one in found)
        found += [Outsider(None, rest_mib)] if rest_mib >= MIN_UNLISTED_MIB else []
    return sorted(found, key=lambda one: -(one.mib or 0))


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
        for outsider in outsiders(gpu):
            if outsider.pid is not None and not outsider.is_desktop:
                holdings = users[outsider.user or "?"]
                holdings.gpus.add(gpu.uuid)
                holdings.outside_mib += outsider.mib or 0
    return dict(users)
