"""Opens the files that `--output` and `--error` name."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress

from gpuqueue.errors import GpuqueueError
from gpuqueue.integrations.slurm.notation import file_name

TAIL_BYTES = 32 * 1024


class Outputs:
    """Opens each file once, however many streams go to it."""

    def __init__(self, cwd: str, append: bool) -> None:
        self._cwd, self._append = cwd, append
        self._fds: dict[str, int] = {}
        self._opened: dict[int, tuple[str, int]] = {}  # each one's path, and its size when it was opened

    def open(self, pattern: str, values: Mapping[str, object]) -> int:
        path = os.devnull if pattern == "none" else os.path.join(self._cwd, file_name(pattern, values))
        if path not in self._fds:
            try:
                # Tools make a folder named after the job's id only after the submit, and the job may start sooner.
                if re.search(r"%\d*[jJA]", os.path.dirname(pattern)):
                    os.makedirs(os.path.dirname(path), exist_ok=True)
                flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | (0 if self._append else os.O_TRUNC)
                self._fds[path] = fd = os.open(path, flags, 0o666)
            except OSError as error:
                raise GpuqueueError(f"cannot write output to {path}: {error.strerror}") from None
            self._opened[fd] = (path, os.fstat(fd).st_size)
        return self._fds[path]

    def path(self, fd: int) -> str:
        return self._opened[fd][0]

    def tail(self, fd: int) -> bytes:
        """Return the end of what has been written to one of these files since it was opened."""
        path, before = self._opened.get(fd, ("", 0))
        if os.path.isfile(path):
            with suppress(OSError), open(path, "rb") as file:
                file.seek(max(before, os.fstat(fd).st_size - TAIL_BYTES))
                return file.read(TAIL_BYTES)
        return b""

    def close(self) -> None:
        for fd in self._fds.values():
            os.close(fd)
