"""Which messages a batch has due, and who gets to send them. The test takes the workers' steps by hand."""

import pytest

from gpuqueue import Executor, config
from gpuqueue.errors import InputError
from gpuqueue.security import keyring
from gpuqueue.security.envelope import Envelopes
from gpuqueue.security.seal import SealError
from gpuqueue.store import batches, nodes, notices, scripts
from gpuqueue.worker.node.access import Access
from gpuqueue.worker.reporting.notice_texts import message_for
from gpuqueue.worker.reporting.notify import Notifier
from tests.by_hand import ByHand, lines, submit
from tests.lab import until
from tests.slurm import Slurm

ADDRESS, OTHER_ADDRESS = "http://127.0.0.1:9/s3cr3t", "http://127.0.0.1:9/0th3r"
ALL = "start,failure,end"


class Sender(ByHand):
    def run(self, *endings):
        for ending in endings:
            self.finish(self.start_next(), ending, reason="exit status 1" * (ending == "failed"))

    def due(self):
        return list(nodes.beat(self.store, self.node, self.redis_run).notices)

    def send(self):
        """Return the messages that are due, which then count as delivered."""
        sent = []
        for number in self.due():
            while notice := notices.take(self.store, number):
                sent.append(message_for(self.store, batches.read(self.store, [number])[0], notice))
                notices.settle(self.store, number, notice, None)
        return sent

    def events(self):
        return [message.fields["event"] for message in self.send()]

    def let_pass(self, field, seconds):
        self.store.command("HINCRBYFLOAT", "gq:batch:1:notices", field, -seconds)

    def address(self, batch):
        token, text = batches.context(self.store, batch)
        return Envelopes(config.user_name(), token, keyring.own_key()).open_context(text).notify


@pytest.fixture
def worker(lab):
    return Sender(lab.client)


def set_defaults(text):
    config.config_file().write_text(f"{config.config_file().read_text()}\n[defaults]\n{text}\n")


def test_by_default_only_the_end_is_told_once_and_again_after_a_retry(lab, worker):
    submit(lab, lines(2), notify=ADDRESS)
    worker.run("failed")
    assert worker.send() == []
    worker.run("succeeded")
    (message,) = worker.send()
    assert message.title.endswith("has ended: 1 succeeded, 1 failed.") and message.kind == "failure"
    assert message.fields == {
        "event": "end",
        "batch": 1,
        "user": config.user_name(),
        "counts": {"succeeded": 1, "failed": 1, "cancelled": 0},
        "failures": [{"id": 1, "name": lab.client.job(1).name, "reason": "exit status 1"}],
    }
    assert worker.due() == [] and not lab.redis.exists("gq:notices")
    lab.client.retry(1)
    worker.run("succeeded")
    assert [message.kind for message in worker.send()] == ["success"]


def test_the_first_start_and_failure_are_told_at_once_and_the_others_in_one_summary(lab, worker):
    submit(lab, lines(9), notify=ADDRESS, notify_on=ALL)
    worker.run("succeeded")
    assert worker.events() == ["start"]
    worker.run("failed")
    assert worker.events() == ["failure"]
    worker.run("failed", "failed", "succeeded")
    worker.let_pass("told_at", scripts.SUMMARY_EVERY_S - 100)
    assert worker.due() == []
    worker.let_pass("told_at", 100)
    (summary,) = worker.send()
    assert "4 starts and 2 failures" in summary.title and [one["id"] for one in summary.fields["failures"]] == [3, 4]
    worker.run(*["failed"] * 4)
    assert worker.events() == ["end"]
    worker.let_pass("told_at", scripts.SUMMARY_EVERY_S)
    assert worker.due() == []


def test_a_failure_that_ends_the_batch_is_one_message(lab, worker):
    for events in ("failure,end", "failure"):
        submit(lab, lines(1), notify=ADDRESS, notify_on=events)
    worker.run("failed", "failed")
    assert {message.fields["batch"]: message.fields["event"] for message in worker.send()} == {1: "end", 2: "failure"}


def test_a_batch_that_holds_itself_says_so_once(lab, worker):
    submit(lab, lines(5), notify=ADDRESS, fail_fast=2)
    running = worker.start_next()
    worker.run("failed", "failed")
    (message,) = worker.send()
    assert "is held: 2 failed in a row" in message.title and "`gpuqueue release --batch 1`" in message.lines[-1]
    worker.finish(running, "queued")
    assert worker.send() == []


def test_one_worker_has_a_message_until_it_reports_or_its_time_is_up(lab, worker):
    submit(lab, lines(1), notify=ADDRESS, notify_on=ALL)
    worker.run("succeeded")
    lost = notices.take(worker.store, 1)
    assert worker.due() == [] and notices.take(worker.store, 1) is None
    worker.let_pass("busy_until", notices.LEASE_S)
    again = notices.take(worker.store, 1)
    notices.settle(worker.store, 1, lost, "too late")
    notices.settle(worker.store, 1, again, "no server", again_in_s=60)
    assert worker.due() == [] and batches.read(worker.store, [1])[0].notify_error == "no server"
    worker.let_pass("busy_until", 60)
    assert worker.events() == ["start", "end"] and not batches.read(worker.store, [1])[0].notify_error


def test_an_end_that_a_release_left_unsent_is_due(lab, worker):
    submit(lab, lines(1))
    worker.run("succeeded")
    lab.redis.hset("gq:batch:1", "notify", 1)
    lab.redis.hset("gq:notices", 1, config.user_name())
    assert worker.events() == ["end"]


def test_update_gives_the_whole_batch_a_sealed_address_that_outlasts_a_new_key(lab, worker):
    submit(lab, lines(2))
    running = worker.start_next()
    with pytest.raises(InputError, match="has no address"):
        lab.client.update(running, notify_on="failure")
    shown = lab.run("update", running, "--notify", ADDRESS, "--notify-on", "failure").stdout
    lab.client.key(new=True)
    worker.finish(running, "failed")
    assert worker.address(1) == ADDRESS and worker.events() == ["failure"]
    shown += "".join(lab.run(*words).stdout for words in (("show", 1), ("show", 1, "--json"), ("ls", "--json")))
    assert "--notify-on failure" in shown and "s3cr3t" not in shown
    assert not any(b"s3cr3t" in lab.redis.dump(key) for key in lab.redis.scan_iter())
    lab.client.update(batch=1, notify="none")
    worker.run("failed")
    assert worker.address(1) == "" and worker.due() == []


@pytest.mark.parametrize(
    "options, words",
    [
        ({"notify": "s3cr3t"}, "not an address"),
        ({"notify": ADDRESS, "notify_on": "finish"}, "'finish' is not an event"),
        ({"notify_on": ADDRESS}, "that is not an event"),
        ({"notify_on": "end"}, "no address"),
    ],
)
def test_a_bad_address_or_event_changes_nothing(lab, options, words):
    (job,) = submit(lab, lines(1))
    for attempt in (lambda: submit(lab, lines(1), **options), lambda: lab.client.update(job, priority=3, **options)):
        with pytest.raises(InputError, match=words) as caught:
            attempt()
        assert "s3cr3t" not in str(caught.value)
    assert [job.priority for job in lab.client.jobs()] == [0]


def test_an_address_in_a_comment_is_refused(lab):
    with pytest.raises(InputError, match="not taken from a comment") as caught:
        submit(lab, f"python train.py  # gpuqueue: --notify {ADDRESS}\n")
    assert "s3cr3t" not in str(caught.value)


def test_only_its_owner_changes_a_batchs_messages(lab, worker, monkeypatch):
    submit(lab, lines(1), notify=ADDRESS)
    with monkeypatch.context() as patch, pytest.raises(InputError, match="whose key seals its address"):
        patch.setattr(config, "user_name", lambda: "other")
        lab.client.update(1, force=True, notify=OTHER_ADDRESS)
    assert worker.address(1) == ADDRESS


def test_the_default_address_gives_way_to_a_given_one_and_to_a_copys(lab, worker):
    set_defaults(f'notify = "{ADDRESS}"\nnotify-on = ["failure", "end"]')
    for given in ({}, {"notify": OTHER_ADDRESS, "notify_on": "start"}, {"notify": "none"}):
        submit(lab, lines(1), **given)
    lab.client.submit(like=2)
    assert [worker.address(batch) for batch in (1, 2, 3, 4)] == [ADDRESS, OTHER_ADDRESS, "", OTHER_ADDRESS]
    assert [batch.notify_on for batch in batches.read(worker.store, [1, 4])] == [("failure", "end"), ("start",)]


@pytest.mark.parametrize("options, address", [({}, ""), ({"notify_on": "failure"}, ADDRESS)])
def test_an_executor_sends_to_the_default_address_only_if_asked(lab, worker, options, address):
    set_defaults(f'notify = "{ADDRESS}"')
    executor = Executor(client=lab.client, cwd=lab.work, folder=lab.work, **options)
    future = executor.submit(int)
    until(lambda: future.job_id)
    executor.shutdown(cancel_futures=True)
    assert worker.address(1) == address


def test_a_key_that_cannot_be_read_is_tried_once_however_many_batches_have_messages(worker, monkeypatch):
    tries = []

    def read_key(user):
        tries.append(user)
        raise SealError("it is damaged")

    monkeypatch.setattr(keyring, "key_of", read_key)
    Notifier(worker.store, Access(worker.store, None, lambda: None)).send_due(dict.fromkeys(range(1, 50), "other"))
    assert until(lambda: tries) == ["other"]


def test_sbatch_sends_to_the_default_address_only_what_mail_type_asks_for(lab, worker):
    slurm = Slurm(lab)
    set_defaults(f'notify = "{ADDRESS}"')
    slurm.sbatch("true")
    warnings = slurm.run("sbatch --mail-type=begin,FAIL,REQUEUE --mail-user=me@example.org --wrap true").stderr
    assert "--mail-type=REQUEUE" in warnings and "--mail-user has no effect" in warnings
    assert "not a type of mail" in slurm.run("sbatch --mail-type=SOMETIMES --wrap true", 255).stderr
    assert [worker.address(1), worker.address(2)] == ["", ADDRESS]
    assert batches.read(worker.store, [2])[0].notify_on == ("start", "failure")
