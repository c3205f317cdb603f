"""Keeps the promises of memory on this machine's GPUs: a folder for each GPU, and a file for each claim.

Every user's workers and picks share it. A claim lives for as long as some process holds a shared lock on its file, so
the kernel ends it with its processes. Anyone can write here, so no link is followed and no content is trusted.
"""

import errno
import fcntl
import json
import os
import re
import stat
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import get_type_hints

from gpuqueue import config
from gpuqueue.errors import GpuqueueError
from gpuqueue.model import ports
from gpuqueue.model.gpus import Claim
from gpuqueue.model.resources import RESOURCES, Resources

MACHINE_LEDGER_DIR = "/var/tmp/gpuqueue-ledger"
LOCK_TIMEOUT_S = 5
LOCK_POLL_S = 0.002
COPY_BYTES = 2048  # a file holds its claim twice, so that one copy is whole while the other is being written
MAX_NUMBER = 2**53
OPEN_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
OPEN_ENTRY = os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
# The type of each field of an entry. A claim's resources stand among its other fields.
UNSTORED = ("used_mib", "unexplained_mib", "resources")
CLAIM_FIELDS = {name: kind for name, kind in get_type_hints(Claim).items() if name not in UNSTORED}
STORED = CLAIM_FIELDS | {resource.key: int for resource in RESOURCES}


def machine_ledger_dir() -> Path:
    return Path(os.environ.get("GPUQUEUE_LEDGER_DIR") or MACHINE_LEDGER_DIR).absolute()


class LedgerBusy(GpuqueueError):
    """Another process holds the ledger's lock."""


class Entry:
    """One claim's file, held open and locked."""

    def __init__(self, path: Path, fd: int) -> None:
        self.path, self.fd = path, fd

    def update(self, claim: Claim) -> None:
        copy = _encode(claim)
        os.pwrite(self.fd, copy, 0)
        os.pwrite(self.fd, copy, COPY_BYTES)

    def is_gone(self) -> bool:
        """Return whether the file has been deleted, or moved to where nobody looks for it."""
        with suppress(OSError):
            return not os.path.samestat(self.path.lstat(), os.fstat(self.fd))
        return True

    def release(self) -> None:
        """End the claim, whoever else holds it."""
        if self.fd < 0:
            return
        with suppress(OSError), _open_folder(self.path.parent) as folder:
            os.unlink(self.path.name, dir_fd=folder)
        self.close()

    def close(self) -> None:
        """Leave the claim to the other processes that hold it."""
        if self.fd >= 0:
            os.close(self.fd)
        self.fd = -1


class Ledger:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.host = f"host-{config.host_name()}"  # stands in for a UUID, for this machine's cores, memory and ports

    @contextmanager
    def locked(self, uuids: Iterable[str], wait_s: float | None = None) -> Iterator[None]:
        """Keep everyone else from adding or raising claims on these GPUs. The lock is not re-entrant.

        It raises `LedgerBusy` after `wait_s`, or by default after `LOCK_TIMEOUT_S`.
        """
        deadline = time.monotonic() + (LOCK_TIMEOUT_S if wait_s is None else wait_s)
        with ExitStack() as stack:
            for path in sorted({self._path(uuid) for uuid in uuids}):
                with self._explained():
                    folder = stack.enter_context(_open_folder(path, create=True))
                while not _try_lock(folder):
                    if time.monotonic() > deadline:
                        raise LedgerBusy(
                            f"another process has kept {path} locked.\nTry again; `lslocks` names the process."
                        )
                    time.sleep(LOCK_POLL_S)
                stack.callback(fcntl.flock, folder, fcntl.LOCK_UN)  # closing is not enough after a fork
            yield

    def claims(self, uuid: str) -> list[Claim]:
        """Return the GPU's live claims, oldest first."""
        with self._explained(), suppress(FileNotFoundError), _open_folder(self._path(uuid)) as folder:
            found = [claim for name in os.listdir(folder) if (claim := _read_if_alive(folder, name))]
            return sorted(found, key=lambda claim: (claim.since, claim.key))
        return []

    def add(self, uuid: str, claim: Claim) -> Entry:
        # The name's random end keeps others from taking it first, and a clean-up from deleting a later entry.
        name = f"{_plain(claim.key)}_{os.urandom(6).hex()}"
        path = self._path(uuid)
        with self._explained(), _open_folder(path, create=True) as folder:
            while True:
                entry = Entry(
                    path / name, os.open(name, os.O_RDWR | os.O_CREAT | os.O_EXCL | OPEN_ENTRY, 0o600, dir_fd=folder)
                )
                if _take_hold(entry, claim):
                    return entry

    def reopen(self, uuid: str, claim: Claim) -> Entry:
        """Hold this user's entry with the claim's key again, and write the claim to it. Add it if it is gone."""
        path = self._path(uuid)
        with self._explained(), _open_folder(path, create=True) as folder:
            for name in os.listdir(folder):
                if name.rpartition("_")[0] != _plain(claim.key):
                    continue
                try:
                    entry = Entry(path / name, os.open(name, os.O_RDWR | OPEN_ENTRY, dir_fd=folder))
                except OSError:
                    continue
                found = os.fstat(entry.fd)
                if not (stat.S_ISREG(found.st_mode) and found.st_uid == os.geteuid() and found.st_nlink == 1):
                    entry.close()
                elif _take_hold(entry, claim):
                    return entry
        return self.add(uuid, claim)

    def _path(self, uuid: str) -> Path:
        return self.root / _plain(uuid)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise GpuqueueError(
                f"cannot use the GPU ledger in {self.root} ({error.strerror}).\n"
                "Make it and its subfolders plain folders of mode 1777, or set GPUQUEUE_LEDGER_DIR for all users."
            ) from None


def _plain(name: str) -> str:
    return re.sub(r"^\.|^$|[^A-Za-z0-9.-]", "-", name)[:200]


@contextmanager
def _open_folder(path: Path, create: bool = False) -> Iterator[int]:
    """Open one GPU's folder, and yield its descriptor. Neither it nor the ledger above it may be a link."""
    with ExitStack() as stack:
        parent = None
        for name in (str(path.parent), path.name):
            made = False
            if create:
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=parent)
                    made = True
            parent = os.open(name, OPEN_FOLDER, dir_fd=parent)
            stack.callback(os.close, parent)
            if made:
                os.fchmod(parent, 0o1777)
        assert parent is not None
        yield parent


def _try_lock(fd: int, kind: int = fcntl.LOCK_EX) -> bool:
    try:
        fcntl.flock(fd, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _take_hold(entry: Entry, claim: Claim) -> bool:
    """Lock the entry and write its claim. Return False, with the entry closed, if a reader is deleting it as unheld."""
    try:
        deadline = time.monotonic() + LOCK_TIMEOUT_S
        while not (held := _try_lock(entry.fd, fcntl.LOCK_SH)) and time.monotonic() < deadline:
            time.sleep(LOCK_POLL_S)
        if held and os.fstat(entry.fd).st_nlink:
            entry.update(claim)
            os.fchmod(entry.fd, 0o644)
            return True
    except BaseException:
        entry.release()
        raise
    entry.release()
    return False


def _read_if_alive(folder: int, name: str) -> Claim | None:
    try:
        fd = os.open(name, os.O_RDONLY | OPEN_ENTRY, dir_fd=folder)
    except (FileNotFoundError, PermissionError):
        return None
    except OSError:
        if stat.S_ISREG(os.lstat(name, dir_fd=folder).st_mode):
            raise  # out of descriptors, say: to skip the claim would promise its memory twice
        return None
    try:
        found = os.fstat(fd)
        if not stat.S_ISREG(found.st_mode) or found.st_size > 2 * COPY_BYTES:
            return None
        if _try_lock(fd):
            with suppress(OSError):  # only its owner may remove it
                os.unlink(name, dir_fd=folder)
            return None
        for offset in (0, COPY_BYTES) * 4:
            if claim := _decode(os.pread(fd, COPY_BYTES, offset)):
                return claim
        return None
    finally:
        os.close(fd)


def _encode(claim: Claim) -> bytes:
    body = json.dumps({name: getattr(claim, name) for name in CLAIM_FIELDS} | claim.resources).encode()
    copy = (b"%08x %s" % (zlib.crc32(body), body)).ljust(COPY_BYTES - 1) + b"\n"
    if len(copy) > COPY_BYTES:
        raise OSError(errno.EFBIG, f"the claim {claim.key} is too long")
    return copy


def _decode(copy: bytes) -> Claim | None:
    checksum, _, body = copy.rstrip().partition(b" ")
    if checksum != b"%08x" % zlib.crc32(body):
        return None
    try:
        stored = json.loads(body)
        fields = {name: value for name, value in stored.items() if name in STORED}
        if not all(_sound(name, value) for name, value in fields.items()):
            return None
        amounts = {resource.key: fields.pop(resource.key, 0) for resource in RESOURCES}
        taken_ports = {name: 1 for name in stored if name.startswith(ports.KEY_PREFIX)}
        return Claim(**fields, resources=Resources(amounts | taken_ports))
    except (ValueError, TypeError, AttributeError, RecursionError):
        return None


def _sound(name: str, value: object) -> bool:
    if isinstance(value, bool) or not isinstance(value, int | float):
        return isinstance(value, STORED[name])
    # Whole and fractional numbers stand in for each other.
    return 0 <= value < MAX_NUMBER and any(isinstance(zero, STORED[name]) for zero in (0, 0.0))
