"""A worker's folder: its id, the runs that it answers for, and their logs."""

import fcntl
import json
import os
import re
import select
import shutil
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from gpuqueue import config
from gpuqueue.errors import GpuqueueError

FORMAT = 1
LEAST_FREE_BYTES = 16 * 1024**2


def open_fifo(path: Path) -> int:
    """Opened both ways, so that it never blocks and never reports an end."""
    with suppress(FileExistsError):
        os.mkfifo(path, 0o600)
    return os.open(path, os.O_RDWR | os.O_NONBLOCK)


def worker_dir(name: str) -> Path:
    return config.state_dir() / "workers" / name


class State:
    def __init__(self, folder: Path) -> None:
        self.folder, self.runs, self.logs = folder, folder / "runs", folder / "logs"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._lock = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise GpuqueueError(
                f"a worker is already running from {folder}.\nStop it first, or give this one another --name."
            ) from None
        self._facts = self._read_facts()
        self.id: str = self._facts["id"]
        self._boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        self.runs.mkdir(exist_ok=True)
        self.logs.mkdir(exist_ok=True)
        self.wake_fd = open_fifo(folder / "wake")

    def _read_facts(self) -> dict[str, str]:
        path = self.folder / "worker.json"
        if not path.exists():
            config.write_private(path, json.dumps({"format": str(FORMAT), "id": os.urandom(8).hex()}).encode())
        try:
            facts: dict[str, str] = json.loads(path.read_text())
            newer = int(facts["format"]) > FORMAT or not facts["id"]
        except (ValueError, KeyError, TypeError):
            raise GpuqueueError(f"{path} is damaged.\nRemove it; this node then joins as a new one.") from None
        if newer:
            raise GpuqueueError(
                f"{self.folder} was written by a newer gpuqueue, and is left untouched.\nUpgrade this one."
            )
        return facts

    @property
    def rebooted(self) -> bool:
        """Since this worker last agreed with Redis on what it runs."""
        return self._facts.get("boot", self._boot) != self._boot

    def knows(self, address: str) -> bool:
        return self._facts.get("redis") == address

    def note_contact(self, address: str) -> None:
        facts = self._facts | {"boot": self._boot, "redis": address}
        if facts != self._facts:
            self._facts = facts
            with suppress(OSError):
                config.write_private(self.folder / "worker.json", json.dumps(facts).encode())

    def wake(self) -> None:
        """From any thread or signal handler."""
        with suppress(BlockingIOError):
            os.write(self.wake_fd, b".")

    def sleep(self, seconds: float) -> None:
        if select.select([self.wake_fd], [], [], max(0, seconds))[0]:
            os.read(self.wake_fd, 1 << 16)

    def disk_problem(self) -> str | None:
        try:
            free = shutil.disk_usage(self.runs).free
        except OSError as error:
            return f"cannot use its state folder {self.folder} ({error.strerror})"
        return f"has a full disk at {self.folder}" if free < LEAST_FREE_BYTES else None

    def batch_logs(self, token: str) -> Path:
        if not re.fullmatch(r"[0-9a-f]{16}", token):  # it comes from Redis
            raise ValueError(f"{token!r} is not a batch's token")
        return self.logs / token

    def log_dir(self, token: str, job_id: int, attempt: int) -> Path:
        return self.batch_logs(token) / f"{job_id:d}.{attempt:d}"

    def delete_old_logs(self, age_s: float, in_use: Collection[Path]) -> None:
        """A log's folder is touched when its attempt ends."""
        for batch in list(self.logs.iterdir()):
            with suppress(OSError):
                for log in list(batch.iterdir()):
                    if log not in in_use and time.time() - log.lstat().st_mtime > age_s:
                        shutil.rmtree(log, ignore_errors=True)
                batch.rmdir()

    def close(self) -> None:
        os.close(self._lock)
