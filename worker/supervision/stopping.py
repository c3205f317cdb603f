"""Decides when a job gets its warning signal, its TERM and its KILL."""

from __future__ import annotations

import os
import signal
import time

from . import processes
from .holding import ProcessTree
from .status import Status
from .termination import Termination, listening_for

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

NEVER = float("inf")
POLL_S = 0.1  # while processes are being ended
SAVE_POLL_S = 0.25  # while a job that has been warned or sent TERM saves its work
HANDLER_POLL_S = 1  # while a warning is due and no process has a handler for it
LINGER_S = 2  # time for what a job leaves behind to finish, such as a `tee`
ABRUPT = ("cancel", "time_limit", "shutdown", "order")  # these stops leave no time for a warning, or need no save
RELAYED = "RTMIN"  # the warning of a command that minds its time limit itself; see gpuqueue/model/signals.py
# The fields of an order that the worker may change later. They are kept in the status, for the process that stands by.
LIMITS = ("limit_s", "kill_after_s", "warning_signal", "warning_s")


class StopSequence:
    """Takes a job from its warning through TERM to KILL. `say` adds a line to the job's log."""

    def __init__(self, status: Status, say: Callable[[str], None]) -> None:
        self._status, self._say = status, say
        self._term_at = self._termed_at = NEVER
        self._termination: Termination | None = None
        self._look_at = 0.0  # when to look again for a process that can be warned
        self._check_at = 0.0  # when to look again whether the job has saved

    @property
    def _fields(self) -> dict[str, Any]:
        return self._status.fields

    @property
    def _limit_at(self) -> float:
        return float(self._fields["started"] + (self._fields["limit_s"] or NEVER))

    @property
    def _warning_ends_at(self) -> float:
        """Return when the time of the last warning ends. A second warning before then could break into a save."""
        return float(self._fields.get("warned_at", -NEVER) + self._fields["warning_s"])

    @property
    def _has_exited(self) -> bool:
        """Return whether the job's own shell has ended. If that was paused, its exit code is known sooner."""
        if "exit_code" not in self._fields:
            return False
        shell = processes.JobProcess(self._fields["pid"])
        return not shell.is_alive or shell.parent != os.getpid()

    def stop(self, reason: str) -> None:
        """Begin to stop the job. Only the first reason is kept, but a later one may cut the warning short."""
        if "stopped" not in self._fields:
            self._status.save(stopped=reason)
            if reason not in ABRUPT and "pid" in self._fields:
                self._warn()
        if reason in ABRUPT and "abrupt" not in self._fields:
            self._status.save(abrupt=True)

    def carry_on(self) -> float:
        """Send what is due, and return when to be called again."""
        now, exited = time.monotonic(), self._has_exited
        if now >= self._limit_at and not exited:
            self.stop("time_limit")
        is_saving = "warned_at" in self._fields and not exited and self._termed_at == NEVER
        if is_saving and self._has_saved(now):
            self.stop("time_limit")  # any other reason for a warning has been recorded already
        if "stopped" in self._fields:
            self._term_at = min(self._term_at, now if exited or "abrupt" in self._fields else self._warning_ends_at)
        elif exited:
            has_lingered = "awaits_background" in self._fields
            self._term_at = min(self._term_at, now if has_lingered else now + LINGER_S)
        elif now >= self._warn_at():
            self._warn()
        if now >= self._term_at:
            return self._end_processes(now)
        check_at = self._check_at if "warned_at" in self._fields and not exited else NEVER
        due_at = min(at for at in (self._warn_at(), self._limit_at, self._term_at, NEVER) if at > now)
        return min(due_at, check_at)

    def _has_saved(self, now: float) -> bool:
        """Return whether the job has nothing left to do but commands that are held back."""
        if now < self._check_at:
            return False
        self._check_at = now + SAVE_POLL_S
        tree = ProcessTree()
        exit_code, has_ended_shells = tree.unread_exit_code(), tree.end_idle_shells()
        has_saved = not has_ended_shells and tree.is_only_held_back()
        if (has_ended_shells or has_saved) and exit_code is not None and "exit_code" not in self._fields:
            self._status.save(exit_code=exit_code)  # the program's own, and not that of a shell which gets TERM
        return has_saved

    def _warn_at(self) -> float:
        if self._fields["warning_signal"] in ("", RELAYED):
            return NEVER
        return max(self._limit_at - float(self._fields["warning_s"]), self._warning_ends_at, self._look_at)

    def _warn(self) -> None:
        now, name = time.monotonic(), self._fields["warning_signal"]
        if not name or now < self._warning_ends_at or "exit_code" in self._fields:
            return
        number = signal.Signals[f"SIG{name}"]
        if listeners := listening_for(processes.job_processes(), number):
            self._status.save(warned_at=now)  # first, so that no exit after the signal can pass for a success
            self._say(f"sending {name}, since the job is about to be stopped")
            tree = ProcessTree()
            tree.pause_shells(listeners)
            tree.hold(number)
            processes.send(listeners, number)
        else:
            if not self._look_at:
                self._say(f"{name} is due, but no process of the job has a handler for it")
            self._look_at = now + HANDLER_POLL_S

    def _end_processes(self, now: float) -> float:
        if self._termed_at == NEVER:
            self._termed_at = now
            if "stopped" not in self._fields:
                self._status.save(left_behind=True)
                self._say("ending the processes that the job left behind")
            else:
                ProcessTree().hold(signal.SIGTERM)
                self._check_at = now + SAVE_POLL_S
            # At a shutdown they have had their TERM from the system, and a second one could break into a save.
            if self._fields.get("stopped") != "shutdown":
                self._termination = Termination(processes.job_processes, processes.send_to_job)
        if self._termination:
            self._termination.carry_on()
        kill_at = self._termed_at + float(self._fields["kill_after_s"])
        is_draining = bool(self._termination and self._termination.due_at)
        if now >= kill_at or (not is_draining and self._has_saved(now)):
            self._kill()
            return now + POLL_S
        return min(kill_at, now + POLL_S if is_draining else self._check_at)

    def _kill(self) -> None:
        left = processes.job_processes()
        processes.send_to_job(left.values(), signal.SIGKILL)
        if not left and "exit_code" not in self._fields:  # the shell has become an engine's client, and lost its keeper
            processes.send([pid for pid in processes.descendants() if pid == self._fields["pid"]], signal.SIGKILL)
