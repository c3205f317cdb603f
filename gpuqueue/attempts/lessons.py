"""Works out what an attempt teaches about its kind. Each lesson is a change to the kind's estimate."""

from collections.abc import Callable
from functools import partial

from gpuqueue.attempts.live import LiveAttempt
from gpuqueue.attempts.outcomes import Cause, Ending, Verdict
from gpuqueue.memory import estimates
from gpuqueue.memory.estimates import Estimate

Lesson = Callable[[Estimate], Estimate]


def of_sighting(attempt: LiveAttempt) -> Lesson:
    """Return the lesson of what the attempt has been seen to hold so far."""
    return partial(estimates.after_sighting, found=attempt.measurement)


def of_lack_of_memory(attempt: LiveAttempt, ending: Ending, verdict: Verdict) -> Lesson | None:
    """Return the lesson of an attempt that ended for lack of GPU memory, if this one did and its kind is at fault."""
    if not (verdict.floor_mib and attempt.queue.kind and attempt.teaches):
        return None
    ran_out = ending.how is Cause.EXIT  # or else it was stopped for a neighbour's sake
    return partial(
        estimates.after_oom,
        floor_mib=verdict.floor_mib,
        too_small_mib=attempt.card_mib if ran_out and not attempt.shared else 0,
        in_first_steps=ran_out and attempt.meter.in_first_steps,
    )


def of_success(attempt: LiveAttempt, seconds: float) -> Lesson | None:
    """Return the lesson of a job that has done its work in this time, unless too little of it was seen."""
    if not attempt.spec.kind:
        return None
    found = attempt.measurement
    if attempt.is_sound_measurement:
        return partial(estimates.after_success, found=found, seconds=seconds, had_whole_gpu=attempt.had_whole_gpu)
    return partial(estimates.after_success_without_gpu, found=found, seconds=seconds) if attempt.needed_no_gpu else None
