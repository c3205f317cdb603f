"""May this job start on this GPU? Placement and the reasons that users read both come from here."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from enum import IntEnum, auto

from gpuqueue.hardware import Gpu, Node
from gpuqueue.model import Queue, Request
from gpuqueue.scheduling.snapshot import Waiting

PROBE_SHARE = 0.5  # of the card
PROBE_PATIENCE_S = 600  # then a probe takes the most there is,
LEAST_PROBE_MIB = 1024  # down to this
PATIENCE_S = 1800  # then a job shares full compute, and the front job has a GPU drained
PRECIOUS_AGE_S = 3600  # an unproven estimate may not put an older job at risk


class Obstacle(IntEnum):
    """In the order checked: the highest that a job meets anywhere is the closest it came to starting."""

    POOL = auto()
    NODE_NAME = auto()
    USER = auto()
    AVOIDED = auto()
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


@dataclass(frozen=True)
class Need:
    """A queue's request and its kind's estimate, put together."""

    waiting: Waiting
    mib: int | None  # to reserve; None takes all the room
    least_mib: int  # an empty card of this size will do
    source: str | None
    provisional: bool

    @property
    def request(self) -> Request:
        return self.waiting.queue.request

    @property
    def whole(self) -> bool:
        return self.request.whole or self.request.alone

    @property
    def probes(self) -> bool:
        return self.mib is None and bool(self.waiting.queue.kind)


def need_of(waiting: Waiting, largest_mib: int) -> Need:
    """No margin or doubling may ask for more than the largest card there is."""
    request, estimate = waiting.queue.request, waiting.estimate
    if request.mem_mib is not None:
        least_mib = min(request.mem_mib, largest_mib) if request.raised else request.mem_mib
        return Need(waiting, request.mem_mib, least_mib, "oom" if request.raised else "declared", False)
    if estimate.mib is None:
        return Need(waiting, None, min(estimate.floor_mib, largest_mib), None, True)
    own = estimate.batch == waiting.queue.batch
    source = "oom" if estimate.mib == estimate.floor_mib else "probe" if own else "history"
    unproven_mib = estimate.mib if estimate.provisional else estimate.floor_mib
    least_mib = max(estimate.peak_mib, min(unproven_mib, largest_mib))
    return Need(waiting, estimate.mib, least_mib, source, estimate.provisional)


def largest_card_mib(request: Request, nodes: Iterable[Node]) -> int:
    """The largest size of which one live node has as many GPUs as the job needs."""
    best = 0
    for node in nodes:
        if request.gpus and node.state != "offline" and not node_mismatch(request, node):
            usable = (gpu for gpu in node.gpus if not gpu.problem and not _wrong_card(request, gpu))
            sizes = sorted((gpu.total_mib or 0 for gpu in usable), reverse=True)
            best = max([best, *sizes[request.gpus - 1 :]])
    return best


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
    expected_mib = need.waiting.estimate.ram_mib if any(gpu.claims for gpu in node.gpus) else 0
    if node.ram_room_mib is not None and node.ram_room_mib <= expected_mib:
        return Obstacle.RAM
    return Obstacle.CPU_SLOTS if not need.request.gpus and node.cpu_slots <= 0 else None


def _wrong_card(request: Request, gpu: Gpu) -> Obstacle | None:
    if request.devices and gpu.index not in request.devices:
        return Obstacle.DEVICE
    return None if request.gpu_type.lower() in gpu.name.lower() else Obstacle.GPU_TYPE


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
    """Idle, with no more in use than the driver and a plain desktop take."""
    return is_idle(gpu) and gpu.room_mib >= 0.9 * (gpu.total_mib or 0)


def room_wanted_mib(need: Need, gpu: Gpu) -> int:
    if need.mib is not None:
        return need.mib
    patient = need.waiting.waited_s < PROBE_PATIENCE_S
    return max(need.least_mib, int(PROBE_SHARE * (gpu.total_mib or 0)) if patient else LEAST_PROBE_MIB)


def gpu_full(need: Need, node: Node, gpu: Gpu, now: float, probing: Collection[str] = ()) -> Obstacle | None:
    """What keeps the job off a GPU that suits it, for now."""
    request = need.request
    if gpu.outsiders and node.avoid_outsiders:
        return Obstacle.OUTSIDERS
    if (need.whole or gpu.one_process) and not is_idle(gpu):
        return Obstacle.NOT_EMPTY
    if gpu.room_mib < room_wanted_mib(need, gpu) and not is_empty(gpu):
        return Obstacle.ROOM
    if is_idle(gpu):
        return None
    if len(gpu.claims) >= most_jobs(request, node, gpu):
        return Obstacle.JOB_COUNT
    if need.provisional and any(c.user != request.user or now - c.since > PRECIOUS_AGE_S for c in gpu.claims):
        return Obstacle.PRECIOUS
    if need.probes and need.waiting.queue.kind in probing:
        return Obstacle.PROBE_RUNNING
    if gpu.busy and request.jobs_per_gpu is None and need.waiting.waited_s < PATIENCE_S:
        return Obstacle.BUSY
    return None


def most_jobs(request: Request, node: Node, gpu: Gpu) -> int:
    limits = (node.jobs_per_gpu, request.jobs_per_gpu, *(claim.jobs_per_gpu for claim in gpu.claims))
    return min(limit for limit in limits if limit)


def reservation_mib(need: Need, gpu: Gpu) -> int:
    return gpu.room_mib if need.mib is None or need.whole else min(need.mib, gpu.room_mib)
