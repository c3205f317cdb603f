"""Reads an attempt's log. The supervisor writes it in segments, each named by its offset, and drops old ones.

The folder may belong to the job's user while root reads it, so only that user's plain files are opened.
"""

import os
import re
import stat
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

PIECE_BYTES = 512 * 1024
MAX_TAIL_BYTES = 64 * 1024**2


class Piece(NamedTuple):
    data: bytes
    next: int  # the offset to go on from
    end: int  # the log's size, for now


def _segments(folder: Path) -> list[range]:
    found = []
    for entry in os.scandir(folder):
        if match := re.fullmatch(r"(\d+)\.log", entry.name, re.ASCII):
            with suppress(FileNotFoundError):
                found.append(range(int(match[1]), int(match[1]) + entry.stat(follow_symlinks=False).st_size))
    return sorted(found, key=lambda segment: segment.start)


def _bytes_at(folder: Path, segment: range, offset: int, count: int) -> bytes:
    fd = os.open(folder / f"{segment.start}.log", os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        found = os.fstat(fd)
        if not stat.S_ISREG(found.st_mode) or found.st_uid != folder.stat().st_uid:
            raise PermissionError(f"{folder} holds something other than a log")
        return os.pread(fd, count, offset - segment.start)
    finally:
        os.close(fd)


def read(folder: Path, offset: int, lines: int | None = None) -> Piece:
    """Return a piece from `offset`, or from where the last `lines` begin. It raises OSError if the log is gone."""
    segments = _segments(folder)
    end = segments[-1].stop if segments else 0
    if lines is not None:
        offset = _start_of_last(folder, segments, lines) if lines else end
    segment = next((segment for segment in segments if segment.stop > offset), None)
    if segment is None:
        return Piece(b"", offset, end)
    if segment.start > offset:
        note = f"\n[gpuqueue: {segment.start - offset:,} bytes of output were not kept]\n"
        return Piece(note.encode(), segment.start, end)
    data = _bytes_at(folder, segment, offset, PIECE_BYTES)
    return Piece(data, offset + len(data), end)


def _start_of_last(folder: Path, segments: list[range], lines: int) -> int:
    start = end = segments[-1].stop if segments else 0
    for segment in reversed(segments):
        stop = min(segment.stop, end - 1)  # the last newline ends a line; it does not begin one
        while stop > segment.start:
            if end - stop > MAX_TAIL_BYTES:
                return stop
            start = max(segment.start, stop - PIECE_BYTES)
            data = _bytes_at(folder, segment, start, stop - start)
            if data.count(b"\n") >= lines:
                return start + len(data.rsplit(b"\n", lines)[0]) + 1
            lines -= data.count(b"\n")
            stop = start
        start = segment.start
    return start
