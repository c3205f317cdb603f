"""Jobs and batches as plain values. Times are Unix seconds by Redis's clock."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from gpuqueue.model.nodes import Node
from gpuqueue.model.options import PlacementOptions, RunOptions
from gpuqueue.model.resources import NO_RESOURCES, Resources
from gpuqueue.model.rules import Limits
from gpuqueue.model.signature import Signature

CARD, MODEL = "card:", "model:"  # no node's name has a colon

Sample = tuple[float, int, int]  # seconds since an attempt's start, used MiB and reserved MiB


@dataclass(frozen=True)
class Request(PlacementOptions):
    """What a job needs of a node and its GPUs. With no `mem_mib`, its kind's estimate is used."""

    user: str
    _: KW_ONLY
    pool: str = ""
    begin_at: float | None = None  # its `--begin`
    # What failed attempts have added:
    raised: bool = False  # mem_mib is more than was declared
    alone: bool = False
    larger_than_mib: int = 0
    outlasted: bool = False  # it was tried on the GPUs for short jobs, and ran too long
    avoid: tuple[str, ...] = ()  # what could not launch it: nodes by name, CARD and a UUID, or MODEL and a model

    @property
    def avoided_nodes(self) -> list[str]:
        return [name for name in self.avoid if not name.startswith((CARD, MODEL))]

    @property
    def avoided_cards(self) -> int:
        return sum(name.startswith(CARD) for name in self.avoid)


@dataclass(frozen=True)
class Queue:
    """The jobs of one batch that have one request. The scheduler looks at queues, so more jobs cost it nothing."""

    batch: int
    request: Request
    cwd: str = ""  # the folder that a node must see: its jobs' own, or their checkout if their snapshot holds that
    kind: str = ""  # empty unless its jobs are placed by their kind's estimate
    sealed: bool = False
    once: bool = False  # its jobs have `--restart never`, so no card is tried on them that may be too small
    time_limit_s: float | None = None  # part of the queue, so that before a drain no short job waits behind a long one
    hung_path: str = ""  # a path that hung at a launch; a node takes these jobs only while it answers there
    is_synced: bool = False  # its jobs bring their project, so no node needs to see `cwd`
    awaited: tuple[str, int] | None = None  # a worker that gave no answer, and a job whose files they need from it
    signature: Signature | None = None  # its kind's signature, if that has numbers
    service: int = 0  # a service has a queue of its own, with its id
    uses: int = 0  # the service that its jobs use

    @property
    def card_fraction(self) -> float:
        """Return the fraction of each GPU that its jobs' settings tell them to take, or 0."""
        return self.signature.card_fraction if self.signature and self.request.mem_mib is None else 0


@dataclass(frozen=True)
class Spec(RunOptions):
    """What a job runs, and the rules for running it. Only an update changes it, and the seal covers all of it."""

    command: str
    cwd: str
    _: KW_ONLY
    kind: str = ""
    shares_output: bool = False  # other jobs write to its `output` too
    configs: tuple[str, ...] = ()  # stamps of the config files that its kind was worked out from
    snapshots: tuple[tuple[str, str], ...] = ()  # the root and the id of each; a root comes before those above it
    code: str | None = None  # the git commit and edits of its own project's
    unseen_program: str = ""  # one in its command that reads the live files, such as docker
    synced_from: str = ""  # with `--sync`, the machine that submitted it
    snapshot_dir: str = ""  # in place of those, if release 0.2 stored it: the copy of its checkout that it runs
    sequence: int = 0  # bash runs the jobs of a batch that have the same one after another; 0 means none

    @property
    def goes_on_from_checkpoint(self) -> bool:
        """Return whether a later attempt may carry on an earlier one's work."""
        is_batch_script = self.command.startswith("sbatch ")
        is_declared = self.resumable or self.restart == "always" or self.retries or self.signal
        return bool(is_declared or is_batch_script or self.service)  # a service's log tells of all its attempts

    @property
    def restarts_cleanly(self) -> bool:
        """Return whether the job may be stopped and started again: its options say so, or its files can be undone."""
        if self.service:
            return False  # its users would be stopped with it
        if self.restart != "auto":
            return self.restart == "always"
        return self.resumable or (self.watch and not self.unseen_program and not self.goes_on_from_checkpoint)

    @property
    def synced_root(self) -> str:
        """Return the top folder of the project that `--sync` has sent, as its only snapshot, or nothing."""
        return self.snapshots[0][0] if self.sync and self.snapshots else ""

    @property
    def snapshot_root(self) -> str:
        """Return the top folder of its own project's frozen code, or nothing if it runs live code."""
        roots = [root for root, _ in self.snapshots] if self.watch else []
        holding = (root for root in roots if f"{self.cwd}/".startswith(root.rstrip("/") + "/"))
        return next(holding, roots[0]) if roots else self.snapshot_dir


@dataclass(frozen=True)
class Tally:
    """How often a job has been queued again, by cause. Each count has a bound, so no job loops."""

    failures: int = 0
    ooms: int = 0
    excused_ooms: int = 0
    losses: int = 0
    trials: int = 0
    card_errors: int = 0
    time_limits: int = 0
    moves: int = 0  # times that it made way for a neighbour that had outgrown its reservation


@dataclass(frozen=True)
class Placement:
    """What an attempt has on one node. A job across nodes has one of these for each rank."""

    node: str
    worker: str
    host: str = ""
    devices: tuple[int, ...] = ()
    uuids: tuple[str, ...] = ()
    resources: Resources = NO_RESOURCES  # what it has reserved
    address: str = ""  # where the other ranks reach it; they connect to the port of rank 0
    port: int = 0  # held for it on this node; that of rank 0 is the job's own


@dataclass(frozen=True)
class ServiceAttempt:
    """The running attempt of a service, to which one attempt of a user is tied."""

    job_id: int
    worker: str
    key: str


@dataclass(frozen=True)
class Attempt:
    """One execution of a job that has ended."""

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
    peak_ram_mib: int | None = None
    rank: int = 0  # the rank whose log_dir and last output are kept
    code: str | None = None
    outcome: str = ""  # succeeded, failed, cancelled, or stopped to run again
    util: int | None = None  # its mean use of its GPUs' compute, in per cent
    pid: int | None = None
    unchecked: str = ""  # what the library could not see of it
    samples: tuple[Sample, ...] = field(default=(), repr=False)


@dataclass(frozen=True)
class Job:
    """A job as it was when it was read. Users' programs get this class, and its fields are those of its JSON."""

    id: int
    batch: int
    name: str
    user: str
    command: str
    cwd: str
    state: str  # the text of a `JobState`, so that any serializer takes it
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
    expected_start_at: float | None = None
    code: str | None = None  # the git commit that it runs, and a hash of the edits on top of that
    snapshot: str | None = None  # the top folder of the code that is frozen for it
    util: int | None = None  # its latest attempt's mean use of its GPUs' compute, in per cent
    pid: int | None = None  # the process id of its command on its node, while it runs
    port: int | None = None  # its own port on its node, while it runs
    ready: bool | None = None  # for a service, whether its users may start
    uses: int | None = None  # the service that it uses
    log_path: str | None = None  # where its log is, on its node
    nodes: int = 1  # `gpus` and the figures of cores and memory are for each of them
    places: Sequence[Mapping[str, Any]] = ()  # the `node` and `devices` of each rank
    # What it has reserved, or asks for, in a field for each resource:
    cpus: int | None = None
    ram_mib: int | None = None
    peak_ram_mib: int | None = None
    # These two are None in a list of jobs.
    outputs: Sequence[str] | None = None  # the files that it has left
    undone: Sequence[Mapping[str, Any]] | None = None  # `attempt`, `why`, `places`, `files`, `count` and `left` of each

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
    fail_fast: int | None = None
    has_address: bool = False  # whether it was given `--notify`
    notify_on: tuple[str, ...] = ("end",)
    notify_error: str = ""  # why its last message was not delivered

    def to_json(self) -> dict[str, Any]:
        names = ("id", "user", "name", "counts", "submitted_at", "finished_at", "expected_finish_at")
        return {name: getattr(self, name) for name in names} | {"first_job": self.ids[0], "last_job": self.ids[-1]}


@dataclass(frozen=True)
class Cluster:
    """What `ls` shows. The counts are of all jobs, whatever filter chose the list."""

    nodes: Sequence[Node]
    counts: Mapping[str, int]
    jobs: Sequence[Job]
    truncated: bool
    now: float
    batches: Sequence[Batch] = field(default_factory=list)  # the batches that have not ended
    limits: Limits = field(default_factory=Limits)
    searched_id: int | None = None  # the job that the search names by its number, which is listed first

    def to_json(self) -> dict[str, Any]:
        return {
            "nodes": [node.to_json() for node in self.nodes],
            "counts": dict(self.counts),
            "batches": [batch.to_json() for batch in self.batches],
            "jobs": [job.to_json() for job in self.jobs],
            "truncated": self.truncated,
        }
