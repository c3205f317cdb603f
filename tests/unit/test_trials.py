from dataclasses import replace

import pytest

from gpuqueue.attempts import trials
from gpuqueue.attempts.events import Exited, Promoted, SpecChanged
from gpuqueue.attempts.live import Listing, LiveAttempt, Running
from gpuqueue.attempts.outcomes import Ending, RunConditions, judge
from gpuqueue.attempts.step import step
from gpuqueue.model.gpus import Claim
from gpuqueue.model.jobs import Placement, Queue, Request, Spec, Tally
from gpuqueue.model.stops import StopReason

SPEC = Spec("python train.py", "/project")
CLAIM = Claim("key", "ann", 1024, since=100, short_s=900)
ON_TRIAL = LiveAttempt(
    "key", 1, "", 1, 100, Queue(1, Request("ann")), SPEC, Tally(), (Placement("a", "a"),), CLAIM, state=Running()
)


@pytest.mark.parametrize(
    ("options", "may_stop"),
    [
        ({}, True),
        ({"restart": "never"}, False),
        ({"restart": "never", "resumable": True}, False),
        ({"watch": False}, False),
        ({"retries": 1}, False),
        ({"signal": "USR1@60"}, False),
        ({"command": "sbatch job.sh"}, False),
        ({"unseen_program": "docker"}, False),
        ({"watch": False, "resumable": True}, True),
        ({"command": "sbatch job.sh", "restart": "always"}, True),
    ],
)
def test_only_a_job_that_is_undone_or_may_run_twice_is_stopped(options, may_stop):
    assert trials.may_stop(replace(ON_TRIAL, spec=replace(SPEC, **options)), now=1000) == may_stop


def test_a_job_that_has_run_on_for_long_while_its_worker_was_away_is_not_stopped():
    assert trials.may_stop(ON_TRIAL, now=1900) and not trials.may_stop(ON_TRIAL, now=1901)


def test_a_job_that_redis_has_lost_is_not_stopped():
    assert not trials.may_stop(replace(ON_TRIAL, listing=Listing.FOREIGN), now=1000)


def test_a_job_says_why_it_stops_even_if_a_restarted_worker_has_promoted_it_meanwhile():
    stopping, _ = step(ON_TRIAL, trials.stop_request(ON_TRIAL), 1000)
    assert stopping.note.startswith("is stopping: ran for over 15m")
    promoted, _ = step(replace(stopping, state=Running()), Promoted(), 1001)
    ended, _ = step(promoted, Exited(902, 0, StopReason.OUTLASTED), 1002)
    assert ended.state.ending.detail.startswith("ran for over 15m")


def test_a_trial_has_no_end_once_the_job_is_promoted_or_its_limit_ends_it_in_time():
    def ends_after(event):
        return trials.ends_at(step(ON_TRIAL, event, 200)[0])

    assert ends_after(SpecChanged(replace(SPEC, time_limit_s=901))) == 1000
    assert ends_after(SpecChanged(replace(SPEC, time_limit_s=900))) == ends_after(Promoted()) == float("inf")


def test_the_end_of_a_trial_is_no_failure_and_is_undone_however_long_the_short_time():
    verdict = judge(1, SPEC, Request("ann"), Tally(), Ending(StopReason.OUTLASTED, 3600), RunConditions())
    assert (verdict.state, verdict.failure, verdict.tally) == ("queued", None, Tally())
    assert verdict.undoes and verdict.request.outlasted
