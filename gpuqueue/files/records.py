"""The records that the library and the supervisor leave of an attempt. The job can write them, so none is trusted."""

import re
from collections.abc import Iterator
from enum import StrEnum
from typing import NamedTuple

NO_FILE, A_FOLDER, A_LINK = -1, -2, -3  # in place of a size
RECORD = re.compile(rb"([A-Za-z]) (\d{1,19}) (-?\d{1,15}) (\d{1,20}) ([^\0]*)\0")


class Use(StrEnum):
    """What a record says. watch.h has the same letters, but for the last four, which are the supervisor's."""

    LOOK = "S"
    READ = "R"
    LIST = "L"
    MISS = "M"
    CLEAR = "Q"  # it tried to delete a path that was not there
    MAKE = "C"
    MAKE_FOLDER = "K"
    MAKE_LINK = "Y"
    WRITE = "W"  # from the start, whether the file was there or not
    UPDATE = "P"  # in place, as a database does
    APPEND = "A"
    DELETE = "X"
    MOVE_FROM = "G"
    MOVE_TO = "H"
    RENAMED = "J"  # a new file has this path when it is closed; its stamp has the time of the opening's record
    CLOSE = "Z"  # in place of a path, it has the time of the opening's record, and a number: see `Tracer._close`
    KEPT = "B"  # a file that is about to be replaced: its mode stands before its path, and its bytes after
    UNSEEN = "U"  # a program was started that the library cannot see into
    SET_ASIDE = "E"
    EDITED = "D"  # a frozen file's live twin differed at the end
    EDITED_MEANWHILE = "N"  # the same, and it was changed while the job ran
    MAYBE_APPENDED = "O"  # a table that was made unseen; its stamp has a digest in place of a time
    LEFT = "F"  # how the attempt has left a file that it changed


class Stamp(NamedTuple):
    """Tells one version of a file from another. Its time is the file system's, so it is the same on every node."""

    size: int
    changed_ns: int = 0


ABSENT = Stamp(NO_FILE)


class Record(NamedTuple):
    use: str
    time_ns: int
    stamp: Stamp  # of the file as it was read or, for a change, before that
    path: str
    is_watched: bool = True  # False for a change outside the folders in which reads are recorded
    content: bytes = b""


def parse(data: bytes) -> Iterator[Record]:
    """Yield the whole records in some bytes."""
    position = 0
    while match := RECORD.search(data, position):
        letter, time_ns, size, changed_ns, path = match.groups()
        use, stamp, position = letter.decode(), Stamp(int(size), int(changed_ns) % 2**64), match.end()
        content = data[position : position + stamp.size] if use == Use.KEPT and stamp.size > 0 else b""
        position += len(content)
        yield Record(use.upper(), int(time_ns), stamp, path.decode(errors="surrogateescape"), use.isupper(), content)
