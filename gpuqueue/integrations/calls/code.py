"""The snapshot of a program's calls. They all run one code, with what the program itself has written since."""

import logging
import os
import sys
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from gpuqueue.local.file_types import may_be_frozen
from gpuqueue.model.environment import from_stored, to_stored
from gpuqueue.model.text import printable
from gpuqueue.planner.plan import Step
from gpuqueue.snapshots import project
from gpuqueue.snapshots.taking import JobCode, Snapshot, SnapshotTaker

EDITED = "gpuqueue: %s has changed. Unless a call wrote it, later calls still get it as it was at the first."

log = logging.getLogger("gpuqueue")


class CallsTaker(SnapshotTaker):
    def __init__(self) -> None:
        super().__init__()
        self.written: set[str] = set()  # by this program, since its last calls
        self._has_warned = False
        _takers.add(self)

    def take(self, steps: Sequence[Step], env: Mapping[str, str]) -> list[JobCode | None]:
        written = [os.path.realpath(self.written.pop()) for _ in range(len(self.written))]
        for real, snapshot in self.taken.items():
            frozen = {file.path for file in snapshot.contents.files}
            inside = filter(None, map(snapshot.root.relative, written))
            if own := [path for path in inside if to_stored(path) in frozen or path.endswith(".py")]:
                self.taken[real] = Snapshot(snapshot.root, project.read_again(snapshot.root, snapshot.contents, own))
            self._warn_of_edits(self.taken[real])
        return super().take(steps, env)

    def _warn_of_edits(self, snapshot: Snapshot) -> None:
        for file in () if self._has_warned else snapshot.contents.files:
            with suppress(OSError):
                if os.stat(f"{snapshot.root.real}/{from_stored(file.path)}").st_mtime_ns != file.modified_ns:
                    self._has_warned = True
                    log.warning(EDITED, printable(file.path))
                    return


_takers = weakref.WeakSet[CallsTaker]()


def _note_write(event: str, arguments: tuple[Any, ...]) -> None:
    """See this process's own writes. It is no job, so it does not have the library."""
    is_write = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    if is_write or event == "os.rename":
        with suppress(TypeError, OSError):  # an open descriptor has no path
            path = os.path.abspath(os.fsdecode(arguments[0] if is_write else arguments[1]))
            for taker in _takers if may_be_frozen(path) else ():
                taker.written.add(path)


sys.addaudithook(_note_write)
