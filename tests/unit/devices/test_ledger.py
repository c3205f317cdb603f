import fcntl
import os
import stat
import subprocess
import zlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from gpuqueue.devices.ledger import COPY_BYTES, Ledger
from gpuqueue.errors import GpuqueueError
from gpuqueue.model.gpus import Claim

CLAIM = Claim("run.1", "u1", 4000, pid=7, since=5.5, job=3, batch=1, kind="k", measuring=True, util=40, ends_at=9.0)


@pytest.fixture
def ledger(tmp_path):
    return Ledger(tmp_path / "ledger")


def test_claims_come_back_whole_and_oldest_first(ledger):
    older = Claim("z", "bo", 1, since=1)
    ledger.add("GPU-a", replace(CLAIM, used_mib=99))
    ledger.add("GPU-a", older)
    assert ledger.claims("GPU-a") == [older, CLAIM]
    assert ledger.claims("GPU-b") == []


def test_every_user_can_add_and_read_whatever_the_umask(ledger):
    before = os.umask(0o077)
    try:
        path = ledger.add("GPU-a", CLAIM).path
    finally:
        os.umask(before)
    assert [stat.S_IMODE(one.stat().st_mode) for one in (path, path.parent, ledger.root)] == [0o644, 0o1777, 0o1777]


def test_an_entry_ends_with_the_last_process_that_holds_it(ledger):
    entry = ledger.add("GPU-a", CLAIM)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, pass_fds=[entry.fd]) as heir:
        entry.close()
        assert ledger.claims("GPU-a") == [CLAIM]
        heir.kill()
    assert ledger.claims("GPU-a") == []
    assert not entry.path.exists()


def test_a_restarted_worker_takes_over_the_entry_that_its_supervisor_holds(ledger):
    entry = ledger.add("GPU-a", CLAIM)
    with entry.path.open() as supervisor:
        fcntl.flock(supervisor, fcntl.LOCK_SH)
        entry.close()
        again = ledger.reopen("GPU-a", replace(CLAIM, reserved_mib=5))
        assert again.path == entry.path
        assert [claim.reserved_mib for claim in ledger.claims("GPU-a")] == [5]
        again.release()
        assert ledger.claims("GPU-a") == []
    ledger.reopen("GPU-a", CLAIM)
    assert ledger.claims("GPU-a") == [CLAIM]


@pytest.mark.parametrize("offset", [20, COPY_BYTES + 20])
def test_a_claim_is_readable_in_the_middle_of_an_update(ledger, offset):
    os.pwrite(ledger.add("GPU-a", CLAIM).fd, b"half written", offset)
    assert ledger.claims("GPU-a") == [CLAIM]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (b'{"key": "k", "user": "u", "reserved_mib": 1, "from_a_later_version": []}', [Claim("k", "u", 1)]),
        (b'{"key": "k", "user": "u", "reserved_mib": "1"}', []),
        (b'{"key": "k", "user": "u", "reserved_mib": -1}', []),
        (b'{"key": "k", "user": "u", "reserved_mib": 1, "since": NaN}', []),
        (b'{"key": "k"}', []),
        (b"[1]", []),
        (b"\xff", []),
    ],
)
def test_malformed_entries_and_unknown_fields_are_ignored(ledger, body, expected):
    entry = ledger.add("GPU-a", CLAIM)
    entry.path.write_bytes(b"%08x %s" % (zlib.crc32(body), body))
    assert ledger.claims("GPU-a") == expected


def test_links_pipes_and_folders_in_the_ledger_are_left_alone(ledger, tmp_path):
    folder = ledger.add("GPU-a", Claim("other", "bo", 1)).path.parent
    (target := tmp_path / "precious").write_text("kept")
    (folder / "run.1_soft").symlink_to(target)
    (folder / "run.1_hard").hardlink_to(target)
    (folder / "run.1_folder").mkdir()
    os.mkfifo(folder / "run.1_pipe")
    ledger.reopen("GPU-a", CLAIM)
    assert [claim.key for claim in ledger.claims("GPU-a")] == ["other", "run.1"]
    assert target.read_text() == "kept"


@pytest.mark.parametrize("link", ["ledger", "ledger/GPU-a"])
def test_nothing_is_written_through_a_linked_folder(ledger, tmp_path, link):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    (tmp_path / link).parent.mkdir(exist_ok=True)
    (tmp_path / link).symlink_to(elsewhere)
    with pytest.raises(GpuqueueError, match="plain folders"):
        ledger.add("GPU-a", CLAIM)
    assert list(elsewhere.iterdir()) == []


def test_a_lock_that_is_never_let_go_is_an_error_not_a_hang(ledger, monkeypatch):
    monkeypatch.setattr("gpuqueue.devices.ledger.LOCK_TIMEOUT_S", 0.01)
    with (
        ledger.locked(["GPU-b"]),
        pytest.raises(GpuqueueError, match="GPU-b locked"),
        ledger.locked(["GPU-a", "GPU-b"]),
    ):
        pass
    with ledger.locked(["GPU-b", "GPU-a", "GPU-a"]):
        pass


def test_rivals_never_promise_more_than_there_is_while_others_sweep(ledger):
    def reserve(number):
        ledger.claims("GPU-a")
        with ledger.locked(["GPU-a", "GPU-b"][:: 1 if number % 2 else -1]):
            if len(ledger.claims("GPU-a")) < 20:
                return ledger.add("GPU-a", Claim(f"k{number}", "u1", 1))
        return None

    with ThreadPoolExecutor(8) as pool:
        entries = list(filter(None, pool.map(reserve, range(60))))
    assert len(entries) == len(ledger.claims("GPU-a")) == 20
