"""Notes how a job has left the files that it changed, so that an undo can tell if anyone has changed them since."""

from __future__ import annotations

import os
import stat
import time
from contextlib import suppress

MAX_READ_BYTES = 1 << 19
MAX_FILES = 3000
CHANGES = b"CYWPAXGHJ"  # the letters of the records that name a changed file; gpuqueue/files/records.py has them
NO_FILE, A_FOLDER, A_LINK = -1, -2, -3


def has_changes(folder: str) -> bool:
    with suppress(OSError):
        return os.stat(f"{folder}/changes").st_size > 0
    return False


def note(folder: str) -> None:
    """Add a record for each of the first and the last files that were changed. This may hang."""
    with open(f"{folder}/changes", "rb") as changes:
        data = changes.read(MAX_READ_BYTES)
        changes.seek(max(len(data), os.fstat(changes.fileno()).st_size - MAX_READ_BYTES))
        records = [record.split(b" ", 4) for record in (data + changes.read(MAX_READ_BYTES)).split(b"\0")]
    paths = dict.fromkeys(fields[4] for fields in records if len(fields) == 5 and fields[0].upper() in CHANGES)
    with open(f"{folder}/left", "ab") as left:
        for path in list(paths)[:MAX_FILES]:
            with suppress(OSError):
                left.write(b"F %d %d %d %s\0" % (time.time_ns(), *size_and_time(path), path))


def size_and_time(path: str | bytes) -> tuple[int, int]:
    """Return a file's size, or the number that stands in for one, and when it was last written, in nanoseconds."""
    try:
        found = os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return NO_FILE, 0
    special = A_FOLDER if stat.S_ISDIR(found.st_mode) else A_LINK if stat.S_ISLNK(found.st_mode) else None
    return special or found.st_size, found.st_mtime_ns
