"""Spikes, peaks on other models of card, and jobs that outgrow their reservations."""

from dataclasses import replace
from functools import reduce

import pytest

from gpuqueue.attempts import lessons
from gpuqueue.attempts.effects import Signal
from gpuqueue.attempts.events import Exited, Sampled
from gpuqueue.attempts.live import Crowding, LiveAttempt, Running
from gpuqueue.attempts.outcomes import judge
from gpuqueue.attempts.step import step
from gpuqueue.memory.estimates import Estimate, Measurement, after_oom, after_success
from gpuqueue.memory.meter import Meter
from gpuqueue.model.gpus import Claim, Gpu
from gpuqueue.model.jobs import Placement, Queue, Request, Spec, Tally
from gpuqueue.model.nodes import Node
from gpuqueue.scheduling.placement import decide
from gpuqueue.scheduling.snapshot import Snapshot, Waiting
from gpuqueue.worker.reporting.conditions import conditions_of

CARD_MIB = 24000


def metered(*phases, **meter):
    """Each phase is MiB, per cent of compute, and seconds."""
    samples = [(0.2, mib, util) for mib, util, seconds in phases for _ in range(round(seconds / 0.2))]
    return reduce(lambda meter, sample: meter.after(*sample), samples, Meter(**meter))


@pytest.mark.parametrize(
    ("phases", "peak_mib"),
    [
        ([(1300, 0, 30), (18000, 50, 0.8), (4000, 50, 2)], 4000),
        ([(1300, 0, 2.6), (9000, 50, 1), (18000, 50, 1), (4000, 50, 2)], 4000),
        ([(18000, 50, 4), (4000, 50, 5)], 18000),  # it was held for too long
        ([(4000, 50, 12), (18000, 50, 0.4), (4000, 50, 5)], 18000),  # it came later, as validation does
        ([(4500, 50, 0.4), (4000, 50, 5)], 4500),  # it was no leap
        ([(18000, 50, 2), (500, 0, 5)], 18000),  # the job was ending
    ],
)
def test_only_a_short_leap_in_the_first_steps_that_is_given_back_is_no_need(phases, peak_mib):
    assert metered(*phases).peak_mib == peak_mib


def test_a_kind_that_was_out_of_memory_in_its_first_steps_needs_its_spikes():
    assert after_oom(Estimate((4000,)), 8000, in_first_steps=True).needs_spikes
    assert metered((18000, 50, 0.8), (4000, 50, 5), counts_spikes=True).peak_mib == 18000


def measured(*successes):
    """Each is a model, the card's MiB and the peak."""
    found = [Measurement(1, peak_mib, peak_mib, model=model, card_mib=mib) for model, mib, peak_mib in successes]
    return reduce(lambda known, one: after_success(known, one, 10, had_whole_gpu=True), found, Estimate())


def start_on(model, total_mib, estimate, claims=(), **queue):
    gpu = Gpu(0, "g", model, total_mib=total_mib, free_mib=total_mib - 450, util=0, claims=claims)
    big = Gpu(1, "big", "big", total_mib=81559, free_mib=0, outsiders=True)
    waiting = Waiting(Queue(1, Request("u"), kind="k", **queue), estimate=estimate)
    starts = decide(Snapshot([Node("a", "a", "u", (gpu, big))], [waiting])).starts
    return starts[0].need.on(gpu) if starts else None


def test_a_peak_is_trusted_on_its_own_model_of_card_and_provisional_on_another():
    known = measured(("4090", 24564, 8000), ("H100", 81559, 10000))
    assert [start_on(model, 24564, known).mib for model in ("4090", "H100", "3090")] == [8400, 10500, 12500]
    others = (Claim("key", "someone else", 12000),)
    assert start_on("4090", 24564, known, others) and not start_on(
        "3090", 24564, measured(("4090", 24564, 8000)), others
    )
    assert start_on("3090", 24564, Estimate((8000,)), others).mib == 8400  # the first release named no model


def test_a_share_of_a_card_fits_any_size_that_it_has_not_failed_on_until_a_peak_shows_that_it_is_none():
    known = measured(("A6000", 49140, 44226))
    assert start_on("4090", 24564, known).whole
    assert not start_on("4090", 24564, known, once=True)
    assert not start_on("4090", 24564, after_oom(known, 49000, too_small_mib=24564))
    assert not start_on("4090", 24564, measured(("A6000", 49140, 44226), ("H100", 81559, 44226)))
    assert not start_on("4090", 24564, measured(("A6000", 49140, 40500)))


def side_by_side(used_mib, seconds, restarts=("auto", "auto")):
    """A grower that was promised 4,000 MiB, beside a job that was promised 12,000 and holds 1,000."""
    attempts, stops = {}, {}
    for key, mib, restart in zip(("grower", "honest"), (4000, 12000), restarts, strict=True):
        queue, spec = Queue(1, Request("u", mem_mib=mib)), Spec("", "", restart=restart)
        fields = (key, 1, "", 1, 0, queue, spec, Tally(), (Placement("a", "a"),), Claim(key, "u", mib))
        attempts[key] = LiveAttempt(*fields, card_mib=CARD_MIB, state=Running(), meter=Meter(computed_s=60))
    for tick in range(seconds * 2):
        held = {"grower": used_mib, "honest": 1000}
        claims = tuple(replace(attempt.claim, used_mib=held[key]) for key, attempt in attempts.items())
        gpu = Gpu(0, "g", total_mib=CARD_MIB, free_mib=CARD_MIB - sum(held.values()), claims=claims)
        for key in attempts:
            attempts[key], effects = step(attempts[key], Sampled((gpu,)), tick / 2)
            stops.update((key, effect.reason) for effect in effects if isinstance(effect, Signal))
    return attempts, stops


def test_a_job_may_grow_into_room_that_nobody_was_promised_and_is_then_promised_it():
    attempts, stops = side_by_side(12000, 10)
    assert (stops, attempts["grower"].claim.reserved_mib) == ({}, 12000)


@pytest.mark.parametrize(
    ("seconds", "restarts", "stops"),
    [
        (2, ("auto", "auto"), {}),
        (5, ("auto", "auto"), {"grower": "outgrew"}),
        (5, ("always", "never"), {"grower": "outgrew"}),
        (5, ("never", "auto"), {"honest": "displaced"}),
        (5, ("never", "never"), {}),
    ],
)
def test_who_holds_a_neighbours_memory_for_over_2_s_pays_if_it_can(seconds, restarts, stops):
    attempts, found = side_by_side(15000, seconds, restarts)
    assert found == stops and attempts["grower"].claim.reserved_mib == 12000


def test_where_neither_can_be_restarted_both_are_flagged():
    attempts, _ = side_by_side(15000, 5, ("never", "never"))
    assert [attempt.note for attempt in attempts.values()] == [Crowding.CROWDS, Crowding.IS_CROWDED]


def beside(attempt, used_mib, *others, util=50):
    claims = (replace(attempt.claim, used_mib=used_mib), *others)
    free_mib = CARD_MIB - sum(claim.used_mib for claim in claims)
    return Sampled((Gpu(0, "g", total_mib=CARD_MIB, free_mib=free_mib, util=util, claims=claims),))


def test_a_grower_whose_neighbour_ends_while_it_stops_has_not_found_its_card_too_small():
    grower = side_by_side(15000, 5)[0]["grower"]
    grower = replace(grower, queue=Queue(1, Request("u"), kind="k"))
    grower, _ = step(step(grower, beside(grower, 15000), 6)[0], Exited(7, 0), 7)
    ending = grower.state.ending
    verdict = judge(1, grower.spec, grower.queue.request, grower.tally, ending, conditions_of(grower, []))
    assert (verdict.state, verdict.request.larger_than_mib) == ("queued", 0)
    assert lessons.of_lack_of_memory(grower, ending, verdict)(Estimate()).too_small_mib == 0


@pytest.mark.parametrize(("used_mib", "util", "alone"), [(4000, 0, False), (4000, 50, True), (9000, 0, True)])
def test_a_job_counts_as_alone_only_once_it_has_worked_without_its_neighbour(used_mib, util, alone):
    job = side_by_side(4000, 5)[0]["grower"]
    job, _ = step(job, beside(job, used_mib, util=util), 6)
    assert conditions_of(job, []).alone == alone


def test_the_margin_of_a_probe_that_settles_is_not_taken_from_a_neighbour():
    lent, queue = Claim("probe", "u", 11500, whole=True, measuring=True), Queue(1, Request("u"), kind="k")
    fields = ("probe", 1, "", 1, 0, queue, Spec("", "", probe_s=2), Tally(), (Placement("a", "a"),), lent)
    probe = LiveAttempt(*fields, card_mib=CARD_MIB, state=Running())
    for now in range(30):
        probe, _ = step(probe, beside(probe, 11000, Claim("honest", "u", 12000, used_mib=1000)), now)
    assert (probe.claim.measuring, probe.claim.reserved_mib) == (False, 12000)
