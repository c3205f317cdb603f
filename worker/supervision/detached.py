"""The supervisor's side of the containers that a job starts with `--detach`: their output, their end and exit codes."""

import os
from contextlib import suppress

from . import processes
from .processes import KEEPER, SHELL_ENDED, JobProcess
from .status import TAIL_BYTES, Status

POLL_S = 0.2
# In the attempt's watch folder: a pipe for the containers' output, and a list of those that the job itself has stopped.
OUTPUT, STOPPED = "container_output", "stopped_containers"
LEFT_RUNNING = 200  # a keeper's exit code, if its container has fallen idle


class DetachedContainers:
    """Holds the shell's exit code back until their keepers have ended, so that limits and stops apply as before."""

    def __init__(self, status: Status, watch_folder: str | None) -> None:
        self._status = status
        self._keepers: list[int] | None = None  # None until they have been looked for
        self.output: list[int] = []  # the pipe, if there is one
        if watch_folder:
            with suppress(OSError):
                self.output = [os.open(f"{watch_folder}/{OUTPUT}", os.O_RDWR | os.O_NONBLOCK)]

    @property
    def are_awaited(self) -> bool:
        return bool(self._status.fields.get("awaits_containers"))

    def read_output(self) -> bytes:
        with suppress(BlockingIOError):
            return b"".join(os.read(fd, TAIL_BYTES) for fd in self.output)
        return b""

    def look_for_them(self) -> None:
        """Begin to wait, if the shell has just succeeded and there are keepers. A failure leaves them behind."""
        fields = self._status.fields
        if self._keepers is not None or not (self.are_awaited or "exit_code" in fields):
            return
        self._keepers = []
        if self.are_awaited or not (fields["exit_code"] or fields.keys() & {"stopped", "warned_at"}):
            self._keepers = [pid for pid, process in processes.job_processes().items() if process.is_keeper]
        if self._keepers:
            fields.pop("exit_code", None)
            self._status.save(awaits_containers=True)
        processes.send(self._keepers, SHELL_ENDED)

    def note_end(self, pid: int, exit_code: int) -> None:
        """Take the exit code of a process that has ended and is not yet collected, if it is a keeper's."""
        if exit_code and JobProcess(pid).is_keeper:
            self._status.save(**{"left_container" if exit_code == LEFT_RUNNING else "container_exit_code": exit_code})

    def carry_on(self) -> None:
        """Give the job its exit code, if nothing is to be waited for any more."""
        fields = self._status.fields
        if self.are_awaited and not any(JobProcess(pid).name == KEEPER for pid in self._keepers or ()):
            self._status.save(awaits_containers=False, exit_code=0)
        if fields.get("exit_code") == 0 and "container_exit_code" in fields:
            self._status.save(exit_code=fields["container_exit_code"])
