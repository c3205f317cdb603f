"""Finds the premises of a plan that a job has made false, and the jobs that were planned on them."""

import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from pathlib import PurePath
from typing import NamedTuple

from gpuqueue.files import paths
from gpuqueue.files.traces import UNKNOWN, FileUse, Kind
from gpuqueue.model.premises import Premise, Seen

ANY_DEPTH = "/**/"


class Broken(NamedTuple):
    path: str  # what the job has changed
    place: str  # the line that had looked
    jobs: range  # by their numbers within the batch; empty if the script made none after that line


class Premises:
    """A batch's premises, indexed so that checking one job costs about as much however many there are."""

    def __init__(self, premises: Iterable[Premise]) -> None:
        self._by_top: dict[str, list[Premise]] = defaultdict(list)
        for premise in premises:
            self._by_top[_top_of(premise)].append(premise)

    def __bool__(self) -> bool:
        return bool(self._by_top)

    def broken_by(self, number: int, uses: Mapping[str, FileUse]) -> Broken | None:
        """Return the first look that would have had another answer after the job with this number and these uses."""
        found = (
            Broken(path.removesuffix(paths.BELOW), look.place, range(*look.below))
            for path, use in uses.items()
            if use.changed
            for premise in self._near(path)
            if _is_broken(premise, path, use)
            for look in premise.looks
            if number in range(*look.above)
        )
        return min(found, key=lambda broken: broken.jobs.start, default=None)

    def _near(self, path: str) -> Iterator[Premise]:
        tops = [path, *paths.folders_above(path)]
        if path.endswith(paths.BELOW):
            tops = [top for top in self._by_top if paths.is_inside(top, paths.folder_of(path))]
        return (premise for top in tops for premise in self._by_top.get(top, ()))


def _top_of(premise: Premise) -> str:
    """Return the premise's path, or the folder that holds all that its pattern can match."""
    candidates = (premise.path, *paths.folders_above(premise.path))
    return next((top for top in candidates if premise.seen is not Seen.MATCHES or set(top).isdisjoint("*?[")), "")


def _is_broken(premise: Premise, path: str, use: FileUse) -> bool:
    if path.endswith(paths.BELOW):  # a folder above it was moved, with files that the job has never named
        return use.exists or premise.seen is not Seen.MISSING
    if premise.seen is Seen.MATCHES:
        return use.is_new == use.exists and _matches(path, premise.path)
    if path != premise.path:
        return False
    if premise.seen is Seen.MISSING:
        return use.exists
    if premise.seen is Seen.PRESENT or not use.exists:
        return not use.exists
    if use.kind is Kind.FOLDER:
        return False  # the word was no file to read, such as a name that `python -c` has printed
    has_other_bytes = bool(use.rewrote) and not use.digest == premise.digest != UNKNOWN
    return has_other_bytes or use.added_bytes != 0


def _matches(path: str, pattern: str) -> bool:
    name = PurePath(path).name
    folder, is_deep, names = pattern.partition(ANY_DEPTH)
    if is_deep:
        return paths.is_inside(path, folder) and fnmatchcase(name, names)
    is_hidden = name.startswith(".") and not PurePath(pattern).name.startswith(".")
    return not is_hidden and PurePath(path).match(pattern)


def digest_of(content: bytes) -> int:
    """Return the digest that the library gives these bytes when a job writes them, as in its digests.c."""

    def mixed(digest: int, word: int) -> int:
        digest = (digest ^ word) * 0x9E3779B97F4A7C15 % 2**64
        return digest ^ digest >> 29

    *words, (rest,) = struct.iter_unpack("=Q", content + bytes(8 - len(content) % 8))
    digest = 0
    for (word,) in words:
        digest = mixed(digest + 1, word)
    return mixed(mixed(digest, rest), len(content)) | 1
