"""The events: what a worker can see happen to an attempt."""

from dataclasses import dataclass
from enum import Enum, auto

from gpuqueue.attempts.findings import Findings
from gpuqueue.attempts.live import Listing
from gpuqueue.memory.estimates import Estimate
from gpuqueue.model.gpus import Gpu
from gpuqueue.model.jobs import Queue, ServiceAttempt, Spec
from gpuqueue.model.stops import StopReason, StopRequest
from gpuqueue.security.envelope import Context, Private


@dataclass(frozen=True)
class Claimed:
    """Redis has given this worker the job, and its envelopes have been opened."""

    spec: Spec
    context: Context
    private: Private
    default_limit_s: float | None = None
    written: tuple[str, ...] = ()  # the code and config files that its batch, or jobs before it, have changed
    service: ServiceAttempt | None = None  # that of the service which it uses


@dataclass(frozen=True)
class LaunchFailed:
    """The command could not be started, for a reason that may be the job's own."""

    detail: str


class Hindrance(Enum):
    """What kept a node from launching a job."""

    DIRECTORY = auto()  # the job's directory is not there
    NO_ANSWER = auto()  # a path hangs
    NODE = auto()  # it could launch no job at all
    AWAITED = auto()  # a node that has some of its input files gives no answer
    EDITED = auto()  # its code has changed, and it would read the live files
    NONE = auto()  # the worker ended, or the user's key changed, as it launched; the node is sound


@dataclass(frozen=True)
class NotBegun:
    """The command was not started, through no fault of the job."""

    hindrance: Hindrance
    detail: str = ""  # the path that hangs, the node's error, or what has changed
    awaited: tuple[str, int] | None = None  # the worker that gives no answer, and the job whose files it has


@dataclass(frozen=True)
class Supervised:
    """The supervisor's status has been read."""

    config_changed: bool = False
    waits_for: str = ""
    warned: bool = False  # the job has had its warning signal
    pid: int | None = None  # the process id of the job's command


@dataclass(frozen=True)
class Sampled:
    """The attempt's GPUs have been read."""

    gpus: tuple[Gpu, ...]
    guessed: frozenset[str] = frozenset()  # UUIDs of the GPUs on which its use of memory is only a guess
    ram_mib: int = 0
    stray_gpu: int | None = None
    cores: float | None = None  # how many cores its processes keep busy


@dataclass(frozen=True)
class KindKnown:
    """Its kind's estimate has been read."""

    estimate: Estimate
    gpus: tuple[Gpu, ...] = ()  # the attempt's, with the claims that they have now


@dataclass(frozen=True)
class Announced:
    """Redis did not list the attempt, and has been told of it."""

    listing: Listing


@dataclass(frozen=True)
class SpecChanged:
    """The job has been updated, and the seal on its new `Spec` has been checked."""

    spec: Spec
    default_limit_s: float | None = None  # applies if the update has taken the job's own time limit away
    queue: Queue | None = None  # where the job now waits if it is queued again


@dataclass(frozen=True)
class Promoted:
    """Its time on the GPUs for short jobs is up, and it goes on as an ordinary job."""


@dataclass(frozen=True)
class Answered:
    """The service has answered on its port."""


@dataclass(frozen=True)
class UsersLackRoom:
    """None of the service's users can start while it keeps all its reservation."""


@dataclass(frozen=True)
class Watched:
    """The library's notes on an attempt whose processes have ended have been read."""

    findings: Findings


@dataclass(frozen=True)
class Exited:
    """The supervisor has seen the last of the job's processes end."""

    seconds: float
    exit_code: int | None  # None if it was stopped before its command began
    stop_reason: StopReason | None = None  # the supervisor keeps the time limit, and sees a shutdown, by itself
    tail: bytes = b""
    warning: str = ""
    watched: bool = True  # False if it ended while no worker ran
    supervisor_got_term: bool = False  # as every process does at a shutdown
    lost_service: str = ""  # how its tunnel found the service that it uses to be gone
    kernel_killed: bool = False  # the kernel has just killed a process, maybe one of its own, for lack of memory


@dataclass(frozen=True)
class SupervisorGone:
    """Both of the supervisor's processes have ended, and left no outcome."""

    seconds: float  # the time from the start until they were last known to be alive
    stop_reason: StopReason | None = None
    processes_left: bool = False


Event = (
    Claimed
    | LaunchFailed
    | NotBegun
    | Supervised
    | Sampled
    | KindKnown
    | Announced
    | SpecChanged
    | Promoted
    | Answered
    | UsersLackRoom
    | StopRequest
    | Watched
    | Exited
    | SupervisorGone
)
