"""Writes a job's log to the node's own disk, in segments that are named by their offset."""

import os
from contextlib import suppress

from .hiding import SecretFilter, without_tokens
from .status import TAIL_BYTES

SEGMENT_BYTES = 128 * 1024**2
LATE_SEGMENTS = 3  # how many of the latest segments are kept, besides the first


class LogWriter:
    """Writes one attempt's log. Output that cannot be written is dropped: the job matters more than its log."""

    def __init__(self, folder: int, segment_bytes: int, secrets: list[tuple[str, str]]) -> None:
        self.folder, self.segment_bytes = folder, segment_bytes
        self._secrets = SecretFilter(secrets)
        self.tail = b""
        self.fd: int | None = None
        self.starts = sorted(int(name[:-4]) for name in os.listdir(folder) if name[:-4].isdigit())
        self.offset = self.starts[-1] + os.stat(f"{self.starts[-1]}.log", dir_fd=folder).st_size if self.starts else 0
        self.written = self.offset
        if self.starts:  # we take over from a process that was killed
            with suppress(OSError), open(os.open(f"{self.starts[-1]}.log", os.O_RDONLY, dir_fd=folder), "rb") as last:
                last.seek(max(0, self.offset - self.starts[-1] - TAIL_BYTES))
                self.tail = last.read(TAIL_BYTES)

    def write(self, data: bytes) -> None:
        self._append(self._secrets.pass_on(data))

    def finish(self) -> None:
        self._append(self._secrets.rest())

    def _append(self, data: bytes) -> None:
        data = without_tokens(data, self.tail)
        self.tail = (self.tail + data)[-TAIL_BYTES:]
        with suppress(OSError):
            if self.fd is None or self.written != self.offset or self.offset - self.starts[-1] >= self.segment_bytes:
                self._next_segment()
            self.written = self.offset + os.write(self.fd or -1, data)
        self.offset += len(data)

    def _next_segment(self) -> None:
        if self.fd is not None:
            empty = not os.fstat(self.fd).st_size
            os.close(self.fd)
            self.fd = None
            if empty:
                os.unlink(f"{self.starts.pop()}.log", dir_fd=self.folder)
        self.fd = os.open(f"{self.offset}.log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600, dir_fd=self.folder)
        self.starts = sorted({*self.starts, self.offset})
        while len(self.starts) > 1 + LATE_SEGMENTS:
            os.unlink(f"{self.starts.pop(1)}.log", dir_fd=self.folder)
