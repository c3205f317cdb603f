"""The keys in a person's home: the one in use, those that it has replaced, and a note of a change under way."""

import errno
import os
import pwd
import stat
from contextlib import suppress
from pathlib import Path

from gpuqueue.config import as_user, config_dir, write_private
from gpuqueue.security.seal import Key, SealError

MAX_FILE_BYTES = 256
NO_KEY_STATUS = 3
# Only these show that there is no key. A mount whose server is away, or whose ticket has expired, gives many others.
NO_SUCH_FILE = (os.strerror(errno.ENOENT), os.strerror(errno.ENOTDIR))
# In sh, because the worker's Python may be closed to the user. The owner and mode are those of the file that is read.
READ_KEY = f"""
type=$(stat -L -c %F -- "$1") || exit 1
case $type in regular*) ;; *) exit {NO_KEY_STATUS} ;; esac
exec < "$1"
stat -L -c '%u %a' /dev/stdin && head -c {MAX_FILE_BYTES}
"""
UNSEALED = "unsealed"  # in place of a fingerprint: what a person's jobs were before they had a key


class NoAnswer(SealError):
    """A user's key cannot be had for now, as when the mount with their home folder hangs or gives errors."""


def key_path(home: Path) -> Path:
    return home / ".config" / "gpuqueue" / "key"


def make_key(may_have_jobs: bool = True) -> bool:
    """Make this user's first key. Return False if there is one already.

    With `may_have_jobs`, note that the jobs which they have stored so far are yet to be sealed.
    """
    path = key_path(Path.home())
    if os.path.lexists(path):
        return False
    if may_have_jobs:
        begin_resealing(UNSEALED)
    draft = path.with_name(f".key.{os.urandom(8).hex()}")
    try:
        _write(draft, Key.new())
        os.link(draft, path)  # unlike a rename, this fails if another command was first
    except FileExistsError:
        return False
    finally:
        draft.unlink(missing_ok=True)
    return True


def replace_key(key: Key) -> None:
    """Make this the user's key. The one before it is kept, since stored jobs may be sealed with it."""
    if (old := own_key()) and old.fingerprint != key.fingerprint:
        _write(old_keys_dir() / old.fingerprint, old)
    _write(key_path(Path.home()), key)


def old_keys() -> list[Key]:
    """Return the keys that this user has replaced."""
    in_use = key.fingerprint if (key := own_key()) else ""
    return [old for path in old_keys_dir().glob("[0-9a-f]*") if path.name != in_use and (old := _read(path))]


def old_keys_dir() -> Path:
    return config_dir() / "old-keys"


def _resealing_note() -> Path:
    return config_dir() / "resealing"


def begin_resealing(source: str) -> None:
    """Note that the user's stored jobs are to get their key's seal. `source` is UNSEALED, or an old key's fingerprint.

    A new seal vouches for a job, so only this note allows one. It is in the home, where no other member can write it.
    """
    write_private(_resealing_note(), source.encode())


def resealing_source() -> str | None:
    """Return what `begin_resealing` has noted, until `end_resealing`."""
    with suppress(FileNotFoundError):
        return _resealing_note().read_text(errors="replace")
    return None


def end_resealing() -> None:
    _resealing_note().unlink(missing_ok=True)


def _write(path: Path, key: Key) -> None:
    write_private(path, f"{key.export()}\n".encode())


def own_key() -> Key | None:
    return _read(key_path(Path.home()))


def _read(path: Path) -> Key | None:
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            found = os.fstat(file.fileno())
            text = file.read(MAX_FILE_BYTES) if stat.S_ISREG(found.st_mode) else b""
    except OSError as error:
        if error.strerror in NO_SUCH_FILE:
            return None
        raise _unreadable(path, error.strerror) from None
    return _checked(path, text, found.st_uid == os.getuid(), found.st_mode)


def key_of(user: str) -> Key | None:
    """Return another person's key, if they have one here. It is read as that person: NFS hides it from root."""
    import subprocess

    try:
        account = pwd.getpwnam(user)
    except (KeyError, ValueError):  # a directory service that is away answers so too
        raise NoAnswer(f"this node has no user {user!r}.\nAsk its administrator for an account.") from None
    if account.pw_uid == 0:
        raise SealError("a multi-user worker runs no job as root.\nSubmit it as an ordinary user.")
    path = key_path(Path(account.pw_dir))
    try:
        done = subprocess.run(
            ["/bin/sh", "-c", READ_KEY, "sh", path],
            **as_user(account),
            env={"PATH": os.defpath},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            start_new_session=True,
        )
    except OSError as error:
        raise NoAnswer(f"cannot act as {user} ({error.strerror}).\nThe worker must run as root.") from None
    cause = done.stderr.decode(errors="replace").strip().rpartition(": ")[2]  # with no locale set, it is in English
    if done.returncode == NO_KEY_STATUS or cause in NO_SUCH_FILE:
        return None
    if done.returncode:
        raise _unreadable(path, cause or f"exit status {done.returncode}")
    header, _, text = done.stdout.partition(b"\n")
    owner, mode = header.split()
    return _checked(path, text, int(owner) == account.pw_uid, int(mode, 8))


def _unreadable(path: Path, cause: str | None) -> NoAnswer:
    return NoAnswer(
        f"cannot read {path} ({cause}).\n"
        "Check the home folder's mount and any Kerberos ticket, and that the file is its user's, with mode 600."
    )


def _checked(path: Path, text: bytes, owned: bool, mode: int) -> Key:
    if not owned:
        raise SealError(f"the key {path} belongs to another user.\nRemove it, and run `gpuqueue key`.")
    if mode & 0o077:
        raise SealError(f"the key {path} is open to other users.\nRun `chmod 600 {path}`.")
    try:
        return Key(text)
    except SealError:
        raise SealError(f"{path} is not a key.\nRemove it, and run `gpuqueue key`.") from None
