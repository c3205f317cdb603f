"""The keeper: a process of the job that stands for a container, and lives for as long as that does.

It tells the machine whose the container's processes are, and passes the supervisor's signals on to them. The supervisor
cannot do that itself: an engine may hang, and its processes are often root's.
"""

import os
import signal
import socket
import time
from contextlib import suppress
from subprocess import Popen

from .. import processes
from ..processes import DETACHED_KEEPER, END_SOFTLY, KEEPER, KILL_ALL, SHELL_ENDED, JobProcess
from .engine import Container, Work, answer_of

ADDRESS = "\0gpuqueue-container/{key}/{pid}"  # gpuqueue/devices/containers.py reads these
WARNINGS: list[int] = [
    signal.Signals[f"SIG{name}"] for name in ("HUP", "INT", "QUIT", "USR1", "USR2", "ALRM", "TERM", "URG")
]
POLL_S = 0.1
PAUSE_S = (0.1, 3)  # between two looks at a container: when it has just started, and later
LATE_START_S = 2  # an engine may still start a container whose client has been ended
CLIENT_PATIENCE_S = 5  # time for the client to remove a container that has been killed
IDLE_S, IDLE_CORES = 15, 0.02


class Keeper:
    def __init__(self, key: str, work: Work | None, is_detached: bool, is_server: bool) -> None:
        """`work` is None for a command that runs no container, such as `pull`. A server publishes ports."""
        self._key, self._work, self._is_detached, self._is_server = key, work, is_detached, is_server
        self._client = JobProcess(os.getpid())  # this process, once it has forked the keeper
        self._received: list[int] = []
        self._addresses: list[socket.socket] = []
        self._began_at, self._look_at = time.monotonic(), 0.0
        self._stopped_at = self._killed_at = self._busy_at = 0.0
        self._cpu_s = 0.0  # what the container had used when it was last busy
        self._savers: list[JobProcess] = []  # the processes that have been sent a signal that they handle
        self._shell_ended = self._is_awaited = False
        self._waiting: Popen[str] | None = None

    def fork(self) -> None:
        """Start the keeper, and return once it takes signals."""
        reading, writing = os.pipe()
        if os.fork():
            os.close(writing)
            os.read(reading, 1)
            os.close(reading)
            return
        exit_code = 0
        try:
            self._set_up()
            exit_code = self._run()
        finally:
            os._exit(exit_code)

    def _set_up(self) -> None:
        os.setpgid(0, 0)  # what the caller sends to its client's group is for the client
        for number in WARNINGS:
            signal.signal(number, signal.SIG_IGN)
        for number in (SHELL_ENDED, END_SOFTLY, KILL_ALL):
            signal.signal(number, self._note)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        processes.set_name(DETACHED_KEEPER)  # until it is known that the job has left the container behind
        nothing = os.open(os.devnull, os.O_RDWR)
        for fd in range(3):  # the caller may wait for the end of the client's output
            os.dup2(nothing, fd)
        os.closerange(3, os.sysconf("SC_OPEN_MAX"))

    def _note(self, number: int, _: object) -> None:
        self._received.append(number)

    def _run(self) -> int:
        """Follow the container to its end, and return the exit code that the job is to take from it."""
        had_client = True
        while True:
            has_client = os.getppid() == self._client.pid
            if time.monotonic() >= self._look_at or self._received or has_client != had_client:
                self._look()
            while self._received:
                self._obey(self._received.pop(0))
            if self._savers and not any(saver.is_still_there for saver in self._savers):
                self._savers, self._killed_at = [], time.monotonic()  # what runs now is the next command of a script
            had_client, is_running = has_client, self._is_running()
            if self._killed_at:
                self._kill(is_running, has_client)
            elif self._is_let_go(has_client, is_running):
                return 0
            if not has_client and not is_running and not self._may_yet_start():
                return self._exit_code()
            time.sleep(POLL_S)

    def _is_running(self) -> bool:
        return bool(self._work and (self._work.has_members() if self._work.roots else self._work.is_running))

    def _may_yet_start(self) -> bool:
        is_unseen = self._work is not None and not self._work.roots
        return is_unseen and bool(self._stopped_at) and time.monotonic() < self._stopped_at + LATE_START_S

    def _look(self) -> None:
        """Find the container's processes, and handle the warnings that they handle, for the supervisor to see."""
        if work := self._work:
            if not work.roots:
                work.find()
                self._addresses = [_publish(self._key, root.pid) for root in work.roots]
            if self._is_detached and not self._waiting and isinstance(work, Container) and work.container:
                self._waiting = work.start_waiting()
            if self._stopped_at and not self._savers and not self._killed_at and work.roots:
                self._killed_at = time.monotonic()  # it has started in spite of its client's end
            members = work.members()
            for number in WARNINGS:
                signal.signal(number, self._note if processes.listening_for(members, number) else signal.SIG_IGN)
            self._note_work(sum(member.cpu_s for member in members.values()))
        now = time.monotonic()
        self._look_at = now + min(max(PAUSE_S[0], (now - self._began_at) / 10), PAUSE_S[1])

    def _note_work(self, cpu_s: float) -> None:
        if not self._busy_at or abs(cpu_s - self._cpu_s) > IDLE_S * IDLE_CORES:
            self._busy_at, self._cpu_s = time.monotonic(), cpu_s

    def _obey(self, number: int) -> None:
        if number == SHELL_ENDED:
            self._shell_ended = True
            self._is_awaited = self._is_running()
            if not self._is_detached and (self._is_awaited or os.getppid() == self._client.pid):
                processes.set_name(KEEPER)  # it is left behind, like any other process
        elif number == KILL_ALL:
            self._killed_at = self._killed_at or time.monotonic()
        elif number == END_SOFTLY:
            self._terminate()
        elif self._work:
            members = self._work.members()
            listeners = [members[pid] for pid in processes.listening_for(members, number)]
            self._savers += listeners
            self._work.send(listeners, number)

    def _terminate(self) -> None:
        self._stopped_at = time.monotonic()
        if not self._work or not self._is_running():
            self._signal_client(signal.SIGTERM)
        elif not self._work.roots:
            self._work.signal_all(signal.SIGTERM)
        else:
            members = self._work.members()
            spared = processes.needed_for_saving(members)
            chosen = [member for pid, member in members.items() if pid not in spared]
            self._savers = [member for member in chosen if member.outlives(signal.SIGTERM) and not _is_init(member)]
            self._work.send([member for member in chosen if not _is_init(member)], signal.SIGTERM)

    def _kill(self, is_running: bool, has_client: bool) -> None:
        if self._work and is_running:
            self._work.signal_all(signal.SIGKILL)
            self._killed_at = time.monotonic()
        elif has_client and (not self._work or time.monotonic() > self._killed_at + CLIENT_PATIENCE_S):
            processes.send(
                [pid for pid in processes.descendants([self._client.pid]) if pid != os.getpid()], signal.SIGKILL
            )
            self._signal_client(signal.SIGKILL)

    def _signal_client(self, number: int) -> None:
        if os.getppid() == self._client.pid:
            processes.send([self._client.pid], number)

    def _is_let_go(self, has_client: bool, is_running: bool) -> bool:
        """Return whether the job may end before its detached container, which waits to be used by later commands."""
        if (
            not (self._is_detached and self._shell_ended and is_running)
            or has_client
            or self._stopped_at
            or self._savers
        ):
            return False
        is_idle = bool(self._work and self._work.roots) and time.monotonic() > self._busy_at + IDLE_S
        if (self._is_server or is_idle) and self._waiting:
            with suppress(OSError):
                self._waiting.kill()
        return self._is_server or is_idle

    def _exit_code(self) -> int:
        """Return that of a detached container, unless the job's own commands may have stopped it."""
        printed = (answer_of(self._waiting) or "").strip() if self._waiting else ""
        exit_code = int(printed) if printed.isdecimal() else 0
        failed_at_once = bool(self._work and not self._work.roots) and exit_code < 128
        return exit_code if self._is_awaited or failed_at_once else 0


def _is_init(process: JobProcess) -> bool:
    """Return whether this is a container's first process, with no handler for TERM. It ignores or repeats one."""
    return process.inner_pid == 1 and not process.handles(signal.SIGTERM)


def _publish(key: str, pid: int) -> socket.socket:
    """Tell all users of the machine that a process is the attempt's. Unlike a file, the name ends with the keeper."""
    holder = socket.socket(socket.AF_UNIX)
    with suppress(OSError):  # another keeper of the job has said the same
        holder.bind(ADDRESS.format(key=key, pid=pid))
    return holder
