"""Each person's key, and the seal that it puts on their jobs (AES-256-GCM)."""

import errno
import hashlib
import os
import pwd
import re
import stat
from pathlib import Path

from gpuqueue.config import as_user, write_private
from gpuqueue.errors import GpuqueueError

KEY_BYTES = 32
NONCE_BYTES = 12
MOST_FILE_BYTES = 256
NO_KEY_STATUS = 3
# A mount whose server is away gives these. They say nothing about the key.
MOUNT_ERRORS = (errno.EIO, errno.ESTALE, errno.ENOTCONN, errno.ETIMEDOUT, errno.EHOSTDOWN)
# In sh, because the worker's Python may be closed to the user. The owner and mode are those of the file that is read.
READ_KEY = f"""
[ -f "$1" ] || exit {NO_KEY_STATUS}
exec < "$1"
stat -L -c '%u %a' /dev/stdin && head -c {MOST_FILE_BYTES}
"""


class SealError(GpuqueueError):
    """A key cannot be used, or a seal does not match it."""


class NoAnswer(SealError):
    """A user's key cannot be had for now, because the mount with their home folder hangs or is cut off."""


class Key:
    def __init__(self, text: bytes) -> None:
        """Make the key from the text of its file."""
        if not re.fullmatch(rb"[0-9a-f]{%d}" % (2 * KEY_BYTES), text.strip()):
            raise SealError("this is not a gpuqueue key.\nMake one with `gpuqueue key`.")
        self._secret = bytes.fromhex(text.decode())
        self.fingerprint = hashlib.sha256(b"gpuqueue key fingerprint" + self._secret).hexdigest()[:12]

    def seal(self, secret: bytes, public: bytes) -> bytes:
        """Hide `secret`, and tie it to `public`, which travels beside it in the clear."""
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        nonce = os.urandom(NONCE_BYTES)
        return nonce + AESGCM(self._secret).encrypt(nonce, secret, public)

    def open(self, sealed: bytes, public: bytes) -> bytes:
        from cryptography.exceptions import InvalidTag
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        try:
            return AESGCM(self._secret).decrypt(sealed[:NONCE_BYTES], sealed[NONCE_BYTES:], public)
        except (InvalidTag, ValueError):
            raise SealError(
                f"the job's seal does not match key {self.fingerprint}: it was changed, or sealed with another key.\n"
                "Check that `gpuqueue key` shows the same key on both machines, and submit it again."
            ) from None


def key_path(home: Path) -> Path:
    return home / ".config" / "gpuqueue" / "key"


def make_key() -> bool:
    """Make this user's key. Return False if there is one already."""
    path = key_path(Path.home())
    if os.path.lexists(path):
        return False
    draft = path.with_name(f".key.{os.urandom(8).hex()}")
    try:
        write_private(draft, f"{os.urandom(KEY_BYTES).hex()}\n".encode())
        os.link(draft, path)  # unlike a rename, this fails if another command was first
    except FileExistsError:
        return False
    finally:
        draft.unlink(missing_ok=True)
    return True


def own_key() -> Key | None:
    path = key_path(Path.home())
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            found = os.fstat(file.fileno())
            text = file.read(MOST_FILE_BYTES) if stat.S_ISREG(found.st_mode) else b""
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        if error.errno in MOUNT_ERRORS:
            raise NoAnswer(f"cannot read {path} ({error.strerror}).\nTry again when its mount is back.") from None
        raise SealError(f"cannot read {path} ({error.strerror}).\nMake it a file of yours with mode 600.") from None
    return _checked(path, text, found.st_uid == os.getuid(), found.st_mode)


def key_of(user: str) -> Key:
    """Return another person's key, for a root worker. It is read as that person, since NFS hides it from root."""
    import subprocess

    try:
        account = pwd.getpwnam(user)
    except (KeyError, ValueError):
        raise SealError(f"this node has no user {user!r}.\nAsk its administrator for an account.") from None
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
        raise SealError(f"cannot act as {user} ({error.strerror}).\nRun the worker as root.") from None
    if done.returncode == NO_KEY_STATUS:
        raise SealError(f"{user} has no key on this node.\nRun `gpuqueue key`, and copy the key to {path} here.")
    if done.returncode:
        raise SealError(f"{user} cannot read {path}.\nMake it a file of theirs with mode 600.")
    header, _, text = done.stdout.partition(b"\n")
    owner, mode = header.split()
    return _checked(path, text, int(owner) == account.pw_uid, int(mode, 8))


def _checked(path: Path, text: bytes, owned: bool, mode: int) -> Key:
    if not owned:
        raise SealError(f"the key {path} belongs to another user.\nRemove it, and run `gpuqueue key`.")
    if mode & 0o077:
        raise SealError(f"the key {path} is open to other users.\nRun `chmod 600 {path}`.")
    try:
        return Key(text)
    except SealError:
        raise SealError(f"{path} is not a key.\nCopy it again, or remove it and run `gpuqueue key`.") from None
