"""Time limits, warnings, idleness and updates, as `step` and `judge` see them."""

from dataclasses import replace

import pytest

from gpuqueue.attempts import events
from gpuqueue.attempts.effects import SetLimits, Signal
from gpuqueue.attempts.limits import supervisor_limits
from gpuqueue.attempts.live import Running, Stopping
from gpuqueue.attempts.outcomes import MAX_TIME_LIMITS
from gpuqueue.attempts.step import step
from gpuqueue.devices import mps
from gpuqueue.errors import InputError
from gpuqueue.model.gpus import Process
from gpuqueue.model.jobs import Tally
from gpuqueue.model.signals import check_lead, parse_signal
from gpuqueue.model.stops import StopReason, StopRequest
from tests.unit.test_step import CLAIMED, SPEC, last, reserved, using, verdict

GIVE_WAY = StopRequest(StopReason.PREEMPT, "gave way to job 9 (ann)")


def running(default_limit_s=None, **options):
    return last(reserved(4000), replace(CLAIMED, spec=replace(SPEC, **options), default_limit_s=default_limit_s))


def test_a_resumable_job_is_queued_again_at_each_time_limit_up_to_a_bound():
    attempt, states = running(resumable=True, time_limit_s=60), []
    for _ in range(MAX_TIME_LIMITS + 1):
        found = verdict(last(attempt, events.Exited(60, 0, StopReason.TIME_LIMIT)))
        attempt = replace(attempt, tally=found.tally)
        states.append(found.state)
    assert states == ["queued"] * MAX_TIME_LIMITS + ["failed"] and "gpuqueue retry 7" in found.reason


@pytest.mark.parametrize(("restart", "state"), [("auto", "queued"), ("never", "failed")])
def test_a_resumable_job_restarts_however_long_it_ran_unless_it_was_told_never_to(restart, state):
    assert verdict(last(running(resumable=True, restart=restart), events.SupervisorGone(10**6))).state == state


def test_giving_way_uses_up_no_retry_and_says_for_whom():
    found = verdict(last(running(resumable=True, retries=1), GIVE_WAY, events.Exited(5, 1)))
    assert (found.state, found.tally, found.reason) == ("queued", Tally(), "gave way to job 9 (ann)")


def test_a_job_that_is_not_resumable_never_gives_way():
    assert step(running(), GIVE_WAY, 0) == (running(), [])


@pytest.mark.parametrize("code", [0, 1])
def test_an_exit_after_the_warning_counts_as_the_time_limit(code):
    found = verdict(last(running(time_limit_s=60, retries=3), events.Supervised(warned=True), events.Exited(5, code)))
    assert (found.state, found.failure) == ("failed", "time_limit")


def test_a_cancel_reaches_a_supervisor_that_waits_for_a_warned_job():
    _, effects = step(last(running(resumable=True), GIVE_WAY), StopRequest(StopReason.CANCEL), 0)
    assert effects == [Signal(StopReason.PREEMPT), Signal(StopReason.CANCEL)]


@pytest.mark.parametrize(("before", "after", "limit_s"), [(60, 90, 90), (60, None, 500), (None, None, 400)])
def test_an_update_changes_the_time_limit_only_if_it_names_another(before, after, limit_s):
    update = events.SpecChanged(replace(SPEC, time_limit_s=after, grace_s=0), default_limit_s=500)
    attempt, effects = step(running(400, time_limit_s=before), update, 0)
    limits = supervisor_limits(attempt, 10)
    assert (limits.limit_s, limits.kill_after_s, effects[-1]) == (limit_s, 0, SetLimits())
    assert before is None or attempt.claim.limit_at == attempt.claim.since + limit_s


def test_a_warning_that_is_longer_than_the_labs_default_limit_comes_half_way():
    assert supervisor_limits(running(100, signal="USR1@300"), 10).warning_s == 50


def on_gpu(own_util, gpu_util, *others):
    (gpu,) = using(3000, own_util).gpus
    return events.Sampled((replace(gpu, util=gpu_util, processes=mps.mark((*gpu.processes, *others))),))


@pytest.mark.parametrize(
    ("samples", "is_stopped"),
    [
        ([on_gpu(0, 0)] * 6, True),
        ([on_gpu(0, 90, Process(2, util=90))] * 6, True),
        ([on_gpu(None, 0)] * 6, True),
        ([on_gpu(0, 0)] * 4 + [on_gpu(1, 1)] + [on_gpu(0, 0)] * 4, False),
        ([using(0, 0)] * 9, False),
        ([on_gpu(None, 3)] * 9, False),
        ([on_gpu(None, None)] * 9, False),
        ([on_gpu(0, 90, Process(2, command="nvidia-cuda-mps-server", util=90))] * 9, False),
        ([events.Sampled(on_gpu(0, 0).gpus + on_gpu(50, 50).gpus)] * 9, False),
    ],
    ids=["alone", "neighbour", "idle card", "a moment", "no memory", "unsure", "no figures", "mps", "one of two"],
)
def test_the_idle_limit_ends_only_a_job_that_is_known_to_hold_memory_and_not_compute(samples, is_stopped):
    assert last(running(idle_limit_s=5), *samples).state == (Stopping(StopReason.IDLE) if is_stopped else Running())


def test_an_idle_job_with_retries_left_runs_again():
    assert verdict(last(running(retries=1), events.Exited(5, 143, StopReason.IDLE))).state == "queued"


def test_with_no_idle_limit_a_job_is_only_flagged_after_half_an_hour():
    attempt = last(running(), *[using(3000, 0)] * 1800)
    assert not attempt.note
    attempt, _ = step(attempt, using(3000, 0), 1800)
    assert (attempt.state, attempt.note) == (Running(), "holds GPU memory, but has not computed for 30m")
    assert not step(attempt, using(3000), 1801)[0].note


@pytest.mark.parametrize("text", ["USR1@1m", "sigusr1@60", "10@00:01:00", "USR1", " USR1 @ 60s "])
def test_a_signal_may_be_written_in_any_usual_way(text):
    assert parse_signal(text) == "USR1@60"


@pytest.mark.parametrize("text", ["USR3@5", "KILL@5", "9", "@5", "", "USR1@", "USR1@0", "USR1@-5", "B:USR1@5"])
def test_a_signal_that_could_not_warn_is_refused(text):
    with pytest.raises(InputError):
        parse_signal(text)


def test_a_warning_as_long_as_the_time_limit_is_refused():
    check_lead("USR1@300", 301)
    with pytest.raises(InputError, match="5m before the time limit, which is only 5m"):
        check_lead("USR1@300", 300)
