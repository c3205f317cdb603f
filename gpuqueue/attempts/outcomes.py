"""Decides what becomes of a job when an attempt ends. These are all the rules by which a job runs again."""

from dataclasses import dataclass, replace
from enum import IntEnum, StrEnum, auto

from gpuqueue.attempts.driver_errors import DriverError
from gpuqueue.attempts.failures import Diagnosis, diagnose
from gpuqueue.memory.estimates import PROVISIONAL_MARGIN
from gpuqueue.model.jobs import CARD, MODEL, Request, Spec, Tally
from gpuqueue.model.states import JobState
from gpuqueue.model.stops import StopReason
from gpuqueue.model.units import format_duration, format_size

AUTO_RESTART_S = 600  # a restart may overwrite checkpoints, so only a younger attempt is restarted unasked
LAUNCH_S = 60  # later than this, an error is the job's own
MAX_OOMS = 5
OUTGROWN_FACTOR = 1.5  # the next reservation is larger still, since the job was stopped while it grew
MAX_LOSSES = 10
MAX_MOVES = 5
MAX_TIME_LIMITS = 100  # how often a resumable job is queued again at its time limit
MAX_CARD_ERRORS = 3  # each sends the job to other cards
SERVICE_EXITED = "it exited with 0, but a service must run in the foreground until it is stopped"


class Blame(IntEnum):
    """How well the end of one rank explains the end of its attempt. Lower is better."""

    STOPPED = auto()  # errors in other ranks may come sooner, while this one still saves its work
    FAILED = auto()
    ECHOED = auto()  # it failed because another rank had gone
    STOPPED_FOR_PEER = auto()
    NONE = auto()


class Cause(StrEnum):
    """How an attempt ended that nobody told to stop."""

    EXIT = "exit"
    LAUNCH = "launch"
    LOST = "lost"
    KILLED = "killed"  # by a signal from outside the queue


@dataclass(frozen=True)
class Ending:
    """How an attempt ended."""

    how: Cause | StopReason
    seconds: float = 0
    exit_code: int | None = None
    detail: str = ""  # why, in words, unless the command ended by itself
    tail: bytes = b""  # the end of its output
    warning: str = ""  # what its user should know, even if it succeeded
    kernel_killed: bool = False  # the kernel has just killed a process, maybe one of its own, for lack of memory


@dataclass(frozen=True)
class RunConditions:
    """Where an attempt ran, what it had there, and where else its job could go."""

    node: str = ""
    other_node: bool = False  # whether another node could take the job
    reserved_mib: int = 0
    measuring: bool = False
    peak_mib: int = 0
    alone: bool = False
    card_mib: int = 0
    largest_mib: int = 0
    started_up: bool = False
    uuids: tuple[str, ...] = ()
    model: str = ""
    other_cards: bool = False  # whether other cards could take the job
    unpaused_cards: bool = False  # the same, without the cards that have paused for jobs like it
    other_model: bool = False
    driver_is_cleared: bool = False  # a driver error is the job's own: its batch has had one, and the node is well


@dataclass(frozen=True)
class Verdict:
    state: JobState  # queued means that it runs again
    request: Request
    tally: Tally
    failure: str | None = None
    reason: str = ""
    floor_mib: int = 0  # the least that its kind must reserve from now on
    no_kernels: bool = False  # its kind cannot run on this model of card
    card_error: bool = False  # its card may be at fault
    driver_error: DriverError | None = None  # its node's driver may be
    undoes: bool = False  # what the attempt has written is set aside before the job starts again
    precedence: tuple[Blame, float] | None = None  # among the verdicts of a job's ranks, the lowest holds


def judge(job_id: int, spec: Spec, request: Request, tally: Tally, ending: Ending, where: RunConditions) -> Verdict:
    """Return what becomes of a job whose attempt has ended."""
    verdict = _by_rule(Verdict(JobState.FAILED, request, tally, reason=ending.detail), job_id, spec, ending, where)
    is_own_restart = verdict.state == JobState.QUEUED and ending.how not in (StopReason.REQUEUE, StopReason.ORDER)
    undoes = is_own_restart and spec.restart == "auto" and not spec.goes_on_from_checkpoint
    return replace(verdict, reason="; ".join(filter(None, (verdict.reason, ending.warning))), undoes=undoes)


def _by_rule(failed: Verdict, job_id: int, spec: Spec, ending: Ending, where: RunConditions) -> Verdict:
    tally = failed.tally
    match ending.how:
        case StopReason.CANCEL:
            return replace(failed, state=JobState.CANCELLED)
        case StopReason.TIME_LIMIT:
            return _after_time_limit(replace(failed, failure="time_limit"), job_id, spec)
        case StopReason.PREEMPT | StopReason.REQUEUE | StopReason.ORDER | StopReason.STANDBY:
            return replace(failed, state=JobState.QUEUED)
        case StopReason.OUTLASTED:
            return replace(failed, state=JobState.QUEUED, request=replace(failed.request, outlasted=True))
        case StopReason.IDLE:
            return _retried(replace(failed, failure="idle"), spec)
        case StopReason.SERVED:
            return replace(failed, state=JobState.SUCCEEDED)
        case StopReason.UNUSED:
            return replace(failed, failure="idle")
        case StopReason.UNREADY:
            return _retried(replace(failed, failure="not_ready"), spec)
        case StopReason.SERVICE:
            return _after_loss(replace(failed, failure="service"), job_id, spec, ending)
        case StopReason.TRIAL:
            return replace(failed, state=JobState.QUEUED, tally=replace(tally, trials=1), reason="trial run")
        case StopReason.OUTGREW:
            more_mib = int(max(where.reserved_mib, where.peak_mib) * OUTGROWN_FACTOR)
            crowded = replace(where, alone=False)  # its neighbour may have ended while it stopped
            return replace(_with_more(failed, more_mib, crowded), state=JobState.QUEUED, failure="oom")
        case StopReason.DISPLACED:
            return replace(failed, state=JobState.QUEUED, tally=replace(tally, moves=tally.moves + 1))
        case Cause.LAUNCH:
            return _after_failed_launch(failed, where)
        case Cause.LOST | StopReason.SHUTDOWN | StopReason.PEER:
            return _after_loss(replace(failed, failure="node_lost"), job_id, spec, ending)
        case Cause.KILLED:
            return replace(failed, failure="killed")  # someone wanted it to end, so it is not tried again
        case Cause.EXIT if ending.exit_code == 0 and spec.service:
            return _retried(replace(failed, failure="exit", reason=SERVICE_EXITED), spec)
        case Cause.EXIT if ending.exit_code == 0:
            return replace(failed, state=JobState.SUCCEEDED)
        case Cause.EXIT:
            return _after_error(failed, job_id, spec, ending, where)


def _after_error(failed: Verdict, job_id: int, spec: Spec, ending: Ending, where: RunConditions) -> Verdict:
    request = failed.request
    tail, exit_code = ending.tail.decode(errors="replace"), ending.exit_code or 0
    diagnosis = diagnose(
        tail, exit_code, shared=not where.alone, ran_cuda=bool(where.peak_mib), kernel_killed=ending.kernel_killed
    )
    failed = replace(failed, failure="exit", reason=diagnosis.reason)
    if diagnosis.oom and request.gpus:
        verdict, may_fit = _after_oom(replace(failed, failure="oom"), diagnosis, where)
        return _restart(verdict, job_id, spec, ending) if may_fit else verdict
    if request.gpus:
        # The node hears of these even if the job cannot run again, or the next jobs would fail there too.
        card_error = diagnosis.card_error and ending.seconds < LAUNCH_S and not where.started_up
        failed = replace(failed, card_error=card_error, driver_error=diagnosis.driver_error)
        if spec.restart != "never" and (moved := _on_other_cards(failed, diagnosis, ending, where)):
            return moved
        if failed.driver_error and not where.driver_is_cleared:
            lost = _after_loss(replace(failed, failure="launch"), job_id, spec, ending)
            if lost.state == JobState.QUEUED or failed.tally.failures >= spec.retries:
                return lost
    if diagnosis.launch and ending.seconds < LAUNCH_S and not where.peak_mib:
        # Some of the command may have run, so another try is a restart.
        failed = _after_failed_launch(failed, replace(where, other_node=False) if spec.restart == "never" else where)
    return _retried(failed, spec)


def _after_loss(failed: Verdict, job_id: int, spec: Spec, ending: Ending) -> Verdict:
    """Return the verdict on an attempt that its node or its service has let down."""
    lost = replace(failed, tally=replace(failed.tally, losses=failed.tally.losses + 1))
    return _restart(lost, job_id, spec, ending) if failed.tally.losses < MAX_LOSSES else lost


def _retried(failed: Verdict, spec: Spec) -> Verdict:
    tally = failed.tally
    if failed.state == JobState.FAILED and tally.failures < spec.retries:
        return replace(failed, state=JobState.QUEUED, tally=replace(tally, failures=tally.failures + 1))
    return failed


def _after_time_limit(failed: Verdict, job_id: int, spec: Spec) -> Verdict:
    tally = failed.tally
    if not spec.resumable:
        return failed
    if tally.time_limits < MAX_TIME_LIMITS:
        return replace(failed, state=JobState.QUEUED, tally=replace(tally, time_limits=tally.time_limits + 1))
    advice = f"not queued again: it has been {MAX_TIME_LIMITS} times; run `gpuqueue retry {job_id}`"
    return replace(failed, reason=f"{failed.reason} ({advice})")


def _on_other_cards(failed: Verdict, diagnosis: Diagnosis, ending: Ending, where: RunConditions) -> Verdict | None:
    """Return the verdict that sends the job elsewhere, if its card may be why it failed and there is another."""
    request, tally = failed.request, failed.tally
    if diagnosis.no_kernel and where.other_model and ending.seconds < AUTO_RESTART_S:
        avoid = [MODEL + where.model]
    elif failed.card_error and where.other_cards:
        # A second bad card on one node points to the node's driver.
        leaves_node = tally.card_errors and where.other_node
        avoid = [CARD + uuid for uuid in where.uuids] + ([where.node] if leaves_node else [])
    else:
        return None
    if tally.card_errors >= MAX_CARD_ERRORS:
        return None
    return replace(
        failed,
        state=JobState.QUEUED,
        failure="launch",
        request=replace(request, avoid=tuple(sorted({*request.avoid, *avoid}))),
        tally=replace(tally, card_errors=tally.card_errors + 1),
        no_kernels=diagnosis.no_kernel,
    )


def _after_failed_launch(failed: Verdict, where: RunConditions) -> Verdict:
    failed = replace(failed, failure="launch")
    if failed.request.avoided_nodes or not where.other_node:
        return failed
    return replace(
        failed, state=JobState.QUEUED, request=replace(failed.request, avoid=(*failed.request.avoid, where.node))
    )


def may_restart(spec: Spec, seconds: float) -> bool:
    """Return whether the job may be started again, unasked, after an attempt of this length."""
    return spec.restart == "always" or (spec.restart == "auto" and (spec.resumable or seconds < AUTO_RESTART_S))


def _restart(failed: Verdict, job_id: int, spec: Spec, ending: Ending) -> Verdict:
    if may_restart(spec, 0 if spec.service else ending.seconds):  # a service that has ended has no work left to lose
        return replace(failed, state=JobState.QUEUED)
    why = "--restart never" if spec.restart == "never" else f"it ran for up to {format_duration(ending.seconds)}"
    return replace(failed, reason=f"{failed.reason} (not restarted: {why}; run `gpuqueue retry {job_id}`)")


def _after_oom(failed: Verdict, diagnosis: Diagnosis, where: RunConditions) -> tuple[Verdict, bool]:
    """Return the verdict with the job's next request, and whether another try could succeed."""
    request, tally = failed.request, failed.tally
    if where.alone and where.card_mib >= where.largest_mib:
        reason = f"out of memory alone on the largest GPU ({format_size(where.card_mib)}): {failed.reason}"
        return replace(failed, reason=reason, floor_mib=where.card_mib), False
    wanted_mib = where.peak_mib + (diagnosis.requested_mib or 0)
    measured = request.mem_mib is None and where.peak_mib and diagnosis.requested_mib
    if measured and not where.alone and wanted_mib <= where.reserved_mib and not tally.excused_ooms:
        # It stayed within its reservation, so a neighbour did not.
        return replace(failed, tally=replace(tally, excused_ooms=1)), True
    # A probe had all the room there was, which says little; twice that would be most of a card.
    probed_mib = int(max(where.reserved_mib, wanted_mib) * PROVISIONAL_MARGIN)
    more_mib = probed_mib if where.measuring else max(2 * where.reserved_mib, wanted_mib)
    return _with_more(failed, more_mib, where), tally.ooms < MAX_OOMS


def _with_more(failed: Verdict, more_mib: int, where: RunConditions) -> Verdict:
    request, tally = failed.request, failed.tally
    request = replace(
        request,
        mem_mib=request.mem_mib and more_mib,
        raised=request.mem_mib is not None,
        alone=request.alone or tally.ooms >= 1,
        larger_than_mib=max(request.larger_than_mib, where.card_mib if where.alone else 0),
    )
    floor_mib = more_mib if request.mem_mib is None else 0
    return replace(failed, request=request, tally=replace(tally, ooms=tally.ooms + 1), floor_mib=floor_mib)
