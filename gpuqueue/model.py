"""Jobs and batches as plain values. Times are Unix seconds by Redis's clock."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from gpuqueue.hardware import Node

STATES = ("queued", "held", "running", "unknown", "succeeded", "failed", "cancelled")
OPEN_STATES, ENDED_STATES = STATES[:4], STATES[4:]


@dataclass(frozen=True)
class Request:
    """What a job asks of a place."""

    user: str
    gpus: int = 1
    mem_mib: int | None = None  # None: its kind's estimate
    whole: bool = False
    jobs_per_gpu: int | None = None
    devices: tuple[int, ...] = ()
    nodes: tuple[str, ...] = ()
    gpu_type: str = ""
    priority: int = 0
    stagger_s: float = 0
    pool: str = ""
    # What failed attempts have added:
    raised: bool = False  # mem_mib is more than was declared
    alone: bool = False
    larger_than_mib: int = 0
    avoid: tuple[str, ...] = ()  # nodes that could not launch it


@dataclass(frozen=True)
class Queue:
    """Like jobs of one batch. The scheduler looks at queues, so its cost does not grow with the jobs in them."""

    batch: int
    request: Request
    cwd: str = ""
    kind: str = ""  # empty unless its jobs are placed by their kind's estimate
    sealed: bool = False


@dataclass(frozen=True)
class Spec:
    """What a job runs, and the rules for running it. It never changes, and the seal covers all of it."""

    command: str
    cwd: str
    name: str = ""
    kind: str = ""
    output: str = ""
    shares_output: bool = False
    time_limit_s: float | None = None
    retries: int = 0
    restart: str = "auto"
    probe: str = "live"
    probe_s: float = 15
    configs: tuple[str, ...] = ()  # stamps of the config files that its kind was worked out from


@dataclass(frozen=True)
class Tally:
    """Why a job has been queued again so far. Each count has a bound, so no job loops."""

    failures: int = 0
    ooms: int = 0
    excused_ooms: int = 0
    losses: int = 0
    trials: int = 0


@dataclass(frozen=True)
class Placement:
    """Where an attempt runs. Jobs store a list of these, to leave room for jobs across nodes."""

    node: str
    worker: str
    host: str = ""
    devices: tuple[int, ...] = ()
    uuids: tuple[str, ...] = ()


@dataclass(frozen=True)
class Attempt:
    """One ended run of a job."""

    number: int
    placements: tuple[Placement, ...]
    started_at: float
    seconds: float = 0
    exit_code: int | None = None
    failure: str | None = None
    reason: str = ""
    mem_mib: int | None = None
    peak_mib: int | None = None
    log_dir: str = ""


@dataclass(frozen=True)
class Job:
    """A job as it was when it was read."""

    id: int
    batch: int
    name: str
    user: str
    command: str
    cwd: str
    state: str
    reason: str = ""
    failure: str | None = None
    exit_code: int | None = None
    priority: int = 0
    after: Sequence[int] = ()
    gpus: int = 1
    mem_mib: int | None = None
    mem_source: str | None = None
    peak_mib: int | None = None
    used_mib: int | None = None
    node: str | None = None
    host: str | None = None
    devices: Sequence[int] = ()
    attempts: int = 0
    submitted_at: float = 0
    started_at: float | None = None
    finished_at: float | None = None
    forced: str | None = None  # the last thing that someone else did to it

    def to_json(self) -> dict[str, Any]:
        return dict(vars(self))


@dataclass(frozen=True)
class Batch:
    """The jobs of one submit."""

    id: int
    user: str
    name: str
    ids: range
    counts: Mapping[str, int]
    submitted_at: float
    finished_at: float | None = None
    expected_finish_at: float | None = None
    pool: str = ""
    cwd: str = ""
    code_version: str = ""

    def to_json(self) -> dict[str, Any]:
        fields = ("id", "user", "name", "counts", "submitted_at", "finished_at", "expected_finish_at")
        return {name: getattr(self, name) for name in fields} | {"first_job": self.ids[0], "last_job": self.ids[-1]}


@dataclass(frozen=True)
class Cluster:
    """What `ls` shows. The counts are of all jobs, whatever filter chose the list."""

    nodes: Sequence[Node]
    counts: Mapping[str, int]
    jobs: Sequence[Job]
    truncated: bool
    now: float
    batches: Sequence[Batch] = field(default_factory=list)  # those that have not ended

    def to_json(self) -> dict[str, Any]:
        return {
            "nodes": [node.to_json() for node in self.nodes],
            "counts": dict(self.counts),
            "batches": [batch.to_json() for batch in self.batches],
            "jobs": [job.to_json() for job in self.jobs],
            "truncated": self.truncated,
        }
