"""Reads what the library has noted of an attempt. The job can write these files, so nothing in them is trusted."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from gpuqueue.attempts.findings import Findings
from gpuqueue.local import watch_table
from gpuqueue.local.file_types import CONFIG_SUFFIXES, may_be_frozen
from gpuqueue.local.watch_table import State
from gpuqueue.model.jobs import Spec
from gpuqueue.model.text import some_names
from gpuqueue.worker.watch import written
from gpuqueue.worker.watch.written import ANY, Written

READS, CHANGES, EVENTS = RECORD_FILES = ("reads", "changes", "events")
EARLIER = "earlier"  # what the jobs before it have written
MAX_FILE_BYTES = 65 * 1024**2  # a little more than the library writes
MAX_SETTINGS_BYTES = 64 * 1024
NO_FILE, A_FOLDER = -1, -2  # in place of a size
RECORD = re.compile(rb"(\S) (\d{1,20}) (-?\d{1,20}) ([^\0]*)\0")


class Use(StrEnum):
    """What a record says. watch.h has the same letters, but for the last two, which are the supervisor's."""

    LOOK = "S"
    READ = "R"
    LIST = "L"
    MISS = "M"
    READ_IN = "I"  # some file in this folder was read or looked for
    MAKE = "C"
    WRITE = "W"
    APPEND = "A"
    DELETE = "X"
    MOVE_FROM = "<"
    MOVE_TO = ">"
    UNSEEN = "U"  # a program was started that the library cannot see into
    SET_ASIDE = "E"
    EDITED = "D"  # a frozen file's live twin differed at the end
    EDITED_MEANWHILE = "N"  # the same, and it was changed while the job ran


class Record(NamedTuple):
    use: str
    time_ns: int
    old_size: int  # before the change
    path: str


def records(path: Path) -> Iterator[Record]:
    for use, time_ns, old_size, name in map(re.Match.groups, RECORD.finditer(_read(path, MAX_FILE_BYTES))):
        yield Record(use.decode(errors="replace"), int(time_ns), int(old_size), name.decode(errors="surrogateescape"))


def _read(path: Path, most_bytes: int, from_end: bool = False) -> bytes:
    with suppress(OSError), open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        file.seek(max(0, size - most_bytes) if from_end else 0)
        return file.read(min(size, most_bytes))
    return b""


def read(folder: Path, spec: Spec) -> tuple[Findings, bool]:
    """Return the findings in an attempt's folder, and whether a file of its snapshots was missing."""
    earlier = written.from_texts([_read(folder / EARLIER, MAX_FILE_BYTES).decode()])
    table = watch_table.decode(_read(folder / watch_table.TABLE, MAX_SETTINGS_BYTES, from_end=True))
    raised = {key[1:] for key, state in table.items() if state == State.RAISED}
    events: dict[str, list[str]] = {use: [] for use in Use}
    for event in records(folder / EVENTS):
        events.setdefault(event.use, []).append(event.path)

    own = list(_written_in(records(folder / CHANGES)))
    # A config that changed while an unseen program ran may be its work. Changed code is more likely an edit.
    rewritten = [path for path in events[Use.EDITED_MEANWHILE] if path.endswith(CONFIG_SUFFIXES)]
    own += map(Written, rewritten)
    if not table or "lost_changes" in raised:
        own += written.any_config_in(spec.cwd)

    unchecked = _unchecked(spec, bool(table), raised, events[Use.UNSEEN])
    remarks = []
    if events[Use.SET_ASIDE]:
        remarks.append(f"it replaced an edit, which is kept in {_names(events[Use.SET_ASIDE], spec)}")
    if edited := sorted({*events[Use.EDITED], *events[Use.EDITED_MEANWHILE]} - set(rewritten)):
        remarks.append(f"a program that is not watched may have read a newer {_names(edited, spec)}")
    if spec.watch and spec.snapshots and (not table or "lost_copy" in raised):
        remarks.append("the node's copy of its snapshot was deleted, so it may have read newer code")
    findings = Findings(
        outside_signal=next((name for name in ("TERM", "INT") if f"got_{name}" in raised), ""),
        may_have_sent_signal="sent_signal" in raised or not table,
        unchecked=unchecked,
        remarks=tuple(remarks),
        written=written.to_text([*earlier, *own]),
    )
    return findings, "lost_copy" in raised


def _written_in(changes: Iterable[Record]) -> Iterator[Written]:
    """Yield the changes that a later job's snapshot could hide."""
    is_new: dict[str, bool] = {}  # by path, as of its first record
    moves_folder = False
    for use, _, old_size, path in changes:
        moves_folder = old_size == A_FOLDER if use == Use.MOVE_FROM else moves_folder and use == Use.MOVE_TO
        if moves_folder or may_be_frozen(path):
            yield Written(path, ANY if moves_folder else None, is_new.setdefault(path, old_size == NO_FILE))


def _unchecked(spec: Spec, has_table: bool, raised: set[str], unseen: list[str]) -> str:
    if not spec.watch:
        return "everything, by --no-watch"
    causes = [
        "" if has_table else "everything: its node has no record of it",
        f"what {some_names(sorted(set(map(os.path.basename, unseen))))} did" * bool(unseen),
        "its code, once an editor or a notebook had started" * ("editing" in raised and bool(spec.snapshots)),
        "some of its files, whose records did not fit" * bool(raised & {"lost_reads", "lost_changes", "lost_events"}),
    ]
    return "; ".join(filter(None, causes))


def _names(paths: list[str], spec: Spec) -> str:
    return some_names([path.removeprefix(f"{spec.cwd}/") for path in paths])
