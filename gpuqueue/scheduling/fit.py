"""May this job start on this GPU? Placement and the reasons that users read both come from here."""

import math
from collections.abc import Collection, Iterable
from enum import IntEnum, auto

from gpuqueue.hardware import Gpu, Node
from gpuqueue.model import Queue, Request
from gpuqueue.scheduling.meter import FULL_UTIL
from gpuqueue.scheduling.need import Manner, Need

PROBE_SHARE = 0.5  # of the card
LEAST_PROBE_MIB = 1024  # for a probe that has run out of patience
PRECIOUS_AGE_S = 3600  # an unproven estimate may not put an older job at risk
EMPTY_SHARE = 0.9  # the driver and a plain desktop take the rest


class Obstacle(IntEnum):
    """In the order checked: the highest that a job meets anywhere is the closest it came to starting."""

    POOL = auto()
    NODE_NAME = auto()
    USER = auto()
    AVOIDED = auto()
    TOO_FEW = auto()
    DEVICE = auto()
    GPU_TYPE = auto()
    TOO_SMALL = auto()
    OFFLINE = auto()
    DRAINING = auto()
    REFUSED = auto()
    UNAVAILABLE = auto()
    LIMIT = auto()
    RAM = auto()
    CPU_SLOTS = auto()
    OUTSIDERS = auto()
    NOT_EMPTY = auto()
    ROOM = auto()
    JOB_COUNT = auto()
    PRECIOUS = auto()
    PROBE_RUNNING = auto()
    BUSY = auto()


def card_sizes(request: Request, nodes: Iterable[Node]) -> list[list[int]]:
    """For each live node that has enough GPUs for the job, the sizes of those that it may use, largest first."""
    found = []
    for node in nodes:
        if request.gpus and node.state != "offline" and not node_mismatch(request, node):
            sizes = [gpu.total_mib or 0 for gpu in node.gpus if not gpu.problem and not _wrong_card(request, gpu)]
            if len(sizes) >= request.gpus:
                found.append(sorted(sizes, reverse=True))
    return found


def largest_card_mib(request: Request, nodes: Iterable[Node]) -> int:
    """The largest size of which one live node has as many GPUs as the job needs."""
    return max((sizes[request.gpus - 1] for sizes in card_sizes(request, nodes)), default=0)


def directory_key(queue: Queue) -> str:
    return f"dir:{queue.request.user}:{queue.cwd}"


def batch_key(batch: int) -> str:
    return f"batch:{batch}"


def refusal(queue: Queue, node: Node) -> str | None:
    # A job that another node could not launch has only this try left.
    for_batch = None if queue.request.avoid else node.refusals.get(batch_key(queue.batch))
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
    return None


def node_closed(queue: Queue, node: Node) -> Obstacle | None:
    if node.state == "offline":
        return Obstacle.OFFLINE
    if refusal(queue, node):
        return Obstacle.REFUSED
    return Obstacle.DRAINING if node.state == "draining" else None


def node_full(need: Need, node: Node) -> Obstacle | None:
    # What a kind took on a larger node must not keep it off an empty one for ever.
    room_mib = node.ram_room_mib
    short = room_mib is not None and room_mib <= need.waiting.estimate.ram_mib
    if short and ((room_mib or 0) <= 0 or any(gpu.claims for gpu in node.gpus)):
        return Obstacle.RAM
    return Obstacle.CPU_SLOTS if not need.request.gpus and node.cpu_slots <= 0 else None


def node_obstacle(need: Need, node: Node) -> Obstacle | None:
    return node_mismatch(need.request, node) or node_closed(need.waiting.queue, node) or node_full(need, node)


def _wrong_card(request: Request, gpu: Gpu) -> Obstacle | None:
    if request.devices and gpu.index not in request.devices:
        return Obstacle.DEVICE
    return Obstacle.GPU_TYPE if request.gpu_type and request.gpu_type.lower() not in gpu.name.lower() else None


def gpu_mismatch(need: Need, gpu: Gpu) -> Obstacle | None:
    """What no amount of waiting for room would cure."""
    if wrong := _wrong_card(need.request, gpu):
        return wrong
    if gpu.total_mib and (gpu.total_mib < need.least_mib or gpu.total_mib <= need.request.larger_than_mib):
        return Obstacle.TOO_SMALL
    return Obstacle.UNAVAILABLE if gpu.problem or not gpu.total_mib else None


def is_idle(gpu: Gpu) -> bool:
    return not gpu.claims and not gpu.outsiders


def is_empty(gpu: Gpu) -> bool:
    return is_idle(gpu) and gpu.room_mib >= EMPTY_SHARE * (gpu.total_mib or 0)


def load(gpu: Gpu) -> int:
    """Per cent of its compute that its jobs are expected to want. The driver's figure trails, and stops at 100."""
    return sum([claim.util or 0 for claim in gpu.claims])


def _half_mib(gpu: Gpu) -> int:
    return int(PROBE_SHARE * (gpu.total_mib or 0))


def room_wanted_mib(need: Need, gpu: Gpu) -> int:
    # A margin or a doubling must not shut a job out of the largest card there is, desktop and all.
    guessed = is_idle(gpu) and need.source != "declared"
    if need.mib is None:
        return max(0 if guessed else need.least_mib, _half_mib(gpu) if need.wants_half else LEAST_PROBE_MIB)
    return max(need.waiting.estimate.peak_mib, min(need.mib, LEAST_PROBE_MIB)) if guessed else need.mib


def has_room(need: Need, gpu: Gpu) -> bool:
    return gpu.room_mib >= room_wanted_mib(need, gpu) or is_empty(gpu)


def most_on(manner: Manner, gpu: Gpu) -> float:
    """No larger job has room here. It rules out most nodes at little cost."""
    if is_idle(gpu):
        return math.inf
    return 0 if manner.wants_half and gpu.room_mib < _half_mib(gpu) else gpu.room_mib


def gpu_taken(manner: Manner, node: Node, gpu: Gpu, now: float) -> Obstacle | None:
    """What keeps a job of any size off the GPU, for now."""
    if is_idle(gpu):
        return None
    if gpu.outsiders and node.avoid_outsiders:
        return Obstacle.OUTSIDERS
    if manner.whole or gpu.one_process:
        return Obstacle.NOT_EMPTY
    limits = [node.jobs_per_gpu, manner.jobs_per_gpu, *[claim.jobs_per_gpu for claim in gpu.claims]]
    if len(gpu.claims) >= min(filter(None, limits)):
        return Obstacle.JOB_COUNT
    user = manner.unproven_for
    if user is not None and any(claim.user != user or now - claim.since > PRECIOUS_AGE_S for claim in gpu.claims):
        return Obstacle.PRECIOUS
    if manner.probed_elsewhere:
        return Obstacle.PROBE_RUNNING
    return Obstacle.BUSY if manner.minds_busy and (gpu.busy or load(gpu) >= FULL_UTIL) else None


def gpu_full(need: Need, node: Node, gpu: Gpu, now: float, probing: Collection[str] = ()) -> Obstacle | None:
    """What keeps the job off a GPU that suits it, for now."""
    taken = gpu_taken(need.manner(probing), node, gpu, now)
    return taken if has_room(need, gpu) else min(taken or Obstacle.ROOM, Obstacle.ROOM)


def reservation_mib(need: Need, gpu: Gpu) -> int:
    return gpu.room_mib if need.mib is None or need.whole else min(need.mib, gpu.room_mib)
