"""The states of a job, and the actions that move it between them.

Counts, filters, the commands, the page, Slurm's views and the Lua scripts all read these two tables. A new state needs
a row here, a script that enters it, and a colour in the page's CSS.
"""

from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple


class JobState(StrEnum):
    """A job's state. It compares, prints and is stored as its text."""

    QUEUED = "queued"
    HELD = "held"
    RUNNING = "running"
    UNKNOWN = "unknown"  # it was running on a node that has gone silent
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"

    def __repr__(self) -> str:
        return repr(self.value)


class Phase(StrEnum):
    """A group of states. Lists show the groups in this order."""

    ACTIVE = "active"  # it has an attempt on a node
    WAITING = "waiting"
    ENDED = "ended"


class StateInfo(NamedTuple):
    """What the rest of gpuqueue needs to know about a state."""

    phase: Phase
    rq_status: str  # a queued job that waits for other jobs is `deferred` instead
    colour: str | None  # in a terminal
    stored_as: JobState | None = None  # set if Redis holds another state, and this one is worked out when it is read


STATE_INFO = {
    JobState.QUEUED: StateInfo(Phase.WAITING, "queued", None),
    JobState.HELD: StateInfo(Phase.WAITING, "deferred", "yellow"),
    JobState.RUNNING: StateInfo(Phase.ACTIVE, "started", "cyan"),
    JobState.UNKNOWN: StateInfo(Phase.ACTIVE, "started", "magenta", stored_as=JobState.RUNNING),
    JobState.SUCCEEDED: StateInfo(Phase.ENDED, "finished", "green"),
    JobState.FAILED: StateInfo(Phase.ENDED, "failed", "red"),
    JobState.CANCELLED: StateInfo(Phase.ENDED, "canceled", None),
}


def _in_phase(phase: Phase) -> tuple[JobState, ...]:
    return tuple(state for state in JobState if STATE_INFO[state].phase is phase)


def stored_states(states: Iterable[str]) -> tuple[JobState, ...]:
    """Return the states that Redis holds for jobs that are shown in these."""
    return tuple(dict.fromkeys(STATE_INFO[state].stored_as or state for state in map(JobState, states)))


STATES = tuple(JobState)
STORED_STATES = stored_states(STATES)
ACTIVE_STATES = _in_phase(Phase.ACTIVE)
WAITING_STATES = _in_phase(Phase.WAITING)
ENDED_STATES = _in_phase(Phase.ENDED)
OPEN_STATES = WAITING_STATES + ACTIVE_STATES
DISPLAY_ORDER = ACTIVE_STATES + WAITING_STATES + ENDED_STATES

FAIL_FAST_MARK = " (--fail-fast)"  # ends the `hold_reason` of a job that its batch's failures have held
STALE_MARK = "it is stale"  # starts the reason of a job that has used the results of one that was then retried


class Action(NamedTuple):
    """Something that a user can do to jobs. Its command, its method of `Client` and its Lua script have its name."""

    name: str
    past_tense: str
    states: tuple[JobState, ...]  # it changes the jobs that are in these
    applies_to: str  # the same in words, for an error
    if_named: tuple[JobState, ...] = ()  # it also changes these, if the user gives the job's own id or names the state
    also_marks: tuple[JobState, ...] = ()  # it records itself on jobs in these, which keep their state
    has_button: bool = False  # on the page


HOLD = Action("hold", "Held", (JobState.QUEUED,), "queued jobs", has_button=True)
RELEASE = Action("release", "Released", (JobState.HELD,), "held jobs", has_button=True)
RETRY = Action(
    "retry",
    "Requeued",
    (JobState.FAILED, JobState.CANCELLED),
    "jobs that have ended",
    if_named=(JobState.SUCCEEDED,),
    has_button=True,
)
CANCEL = Action(
    "cancel",
    "Cancelled",
    OPEN_STATES,
    "jobs that have not ended",
    also_marks=(JobState.CANCELLED,),  # so that a retry of the job that they depend on does not revive them
    has_button=True,
)
REQUEUE = Action("requeue", "Requeued", (JobState.RUNNING, JobState.UNKNOWN), "running jobs")
UPDATE = Action("update", "Updated", OPEN_STATES, "jobs that have not ended")

ACTIONS = {action.name: action for action in (HOLD, RELEASE, RETRY, CANCEL, REQUEUE, UPDATE)}
