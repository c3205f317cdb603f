"""Whatever happens to each rank of a job across nodes, these hold of the whole attempt."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuqueue.attempts import events
from gpuqueue.attempts.effects import Launch, PutBack, Release, Report
from gpuqueue.attempts.live import Ended
from gpuqueue.attempts.ranks import for_rank
from gpuqueue.model.environment import portable
from gpuqueue.model.inheritance import with_record
from gpuqueue.model.jobs import Placement
from gpuqueue.model.ranks import for_rank as environment_for_rank
from gpuqueue.model.stops import StopReason, StopRequest
from tests.unit.test_step import ALONG_THE_WAY, CLAIMED, ENDS, effects_of, live, reserved, seeded, verdict

PLACES = tuple(Placement(name, name, address=f"10.0.0.{n}", port=20001) for n, name in enumerate("abc", 1))
STOPPED = [StopRequest(StopReason.PEER), events.Exited(9, 0)]
LIVES = st.builds(lambda way, end: [*way, end], st.lists(ALONG_THE_WAY, max_size=2), ENDS) | st.just(
    [events.Exited(5, 0)]
)


def history(rank, happenings):
    attempt = replace(reserved(4000), placements=PLACES, rank=rank)
    return list(live(attempt, [CLAIMED, *happenings]))


def verdicts(*lives):
    ended = [history(rank, happenings)[-1][2] for rank, happenings in enumerate(lives)]
    return [for_rank(verdict(one), one.state.ending, one.summary())[0] for one in ended]


def decided(*lives):
    return min(verdicts(*lives), key=lambda found: found.precedence)


def failing(seconds, text):
    return [events.Exited(seconds, 1, tail=text.encode())]


@seeded
@given(LIVES)
def test_a_rank_is_launched_once_and_always_reported_since_its_peers_may_have_run(happenings):
    lived = history(1, happenings)
    effects = effects_of(lived)
    assert isinstance(lived[-1][2].state, Ended) and PutBack not in effects
    assert [effects.count(effect) for effect in (Launch, Release, Report)] == [1, 1, 1]


@seeded
@given(st.lists(LIVES, min_size=3, max_size=3))
def test_an_attempt_succeeds_only_if_every_rank_does(lives):
    assert (decided(*lives).state == "succeeded") == all(found.state == "succeeded" for found in verdicts(*lives))


@seeded
@given(LIVES)
def test_ranks_that_are_stopped_for_another_never_change_what_follows(happenings):
    own = verdicts(STOPPED, happenings)[1]
    if own.state != "succeeded":
        found = decided(STOPPED, happenings, STOPPED)
        assert (found.state, found.failure, found.tally) == (own.state, own.failure, own.tally)


@pytest.mark.parametrize(
    ("lives", "failure", "words"),
    [
        (
            [failing(8, "ValueError: late"), failing(3, "KeyError: shard")],
            "exit",
            "shard (rank 1, on b)",
        ),
        ([failing(3, "RuntimeError: Connection closed by peer"), failing(8, "KeyError: shard")], "exit", "shard"),
        (
            [failing(3, "RuntimeError: Connection reset by peer"), [events.SupervisorGone(8)]],
            "node_lost",
            "b restarted",
        ),
        ([failing(3, "ValueError: odd"), [events.Exited(8, 0, StopReason.TIME_LIMIT)]], "time_limit", "time limit"),
        ([STOPPED, [events.NotBegun(events.Hindrance.DIRECTORY)]], "node_lost", "b could not begin its rank"),
    ],
)
def test_the_end_that_caused_the_others_gives_the_reason(lives, failure, words):
    found = decided(*lives)
    assert found.failure == failure and words in found.reason


def test_a_job_that_a_rank_submits_is_no_rank():
    env = environment_for_rank({"LOCAL_RANK": "3", "KEPT": "1"}, PLACES, 1, "7.1", "eth0")
    assert (env["MASTER_ADDR"], env["PET_LOCAL_ADDR"], env["RANK"], env.get("LOCAL_RANK")) == (
        "10.0.0.1",
        "10.0.0.2",
        "1",
        None,
    )
    assert portable(with_record(env, {"KEPT": "1"})) == {"KEPT": "1"}
