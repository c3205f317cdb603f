"""Looks on the disk for what an attempt on a forgotten node has written since that node's last heartbeat.

Nothing tells such a file from one that a person has written meanwhile. So it is named, and never moved.
"""

import os
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import suppress

from gpuqueue.files import paths
from gpuqueue.files.unheard import Unheard
from gpuqueue.local.file_types import CODE_SUFFIXES, ENVIRONMENT_MARKS, INSTALL_FOLDERS
from gpuqueue.model.environment import from_stored, to_stored

KINDS = (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)
MAX_SEARCH_S = 20  # a project may hold millions of files


def find(unheard: Unheard, is_undone: Callable[[str], bool | None]) -> str:
    """Return a path that has changed in that time, and that neither another job nor the undo accounts for.

    `is_undone` is None for a path that the undo has no plan for.
    """
    for path, found in _results(unheard):
        if unheard.span.first <= found.st_ctime <= unheard.span.last:
            undone = is_undone(stored := to_stored(path))
            if not (unheard.explains(stored, found.st_size) if undone is None else undone):
                return stored
    return ""


def _results(unheard: Unheard) -> Iterator[tuple[str, os.stat_result]]:
    """Yield the files and the empty folders that could be a job's results, those nearest to the top first."""
    waiting, give_up_at = list(map(from_stored, unheard.folders)), time.monotonic() + MAX_SEARCH_S
    for number, path in enumerate(waiting):
        if time.monotonic() > give_up_at:
            return
        is_top = number < len(unheard.folders)
        with suppress(OSError):
            found = os.stat(path, follow_symlinks=is_top)
            names = os.listdir(path) if stat.S_ISDIR(found.st_mode) else []
            if not any(mark in names for mark in ENVIRONMENT_MARKS):
                waiting += [f"{path}/{name}" for name in names if _may_be_result(name)]
            may_write = found.st_uid == os.getuid() or os.access(path, os.W_OK)
            if not names and may_write and stat.S_IFMT(found.st_mode) in KINDS and not paths.is_log(path):
                yield path, found


def _may_be_result(name: str) -> bool:
    is_other = name.startswith(".") or name in INSTALL_FOLDERS or name.endswith(CODE_SUFFIXES)
    return not is_other and not paths.is_programs_own(f"/{name}", [])
