"""Whatever happens to an attempt, in whatever order, these hold."""

from dataclasses import replace
from itertools import chain

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuqueue.attempts import events
from gpuqueue.attempts.effects import Kill, Launch, PutBack, Release, Report, Resize, Signal
from gpuqueue.attempts.findings import Findings
from gpuqueue.attempts.live import Ended, Listing, LiveAttempt, Running, Stopping
from gpuqueue.attempts.outcomes import RunConditions, judge
from gpuqueue.attempts.sampling import MAX_SAMPLES
from gpuqueue.attempts.step import step
from gpuqueue.memory.estimates import Estimate
from gpuqueue.model.gpus import Claim, Gpu, Process
from gpuqueue.model.jobs import Placement, Queue, Request, Spec, Tally
from gpuqueue.model.stops import StopReason, StopRequest
from gpuqueue.security.envelope import Context, Private

CARD_MIB = 24000
SPEC = Spec("train", "/", probe_s=2)
CLAIMED = events.Claimed(SPEC, Context({}), Private())
PLACE = Placement("a", "worker", uuids=("gpu",))


def reserved(mem_mib=None):
    """With no memory declared, it is a probe."""
    claim = Claim("key", "u", mem_mib or CARD_MIB, whole=not mem_mib, measuring=not mem_mib)
    queue = Queue(1, Request("u", mem_mib=mem_mib), kind="" if mem_mib else "kind")
    return LiveAttempt("key", 7, "token", 1, 0, queue, Spec("", ""), Tally(), (PLACE,), claim, card_mib=CARD_MIB)


def using(used_mib, util=50):
    claim, process = Claim("key", "u", 0, used_mib=used_mib), Process(1, used_mib, "u", util=util, claim="key")
    return events.Sampled(
        (
            Gpu(
                0,
                "gpu",
                total_mib=CARD_MIB,
                free_mib=CARD_MIB - used_mib,
                util=util,
                processes=(process,),
                claims=(claim,),
            ),
        )
    )


def live(attempt, happenings):
    """Yield the attempt before each event, the event, the attempt after it, and the effects, one a second."""
    for now, event in enumerate(happenings):
        before, (attempt, effects) = attempt, step(attempt, event, now)
        yield before, event, attempt, effects


def last(attempt, *happenings):
    return list(live(attempt, happenings))[-1][2]


def verdict(attempt):
    return judge(7, attempt.spec, attempt.queue.request, attempt.tally, attempt.state.ending, RunConditions())


REASONS = st.sampled_from(StopReason)
SAMPLES = st.builds(using, st.sampled_from([0, 900, 3000, 9000]), st.sampled_from([0, 50]))
ALONG_THE_WAY = st.one_of(
    st.just(CLAIMED),
    st.builds(StopRequest, REASONS),
    st.builds(events.Announced, st.sampled_from(Listing)),
    st.builds(events.Supervised, st.booleans(), st.just(""), st.sampled_from([False, False, True])),
    st.builds(events.SpecChanged, st.just(replace(SPEC, resumable=True, time_limit_s=60, idle_limit_s=2))),
    st.builds(events.KindKnown, st.builds(Estimate, st.tuples(st.integers(1, CARD_MIB))), st.just(using(0).gpus)),
    st.just(events.SupervisorGone(5, processes_left=True)),
)
ENDS = st.one_of(
    st.builds(events.Exited, st.just(5), st.sampled_from([0, 0, 1, 143, None]), st.none() | REASONS),
    st.builds(events.SupervisorGone, st.just(5), st.none() | REASONS),
    st.just(events.LaunchFailed("no")),
    st.builds(events.NotBegun, st.sampled_from(events.Hindrance)),
)
LIVES = st.builds(
    lambda mem_mib, probe, stretches, ends: list(
        live(reserved(mem_mib), [replace(CLAIMED, spec=replace(SPEC, probe=probe)), *chain(*stretches), *ends])
    ),
    st.sampled_from([None, 4000]),
    st.sampled_from(["live", "trial"]),
    st.lists(
        st.builds(lambda sample, times: [sample] * times, SAMPLES, st.integers(1, 5))
        | st.lists(ALONG_THE_WAY, max_size=1),
        max_size=6,
    ),
    st.lists(ENDS | ALONG_THE_WAY | SAMPLES, max_size=5),
)
seeded = settings(derandomize=True, max_examples=200, deadline=None, database=None)


def effects_of(history):
    return [type(effect) for *_, effects in history for effect in effects]


@seeded
@given(LIVES)
def test_only_an_attempt_that_exits_0_untold_and_unwarned_succeeds(history):
    for index, (before, event, after, _) in enumerate(history):
        if before.under_way and isinstance(after.state, Ended):
            was_told = Signal in effects_of(history[:index]) or getattr(event, "stop_reason", None)
            was_told = was_told or any(getattr(earlier, "warned", False) for _, earlier, *_ in history[:index])
            did_its_work = isinstance(event, events.Exited) and event.exit_code == 0 and not was_told
            assert (verdict(after).state == "succeeded") == bool(did_its_work)


@seeded
@given(LIVES)
def test_an_attempt_is_launched_once_and_then_released_and_reported_once_with_nothing_after(history):
    effects, is_over = effects_of(history), not history[-1][2].under_way
    assert effects.count(Launch) == 1
    assert effects.count(Release) == effects.count(Report) + effects.count(PutBack) == is_over
    assert not is_over or effects[-2:] in ([Release, Report], [Release, PutBack])


@seeded
@given(LIVES)
def test_memory_stays_reserved_while_any_process_is_left(history):
    for before, event, after, effects in history:
        if before.under_way and getattr(event, "processes_left", False):
            assert (after, effects) == (before, [Kill()])


@seeded
@given(LIVES)
def test_the_ledger_hears_of_each_change_and_never_has_less_than_the_job_needs(history):
    for before, _, after, effects in history:
        if after.under_way:
            assert (Resize() in effects) == (after.claim != before.claim)
            assert after.meter.sure_mib <= after.claim.reserved_mib <= CARD_MIB


@seeded
@given(LIVES)
def test_the_first_reason_for_a_stop_stands(history):
    told = [effect.reason for *_, effects in history for effect in effects if isinstance(effect, Signal)]
    assert set(told) <= {*told[:1], StopReason.CANCEL}
    assert not any(isinstance(before.state, Stopping) and after.state == Running() for before, _, after, _ in history)


@pytest.mark.parametrize(
    ("reason", "state", "failure"),
    [
        (StopReason.CANCEL, "cancelled", None),
        (StopReason.TIME_LIMIT, "failed", "time_limit"),
        (StopReason.SHUTDOWN, "queued", "node_lost"),
        (StopReason.TRIAL, "queued", None),
        (StopReason.REQUEUE, "queued", None),
        (StopReason.IDLE, "failed", "idle"),
    ],
)
def test_the_reason_for_a_stop_decides_what_follows_an_exit_with_0(reason, state, failure):
    for happenings in ([StopRequest(reason), events.Exited(5, 0)], [events.Exited(5, 0, reason)]):
        found = verdict(last(reserved(4000), CLAIMED, *happenings))
        assert (found.state, found.failure) == (state, failure)


@pytest.mark.parametrize(
    ("findings", "after_term", "otherwise"),
    [
        (Findings(outside_signal="TERM", may_have_missed_signal=False), "node_lost", "killed"),
        (Findings(outside_signal="INT", may_have_missed_signal=False), "killed", "killed"),
        (Findings(may_have_missed_signal=True), "node_lost", None),
        (Findings(may_have_missed_signal=False), None, None),
    ],
    ids=["got TERM", "got INT", "not watched", "got no signal"],
)
def test_a_supervisors_term_is_a_shutdown_if_the_job_may_have_got_it_too(findings, after_term, otherwise):
    for got_term, failure in ((True, after_term), (False, otherwise)):
        exited = events.Exited(60, 0, supervisor_got_term=got_term)
        assert verdict(last(reserved(4000), CLAIMED, events.Watched(findings), exited)).failure == failure


def test_a_probe_that_has_settled_gives_back_the_rest_of_its_gpu():
    claim = last(reserved(), CLAIMED, *[using(4000)] * 4).claim
    assert (claim.reserved_mib, claim.whole, claim.measuring) == (5000, False, False)


def test_a_week_of_samples_keeps_the_series_bounded_and_its_peak():
    attempt = last(reserved(4000), CLAIMED)
    for minute in range(7 * 24 * 60):
        attempt, _ = step(attempt, using(3900 if minute == 5000 else 3000), minute * 60)
    assert len(attempt.samples) == MAX_SAMPLES and max(used for _, used, _ in attempt.samples) == 3900
