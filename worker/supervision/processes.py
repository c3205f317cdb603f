"""Finds, marks and describes a job's processes."""

import ctypes
import os
import resource
import signal
import stat
import time
from collections.abc import Iterable
from contextlib import suppress

PR_SET_NAME, PR_SET_CHILD_SUBREAPER = 15, 36
SHELLS = ("bash", "sh", "dash", "zsh", "ksh")
DATA_LOADERS = ("pt_data_worker",)
APPTAINER = ("starter", "starter-suid", "appinit", "sinit")  # they catch every signal, and pass it on to their child
# A bash with an EXIT trap catches every fatal signal, only to run that trap and die. No script traps this one itself.
CAUGHT_FOR_EXIT_TRAP = signal.SIGVTALRM
# The names of a container's keeper (containers/keeper.py). The job's end does not wait for the second.
KEEPER, KEEPER_LEFT_BEHIND = "gpuqueue-keeper", "gpuqueue-left"
# What a keeper is sent at the end of the job's shell, in place of TERM, and in place of KILL.
SHELL_ENDED, END_SOFTLY, KILL_ALL = range(signal.SIGRTMAX - 3, signal.SIGRTMAX)
ENGINE_MARK = 2**61
PF_EXITING = 4
PF_FORKNOEXEC = 0x40


def adopt_orphans() -> None:
    """Make a process that detaches become this one's child, so that it can still be ended."""
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def set_name(name: str) -> None:
    ctypes.CDLL(None).prctl(PR_SET_NAME, name.encode(), 0, 0, 0)


def mark_of(key: str) -> int:
    """Return the number by which an attempt's processes are found if their supervisor is killed.

    It is their limit on real-time CPU, which is far too high to bind. Unlike a variable, an open file or a session, it
    survives setproctitle, `env -i`, `setsid` and a launcher that closes its files.
    """
    return 2**60 + int.from_bytes(key.encode()[-7:])


def mark(key: str) -> None:
    with suppress(OSError, ValueError):  # a desktop may have lowered the hard limit; the session then has to do
        resource.setrlimit(resource.RLIMIT_RTTIME, (mark_of(key), resource.getrlimit(resource.RLIMIT_RTTIME)[1]))


def mark_as_engine() -> None:
    """Mark this process, and all that it starts, as a container engine's. The supervisor leaves those to the keepers.

    Podman's helpers would otherwise be ended with the job, though the user's other containers may need them.
    """
    hard = resource.getrlimit(resource.RLIMIT_RTTIME)[1]
    resource.setrlimit(
        resource.RLIMIT_RTTIME, (ENGINE_MARK if hard == resource.RLIM_INFINITY else max(0, hard - 1), hard)
    )


def is_engines(pid: int) -> bool:
    """Return whether a process has the mark of `mark_as_engine`."""
    soft, hard, *_ = (*_read(pid, "limits").partition(b"realtime timeout")[2].split(), b"", b"")
    return soft.isdigit() and int(soft) == (int(hard) - 1 if hard.isdigit() else ENGINE_MARK)


def _read(pid: int, name: str) -> bytes:
    with suppress(OSError), open(f"/proc/{pid}/{name}", "rb") as file:
        return file.read()
    return b""


def all_pids() -> list[int]:
    return list(map(int, filter(str.isdigit, os.listdir("/proc"))))


def start_time(stat_line: str) -> int:
    """Return when a process started, in ticks since boot, from its line of /proc. It is 0 if there is none."""
    return int("".join(stat_line.rpartition(")")[2].split()[19:20]) or 0)


def descendants(roots: Iterable[int] | None = None) -> list[int]:
    """Return the processes below these, or else below this one, parents first."""
    found = [os.getpid()] if roots is None else list(roots)
    if not (count := len(found)):
        return []
    children: dict[int, list[int]] = {}
    for pid in all_pids():
        if fields := _read(pid, "stat").rpartition(b")")[2].split():
            children.setdefault(int(fields[1]), []).append(pid)
    for pid in found:
        found += children.pop(pid, [])
    return found[count:]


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
        self._stat = os.fsdecode(_read(pid, "stat"))
        self.started = start_time(self._stat)

    def _open_files(self) -> list[int]:
        with suppress(OSError):
            return list(map(int, os.listdir(f"/proc/{self.pid}/fd")))
        return []

    def _target(self, fd: int) -> str:
        with suppress(OSError):
            return os.readlink(f"/proc/{self.pid}/fd/{fd}")
        return ""

    def open_targets(self) -> list[str]:
        return [self._target(fd) for fd in self._open_files()]

    def _pipe(self, fd: int) -> str | None:
        return target if (target := self._target(fd)).startswith("pipe:") else None

    def captured_pipes(self) -> set[str | None]:
        """Return the pipes that it reads besides its input, as a shell does for `$(…)`."""
        found = set()
        with suppress(OSError):
            for fd in self._open_files():
                if fd > 2 and os.lstat(f"/proc/{self.pid}/fd/{fd}").st_mode & stat.S_IRUSR:
                    found.add(self._pipe(fd))
        return found - {None}

    @property
    def is_alive(self) -> bool:
        """Return whether any of its threads runs. The state is only that of the first."""
        return not self._fields.get("State", "Z").startswith("Z") or int(self._fields.get("Threads", 0)) > 1

    @property
    def is_still_there(self) -> bool:
        """Return whether it is alive by now, and its id has not gone to another."""
        now = JobProcess(self.pid)
        return now.is_alive and now.started == self.started

    @property
    def inner_pid(self) -> int:
        """Return its id as its container sees it."""
        return int(self._fields.get("NSpid", str(self.pid)).split()[-1])

    @property
    def is_in_container(self) -> bool:
        return len(self._fields.get("NSpid", "").split()) > 1

    @property
    def is_init(self) -> bool:
        """Return whether it is the first process of a container."""
        return self.is_in_container and self.inner_pid == 1

    @property
    def cpu_s(self) -> float:
        """Return its CPU time, with that of the children that it has collected."""
        return sum(map(int, self._stat.rpartition(")")[2].split()[11:15])) / os.sysconf("SC_CLK_TCK")

    @property
    def written_bytes(self) -> int:
        """Return how much it has written to files, pipes and the like, with the children that it has collected."""
        return int(b"".join(_read(self.pid, "io").partition(b"wchar:")[2].split()[:1]) or 0)

    @property
    def age_s(self) -> float:
        return time.clock_gettime(time.CLOCK_BOOTTIME) - self.started / os.sysconf("SC_CLK_TCK")

    @property
    def wants_to_run(self) -> bool:
        """Return whether it computes, or waits only for a core or a disk."""
        return self._fields.get("State", "").startswith(("R", "D"))

    @property
    def _flags(self) -> int:
        return int("".join(self._stat.rpartition(")")[2].split()[6:7]) or 0)

    @property
    def is_forked_copy(self) -> bool:
        """Return whether it still runs the program of the process that started it."""
        return bool(self._flags & PF_FORKNOEXEC)

    @property
    def is_dying(self) -> bool:
        """Return whether it has been killed or is exiting. Freeing a GPU's memory can take seconds."""
        is_signalled = any(self._in_mask("ShdPnd", number) for number in (signal.SIGKILL, signal.SIGTERM))
        return is_signalled or bool(self._flags & PF_EXITING)

    @property
    def command_line(self) -> str:
        return os.fsdecode(_read(self.pid, "cmdline"))

    @property
    def environment(self) -> list[str]:
        return os.fsdecode(_read(self.pid, "environ")).split("\0")

    @property
    def is_keeper(self) -> bool:
        return self.name in (KEEPER, KEEPER_LEFT_BEHIND)

    @property
    def exit_code(self) -> int:
        """Return how it has ended, as a shell would give that. This can be read until its parent collects it."""
        status = int(_read(self.pid, "stat").rpartition(b" ")[2] or 0)
        return 128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)

    @property
    def is_paused(self) -> bool:
        return self._fields.get("State", "").startswith("T")

    @property
    def is_paused_shell(self) -> bool:
        return self.is_paused and self.is_shell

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
        return self.name in DATA_LOADERS or self.command_line == other.command_line

    def listens_for(self, number: int) -> bool:
        """Return whether the process has a handler that was written for this signal."""
        is_for_exit_trap = self.handles(CAUGHT_FOR_EXIT_TRAP) and self.is_shell
        return self.handles(number) and not is_for_exit_trap and not self.is_runtime

    @property
    def is_runtime(self) -> bool:
        """Return whether the process only carries others: it serves a mount, as of an image, or runs a container."""
        if not self.handles(signal.SIGTERM):
            return False
        return self.name in APPTAINER or "/dev/fuse" in self.open_targets()

    @property
    def is_shell(self) -> bool:
        """Return whether the process is a shell, by its program.

        A script that is started by its own name has that name.
        """
        with suppress(OSError):
            return os.path.basename(os.readlink(f"/proc/{self.pid}/exe")).removesuffix(" (deleted)") in SHELLS
        return self.name in SHELLS


def job_processes() -> dict[int, JobProcess]:
    """Return the job's processes by their ids, parents first. Those of a container engine are not among them.

    A keeper stands in the place of its engine's client: it has the client's parent and pipes.
    """
    everyone = {pid: JobProcess(pid) for pid in descendants()}
    clients = {process.parent for process in everyone.values() if process.is_keeper}
    engines: set[int] = set()
    for pid, process in everyone.items():
        has_lost_mark = process.name == "conmon" or (process.name == "sudo" and pid in clients)  # sudo resets limits
        if not process.is_keeper and (has_lost_mark or process.parent in engines or is_engines(pid)):
            engines.add(pid)
        elif process.parent in engines:
            client = everyone[process.parent]
            process.parent, process.reads, process.writes = client.parent, client.reads, client.writes
    return {pid: process for pid, process in everyone.items() if pid not in engines}


def send_to_job(chosen: Iterable[JobProcess], number: int) -> None:
    """Send a signal to some of a job's processes. A keeper gets one that it can act on, in place of TERM or KILL."""
    for_keeper: dict[int, int] = {signal.SIGTERM: END_SOFTLY, signal.SIGKILL: KILL_ALL}
    for process in chosen:
        send([process.pid], for_keeper.get(number, number) if process.is_keeper else number)
