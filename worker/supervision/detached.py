"""Keeps a job running, after its shell has ended, while containers that it started with `--detach` still work."""

import time

from . import processes
from .processes import DETACHED_KEEPER, SHELL_ENDED, JobProcess
from .status import Status

POLL_S = 0.2
REMARK_AFTER_S = 5


class DetachedContainers:
    """Holds the shell's exit code back until their keepers have ended, so that limits and stops apply as before."""

    def __init__(self, status: Status, remarks: list[str]) -> None:
        self._status, self._remarks = status, remarks
        self._keepers: list[int] | None = None  # None until they have been looked for
        self._remark_at = float("inf")

    @property
    def are_awaited(self) -> bool:
        return "shell_exit_code" in self._status.fields

    def look_for_them(self) -> None:
        """Begin to wait, if the shell has just ended by itself and there are keepers."""
        fields = self._status.fields
        if self._keepers is not None or not (self.are_awaited or "exit_code" in fields):
            return
        self._keepers = []
        if self.are_awaited or not fields.keys() & {"stopped", "warned_at"}:
            self._keepers = [pid for pid, process in processes.job_processes().items() if process.is_keeper]
        if self._keepers and not self.are_awaited:
            self._status.save(shell_exit_code=fields.pop("exit_code"))
            self._remark_at = time.monotonic() + REMARK_AFTER_S
        processes.send(self._keepers, SHELL_ENDED)

    def note_end(self, pid: int, exit_code: int) -> None:
        """Take the exit code of a process that has ended and is not yet collected, if it is a keeper's."""
        if exit_code and JobProcess(pid).is_keeper:
            self._status.save(container_exit_code=exit_code)

    def carry_on(self, has_processes: bool) -> None:
        """Give the job its exit code, if nothing is to be waited for any more."""
        fields = self._status.fields
        if (
            has_processes
            and self.are_awaited
            and DETACHED_KEEPER in (JobProcess(pid).name for pid in self._keepers or ())
        ):
            if time.monotonic() >= self._remark_at:
                self._remark_at = float("inf")
                self._remarks.append("waiting for a detached container to end, or to fall idle")
        elif self.are_awaited:
            exit_code = fields.pop("shell_exit_code")
            self._status.save(exit_code=exit_code or fields.get("container_exit_code", 0))
        elif fields.get("exit_code") == 0 and "container_exit_code" in fields:
            self._status.save(exit_code=fields["container_exit_code"])
