"""Finds a job's processes, and asks them to stop in the right order."""

import ctypes
import os
import resource
import signal
import stat
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress

PR_SET_CHILD_SUBREAPER = 36
DRAIN_S = 0.5  # time for a pipe's reader to end by itself, once its writers have
SHELLS = ("bash", "sh", "dash", "zsh", "ksh")
DATA_LOADERS = ("pt_data_worker",)
# A bash with an EXIT trap catches every fatal signal, only to run that trap and die. No script traps this one itself.
CAUGHT_FOR_EXIT_TRAP = signal.SIGVTALRM


def adopt_orphans() -> None:
    """Make a process that detaches become this one's child, so that it can still be ended."""
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def mark_of(key: str) -> int:
    """Return the number by which an attempt's processes are found if their supervisor is killed.

    It is their limit on real-time CPU, which is far too high to bind. Unlike a variable, an open file or a session, it
    survives setproctitle, `env -i`, `setsid` and a launcher that closes its files.
    """
    return 2**60 + int.from_bytes(key.encode()[-7:])


def mark(key: str) -> None:
    with suppress(OSError, ValueError):  # a desktop may have lowered the hard limit; the session then has to do
        resource.setrlimit(resource.RLIMIT_RTTIME, (mark_of(key), resource.getrlimit(resource.RLIMIT_RTTIME)[1]))


def _read(pid: int, name: str) -> bytes:
    with suppress(OSError), open(f"/proc/{pid}/{name}", "rb") as file:
        return file.read()
    return b""


def descendants() -> list[int]:
    children: dict[int, list[int]] = {}
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        if fields := _read(pid, "stat").rpartition(b")")[2].split():
            children.setdefault(int(fields[1]), []).append(pid)
    found = [os.getpid()]
    for pid in found:
        found += children.pop(pid, [])
    return found[1:]


def send(pids: list[int], *numbers: int) -> None:
    for pid in pids:
        for number in numbers:
            with suppress(OSError):
                os.kill(pid, number)


class JobProcess:
    """One process as /proc shows it now. One that has ended has no name, parent or pipes."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        lines = (line.partition(":") for line in os.fsdecode(_read(pid, "status")).splitlines())
        self._fields = {name: value.strip() for name, _, value in lines}
        self.name, self.parent = self._fields.get("Name", ""), int(self._fields.get("PPid", 0))
        self.reads, *self.writes = (self._pipe(fd) for fd in (0, 1, 2))

    def _pipe(self, fd: int) -> str | None:
        with suppress(OSError):
            return target if (target := os.readlink(f"/proc/{self.pid}/fd/{fd}")).startswith("pipe:") else None
        return None

    def captured_pipes(self) -> set[str | None]:
        """Return the pipes that it reads besides its input, as a shell does for `$(…)`."""
        found = set()
        with suppress(OSError):
            for fd in map(int, os.listdir(f"/proc/{self.pid}/fd")):
                if fd > 2 and os.lstat(f"/proc/{self.pid}/fd/{fd}").st_mode & stat.S_IRUSR:
                    found.add(self._pipe(fd))
        return found - {None}

    @property
    def is_alive(self) -> bool:
        """Return whether any of its threads runs. The state is only that of the first."""
        return not self._fields.get("State", "Z").startswith("Z") or int(self._fields.get("Threads", 0)) > 1

    @property
    def exit_code(self) -> int:
        """Return how it has ended, as a shell would give that. This can be read until its parent collects it."""
        status = int(_read(self.pid, "stat").rpartition(b" ")[2] or 0)
        return 128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)

    @property
    def is_paused_shell(self) -> bool:
        return self._fields.get("State", "").startswith("T") and self.is_shell

    def handles(self, number: int) -> bool:
        return self._in_mask("SigCgt", number)

    def outlives(self, number: int) -> bool:
        return self.handles(number) or self._in_mask("SigIgn", number) or self._in_mask("SigBlk", number)

    def _in_mask(self, mask: str, number: int) -> bool:
        return bool(int(self._fields.get(mask, "0"), 16) >> (number - 1) & 1)

    def helps(self, other: "JobProcess", number: int) -> bool:
        """Return whether this is a data loader or a forked copy of another process, which handles the signal for both.

        PyTorch raises an error in a process whose data loader ends, and a copy would run its parent's handler.
        """
        if self.parent != other.pid or other.name in SHELLS or not other.handles(number):
            return False
        return self.name in DATA_LOADERS or _read(self.pid, "cmdline") == _read(other.pid, "cmdline")

    def listens_for(self, number: int) -> bool:
        """Return whether the process has a handler that was written for this signal."""
        return self.handles(number) and not (self.handles(CAUGHT_FOR_EXIT_TRAP) and self.is_shell)

    @property
    def is_shell(self) -> bool:
        """Return whether the process is a shell, by its program.

        A script that is started by its own name has that name.
        """
        with suppress(OSError):
            return os.path.basename(os.readlink(f"/proc/{self.pid}/exe")).removesuffix(" (deleted)") in SHELLS
        return self.name in SHELLS


def job_processes() -> dict[int, JobProcess]:
    """Return the job's processes by their ids, parents first."""
    return {pid: JobProcess(pid) for pid in descendants()}


def fed_by_others(group: Mapping[int, JobProcess]) -> set[int]:
    """Return those of the processes whose input another of them writes to."""
    writers = Counter(pipe for process in group.values() for pipe in set(process.writes))
    return {pid for pid, one in group.items() if one.reads and writers[one.reads] > (one.reads in one.writes)}


def helpers(group: Mapping[int, JobProcess], number: int) -> set[int]:
    """Return those of the processes whose parent handles the signal for them."""
    return {pid for pid, one in group.items() if one.parent in group and one.helps(group[one.parent], number)}


def needed_for_saving(group: Mapping[int, JobProcess]) -> set[int]:
    """Return those of the processes that another needs in order to save its work.

    Without the reader of its output, it would die of a broken pipe at its next line.
    """
    return fed_by_others(group) | helpers(group, signal.SIGTERM)


def listening_for(group: Mapping[int, JobProcess], number: int) -> list[int]:
    """Return those of the processes that a warning signal is meant for. It would kill the others."""
    spared = helpers(group, number) | {pid for pid, process in group.items() if process.name in DATA_LOADERS}
    return [pid for pid, process in group.items() if process.listens_for(number) and pid not in spared]


class Termination:
    """Sends TERM once to each process that the job has now: first to its programs, then to those that served them."""

    def __init__(self) -> None:
        self.due_at = dict.fromkeys(descendants(), 0.0)

    def carry_on(self) -> None:
        if not self.due_at:
            return
        now, alive = time.monotonic(), job_processes()
        self.due_at |= dict.fromkeys(self.due_at.keys() & needed_for_saving(alive), now + DRAIN_S)
        send([pid for pid in alive if self.due_at.get(pid, now + 1) <= now], signal.SIGTERM)
        send([pid for pid in alive if pid in self.due_at], signal.SIGCONT)
        self.due_at = {pid: at for pid, at in self.due_at.items() if pid in alive and at > now}
