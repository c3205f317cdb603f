"""The rules for whether a job may start on a GPU. Placement and the reasons that users read both come from here."""

import heapq
import math
from collections.abc import Collection, Iterable
from enum import IntEnum, auto

from gpuqueue.memory.estimates import NO_GPU_MIB
from gpuqueue.memory.meter import FULL_UTIL
from gpuqueue.model.gpus import Gpu
from gpuqueue.model.jobs import CARD, MODEL, Queue, Request
from gpuqueue.model.nodes import Node
from gpuqueue.scheduling import host
from gpuqueue.scheduling.need import Manner, Need

PROBE_SHARE = 0.5  # the share of the card that must be free for a probe
LEAST_PROBE_MIB = 1024  # for a probe that has run out of patience
PRECIOUS_AGE_S = 3600  # an unproven estimate may not put an older job at risk
EMPTY_SHARE = 0.9  # the driver and a plain desktop take the rest
FULL_CORES = 0.9  # the share of a node's cores that counts as all; jobs that lack cores never seem to use them all


class Obstacle(IntEnum):
    """What can keep a job from starting, in the order checked. The highest that a job meets is given as its reason."""

    POOL = auto()
    NODE_NAME = auto()
    USER = auto()
    AVOIDED = auto()
    TOO_FEW_CORES = auto()
    TOO_LITTLE_RAM = auto()
    TOO_FEW = auto()
    SLICE = auto()
    DEVICE = auto()
    GPU_TYPE = auto()
    FAILED_CARD = auto()
    TOO_SMALL = auto()
    OFFLINE = auto()
    DRAINING = auto()
    REFUSED = auto()
    UNAVAILABLE = auto()
    DRAINS_SOON = auto()
    LIMIT = auto()
    RAM = auto()
    CPU_SLOTS = auto()
    OUTSIDERS = auto()
    NOT_EMPTY = auto()
    ROOM = auto()
    JOB_COUNT = auto()
    CORES = auto()
    PRECIOUS = auto()
    PROBE_RUNNING = auto()
    BUSY = auto()


def card_sizes(request: Request, nodes: Iterable[Node]) -> list[list[int]]:
    """Return the sizes of the GPUs that the job may use, largest first, for each live node that has enough of them."""
    found = []
    for node in nodes:
        if request.gpus and node.state != "offline" and not node_mismatch(request, node):
            sizes = [gpu.total_mib or 0 for gpu in node.gpus if gpu.usable and not _wrong_card(request, gpu)]
            if len(sizes) >= request.gpus:
                found.append(sorted(sizes, reverse=True))
    return found


def largest_card_mib(request: Request, nodes: Iterable[Node]) -> int:
    """Return the largest size of card that the job can have, on as many GPUs and live nodes as it needs."""
    return largest_of(request, card_sizes(request, nodes))


def largest_of(request: Request, by_node: Iterable[list[int]]) -> int:
    """Return the largest size of card that the job can have, from the result of `card_sizes`.

    With too few nodes, it is the size that all of them have.
    """
    return min(heapq.nlargest(request.ranks, (sizes[request.gpus - 1] for sizes in by_node)), default=0)


def directory_key(queue: Queue) -> str:
    return f"dir:{queue.request.user}:{queue.cwd}" + (f":{queue.hung_path}" if queue.hung_path else "")


def batch_key(batch: int) -> str:
    return f"batch:{batch}"


def refusal(queue: Queue, node: Node) -> str | None:
    # A job that another node could not launch has only this try left.
    for_batch = None if queue.request.avoided_nodes else node.refusals.get(batch_key(queue.batch))
    return node.problem or node.refusals.get(directory_key(queue)) or for_batch


def node_mismatch(request: Request, node: Node) -> Obstacle | None:
    if node.pool != request.pool:
        return Obstacle.POOL
    if request.nodes and node.name not in request.nodes:
        return Obstacle.NODE_NAME
    if request.user == "root" if node.user is None else request.user != node.user:
        return Obstacle.USER
    if node.name in request.avoid:
        return Obstacle.AVOIDED
    if request.cpus > (node.cpus or 0):
        return Obstacle.TOO_FEW_CORES
    if request.ram_mib > (node.ram_mib or 0):
        return Obstacle.TOO_LITTLE_RAM
    return None


def node_closed(queue: Queue, node: Node) -> Obstacle | None:
    if node.state == "offline":
        return Obstacle.OFFLINE
    if refusal(queue, node):
        return Obstacle.REFUSED
    return Obstacle.DRAINING if node.state == "draining" else None


def node_drains_soon(need: Need, node: Node) -> Obstacle | None:
    return Obstacle.DRAINS_SOON if node.drain and not node.drain.admits(need.waiting.time_limit_s) else None


def node_full(need: Need, node: Node) -> Obstacle | None:
    if host.lacks_ram(need, node):
        return Obstacle.RAM
    return Obstacle.CPU_SLOTS if host.lacks_cores(need.request, node) else None


def node_obstacle(need: Need, node: Node) -> Obstacle | None:
    closed = node_mismatch(need.request, node) or node_closed(need.waiting.queue, node)
    return closed or node_drains_soon(need, node) or node_full(need, node)


def _wrong_card(request: Request, gpu: Gpu) -> Obstacle | None:
    if gpu.parent is not None and request.gpus > 1:
        return Obstacle.SLICE
    if request.devices and gpu.index not in request.devices and gpu.parent not in request.devices:
        return Obstacle.DEVICE
    if request.gpu_type and request.gpu_type.lower() not in gpu.name.lower():
        return Obstacle.GPU_TYPE
    has_failed = request.avoid and (CARD + gpu.uuid in request.avoid or MODEL + gpu.name in request.avoid)
    return Obstacle.FAILED_CARD if has_failed else None


def gpu_mismatch(need: Need, gpu: Gpu) -> Obstacle | None:
    """Return why the GPU would not suit the job even if it were empty, or None if it would."""
    if wrong := _wrong_card(need.request, gpu):
        return wrong
    if gpu.sliced:
        return Obstacle.SLICE
    if gpu.name in need.barred:
        return Obstacle.FAILED_CARD
    if gpu.total_mib and (gpu.total_mib < need.on(gpu).least_mib or gpu.total_mib <= need.request.larger_than_mib):
        return Obstacle.TOO_SMALL
    if gpu.drain and not gpu.drain.admits(need.waiting.time_limit_s):
        return Obstacle.UNAVAILABLE if gpu.drained else Obstacle.DRAINS_SOON
    # Suspect cards take each other's failed jobs, or a program that fails everywhere would stop them all for good.
    usable = gpu.usable if need.request.avoided_cards else not gpu.problem
    return None if usable and gpu.total_mib else Obstacle.UNAVAILABLE


def is_idle(gpu: Gpu) -> bool:
    return not gpu.claims and not gpu.outsiders


def is_empty(gpu: Gpu) -> bool:
    return is_idle(gpu) and gpu.room_mib >= EMPTY_SHARE * (gpu.total_mib or 0)


def load(gpu: Gpu) -> int:
    """Return the per cent of the GPU's compute that its jobs should want. The driver's figure lags and stops at 100."""
    return sum([claim.util or 0 for claim in gpu.claims])


def _half_mib(gpu: Gpu) -> int:
    return int(PROBE_SHARE * (gpu.total_mib or 0))


def room_wanted_mib(need: Need, gpu: Gpu) -> int:
    # A margin or a doubling must not shut a job out of the largest card there is, desktop and all.
    need = need.on(gpu)
    guessed = is_idle(gpu) and need.source != "declared"
    if need.mib is None:
        return max(0 if guessed else need.least_mib, _half_mib(gpu) if need.wants_half else LEAST_PROBE_MIB)
    return max(need.peak_mib, min(need.mib, LEAST_PROBE_MIB)) if guessed else need.mib


def has_room(need: Need, gpu: Gpu) -> bool:
    return gpu.room_mib >= room_wanted_mib(need, gpu) or is_empty(gpu)


def most_on(manner: Manner, gpu: Gpu) -> float:
    """Return an upper bound on the MiB of a job that fits on the GPU. It rules out most nodes at little cost."""
    if is_idle(gpu):
        return math.inf
    return 0 if manner.wants_half and gpu.room_mib < _half_mib(gpu) else gpu.room_mib


def _not_light(node: Node, gpu: Gpu) -> Obstacle | None:
    """Return why the jobs on a GPU are not known to leave enough compute and cores for one more, if they are not."""
    if any(claim.util is None for claim in gpu.claims):
        return Obstacle.JOB_COUNT
    if sum(claim.cores for other in node.gpus for claim in other.claims) >= FULL_CORES * (node.cpus or 0):
        return Obstacle.CORES
    return Obstacle.BUSY if gpu.busy or load(gpu) >= FULL_UTIL else None


def gpu_taken(manner: Manner, node: Node, gpu: Gpu, now: float) -> Obstacle | None:
    """Return what keeps a job of any size off the GPU for now, if anything."""
    if is_idle(gpu):
        return None
    if gpu.outsiders and node.avoid_outsiders:
        return Obstacle.OUTSIDERS
    if manner.whole or gpu.one_process:
        return Obstacle.NOT_EMPTY
    limits = [node.most_jobs_per_gpu, manner.jobs_per_gpu, *[claim.jobs_per_gpu for claim in gpu.claims]]
    if len(gpu.claims) >= min(filter(None, limits)):
        return Obstacle.JOB_COUNT
    if len(gpu.claims) >= node.jobs_per_gpu and (obstacle := _not_light(node, gpu)):
        return obstacle
    user = manner.unproven_for
    # With half the card to spare, a job that outgrows an unproven estimate is unlikely to reach its neighbours.
    unproven = user is not None and gpu.name not in manner.proven_on and gpu.room_mib < _half_mib(gpu)
    at_risk = (claim for claim in gpu.claims if claim.used_mib or claim.reserved_mib > NO_GPU_MIB)
    if unproven and any(claim.user != user or now - claim.since > PRECIOUS_AGE_S for claim in at_risk):
        return Obstacle.PRECIOUS
    if manner.probed_elsewhere:
        return Obstacle.PROBE_RUNNING
    return Obstacle.BUSY if manner.minds_busy and (gpu.busy or load(gpu) >= FULL_UTIL) else None


def gpu_full(need: Need, node: Node, gpu: Gpu, now: float, probing: Collection[str] = ()) -> Obstacle | None:
    """Return what keeps the job off a GPU that suits it for now, if anything."""
    taken = gpu_taken(need.manner(probing), node, gpu, now)
    return taken if has_room(need, gpu) else min(taken or Obstacle.ROOM, Obstacle.ROOM)


def reservation_mib(need: Need, gpu: Gpu) -> int:
    mib = need.on(gpu).mib
    return gpu.room_mib if mib is None or need.whole else min(mib, gpu.room_mib)
