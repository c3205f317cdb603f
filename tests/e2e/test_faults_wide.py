"""Jobs across nodes, through faults while they gather, run and end."""

import signal

import pytest

from gpuqueue.model.jobs import Placement
from gpuqueue.store import gathering, nodes
from gpuqueue.store.connection import Store
from tests.lab import SOON_OFFLINE, alive, until
from tests.wide import Wide, add_both, leaves_nothing, reserved_mib

pytestmark = pytest.mark.slow


def half_gathered(lab, **options):
    """Return a job for which a has reserved, while the worker of b is frozen."""
    add_both(lab)
    lab.workers["b"].send_signal(signal.SIGSTOP)
    (frozen,) = (node.id for node in nodes.read(Store(lab.url)).nodes if node.name == "b")
    lab.redis.zincrby("gq:beats", -10, frozen)  # or it might be the one that Redis wakes
    wide = Wide(lab, **options)
    until(lambda: any(lab.redis.hexists(key, "ready:0") for key in lab.redis.keys("gq:gathering:*")))
    return wide


def test_a_reservation_is_given_up_when_the_other_node_does_not_answer(lab):
    wide = half_gathered(lab)
    until(lambda: reserved_mib(lab, "a"))
    for key in lab.redis.keys("gq:gathering:*"):
        lab.redis.pexpire(key, 1)
    lab.run("hold", wide.id)
    assert leaves_nothing(lab, "a") and wide.attempts == [[], []]
    lab.workers["b"].send_signal(signal.SIGCONT)
    lab.run("release", wide.id)
    assert wide.started().end().attempts == 1


def test_a_rank_whose_worker_died_after_it_was_ready_is_launched_when_that_returns(lab):
    wide = half_gathered(lab, restart="never")
    lab.end_worker("a", signal.SIGKILL)
    lab.workers["b"].send_signal(signal.SIGCONT)
    wide[1].started()
    lab.start_worker("a")
    assert wide.started().end().attempts == 1 and leaves_nothing(lab)


def test_a_gathering_is_made_afresh_after_redis_restarts(lab):
    wide = half_gathered(lab)
    lab.restart_redis()
    lab.workers["b"].send_signal(signal.SIGCONT)
    assert wide.started().end().attempts == 1 and wide.attempts == [[1], [1]] and leaves_nothing(lab)


def test_ranks_run_on_and_end_while_their_workers_and_redis_are_away(lab):
    add_both(lab)
    wide = Wide(lab).started()
    wide[0].end()
    until(lambda: reserved_mib(lab, "a") == 0)
    for node in "ab":
        lab.end_worker(node, signal.SIGKILL)
    lab.kill_redis()
    wide[1].end()
    lab.start_redis()
    add_both(lab)
    assert wide.reaches("succeeded").attempts == 1 and leaves_nothing(lab)


def test_a_start_that_redis_has_lost_is_told_to_it_again(lab):
    add_both(lab)
    lab.run("drain", "a")
    wide = Wide(lab)
    files = {path: path.read_bytes() for path in (lab.root / "redis").rglob("*") if path.is_file()}
    lab.run("resume", "a")
    wide.started()
    lab.kill_redis()
    for path, data in files.items():
        path.write_bytes(data)
    lab.start_redis()
    wide.reaches("running")
    assert wide.end().attempts == 1 and wide.attempts == [[1], [1]] and leaves_nothing(lab)


def test_the_next_attempt_waits_for_a_rank_whose_worker_is_away(lab):
    add_both(lab)
    lab.add("c")
    wide = Wide(lab, retries=1, node="a,b,c").started()
    away = wide.job.places[1]["node"]
    lab.end_worker(away)
    wide[0].end("exit 3")
    until(lambda: "cannot end until that rank has" in wide.job.reason)
    pid = wide[1].pid
    assert wide.job.state == "unknown" and alive(pid) and wide.attempts == [[1], [1]]
    lab.start_worker(away)
    assert wide.started(2).end().attempts == 2 and not alive(pid) and leaves_nothing(lab, "abc")


@pytest.mark.parametrize("lost", [0, 1])
def test_forgetting_one_node_ends_the_other_rank_before_the_job_runs_again(lab, lost):
    lab.config.write_text(SOON_OFFLINE)
    add_both(lab)
    wide = Wide(lab).started()
    survivor, dead = wide[1 - lost].pid, "ab"[lost]
    lab.power_off(dead)
    wide.reaches("unknown")
    assert str(wide.id) in lab.run("ls").stdout and alive(survivor)
    lab.run("forget", dead, "--yes")
    wide.reaches("queued")
    assert not alive(survivor) and lab.client.attempts(wide.id)[0].failure == "node_lost"
    lab.add(dead)
    assert wide.started(2).end().attempts == 2 and leaves_nothing(lab)


def test_a_forgotten_node_that_returns_ends_its_old_rank_first(lab):
    add_both(lab)
    wide = Wide(lab).started()
    old = wide[1].pid
    lab.end_worker("b")
    lab.run("forget", "b", "--yes")
    wide.reaches("queued")
    lab.start_worker("b")
    wide.started(2)
    assert not alive(old) and wide.end().attempts == 2


def test_a_rank_that_only_saw_its_peer_go_does_not_hide_the_loss_of_that_node(lab):
    add_both(lab)
    wide = Wide(lab).started()
    lab.power_off("b")
    wide[0].end("echo RuntimeError: Connection closed by peer; exit 1")
    lab.start_worker("b")
    assert wide.started(2).end().attempts == 2 and lab.client.attempts(wide.id)[0].failure == "node_lost"


def test_a_worker_is_in_one_gathering_at_a_time(lab):
    store = Store(lab.url)
    queues = [lab.redis.hget(f"rq:job:{Wide(lab, name=name).id}", "origin").decode() for name in "xy"]
    a, b, c, d = (Placement(name, name) for name in "abcd")
    plans = [(queues[0], [a, b]), (queues[0], [c, d]), (queues[1], [b, c]), (queues[1], [c, d])]
    assert [gathering.begin(store, *plan) for plan in plans] == [True, False, False, True]
