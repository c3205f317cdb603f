"""What a worker knows of its user's key while their home folder is slow."""

import threading

from gpuqueue.model.jobs import Queue, Request
from gpuqueue.security import keyring
from gpuqueue.worker.node.access import Access


def test_a_late_key_keeps_new_jobs_waiting_and_does_not_fail_one_that_has_been_taken(lab, monkeypatch):
    keyring.make_key()
    key, access, queue = (
        keyring.own_key(),
        Access(lab.client.connection, "u", lambda: None),
        Queue(1, Request("u"), "/", sealed=True),
    )
    monkeypatch.setattr("gpuqueue.worker.node.lookups.WAIT_S", 30)
    assert not access.refusals([queue])
    monkeypatch.setattr("gpuqueue.worker.node.lookups.WAIT_S", 0)
    answers = threading.Event()
    monkeypatch.setattr(keyring, "own_key", answers.wait)
    try:
        assert "home folder" in str(access.refusals([queue]))
        assert access.envelopes("u", "token").key.fingerprint == key.fingerprint
    finally:
        answers.set()
