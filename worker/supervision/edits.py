"""Compares a job's live files with its snapshots. `watch` is that part of the supervisor's order."""

from __future__ import annotations

import os
import time
from contextlib import suppress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

BLOCK_BYTES = 1 << 16
MAX_NOTED = 1000
CLOCK_SLACK_S = 2  # file servers keep their own time


def _keys(watch: dict[str, Any], path: str) -> list[str]:
    """Return what the library's table may call a path."""
    roots = enumerate(root.rstrip("/") for root in watch["roots"])
    return [f"{number}{path.removeprefix(root)}" for number, root in roots if path.startswith(f"{root}/")]


def as_served(watch: dict[str, Any] | None, path: str) -> str:
    """Return the file that the job will get when it reads this path."""
    for key in _keys(watch, path)[:1] if watch else ():
        assert watch
        with open(f"{watch['folder']}/table", "rb") as table:
            if b"\0F%s\0" % os.fsencode(key) in table.read():
                return f"{watch['folder']}/{key}"
    return path


def restore_folder(watch: dict[str, Any], folder: str) -> None:
    """Make the job's folder again if a change of branch has deleted it. Without `.git`, a mount may be missing."""
    for key in _keys(watch, folder)[:1]:
        if os.path.isdir(f"{watch['folder']}/{key}") and os.path.lexists(f"{watch['roots'][int(key[0])]}/.git"):
            os.makedirs(folder, exist_ok=True)


def edited_files(watch: dict[str, Any]) -> list[str]:
    """Return the live files that differ from those that the job was submitted with. This may hang."""
    with open(f"{watch['folder']}/table", "rb") as table:
        frozen = [os.fsdecode(entry[1:]) for entry in table.read().split(b"\0") if entry.startswith(b"F")]
    pairs = ((watch["roots"][int(key[0])].rstrip("/") + key[1:], f"{watch['folder']}/{key}") for key in frozen)
    return [live for live, copy in pairs if not _is_same(live, copy)]


def _is_same(live: str, copy: str) -> bool:
    with suppress(OSError):
        if os.stat(live).st_size != os.stat(copy).st_size:
            return False
        with open(live, "rb") as one, open(copy, "rb") as other:
            return all(block == other.read(BLOCK_BYTES) for block in iter(lambda: one.read(BLOCK_BYTES), b""))
    return False


def ran_unseen(watch: dict[str, Any]) -> bool:
    """Return whether the job has a snapshot, and ran a program that the library cannot see into."""
    with suppress(OSError), open(f"{watch['folder']}/events", "rb") as events:
        return bool(watch["roots"]) and bool(watch["unseen"] or b"\0U " in b"\0" + events.read(1 << 21))
    return False


def note_edits(watch: dict[str, Any], ran_s: float) -> None:
    """Add the edited files to the library's events, and say of each whether it changed while the job ran."""
    started_at = time.time() - ran_s - CLOCK_SLACK_S
    with open(f"{watch['folder']}/events", "ab") as events:
        for path in edited_files(watch)[:MAX_NOTED]:
            is_recent = not os.path.exists(path) or os.stat(path).st_ctime >= started_at
            events.write(b"%s 0 -1 0 %s\0" % (b"N" if is_recent else b"D", os.fsencode(path)))
