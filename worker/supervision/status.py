"""The status file, through which a supervisor tells its worker what has happened.

It holds one line of JSON in its first HEADER_BYTES, then the end of the job's output. It is locked while either of the
supervisor's processes lives, and its space is set aside first, so a full disk cannot lose an outcome.
"""

from __future__ import annotations

import json
import os
import time
from contextlib import suppress

TYPE_CHECKING = False  # importing typing would cost every job half a MiB
if TYPE_CHECKING:
    from typing import Any

HEADER_BYTES = 2048
TAIL_BYTES = 64 * 1024
MAX_TEXT_BYTES = 450  # the most JSON for one text, so that the header always fits
TOUCH_S = 30  # the file's time says how long a job ran before a power cut
VERSION = 2  # a status without one is from a supervisor that takes every message for a stop


class Status:
    def __init__(self, fd: int) -> None:
        self.fd = fd
        self.fields: dict[str, Any] = {"version": VERSION, "started": time.monotonic()}

    def write(self) -> None:
        os.pwrite(self.fd, json.dumps(self.fields).encode().ljust(HEADER_BYTES), 0)

    def save(self, **changes: object) -> None:
        self.fields |= {name: _cut(value) if isinstance(value, str) else value for name, value in changes.items()}
        with suppress(OSError):
            self.write()

    def reload(self) -> None:
        with suppress(ValueError):
            self.fields = json.loads(os.pread(self.fd, HEADER_BYTES, 0))

    def conclude(self, tail: bytes, **changes: object) -> None:
        """Write the outcome. The field `seconds` tells the worker that it is whole."""
        with suppress(OSError):
            os.pwrite(self.fd, tail, HEADER_BYTES)
        self.save(**changes, tail_bytes=len(tail), seconds=time.monotonic() - self.fields["started"])

    def flush(self) -> None:
        with suppress(OSError):
            os.fsync(self.fd)


def _cut(text: str) -> str:
    text = text[:MAX_TEXT_BYTES]
    while len(json.dumps(text)) > MAX_TEXT_BYTES:
        text = text[:-1]
    return text
