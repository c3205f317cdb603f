"""What the scheduler is given."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from gpuqueue.hardware import Node
from gpuqueue.model import Queue
from gpuqueue.scheduling.estimates import Estimate

UNKNOWN = Estimate()


@dataclass(frozen=True)
class Waiting:
    """A queue with jobs that are ready to start."""

    queue: Queue
    count: int = 1
    head: int = 0  # its first job
    waited_s: float = 0  # since it last started a job
    estimate: Estimate = UNKNOWN
    paused_s: float = 0  # until its stagger lets the next one start
    name: str = ""  # in the store


@dataclass(frozen=True)
class Share:
    """What one user has now."""

    jobs_on: Mapping[str, int] = field(default_factory=dict)  # by GPU UUID
    served_at: float = 0


@dataclass(frozen=True)
class Snapshot:
    nodes: Sequence[Node]
    waiting: Sequence[Waiting] = ()
    shares: Mapping[str, Share] = field(default_factory=dict)
    max_gpus: int | None = None  # per user
    now: float = 0
    cut: bool = False  # more queues wait than were read
