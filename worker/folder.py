"""A worker's state folder: its id, the attempts that it answers for, and their logs."""

import fcntl
import json
import os
import re
import select
import shutil
import stat
import tempfile
from contextlib import suppress
from pathlib import Path

from gpuqueue import config
from gpuqueue.devices.ledger import machine_ledger_dir
from gpuqueue.errors import GpuqueueError

FORMAT = 2  # migrate.py brings an older folder up to it
MIN_FREE_BYTES = 16 * 1024**2


def open_fifo(path: Path) -> int:
    """Open a named pipe both ways, so that it never blocks and never reports an end."""
    with suppress(FileExistsError):
        os.mkfifo(path, 0o600)
    return os.open(path, os.O_RDWR | os.O_NONBLOCK)


def make_passable(folder: Path) -> Path:
    """Make a folder in which others can reach what is theirs, but cannot list or change anything. Return it."""
    with suppress(FileExistsError):
        folder.mkdir()
    found = folder.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid():
        raise PermissionError(f"{folder} is not a folder of the worker's own")
    folder.chmod(0o711)
    return folder


def boot_id() -> str:
    """Return the kernel's id for this boot of the machine."""
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def worker_dir(name: str) -> Path:
    return config.state_dir() / "workers" / name


class WorkerFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.attempts, self.logs = path, path / "runs", path / "logs"
        self.watch = path / "watch"  # what jobs open by path: the library, its records, and snapshots
        self._facts_file = path / "worker.json"
        self._lock = self._take_lock()
        self.facts = self._read_facts()
        self._boot = boot_id()
        self.attempts.mkdir(exist_ok=True)
        self.logs.mkdir(exist_ok=True)
        self.wake_fd = open_fifo(path / "wake")

    def _take_lock(self) -> int:
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = os.open(self.path, os.O_RDONLY)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(lock)
            raise GpuqueueError(
                f"a worker is already running from {self.path}.\nStop it first, or give this one another --name."
            ) from None
        return lock

    def _read_facts(self) -> dict[str, str]:
        if not self._facts_file.exists():
            self._write_facts({"format": str(FORMAT), "id": new_id()})
        try:
            facts: dict[str, str] = json.loads(self._facts_file.read_text())
            newer = int(facts["format"]) > FORMAT or not facts["id"]
        except (ValueError, KeyError, TypeError):
            raise GpuqueueError(
                f"{self._facts_file} is damaged.\nRemove it; this node then joins as a new one."
            ) from None
        if newer:
            raise GpuqueueError(
                f"{self.path} was written by a newer gpuqueue, and is left untouched.\nUpgrade this one."
            )
        return facts

    def _write_facts(self, facts: dict[str, str]) -> None:
        config.write_private(self._facts_file, json.dumps(facts).encode())

    def note(self, **changes: str) -> None:
        """Remember these facts. A full disk must not keep the worker from reporting its jobs, so it is no error."""
        if self.facts | changes != self.facts:
            self.facts |= changes
            with suppress(OSError):
                self._write_facts(self.facts)

    def open_to_jobs(self, multi_user: bool) -> None:
        """Move `watch` out of the state folder if other users must reach it, or LD_PRELOAD cannot spell its path."""
        if not multi_user and not re.search(r"[\s:$]", str(self.watch)):
            return
        with suppress(KeyError, OSError):
            self.watch = make_passable(Path(self.facts["watch"]))
            return
        beside = machine_ledger_dir().parent  # a local disk that all users see
        parent = "/var/tmp" if re.search(r"[\s:$]", str(beside)) else beside
        self.watch = make_passable(Path(tempfile.mkdtemp(prefix=f"gpuqueue-{os.getuid()}-", dir=parent)))
        self.note(watch=str(self.watch))

    def restore(self) -> bool:
        """Make the folder again if someone has deleted it or a part of it. Return whether they had."""
        if all(path.exists() for path in (self._facts_file, self.attempts, self.logs)):
            return False
        if not (self.path.exists() and os.path.samestat(self.path.stat(), os.fstat(self._lock))):
            old, self._lock = self._lock, self._take_lock()
            os.close(old)
        self.attempts.mkdir(exist_ok=True)
        self.logs.mkdir(exist_ok=True)
        self._write_facts(self.facts)
        return True

    @property
    def id(self) -> str:
        return self.facts["id"]

    @property
    def rebooted(self) -> bool:
        """Return whether the machine has restarted since this worker last agreed with Redis on what it runs."""
        return self.facts.get("boot", self._boot) != self._boot

    def knows(self, address: str) -> bool:
        return self.facts.get("redis") == address

    def note_contact(self, address: str) -> None:
        self.note(boot=self._boot, redis=address)

    def wake(self) -> None:
        """End `sleep`, from any thread or signal handler."""
        with suppress(BlockingIOError):
            os.write(self.wake_fd, b".")

    def sleep(self, seconds: float) -> None:
        if select.select([self.wake_fd], [], [], max(0, seconds))[0]:
            os.read(self.wake_fd, 1 << 16)

    def disk_problem(self) -> str | None:
        try:
            free = shutil.disk_usage(self.attempts).free
        except OSError as error:
            return f"cannot use its state folder {self.path} ({error.strerror})"
        return f"has a full disk at {self.path}" if free < MIN_FREE_BYTES else None

    def attempt_dir(self, key: str) -> Path:
        return self.attempts / re.sub(r"\W|^$", "-", key)  # it may come from Redis

    def watch_dir(self, key: str) -> Path:
        return self.watch / "attempts" / self.attempt_dir(key).name

    def remove_attempt(self, key: str) -> None:
        shutil.rmtree(self.watch_dir(key), ignore_errors=True)
        shutil.rmtree(self.attempt_dir(key), ignore_errors=True)

    def batch_logs(self, token: str) -> Path:
        if not re.fullmatch(r"[0-9a-f]{16}", token):  # it comes from Redis
            raise ValueError(f"{token!r} is not a batch's token")
        return self.logs / token

    def log_dir(self, token: str, job_id: int, attempt: int) -> Path:
        return self.batch_logs(token) / f"{job_id:d}.{attempt:d}"

    def close(self) -> None:
        os.close(self._lock)


def new_id() -> str:
    return os.urandom(8).hex()
