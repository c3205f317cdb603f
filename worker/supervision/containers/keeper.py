"""The keeper: a process of the job that stands for a container, and lives for as long as that does.

It tells the machine whose the container's processes are, and passes the supervisor's signals on to them. The supervisor
cannot do that itself: an engine may hang, and its processes are often root's.
"""

import os
import signal
import socket
import time
from contextlib import suppress

from .. import processes
from ..processes import END_SOFTLY, KEEPER, KEEPER_LEFT_BEHIND, KILL_ALL, SHELL_ENDED, JobProcess
from ..termination import Termination, ancestors, listening_for
from .engine import Work
from .following import Follower

ADDRESS = "\0gpuqueue-container/{key}/{pid}"  # gpuqueue/devices/containers.py reads these
WARNINGS: list[int] = [
    signal.Signals[f"SIG{name}"] for name in ("HUP", "INT", "QUIT", "USR1", "USR2", "ALRM", "TERM", "URG")
]
POLL_S = 0.1
PAUSE_S = (0.1, 3)  # between two looks at a container: when it has just started, and later
LATE_START_S = 2  # an engine may still start a container whose client has been ended
CLIENT_PATIENCE_S = 5  # time for the client to remove a container that has been killed


class Keeper:
    def __init__(self, key: str, work: Work | None, follower: Follower | None = None) -> None:
        """`work` is None for a command that runs no container, such as `pull`. Detached work has a `follower`."""
        self._key, self._work, self._follower = key, work, follower
        self._client = os.getpid()  # this process, once it has forked the keeper
        self._received: list[int] = []
        self._addresses: list[socket.socket] = []
        self._began_at, self._look_at = time.monotonic(), 0.0
        self._shell_ended = self._must_kill = False
        self._warned: list[JobProcess] = []
        self._stopped_at = 0.0  # when it was told to end the container
        self._running_at = 0.0  # when that was last seen to run
        self._termination: Termination | None = None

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
        processes.set_name(KEEPER)
        nothing = os.open(os.devnull, os.O_RDWR)
        for fd in range(3):  # the caller may wait for the end of the client's output
            os.dup2(nothing, fd)
        os.closerange(3, os.sysconf("SC_OPEN_MAX"))

    def _note(self, number: int, _: object) -> None:
        self._received.append(number)

    def _has_client(self) -> bool:
        return os.getppid() == self._client

    def _is_running(self) -> bool:
        return bool(self._work and (self._work.has_members() if self._work.roots else self._work.is_running))

    def _run(self) -> int:
        """Follow the container to its end, and return the exit code that the job is to take from it."""
        had_client = True
        while True:
            # Taken before the look, which may be slow, so that what is done with them rests on a later one.
            has_client, received = self._has_client(), [self._received.pop(0) for _ in range(len(self._received))]
            if self._work and (time.monotonic() >= self._look_at or received or has_client != had_client):
                self._look(self._work)
            for number in received:
                self._obey(number)
            if is_running := self._is_running():
                self._running_at = time.monotonic()
            self._carry_on_ending(is_running)
            if not has_client and not is_running and not self._may_yet_start():
                return self._conclude()
            if self._follower and not has_client and self._may_leave() and self._follower.is_idle():
                return self._follower.leave_running()
            had_client = has_client
            time.sleep(POLL_S)

    def _look(self, work: Work) -> None:
        """Find the container's processes, and handle the warnings that they handle, for the supervisor to see."""
        if not work.roots:
            work.find()
            self._addresses = [_publish(self._key, root.pid) for root in work.roots]
        members = work.members()
        for number in WARNINGS:
            signal.signal(number, self._note if listening_for(members, number) else signal.SIG_IGN)
        if self._follower:
            self._follower.look(sum(member.cpu_s for member in members.values()))
        now = time.monotonic()
        self._look_at = now + min(max(PAUSE_S[0], (now - self._began_at) / 10), PAUSE_S[1])

    def _obey(self, number: int) -> None:
        if number == SHELL_ENDED:
            self._shell_ended = True
            if not self._follower and (self._is_running() or self._has_client()):
                processes.set_name(KEEPER_LEFT_BEHIND)
        elif number == KILL_ALL:
            self._stopped_at, self._must_kill = self._stopped_at or time.monotonic(), True
        elif number == END_SOFTLY:
            self._stop()
        elif self._work:
            self._warn(self._work, number)

    def _warn(self, work: Work, number: int) -> None:
        """Pass a warning on, and pause the shells that would go on to their next command after the save."""
        members = work.members()
        listeners = listening_for(members, number)
        callers = [members[pid] for pid in ancestors(members, listeners).difference(listeners)]
        work.send([caller for caller in callers if caller.is_shell], signal.SIGSTOP)
        self._warned = [members[pid] for pid in listeners]
        work.send(self._warned, number)

    def _stop(self) -> None:
        if self._stopped_at:
            return
        self._stopped_at = time.monotonic()
        if not self._work or not self._is_running():
            processes.send([self._client] if self._has_client() else [], signal.SIGTERM)
        elif not self._work.roots:
            self._work.signal_all(signal.SIGTERM)

    def _carry_on_ending(self, is_running: bool) -> None:
        if self._warned and not any(process.is_still_there for process in self._warned):
            self._stopped_at = self._stopped_at or time.monotonic()
        work = self._work
        if work and is_running and self._must_kill:
            work.signal_all(signal.SIGKILL)
        elif work and is_running and self._stopped_at and work.roots:
            self._termination = self._termination or Termination(work.members, work.send, is_container=True)
            self._termination.carry_on()
            self._must_kill = self._termination.is_over
        elif self._must_kill and self._has_client() and time.monotonic() > self._running_at + CLIENT_PATIENCE_S:
            below = [pid for pid in processes.descendants([self._client]) if pid != os.getpid()]
            processes.send([*below, self._client], signal.SIGKILL)

    def _may_yet_start(self) -> bool:
        is_unseen = self._work is not None and not self._work.roots
        return is_unseen and bool(self._stopped_at) and time.monotonic() < self._stopped_at + LATE_START_S

    def _may_leave(self) -> bool:
        return self._shell_ended and not self._stopped_at and not self._warned

    def _conclude(self) -> int:
        exit_code = self._follower.exit_code() if self._follower and not self._stopped_at else 0
        if self._work:
            self._work.keep_ended()
        return exit_code


def _publish(key: str, pid: int) -> socket.socket:
    """Tell all users of the machine that a process is the attempt's. Unlike a file, the name ends with the keeper."""
    holder = socket.socket(socket.AF_UNIX)
    with suppress(OSError):  # another keeper of the job has said the same
        holder.bind(ADDRESS.format(key=key, pid=pid))
    return holder
