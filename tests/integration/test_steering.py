"""An action names the jobs that change with it, before and after, and says what has really become of its own."""

import random
import shlex
from dataclasses import replace

import pytest

from gpuqueue.client import select, steering
from gpuqueue.errors import GpuqueueError
from gpuqueue.model.outcome import Effect
from gpuqueue.model.states import CANCEL, HOLD, RELEASE, REQUEUE, RETRY
from gpuqueue.model.stops import StopReason
from gpuqueue.store import links, nodes, scripts
from tests.by_hand import lines, submit
from tests.integration.test_services import SERVE, Hand
from tests.lab import GPUQUEUE, until
from tests.terminal import Terminal

IN_TURN = "python a.py > out.txt\npython b.py > out.txt\n"  # the second waits, but needs no success


@pytest.fixture
def worker(lab):
    return Hand(lab.client)


@pytest.fixture
def submit_as(lab, monkeypatch):
    def submit_as(user, **options):
        with monkeypatch.context() as patch:
            patch.setattr("gpuqueue.config.user_name", lambda uid=None: user)
            return lab.client.submit(["python", "train.py"], mem="1G", **options).id

    return submit_as


@pytest.fixture
def chain(lab, worker, submit_as):
    """Job 2 needs job 1, and job 4, which is another user's, needs job 2. Job 3 has nothing to do with them."""
    submit(lab, lines(1))
    submit(lab, lines(1), after=1)
    submit(lab, lines(1))
    submit_as("vision", after=2)


def effects(changes):
    return {change["id"]: change["effect"] for change in changes}


def act(lab, action, *ids):
    store = lab.client.connection
    previewed = steering.preview(store, action, select.required(store, ids, None), True)
    return previewed.expected, steering.carry_out(store, previewed, same_code=True)


def test_cancel_and_retry_name_the_jobs_that_go_with_them_before_and_after(lab, chain):
    done = lab.run("cancel", 1)
    assert done.stderr == "Will be cancelled too: job 4 of vision, job 2.\n"
    assert done.stdout == "Cancelled 1 job: 1.\nCancelled too: job 4 of vision, job 2.\n"
    done = lab.run("retry", 1)
    assert done.stderr == "Will be queued again too: job 4 of vision, job 2.\n"
    assert done.stdout == "Requeued 1 job: 1.\nQueued again too: job 4 of vision, job 2.\n"


def test_json_keeps_its_ids_and_lists_the_other_jobs(lab, chain):
    document = lab.json("cancel", 1)
    assert (document["ids"], effects(document["jobs"])) == ([1], {1: "done"})
    assert document["others"][1] == {
        "id": 4,
        "user": "vision",
        "effect": "cancelled",
        "state": "cancelled",
        "detail": "",
    }
    assert lab.json("retry", 1)["ids"] == [1, 2]


def test_a_dry_run_changes_nothing(lab, worker, chain):
    said = lab.run("cancel", 1, "--dry-run").stdout
    assert said == "Would cancel 1 job: 1.\nWill be cancelled too: job 4 of vision, job 2.\n"
    assert worker.states([1, 2, 3, 4]) == ["queued"] * 4


def test_what_is_named_afterwards_is_what_changed_and_not_what_was_expected(lab, chain):
    store = lab.client.connection
    previewed = steering.preview(store, CANCEL, select.required(store, 1, None), False)
    lab.client.hold(4, force=True)
    assert [change.id for change in previewed.expected.others] == [2, 4]
    assert [change.id for change in steering.carry_out(store, previewed).others] == [2]


def test_a_job_that_only_waited_for_the_end_is_named_as_free_to_start(lab, worker):
    submit(lab, IN_TURN)
    assert lab.run("cancel", 1).stdout.endswith("No longer waiting, and free to start: job 2.\n")
    assert lab.run("retry", 1).stdout.endswith("Waiting again: job 2.\n")


def test_a_running_job_is_only_being_stopped_and_those_behind_it_follow_later(lab, worker, chain, monkeypatch):
    monkeypatch.setattr(steering, "CANCEL_WAIT_S", 0)
    worker.start(1)
    assert lab.run("requeue", 1).stdout == "Stopping 1 job, to be queued again: 1.\n"
    assert act(lab, CANCEL, 1)[1].report("vision")[:1] == ["Stopping 1 job, to be cancelled: 1."]
    outcome = act(lab, CANCEL, 1)[1]
    assert not outcome.others and [change.id for change in outcome.pending] == [2, 4]


def test_a_job_that_succeeds_before_it_is_stopped_is_not_called_cancelled(lab, worker, chain, monkeypatch):
    worker.start(1)
    monkeypatch.setattr(steering, "_wait_for_ends", lambda *_: worker.finish(1))
    outcome = act(lab, CANCEL, 1)[1]
    assert outcome.report("")[0] == "Not cancelled: job 1 is now in the state succeeded." and not outcome.pending


@pytest.mark.parametrize("command, done", [("cancel", "cancelled"), ("requeue", "requeued")])
def test_a_job_on_a_silent_node_may_still_be_running(lab, worker, chain, command, done):
    worker.start(1)
    nodes.beat(worker.store, replace(worker.node, offline_after_s=0.01), worker.redis_run)
    until(lambda: lab.client.job(1).state == "unknown")
    said = lab.run(command, 1).stdout
    assert said.startswith(f"Not {done} yet: job 1 may still be running on a, which is silent.")
    assert "`gpuqueue forget a`" in said and "Cancelled" not in said


def test_releasing_a_job_whose_dependency_is_gone_says_that_it_is_cancelled(lab, chain):
    lab.client.hold(2)
    lab.client.cancel(1)
    done = lab.run("release", 2)
    assert done.stderr.startswith("Will be cancelled, not released")
    assert done.stdout == (
        "Not released: job 2 is now in the state cancelled (job 1, which it needs, did not succeed).\n"
        "Cancelled too: job 4 of vision.\n"
    )


def test_a_job_that_was_in_the_state_already_is_not_counted_as_changed(lab, chain):
    lab.client.hold(1)
    assert lab.run("hold", 1, 3).stdout == "Held 1 job: 3.\nAlready held: job 1.\n"
    assert lab.run("release", 2).stdout == "Already queued: job 2.\n"


def test_an_update_says_when_its_new_dependency_has_cancelled_the_job(lab, worker, chain):
    lab.client.cancel(1)
    assert "job 3 is now cancelled: job 1, which it needs" in lab.run("update", 3, "--after", 1).stderr


def test_a_retry_that_could_only_cancel_a_job_leaves_its_success(lab, worker, chain):
    for job in (1, 2):
        worker.start(job)
        worker.finish(job)
    assert effects(lab.json("retry", 1, "--only")["others"]) == {2: "stale"}
    lab.client.cancel(1)
    assert "job 2 stays succeeded" in lab.run("retry", 2, code=1).stderr and worker.states([2]) == ["succeeded"]


def test_a_retry_names_my_jobs_that_run_again_and_others_that_are_now_stale(lab, worker, chain):
    for job in (1, 2, 4):
        worker.start(job)
        worker.finish(job)
    assert effects(lab.json("retry", 1, "--dry-run")["others"]) == {2: "queued", 4: "stale"}
    assert effects(lab.json("retry", 1)["others"]) == {2: "queued", 4: "stale"}


def test_a_services_users_and_the_jobs_behind_them_go_with_it(lab, worker, submit_as, monkeypatch):
    monkeypatch.setattr(steering, "CANCEL_WAIT_S", 0)
    service = lab.client.submit(SERVE, service=True, mem="1G").id
    worker.start(service)
    worker.answer(service)
    running, waiting = submit(lab, lines(2), uses=service)
    theirs = submit_as("vision", after=running)
    worker.start(running)
    expected, outcome = (one.to_json() for one in act(lab, CANCEL, service))
    assert effects(expected["others"]) == {running: "stopped", waiting: "cancelled", theirs: "cancelled"}
    assert effects(outcome["others"]) == {running: "stopped"}
    assert effects(outcome["pending"]) == {waiting: "cancelled", theirs: "cancelled"}


def test_a_long_chain_and_a_wide_gate_are_followed_in_bounded_steps(lab, worker, monkeypatch):
    chained = submit(lab, "set -e\n" + lines(300), sequential=True)
    wide = submit(lab, lines(120), after=chained[-1])
    monkeypatch.setattr(scripts, "MAX_CALLS", 400)
    monkeypatch.setattr(links, "WAITERS_PER_STEP", 30)
    for outcome in act(lab, CANCEL, chained[0]):
        assert [change.id for change in outcome.others] == [*chained[1:], *wide]


def random_jobs(lab, chance):
    ids, services = [], []
    for _ in range(5):
        options = {"after": chance.choice(ids)} if ids and chance.random() < 0.5 else {}
        if chance.random() < 0.25:
            ids.append(lab.client.submit(SERVE, service=True, mem="1G", **options).id)
            services.append(ids[-1])
            continue
        if services and chance.random() < 0.6:
            options = {"uses": chance.choice(services)}
        script = chance.choice(["python a.py &\npython b.py &\nwait\npython c.py\n", IN_TURN, lines(3)])
        ids += submit(lab, script, sequential="seed" in script, **options)
    return ids


def end_the_stopped(worker, ids):
    """Do what workers do with the jobs that are told to stop, and with services whose users have ended."""
    while stopped := [
        job for job in links.read(worker.store, ids) if job.state == "running" and (job.stop or job.users_ended)
    ]:
        job = stopped[0]
        if not job.stop:
            worker.ask_to_stop(job.id, StopReason.SERVED)
        worker.end(job.id, "queued", "service" if job.stop is StopReason.SERVICE else None)
        worker.store.catch_up()


@pytest.mark.parametrize("seed", [0, 1, 2, 3, 36, 51])
def test_the_preview_is_where_the_jobs_come_to_rest(lab, worker, seed, monkeypatch):
    monkeypatch.setattr(steering, "CANCEL_WAIT_S", 0)
    chance = random.Random(seed)
    ids = random_jobs(lab, chance)

    def states():
        return {job.id: (job.state, job.state == "queued" and job.blocked) for job in links.read(worker.store, ids)}

    for _ in range(60):
        if (ready := worker.ready()) and chance.random() < 0.4:
            job = worker.claim(ready[chance.choice(sorted(ready))])
            if isinstance(job, int) and worker.claims[job][2].spec.service:
                worker.answer(job)
            elif isinstance(job, int) and chance.random() < 0.7:
                worker.finish(job, chance.choice(["succeeded", "succeeded", "failed"]))
            end_the_stopped(worker, ids)
        before = states()
        action = chance.choice([CANCEL, CANCEL, RETRY, RETRY, RETRY, HOLD, RELEASE, REQUEUE])
        try:
            expected, outcome = act(lab, action, *chance.sample(ids, chance.choice([1, 1, 3])))
        except GpuqueueError:
            assert states() == before
            continue
        end_the_stopped(worker, ids)
        after, own = states(), {change.id for change in outcome.jobs}
        changed = {job: after[job][0] for job in ids if after[job] != before[job] and job not in own}
        foreseen = {
            one.id: one.state for one in expected.others if one.effect is not Effect.STALE and one.id not in own
        }
        named = {one.id for one in (*outcome.others, *outcome.pending) if one.effect is not Effect.STALE}
        assert foreseen == changed and named == changed.keys(), (action.name, own)


@pytest.mark.parametrize("answer, state", [("n", "queued"), ("y", "cancelled")])
def test_a_person_at_a_prompt_is_asked_before_anothers_job_goes(lab, worker, chain, answer, state):
    terminal = Terminal(lab, "bash", "--norc", "-i")
    terminal.type(f"{shlex.join(map(str, GPUQUEUE))} cancel 1; echo status=$?\n")
    terminal.shows("Go ahead?")
    terminal.type(f"{answer}\n")
    terminal.shows(f"status={int(answer == 'n')}")
    assert "job 4 of vision" in terminal.screen and worker.states([1, 4]) == [state] * 2


@pytest.mark.parametrize(
    "line",
    [
        "bash tidy.sh",
        "./tidy.sh",
        "{cancel} 1 | cat; echo status=$?",
        "echo 1 | xargs {cancel}; echo status=$?",
        "touch -a -d '3 hours ago' $(tty); {cancel} 1; echo status=$?",  # as after `sleep 3h`
    ],
)
def test_what_may_run_unwatched_on_a_terminal_is_not_asked(lab, worker, chain, line):
    cancel = shlex.join(map(str, [*GPUQUEUE, "cancel"]))
    (lab.work / "tidy.sh").write_text(f"{cancel} 1\necho status=$?\n")
    (lab.work / "tidy.sh").chmod(0o755)
    terminal = Terminal(lab, "bash", "--norc", "-i")
    terminal.type(f"{line.format(cancel=cancel)}\n")
    terminal.shows("status=0")
    assert "Go ahead" not in terminal.screen and worker.states([4]) == ["cancelled"]
