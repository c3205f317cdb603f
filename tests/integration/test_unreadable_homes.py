"""A worker for all users, and a home folder that gives errors."""

import os
import pwd

import pytest

from gpuqueue.model.jobs import Queue, Request
from gpuqueue.security.keyring import NoAnswer, key_of, key_path
from gpuqueue.security.seal import Key
from gpuqueue.worker.node import access
from gpuqueue.worker.node.access import Access
from tests.lab import until
from tests.mounts import CAN_MOUNT, NEEDS, Mount

pytestmark = pytest.mark.root

UID = 54321
QUEUE = Queue(1, Request("ann"), "/", sealed=True)


def make_home(folder, monkeypatch, seen_as=None):
    path = key_path(folder)
    path.parent.mkdir(parents=True)
    path.write_text(Key.new().export())
    path.chmod(0o600)
    for owned in (path, *path.parents[:3]):
        os.chown(owned, UID, UID)
    account = pwd.struct_passwd(("ann", "x", UID, UID, "", str(seen_as or folder), ""))
    monkeypatch.setattr(pwd, "getpwnam", lambda _: account)
    return path


@pytest.mark.parametrize("closed", [0, 3], ids=["the key", "the home"])
def test_jobs_wait_with_the_error_while_their_key_is_denied_and_then_go_on(lab, monkeypatch, closed):
    monkeypatch.setattr(access, "KEY_AGAIN_S", 0)
    path = make_home(lab.root / "ann", monkeypatch)
    worker, denied = Access(lab.client.connection, None, lambda: None), [path, *path.parents][closed]
    until(lambda: not worker.refusals([QUEUE]))
    denied.chmod(0)
    until(lambda: "(Permission denied)" in "".join(worker.refusals([QUEUE]).values()))
    assert worker.envelopes("ann", "token").key  # a job that was taken just before still starts
    denied.chmod(0o700)
    until(lambda: not worker.refusals([QUEUE]))


@pytest.mark.skipif(not CAN_MOUNT, reason=NEEDS)
def test_a_mount_that_is_cut_off_is_not_taken_for_a_missing_key(bare_lab, monkeypatch):
    nfs = Mount(bare_lab)
    make_home(nfs.behind, monkeypatch, seen_as=nfs.path)
    assert key_of("ann")
    nfs.cut_off()
    with pytest.raises(NoAnswer, match="not connected"):
        key_of("ann")
