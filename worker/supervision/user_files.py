"""Does all that a supervisor does to a user's paths. Any may be on a mount that hangs, so threads do it."""

from __future__ import annotations

import _thread
import os
import stat
import time
from contextlib import suppress

from .status import TAIL_BYTES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

FULL_BYTES = 4 * 1024**2  # the output that may wait in memory; at twice this, more is dropped


class Errand:
    """One call in a thread of its own, which writes to the file descriptor `bell` when it is done."""

    def __init__(self, call: Callable[[], object], bell: int) -> None:
        self.done = False
        self.result: Any = None
        self.error: OSError | ValueError | None = None
        self.began_at = time.monotonic()
        _thread.start_new_thread(self._run, (call, bell))

    def _run(self, call: Callable[[], object], bell: int) -> None:
        try:
            self.result = call()
        except (OSError, ValueError) as error:
            self.error = error
        self.done = True
        with suppress(OSError):
            os.write(bell, b".")


class OutputCopy:
    """The file that `--output` names. What is written waits in memory while an earlier write is under way."""

    def __init__(self, path: str, bell: int) -> None:
        self.path, self._bell = path, bell
        self.errand: Errand | None = None
        self.error = ""  # the first error, since from then on the file lacks something
        self._fd: int | None = None
        self._backlog = bytearray()

    def open(self, append: bool) -> int:
        """Open the file, and return its descriptor. This may hang."""
        os.makedirs(os.path.dirname(self.path), exist_ok=True)
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NONBLOCK | (0 if append else os.O_TRUNC)
        self._fd = os.open(self.path, flags, 0o666)
        os.set_blocking(self._fd, True)
        return self._fd

    @property
    def full(self) -> bool:
        return len(self._backlog) >= FULL_BYTES

    def write(self, data: bytes) -> None:
        if len(self._backlog) >= 2 * FULL_BYTES:
            self.give_up()
        else:
            self._backlog += data
        self.carry_on()

    def carry_on(self) -> bool:
        """Start the next write, if the last one is done. Return whether one is under way."""
        if self.errand and self.errand.done:
            if error := self.errand.error:
                self.error = self.error or getattr(error, "strerror", None) or str(error)
            self.errand = None
        if self._backlog and not self.errand:
            data, self._backlog = self._backlog, bytearray()
            self.errand = Errand(lambda: self._write_all(data), self._bell)
        return self.errand is not None

    def close(self) -> bool:
        """Start to close the file, and return whether it was open. NFS reports a full disk only then."""
        if (fd := self._fd) is not None:
            self._fd, self.errand = None, Errand(lambda: os.close(fd), self._bell)
        return fd is not None

    def give_up(self) -> None:
        self.error = self.error or "no answer"

    def _write_all(self, data: bytearray) -> None:
        fd = self.open(append=True) if self._fd is None else self._fd
        while data:
            del data[: os.write(fd, data)]


def stamp(path: str) -> list[int] | None:
    """Return a regular file's time of change, in nanoseconds, and its size."""
    with suppress(OSError, ValueError):
        if stat.S_ISREG((found := os.stat(path)).st_mode):
            return [found.st_mtime_ns, found.st_size]
    return None


def has_changed(path: str, modified_ms: int) -> bool:
    """Return whether a config file has been written since the submit. One that cannot be looked at has not."""
    with suppress(OSError, ValueError):
        return int(os.stat(path).st_mtime * 1000) != modified_ms
    return False


def new_end(path: str, appended: bool, before: list[int] | None) -> bytes:
    """Return the end of what has been written to a file since it had the stamp `before`."""
    if (now := stamp(path)) and now != before:
        with suppress(OSError), open(path, "rb") as file:
            old_bytes = before[1] if before and appended and before[1] <= now[1] else 0  # or it was emptied first
            is_cut = file.seek(max(now[1] - TAIL_BYTES, old_bytes)) > old_bytes
            end = file.read(TAIL_BYTES)
            return end.split(None, 1)[-1] if is_cut and end.strip() else end  # its first word may be half a secret
    return b""
