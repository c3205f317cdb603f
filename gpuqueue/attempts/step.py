"""An attempt's life as one pure function. docs/internals/architecture.md has the diagram."""

from dataclasses import replace

from gpuqueue.attempts import growth, idleness, sampling, services
from gpuqueue.attempts.effects import (
    Effect,
    Kill,
    Launch,
    Learn,
    PutBack,
    Release,
    Report,
    Resize,
    SetLimits,
    Signal,
    StepAside,
)
from gpuqueue.attempts.events import (
    Announced,
    Answered,
    Claimed,
    Event,
    Exited,
    Hindrance,
    KindKnown,
    LaunchFailed,
    NotBegun,
    Promoted,
    Sampled,
    SpecChanged,
    Supervised,
    SupervisorGone,
    UsersLackRoom,
    Watched,
)
from gpuqueue.attempts.live import Ended, Listing, LiveAttempt, Reserved, Running, Stopping, Withdrawn
from gpuqueue.attempts.outcomes import Cause, Ending
from gpuqueue.model.stops import StopReason, StopRequest
from gpuqueue.model.units import format_duration, format_size

Outcome = tuple[LiveAttempt, list[Effect]]


def step(attempt: LiveAttempt, event: Event, now: float) -> Outcome:
    """Return the attempt after this event, and what the worker must do about it, in order."""
    after, effects = _next(attempt, event, now)
    resized = after.under_way and after.claim != attempt.claim
    return after, [Resize(), *effects] if resized else effects


def _next(attempt: LiveAttempt, event: Event, now: float) -> Outcome:
    match attempt.state, event:
        case Reserved(), Claimed(spec, context, private, default_limit_s, written, service):
            claim = replace(attempt.claim, job=attempt.job_id)
            running = replace(attempt, state=Running(), spec=spec, claim=claim, sampled_at=now)
            launch = Launch(context, private, written, service)
            return _with_limit(running, spec.time_limit_s or default_limit_s), [launch]
        case Reserved() | Running() | Stopping(), LaunchFailed(detail):
            return _end(attempt, Ending(Cause.LAUNCH, detail=detail))
        case Running() | Stopping(), NotBegun(Hindrance.EDITED, detail) if attempt.has_peers:
            return _end(attempt, Ending(Cause.LAUNCH, detail=detail))  # other ranks may have begun, so it is not held
        case Reserved() | Running() | Stopping(), NotBegun(hindrance, detail) if attempt.has_peers:
            # Other ranks may have begun, so the attempt counts, and the rules for a restart apply.
            why = f"{attempt.placement.node} could not begin its rank ({detail or 'it cannot see the directory'})"
            ended, effects = _end(attempt, Ending(Cause.LOST, detail=why))
            return ended, [StepAside(hindrance, detail), *effects]
        case Reserved() | Running() | Stopping(), NotBegun(hindrance, detail, awaited):
            return replace(attempt, state=Withdrawn()), [Release(), PutBack(hindrance, detail, awaited)]

        case Running() | Stopping(), Supervised(config_changed, waits_for, warned, pid):
            teaches, warned = attempt.teaches and not config_changed, attempt.warned or warned
            return replace(attempt, teaches=teaches, waits_for=waits_for, warned=warned, pid=pid), []
        case Running() | Stopping(), Sampled() as sample:
            return _after_sample(attempt, sample, now)
        case Running() | Stopping(), KindKnown(estimate, gpus):
            return sampling.with_estimate(attempt, estimate, gpus), []
        case Running() | Stopping(), Announced(listing):
            # The job's number may now be another job's, or another attempt's.
            claim = replace(attempt.claim, job=attempt.job_id if listing is Listing.ADOPTED else None)
            listed = replace(attempt, listing=listing, claim=claim)
            return _stop(listed, StopReason.CANCEL) if listing is Listing.SUPERSEDED else (listed, [])
        case Running() | Stopping(), SpecChanged(spec, default_limit_s, queue):
            is_new = spec.time_limit_s != attempt.spec.time_limit_s
            limit_s = spec.time_limit_s or default_limit_s if is_new else attempt.limit_s
            return _with_limit(replace(attempt, spec=spec, queue=queue or attempt.queue), limit_s), [SetLimits()]
        case Running(), Promoted():
            return replace(attempt, claim=replace(attempt.claim, short_s=None)), []
        case Running(), Answered() if attempt.ready_after_s is None:
            return replace(attempt, ready_after_s=now - attempt.claim.since), []
        case Running(), UsersLackRoom():
            return _after_measuring(attempt, services.with_room_for_users(attempt))
        case Running(), StopRequest(StopReason.PREEMPT) if not attempt.spec.resumable:
            return attempt, []  # an update has just taken that away
        case Running() | Stopping(), StopRequest(reason, detail):
            return _stop(attempt, reason, detail)

        case Running() | Stopping(), Watched(findings):
            return replace(attempt, findings=findings), []
        case Running() | Stopping(), Exited() as exited:
            return _after_exit(attempt, exited)
        case Running() | Stopping(), SupervisorGone(processes_left=True):
            return attempt, [Kill()]  # the job may not run again, nor its memory be promised, until they are gone
        case Running() | Stopping(), SupervisorGone(seconds, stop_reason):
            how = stop_reason or _asked_stop(attempt) or Cause.LOST
            return _end(attempt, Ending(how, seconds, detail=_detail(attempt, how)))

        case Ended(), Sampled(gpus):
            return sampling.with_last_look(attempt, gpus), []
    return attempt, []


def _with_limit(attempt: LiveAttempt, limit_s: float | None) -> LiveAttempt:
    limit_at = attempt.claim.since + limit_s if limit_s else None
    return replace(attempt, limit_s=limit_s, claim=replace(attempt.claim, limit_at=limit_at))


def _after_exit(attempt: LiveAttempt, exited: Exited) -> Outcome:
    # Frameworks exit 0 on TERM, so after a stop, a warning or a kill the code says nothing about the work.
    signal = attempt.findings.killed_by(exited.exit_code)
    how = exited.stop_reason or _asked_stop(attempt) or _unasked_end(attempt, exited, signal)
    detail = f"killed by SIG{signal} from outside the queue" if how is Cause.KILLED else _detail(attempt, how)
    if how is Cause.EXIT and exited.lost_service:
        how, detail = StopReason.SERVICE, exited.lost_service
    warning = "; ".join(filter(None, (exited.warning, *attempt.findings.remarks)))
    unsure = replace(attempt, peak_unsure=attempt.peak_unsure or not exited.watched)
    exit_code = 1 if attempt.findings.is_refused and exited.exit_code == 0 else exited.exit_code
    if how is StopReason.SERVED:
        exit_code = None  # it tells only how the server takes TERM
    return _end(unsure, Ending(how, exited.seconds, exit_code, detail, exited.tail, warning, exited.kernel_killed))


def _unasked_end(attempt: LiveAttempt, exited: Exited, signal: str) -> Cause | StopReason:
    """Return how an attempt ended that the queue had not told to stop. `signal` is one that came from outside."""
    if exited.supervisor_got_term and (signal == "TERM" or attempt.findings.may_have_missed_signal):
        return StopReason.SHUTDOWN
    if attempt.warned:
        return StopReason.TIME_LIMIT
    return Cause.KILLED if signal else Cause.EXIT


def _after_sample(attempt: LiveAttempt, sample: Sampled, now: float) -> Outcome:
    sampled = sampling.with_sample(attempt, sample, now)
    if _ends_trial(attempt, sampled):
        return _stop(sampled, StopReason.TRIAL)
    sighted = [gpu for gpu in sample.gpus if not gpu.problem and gpu.uuid not in sample.guessed]
    sampled, reason = growth.with_crowding(sampled, sighted, now)
    reason = reason or (StopReason.IDLE if idleness.is_past_idle_limit(sampled) else None)
    if reason and not _asked_stop(sampled):
        return _stop(sampled, reason)
    return sampled, [Learn()] if sampling.has_news(sampled) else []


def _ends_trial(before: LiveAttempt, after: LiveAttempt) -> bool:
    return before.claim.measuring and not after.claim.measuring and sampling.is_trial(after)


def _after_measuring(before: LiveAttempt, after: LiveAttempt) -> Outcome:
    return _stop(after, StopReason.TRIAL) if _ends_trial(before, after) else (after, [])


def _asked_stop(attempt: LiveAttempt) -> StopReason | None:
    return attempt.state.reason if isinstance(attempt.state, Stopping) else None


def _stop(attempt: LiveAttempt, reason: StopReason, detail: str = "") -> Outcome:
    """Ask the attempt to stop. Only the first reason counts.

    The supervisor is told each time, in case it missed the first message. It also hears of a later cancel, which does
    not wait for the end of a warning.
    """
    if not (first := _asked_stop(attempt)):
        return replace(attempt, state=Stopping(reason), stop_detail=detail), [Signal(reason)]
    return attempt, [Signal(first), Signal(reason)] if first != reason == StopReason.CANCEL else [Signal(first)]


def _end(attempt: LiveAttempt, ending: Ending) -> Outcome:
    return replace(attempt, state=Ended(ending)), [Release(), Report()]


def _detail(attempt: LiveAttempt, how: Cause | StopReason) -> str:
    details: dict[Cause | StopReason, str] = {
        StopReason.TIME_LIMIT: f"reached its time limit of {format_duration(attempt.limit_s or 0)}",
        StopReason.SHUTDOWN: f"{attempt.placement.node} shut down",
        StopReason.OUTGREW: f"grew to {format_size(attempt.meter.peak_mib)}, into memory promised to a neighbour",
        StopReason.DISPLACED: "moved, since a neighbour that cannot be restarted had grown into its memory",
        StopReason.PREEMPT: attempt.stop_detail or "gave way to another job",
        StopReason.REQUEUE: attempt.stop_detail or "requeued",
        StopReason.ORDER: f"stopped to run again: {attempt.stop_detail or 'it had seen the wrong files'}",
        StopReason.PEER: f"stopped with its other ranks: {attempt.stop_detail or 'one had ended'}",
        StopReason.OUTLASTED: attempt.stop_detail or "outlasted its trial on a GPU for short jobs",
        StopReason.IDLE: f"held GPU memory without computing for {format_duration(attempt.spec.idle_limit_s or 0)}",
        StopReason.SERVICE: attempt.stop_detail or "its service ended under it",
        StopReason.STANDBY: attempt.stop_detail or "none of its users could start",
        StopReason.UNUSED: attempt.stop_detail or "no job came to use it",
        StopReason.UNREADY: attempt.stop_detail or "it did not become ready",
        Cause.LOST: f"{attempt.placement.node} restarted, or the job's supervisor was killed",
    }
    return details.get(how, "")
