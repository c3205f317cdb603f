"""Keeps a job that has been warned or told to stop from going on to its next command.

A program that saves and exits with 0 looks finished to whatever started it. So a shell that waits for it is paused, and
other callers are marked, for the library to hold back the programs that they start (watch/library/holding.c). A process
with a handler for the signal stays free, and so does all that it starts.
"""

import resource
import signal
from contextlib import suppress

from .processes import job_processes, send
from .termination import ancestors, fed_by_others

RLIMIT_LOCKS = 10  # Linux no longer uses this limit. Unlike a variable, it can be set from outside, and is inherited.
HELD = 2**60 + 1
HELD_OUTSIDE_TRAPS = 2**60 + 2  # a shell whose traps may start programs
WAITING = 2**60 + 3  # a new program that the library holds back
BYSTANDER = 2**60 + 4  # it is free, but has nothing to save


def _mark_of(pid: int) -> int:
    with suppress(OSError):
        return resource.prlimit(pid, RLIMIT_LOCKS)[0]
    return resource.RLIM_INFINITY


def _set_mark(pid: int, mark: int) -> None:
    with suppress(OSError, ValueError):
        resource.prlimit(pid, RLIMIT_LOCKS, (mark, resource.RLIM_INFINITY))


class ProcessTree:
    """The job's living processes as they are now, parents first."""

    def __init__(self) -> None:
        found = job_processes().values()
        self._alive = {process.pid: process for process in found if process.is_alive}
        self._ended = [process for process in found if not process.is_alive]
        self._fed = fed_by_others(self._alive)

    def _below(self, pids: set[int]) -> set[int]:
        """Return all the descendants of these processes."""
        found: set[int] = set()
        for pid, process in self._alive.items():
            if process.parent in pids or process.parent in found:
                found.add(pid)
        return found

    def hold(self, number: int) -> None:
        """Mark the processes that are to start nothing once the job has been sent this signal."""
        listeners = {pid for pid, process in self._alive.items() if process.listens_for(number)}
        savers = {pid for pid in listeners if not self._alive[pid].is_shell}
        callers, started_by_savers = ancestors(self._alive, listeners) - listeners, self._below(savers)
        for pid, process in self._alive.items():
            if pid in savers or _mark_of(pid) == WAITING:
                continue
            is_caller = pid in callers
            if not is_caller and pid in started_by_savers:
                continue
            # A shell that reads the job's output may start a program for each line, and must not block the writer.
            is_reader = pid not in listeners and pid in self._fed
            if is_caller or (process.is_shell and not is_reader):
                _set_mark(pid, HELD_OUTSIDE_TRAPS if process.is_shell and process.handles(number) else HELD)
            elif _mark_of(pid) == resource.RLIM_INFINITY:
                _set_mark(pid, BYSTANDER)

    def pause_shells(self, warned: list[int]) -> None:
        """Pause the shells that only wait for these processes. That holds their builtins too, and needs no library."""
        callers = ancestors(self._alive, self._alive.keys() & warned) - set(warned)
        output = {pipe for process in self._alive.values() for pipe in process.writes}
        shells = [process for pid, process in self._alive.items() if pid in callers and process.is_shell]
        send([shell.pid for shell in shells if output.isdisjoint(shell.captured_pipes())], signal.SIGSTOP)

    def end_idle_shells(self) -> bool:
        """End the paused shells whose commands have all ended, and return whether there were any."""
        parents = {process.parent for process in self._alive.values()}
        idle = [pid for pid, process in self._alive.items() if process.is_paused_shell and pid not in parents]
        send(idle, signal.SIGTERM, signal.SIGCONT)
        return bool(idle)

    def unread_exit_code(self) -> int | None:
        """Return the highest exit code of the commands that have ended under paused shells, if any has."""
        paused = {pid for pid, process in self._alive.items() if process.is_paused_shell}
        return max((process.exit_code for process in self._ended if process.parent in paused), default=None)

    def is_only_held_back(self) -> bool:
        """Return whether the job would have gone on to another command by now, and nothing in it is still saving."""
        marks = {pid: _mark_of(pid) for pid in self._alive}
        waiting = {pid for pid, mark in marks.items() if mark == WAITING}
        stuck = waiting | {pid for pid in ancestors(self._alive, waiting) if self._alive[pid].is_shell}
        stuck |= {pid for pid, process in self._alive.items() if process.is_paused_shell}
        return bool(stuck) and not any(self._may_save(pid, mark) for pid, mark in marks.items() if pid not in stuck)

    def _may_save(self, pid: int, mark: int) -> bool:
        if mark == BYSTANDER:  # the end of a pipeline may still be writing what it has read
            return bool(self._alive[pid].reads) and pid not in self._fed
        return mark != HELD
