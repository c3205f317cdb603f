"""Identifies and ends the processes behind the ids that a driver reports."""

import os
import signal
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import psutil

from gpuqueue.config import user_name
from gpuqueue.devices.containers import attempts_by_root
from gpuqueue.model.environment import RUN_VARIABLE
from gpuqueue.model.gpus import Process
from gpuqueue.model.secrets import without_secrets
from gpuqueue.model.text import shorten

MAX_COMMAND_CHARS = 200
DRIVER_FILES = ("/dev/nvidia", "/dev/dxg")
KILLED_WITHIN_S = 5
POLL_S = 0.02


class Identity(NamedTuple):
    process: psutil.Process  # equal only to the same pid with the same start time
    user: str
    command: str


class Names:
    """Fills in users and commands, and remembers them for as long as the processes stay listed."""

    def __init__(self, must_hold_driver: bool = False) -> None:
        self._must_hold_driver = must_hold_driver
        self._known: dict[int, Identity] = {}

    def fill(self, processes: Iterable[Process]) -> tuple[Process, ...]:
        listed = sorted(processes, key=lambda process: process.pid)
        self._known = {process.pid: found for process in listed if (found := self._identify(process.pid))}
        return tuple(
            replace(process, user=found.user, command=found.command)
            if (found := self._known.get(process.pid))
            else process
            for process in listed
        )

    def _identify(self, pid: int) -> Identity | None:
        known = self._known.get(pid)
        try:
            process = psutil.Process(pid)
            if known and known.process == process:
                return known
            # In a container, the host's pid of a GPU process can be the pid of something else here.
            if self._must_hold_driver and holds_driver(pid) is False:
                return None
            command = without_secrets(process.cmdline()[:MAX_COMMAND_CHARS]) or process.name()
            return Identity(process, user_name(process.uids().real), shorten(command, MAX_COMMAND_CHARS))
        except (psutil.Error, OSError):
            return known  # the driver lists a process for a moment after its end


def look_up(pid: int) -> psutil.Process | None:
    with suppress(psutil.Error):
        return psutil.Process(pid)
    return None


def holds_driver(pid: int) -> bool | None:
    """Return whether the process has the GPU driver open, or None if this user may not look."""
    try:
        fds = os.listdir(f"/proc/{pid}/fd")
    except OSError:
        return None
    for fd in fds:
        with suppress(OSError):
            if os.readlink(f"/proc/{pid}/fd/{fd}").startswith(DRIVER_FILES):
                return True
    return False


class Origin(NamedTuple):
    named: str | None  # the attempt that its environment names, if that can be read
    leaders: tuple[int, ...]  # the process, its ancestors and their sessions, nearest first

    @property
    def run_uid(self) -> str | None:
        """Return the key of the process's attempt. That of a container may become known only after its start."""
        if self.named or not self.leaders:
            return self.named
        roots = attempts_by_root()
        return next((roots[pid] for pid in self.leaders if pid in roots), None)


def origin(pid: int) -> Origin:
    """Return what links a process to a claim: the attempt named in its environment, and the processes above it."""
    run_uid, leaders = None, []
    with suppress(psutil.Error, OSError):
        process: psutil.Process | None = psutil.Process(pid)
        with suppress(psutil.Error, OSError):
            run_uid = psutil.Process(pid).environ().get(RUN_VARIABLE)
        while process:
            leaders += [process.pid, os.getsid(process.pid)]
            process = process.parent()
    # A session's leader is further off than any ancestor inside that session.
    ancestors, sessions = leaders[::2], leaders[1::2]
    return Origin(run_uid, tuple(ancestors + [session for session in sessions if session]))


def end(processes: Sequence[psutil.Process], kill_after_s: float) -> list[psutil.Process]:
    """Send TERM and then KILL, and return the survivors. psutil sends nothing to a pid that has been reused."""
    for number, patience_s in ((signal.SIGTERM, kill_after_s), (signal.SIGKILL, KILLED_WITHIN_S)):
        for process in processes:
            with suppress(psutil.Error):
                process.send_signal(number)
        processes = wait_for_end(processes, patience_s)
    return list(processes)


def wait_for_end(processes: Sequence[psutil.Process], timeout_s: float) -> list[psutil.Process]:
    """Return the processes that outlive the timeout. Unlike `psutil.wait_procs`, it waits for no parent to reap."""
    deadline = time.monotonic() + timeout_s
    while (alive := list(filter(is_alive, processes))) and time.monotonic() < deadline:
        time.sleep(POLL_S)
    return alive


def is_alive(process: psutil.Process) -> bool:
    """Return whether any thread of the process remains. Linux calls it a zombie as soon as its main thread exits."""
    with suppress(psutil.Error):
        return process.is_running() and (process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1)
    return False
