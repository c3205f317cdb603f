import os
import pwd
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from gpuqueue.security.keyring import key_of, key_path, make_key, own_key
from gpuqueue.security.seal import Key, SealError

TEXT = b"ab" * 32 + b"\n"
UID = 54321


def test_a_seal_hides_its_secret_and_opens_only_unchanged_with_the_same_key():
    key = Key(TEXT)
    sealed = key.seal(b"token", b"command")
    assert b"token" not in sealed and sealed != key.seal(b"token", b"command")
    assert Key(TEXT.strip()).open(sealed, b"command") == b"token"
    for opener, box, public in [
        (Key(b"cd" * 32), sealed, b"command"),
        (key, sealed, b"other command"),
        (key, sealed[:-1] + bytes([sealed[-1] ^ 1]), b"command"),
        (key, sealed[:5], b"command"),
        (key, b"", b"command"),
    ]:
        with pytest.raises(SealError, match="does not match"):
            opener.open(box, public)


def test_racing_commands_make_one_private_key():
    assert own_key() is None
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda _: (make_key(), own_key().fingerprint), range(8)))
    assert sum(made for made, _ in results) == 1 and len({fingerprint for _, fingerprint in results}) == 1
    path = key_path(Path.home())
    assert path.stat().st_mode & 0o777 == 0o600 and sorted(os.listdir(path.parent)) == ["key", "resealing"]
    assert own_key().fingerprint not in path.read_text()


def test_an_open_or_malformed_key_is_an_error_with_its_cure():
    make_key()
    path = key_path(Path.home())
    path.chmod(0o640)
    with pytest.raises(SealError, match="chmod 600"):
        own_key()
    path.chmod(0o600)
    path.write_bytes(b"\xff not a key")
    with pytest.raises(SealError, match="gpuqueue key"):
        own_key()
    assert not make_key()


@pytest.mark.parametrize(
    ("user", "reason"), [("root", "no job as root"), ("no such user", "no user"), ("a\0", "no user")]
)
def test_root_and_unknown_users_have_no_key(user, reason):
    with pytest.raises(SealError, match=reason):
        key_of(user)


@pytest.fixture
def their_key(monkeypatch):
    with tempfile.TemporaryDirectory() as home:
        path = key_path(Path(home))
        path.parent.mkdir(parents=True)
        path.write_bytes(TEXT)
        path.chmod(0o600)
        for owned in (path, *path.parents[:3]):
            os.chown(owned, UID, UID)
        monkeypatch.setattr(pwd, "getpwnam", lambda name: pwd.struct_passwd((name, "x", UID, UID, "", home, "")))
        yield path


@pytest.mark.root
def test_root_reads_a_key_as_its_owner(their_key):
    assert key_of("one").fingerprint == Key(TEXT).fingerprint
    their_key.unlink()
    assert key_of("one") is None


@pytest.mark.root
@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda path: path.chmod(0o644), "open to other users"),
        (lambda path: os.chown(path, 0, 0), "cannot read"),
        (lambda path: (os.chown(path, 0, 0), path.chmod(0o644)), "belongs to another user"),
        (lambda path: path.write_text("short"), "is not a key"),
    ],
)
def test_a_key_that_is_damaged_or_not_private_to_its_user_is_refused(their_key, spoil, reason):
    spoil(their_key)
    with pytest.raises(SealError, match=reason):
        key_of("one")
