"""Tells later jobs which code and config files a job has changed, so that they read those live.

A job passes on what it was told, with its own changes, so they reach all the jobs that come after it.
"""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gpuqueue.local.file_types import CONFIG_SUFFIXES
from gpuqueue.local.watch_table import State, folders_of
from gpuqueue.model import codec

MAX_WRITTEN = 100
ANY = "*"


class Written(NamedTuple):
    """A file or, with a suffix, all files of that type under a folder."""

    path: str
    suffix: str | None = None
    is_new: bool = False  # the job made it. A folder of new files, such as a run's backup, replaces no code.

    def covers(self, name: str) -> bool:
        """Return whether a frozen file under this folder is to be read live."""
        suffix = os.path.splitext(name)[1]
        return self.suffix in (ANY, suffix) and (suffix in CONFIG_SUFFIXES or not self.is_new)


def any_config_in(folder: str) -> list[Written]:
    """Return what stands for the work of a job whose writes are not known."""
    return [Written(folder.rstrip("/"), ANY, is_new=True)]


def bounded(written: Iterable[Written]) -> list[Written]:
    """Return at most MAX_WRITTEN that cover the same files. The deepest and fullest folders stand for theirs first."""
    found = set(written)
    for depth in reversed(range(max((one.path.count("/") for one in found), default=0))):
        if len(found) <= MAX_WRITTEN:
            break
        groups: dict[Written, list[Written]] = defaultdict(list)
        for one in found:
            folder = "/".join(one.path.split("/")[: depth + 1])
            if folder != one.path or one.suffix is not None:
                suffix = os.path.splitext(one.path)[1] if one.suffix is None else one.suffix
                groups[Written(folder, suffix, one.is_new)].append(one)
        for group, members in sorted(groups.items(), key=lambda item: (-len(item[1]), item[0])):
            if len(found) > MAX_WRITTEN and len(members) > 1:
                found.difference_update(members)
                found.add(group)
    return sorted(found, key=repr)


def to_text(written: Iterable[Written]) -> str:
    return codec.dumps(found) if (found := bounded(written)) else ""


def from_texts(texts: Iterable[str]) -> frozenset[Written]:
    """Return all that is in these texts from Redis. One that is damaged is passed over."""
    found: set[Written] = set()
    for text in texts:
        try:
            found.update(codec.loads(list[Written], text))
        except codec.ERRORS:
            continue
    return frozenset(found)


def make_live(entries: dict[str, str], roots: Sequence[str], written: Iterable[Written]) -> None:
    """Change a table's entries as the library would have, had this job written those files itself."""
    folders: dict[str, list[Written]] = defaultdict(list)  # by key
    for one in written:
        for number, root in enumerate(root.rstrip("/") for root in roots):
            key = f"{number}{one.path.removeprefix(root)}" if one.path.startswith(f"{root}/") else None
            if one.suffix is not None and (key or f"{root}/".startswith(f"{one.path}/")):
                folders[key or str(number)].append(one)
            elif key and (key in entries or key.endswith(".py")):
                entries[key] = State.LIVE
    for key, state in entries.items() if folders else ():
        above = [one for folder in (key, *folders_of(key)) for one in folders.get(folder, ())]
        if state == State.FROZEN and any(one.covers(key) for one in above):
            entries[key] = State.LIVE
        elif state == State.PYTHON_FOLDER and any(one.suffix in (ANY, ".py") for one in above):
            entries[key] = State.FOLDER  # so that new modules are found
    # A folder whose frozen files have all been deleted or moved must not seem to be there.
    holding = {folder for key, state in entries.items() if state == State.FROZEN for folder in folders_of(key)}
    for key, state in entries.items():
        folder = key.removesuffix("/__pycache__")
        if state != State.FROZEN and "/" in folder and folder not in holding:
            entries[key] = State.LIVE
