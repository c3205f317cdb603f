"""What follows the end of an attempt. These are all the rules by which a job runs again."""

from dataclasses import dataclass, replace

from gpuqueue.model import Request, Spec, Tally
from gpuqueue.scheduling.estimates import PROVISIONAL_MARGIN
from gpuqueue.scheduling.failures import Diagnosis, diagnose
from gpuqueue.units import format_duration, format_size

AUTO_RESTART_S = 600  # a restart may overwrite checkpoints, so only young attempts get one unasked
LAUNCH_S = 60  # later than this, an error is the job's own
MOST_OOMS = 5
MOST_LOSSES = 10


@dataclass(frozen=True)
class Ending:
    """How an attempt ended."""

    how: str  # exit, cancel, time_limit, trial, launch or lost
    seconds: float = 0
    exit_code: int | None = None
    detail: str = ""  # of a failed launch, or a loss
    tail: str = ""


@dataclass(frozen=True)
class Setting:
    """Where it ran."""

    node: str = ""
    other_node: bool = False  # one that could take it instead
    reserved_mib: int = 0
    measuring: bool = False
    peak_mib: int = 0
    alone: bool = False
    card_mib: int = 0
    largest_mib: int = 0


@dataclass(frozen=True)
class Verdict:
    state: str  # queued means that it runs again
    request: Request
    tally: Tally
    failure: str | None = None
    reason: str = ""
    floor_mib: int = 0  # for its kind


def judge(job_id: int, spec: Spec, request: Request, tally: Tally, ending: Ending, setting: Setting) -> Verdict:
    failed = Verdict("failed", request, tally)
    match ending.how:
        case "cancel":
            return replace(failed, state="cancelled")
        case "time_limit":
            return replace(failed, failure="time_limit", reason=f"reached its time limit of {ending.detail}")
        case "trial":
            return replace(failed, state="queued", tally=replace(tally, trials=1), reason="trial run")
        case "launch":
            return _after_failed_launch(replace(failed, reason=ending.detail), setting)
        case "lost":
            lost = replace(
                failed, failure="node_lost", reason=ending.detail, tally=replace(tally, losses=tally.losses + 1)
            )
            return _restart(lost, job_id, spec, ending) if tally.losses < MOST_LOSSES else lost
    if not ending.exit_code:
        return replace(failed, state="succeeded")
    diagnosis = diagnose(ending.tail, ending.exit_code)
    failed = replace(failed, failure="exit", reason=diagnosis.reason)
    if diagnosis.oom and request.gpus:
        verdict, may_fit = _after_oom(replace(failed, failure="oom"), diagnosis, setting)
        return _restart(verdict, job_id, spec, ending) if may_fit else verdict
    if diagnosis.launch and ending.seconds < LAUNCH_S and not setting.peak_mib:
        # Some of the command may have run, so another try is a restart.
        failed = _after_failed_launch(
            failed, replace(setting, other_node=False) if spec.restart == "never" else setting
        )
    if failed.state == "failed" and tally.failures < spec.retries:
        return replace(failed, state="queued", tally=replace(tally, failures=tally.failures + 1))
    return failed


def _after_failed_launch(failed: Verdict, setting: Setting) -> Verdict:
    failed = replace(failed, failure="launch")
    if failed.request.avoid or not setting.other_node:
        return failed
    return replace(failed, state="queued", request=replace(failed.request, avoid=(setting.node,)))


def _restart(failed: Verdict, job_id: int, spec: Spec, ending: Ending) -> Verdict:
    if spec.restart == "always" or (spec.restart == "auto" and ending.seconds < AUTO_RESTART_S):
        return replace(failed, state="queued")
    why = "--restart never" if spec.restart == "never" else f"it ran for up to {format_duration(ending.seconds)}"
    return replace(failed, reason=f"{failed.reason} (not restarted: {why}; run `gpuqueue retry {job_id}`)")


def _after_oom(failed: Verdict, diagnosis: Diagnosis, setting: Setting) -> tuple[Verdict, bool]:
    """The verdict with the job's next request, and whether another try could succeed."""
    request, tally = failed.request, failed.tally
    if setting.alone and setting.card_mib >= setting.largest_mib:
        reason = f"out of memory alone on the largest GPU ({format_size(setting.card_mib)}): {failed.reason}"
        return replace(failed, reason=reason, floor_mib=setting.card_mib), False
    wanted_mib = setting.peak_mib + (diagnosis.requested_mib or 0)
    measured = request.mem_mib is None and setting.peak_mib and diagnosis.requested_mib
    if measured and not setting.alone and wanted_mib <= setting.reserved_mib and not tally.excused_ooms:
        # It stayed within its reservation, so a neighbour did not.
        return replace(failed, tally=replace(tally, excused_ooms=1)), True
    # A probe had all the room there was, which says little; twice that would be most of a card.
    probed_mib = int(max(setting.reserved_mib, wanted_mib) * PROVISIONAL_MARGIN)
    more_mib = probed_mib if setting.measuring else max(2 * setting.reserved_mib, wanted_mib)
    request = replace(
        request,
        mem_mib=request.mem_mib and more_mib,
        raised=request.mem_mib is not None,
        alone=request.alone or tally.ooms >= 1,
        larger_than_mib=max(request.larger_than_mib, setting.card_mib if setting.alone else 0),
    )
    floor_mib = more_mib if request.mem_mib is None else 0
    verdict = replace(failed, request=request, tally=replace(tally, ooms=tally.ooms + 1), floor_mib=floor_mib)
    return verdict, tally.ooms < MOST_OOMS
