"""Follows a container that was started with `--detach`, for which no client brings back output or an exit code."""

import os
import subprocess
import time
from contextlib import suppress

from ..detached import LEFT_RUNNING, OUTPUT, STOPPED
from .engine import Container, Work

IDLE_S, IDLE_CORES = 15, 0.02  # CUDA keeps a core busy while it waits for the GPU, so work there counts too
OUTPUT_PATIENCE_S = 5


def note_stopping(watch_folder: str, containers: list[str]) -> None:
    """Record that the job itself stops these containers, so that their exit codes are no failures."""
    with suppress(OSError), open(f"{watch_folder}/{STOPPED}", "a", errors="replace") as file:
        file.write("".join(f"{container}\n" for container in containers))


class Follower:
    def __init__(self, work: Work, watch_folder: str) -> None:
        self._work, self._folder = work, watch_folder
        self._stopped_before = len(self._stopped())  # a script often removes an old container of the same name first
        self._logs: subprocess.Popen[bytes] | None = None
        self._busy_at, self._cpu_s = time.monotonic(), 0.0  # when it last worked, and what it had used by then

    def look(self, cpu_s: float) -> None:
        """Take in the CPU time of the container's processes, and begin to copy its output once it has started."""
        if not self._work.has_started or abs(cpu_s - self._cpu_s) > IDLE_S * IDLE_CORES:
            self._busy_at, self._cpu_s = time.monotonic(), cpu_s
        if not self._logs and isinstance(self._work, Container) and self._work.has_started:
            with (
                suppress(OSError),
                open(os.open(f"{self._folder}/{OUTPUT}", os.O_WRONLY | os.O_NONBLOCK), "wb") as pipe,
            ):
                os.set_blocking(pipe.fileno(), True)
                self._logs = self._work.copy_output(pipe.fileno())

    def is_idle(self) -> bool:
        """Return whether the container has stopped working, as one does that waits to be used by later commands."""
        if time.monotonic() < self._busy_at + IDLE_S:
            return False
        if not self._work.roots and isinstance(self._work, Container) and self._work.cores() > IDLE_CORES:
            self._busy_at = time.monotonic()
            return False
        return True

    def leave_running(self) -> int:
        """Stop following the container, and return the exit code that says so."""
        self._end_logs(0)
        return LEFT_RUNNING

    def exit_code(self) -> int:
        """Return the exit code of a container that has just ended, or 0 if the job has stopped it."""
        stopped = self._stopped()[self._stopped_before :]
        self._end_logs(OUTPUT_PATIENCE_S)
        if not isinstance(self._work, Container) or any(map(self._work.goes_by, stopped)):
            return 0
        return 1 if (exit_code := self._work.exit_code()) == LEFT_RUNNING else exit_code

    def _stopped(self) -> list[str]:
        with suppress(OSError), open(f"{self._folder}/{STOPPED}", errors="replace") as file:
            return file.read().split()
        return []

    def _end_logs(self, patience_s: float) -> None:
        if self._logs:
            with suppress(subprocess.TimeoutExpired):
                self._logs.wait(patience_s)
            with suppress(OSError):
                self._logs.terminate()
