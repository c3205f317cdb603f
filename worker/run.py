"""One attempt on this node: its record on disk, and its supervisor."""

import fcntl
import json
import os
import shutil
import signal
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from gpuqueue import codec
from gpuqueue.devices.ledger import Entry
from gpuqueue.environment import RUN_VARIABLE
from gpuqueue.hardware import Claim
from gpuqueue.model import Attempt, Placement, Queue, Spec, Tally
from gpuqueue.scheduling.meter import Meter
from gpuqueue.scheduling.outcomes import Ending
from gpuqueue.store.runs import Memory
from gpuqueue.units import format_duration
from gpuqueue.worker.state import open_fifo
from gpuqueue.worker.supervisor import HEADER_BYTES, TAIL_BYTES


@dataclass
class Run:
    """All that a restarted worker needs to carry on. It holds no secret."""

    key: str
    job_id: int
    token: str
    attempt: int
    started_at: float
    queue: Queue
    spec: Spec
    tally: Tally
    placement: Placement
    claim: Claim  # the same on each of its GPUs
    given_mib: int = 0  # the reservation that it started with
    mem_mib: int | None = None
    source: str | None = None
    card_mib: int = 0
    expected_ram_mib: int = 0
    used_mib: int = 0  # at the last look
    limit_s: float | None = None
    trial: bool = False
    shared: bool = False  # whether anything else was on its GPUs at the last look
    had_whole_gpu: bool = False
    teaches: bool = True  # not if a config file has changed since its kind was worked out
    peak_unsure: bool = False  # it may have held more than was seen, so its success confirms no estimate
    meter: Meter = field(default_factory=Meter)
    samples: list[list[float]] = field(default_factory=list)  # seconds, used and reserved MiB

    @property
    def memory(self) -> Memory:
        return Memory(self.mem_mib, self.source, self.meter.peak_mib or None)

    def as_attempt(self, ending: Ending | None = None, log_dir: str = "") -> Attempt:
        seconds, exit_code = (ending.seconds, ending.exit_code) if ending else (0, None)
        return Attempt(
            self.attempt,
            (self.placement,),
            self.started_at,
            seconds,
            exit_code,
            mem_mib=self.mem_mib,
            peak_mib=self.memory.peak_mib,
            log_dir=log_dir,
        )


def kill_strays(key: str) -> bool:
    """Kill the processes of a run that has no supervisor. True if there were any."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.environ().get(RUN_VARIABLE) == key:
                found += [process, *process.children(recursive=True)]
    for process in found:
        with suppress(psutil.Error):
            process.send_signal(signal.SIGKILL)
    return bool(found)


class Handle:
    """A run, with what this process holds for it."""

    def __init__(self, run: Run, folder: Path) -> None:
        self.run, self.folder = run, folder
        self.entries: list[Entry] = []
        self.ending: Ending | None = None
        self.tail = b""
        self.foreign = False  # this Redis has never heard of it
        self.note = ""
        self.pids: set[int] = set()  # its processes on the GPUs, at the last look that saw any
        self.sampled_at = time.monotonic()
        self.saved: tuple[object, float] = (None, 0)  # what its record last said, and when
        self.told: tuple[object, float] = (None, 0)  # the same for Redis

    @classmethod
    def load(cls, folder: Path) -> "Handle | None":
        try:
            return cls(codec.loads(Run, (folder / "run.json").read_text()), folder)
        except (FileNotFoundError, NotADirectoryError, ValueError, TypeError):
            # The record comes before the launch, so this was never launched, or the machine lost power.
            shutil.rmtree(folder, ignore_errors=True)
            return None

    def save(self) -> None:
        draft = self.folder / "run.draft"
        draft.write_text(codec.dumps(self.run))
        draft.replace(self.folder / "run.json")

    def open_status(self) -> int:
        """Locked from here on, through the supervisor's copy once ours is closed."""
        fd = os.open(self.folder / "status", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(fd, fcntl.LOCK_EX)
            os.pwrite(fd, b" " * (HEADER_BYTES + TAIL_BYTES), 0)
        except OSError:
            os.close(fd)
            raise
        return fd

    def stop(self, why: str) -> None:
        """Have the supervisor send TERM, then KILL. Only the first reason counts."""
        with suppress(OSError):
            fd = open_fifo(self.folder / "stop")
            try:
                os.write(fd, f"{why}\n".encode())
            finally:
                os.close(fd)

    def check(self) -> bool:
        """Whether the attempt is over, with no process of it left."""
        alive, status, touched_at = False, {}, self.run.claim.since
        with suppress(FileNotFoundError), open(self.folder / "status", "rb", buffering=0) as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                alive = True
            touched_at = os.fstat(file.fileno()).st_mtime
            header = file.read(HEADER_BYTES)
            with suppress(ValueError):
                status = json.loads(header)
            self.tail = file.read(status.get("tail_bytes", 0))
            # A supervisor writes here before it launches. Only a power cut can take that back.
            if header.isspace() and touched_at > psutil.boot_time():
                status = {"stopped": "unbegun"}
        if "seconds" not in status:
            if alive or kill_strays(self.run.key):
                return False
            status["seconds"] = max(0, touched_at - self.run.claim.since)
        how = status.get("stopped", "exit" if "exit_code" in status else "lost")
        details = {
            "time_limit": format_duration(self.run.limit_s or 0),
            "lost": f"{self.run.placement.node} restarted, or the job's supervisor was killed",
            "shutdown": f"{self.run.placement.node} shut down",
        }
        self.ending = Ending(
            "lost" if how == "shutdown" else how,
            status["seconds"],
            status.get("exit_code"),
            details.get(how) or status.get("detail", ""),
            self.tail.decode(errors="replace"),
        )
        return True

    def update_claim(self, claim: Claim) -> None:
        if claim != self.run.claim:
            self.run.claim = claim
            for entry in self.entries:
                with suppress(OSError):
                    entry.update(claim)

    def release(self) -> None:
        while self.entries:
            self.entries.pop().release()

    def delete(self) -> None:
        self.release()
        shutil.rmtree(self.folder, ignore_errors=True)
