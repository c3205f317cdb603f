"""Tells whether the jobs above a test of files may change its answer, so that the one at submit is in doubt."""

import glob
import os
from typing import NamedTuple

from gpuqueue.errors import InputError
from gpuqueue.model.premises import Seen
from gpuqueue.planner import paths
from gpuqueue.planner.commands import Draft, FrameKind, Role
from gpuqueue.planner.evaluate.disk import Disk
from gpuqueue.planner.messages import Notes
from gpuqueue.planner.tested import Frames
from gpuqueue.shell import programs
from gpuqueue.shell.location import Location

CONTENT_TEST = "--content"  # in place of a flag, for a test by `grep` or `cmp`
ADVICE = "Put the test and the lines that need it inside bash -c '...', or submit them once that job has ended."


class FileTest(NamedTuple):
    place: Location
    cwd: str
    word: str
    flag: str
    frames: Frames  # the last is that of the test itself
    is_per_round: bool  # it may be about each round or call, and not about the jobs above the loop
    is_asked: bool  # it stands in a function or $(...) whose answer the script needs


class Doubt(NamedTuple):
    test: FileTest
    job: Draft  # one that may change the answer
    is_missing: bool  # the file is not there as the test wants it; jobs make files far more often than they delete them
    is_strong: bool = False  # the answer at submit must not be used
    is_named: bool = False  # the job is told to write the file
    follows_round: bool = False  # the job is an earlier round of the same lines

    def refusal(self, obstacle: str) -> InputError:
        place, other = self.test.place, self.job.place
        where = f"line {other.line}" if other.source == place.source else str(other)
        change = "is yet to write" if self.is_named else "may write" if self.is_missing else "may delete"
        cause = f"this tests {self.test.word}, which the job of {where} {change}, and the test cannot wait: {obstacle}."
        return place.error(cause, ADVICE)

    def accept(self, notes: Notes, obstacle: str) -> None:
        """Go on with the answer at submit, if that can be justified."""
        if self.is_strong:
            raise self.refusal(obstacle)
        if self.is_missing:
            text = f"{self.test.word} was not there at submit. If a job above writes it, test it inside bash -c '...'."
            notes.add("missing", self.test.place, text)


class Doubts:
    def __init__(self, disk: Disk) -> None:
        self.disk = disk
        self.first_tests: dict[str, int] = {}  # how many jobs there were when a path was first tested
        self.last_paths: dict[str, str] = {}  # by the shape of a test

    def about(self, test: FileTest) -> Doubt | None:
        disk, path, shape = self.disk, paths.absolute(test.cwd, test.word), test.frames[-1].name
        since, is_new_round = disk.look(test.place, path)
        is_tested_again = self.first_tests.setdefault(path, len(disk.jobs)) < len(disk.jobs)
        previous, self.last_paths[shape] = self.last_paths.get(shape), path
        if not disk.jobs:
            return None
        found = disk.locate(path, test.cwd)
        is_missing = _is_missing(found, test.flag)
        is_standing_folder = test.flag in ("-d", "-e") and os.path.isdir(found) and not disk.is_moved(path)
        if not is_standing_folder and (job := disk.writer(path, test.cwd, since if is_new_round else None)):
            return Doubt(test, job, is_missing, is_strong=True, is_named=True)

        above = disk.timeline().before(test.frames)
        launch = self._launch_in_round(test, above) if since or not test.is_asked else None
        if not is_missing:
            if launch and (previous is None or any(frame.kind is not FrameKind.TEST for frame in test.frames)):
                return Doubt(test, launch, is_missing)
            return Doubt(test, disk.jobs[-1], is_missing, follows_round=True) if previous == path else None
        follows_round = is_tested_again or bool(previous and self._is_named_for_round(path, previous))
        if job := launch or (disk.named.get(path) if follows_round else None):
            return Doubt(test, job, is_missing, is_strong=True, follows_round=follows_round)
        if follows_round or any(above) or disk.timeline().is_interrupted(test.frames):
            return Doubt(test, disk.jobs[-1], is_missing, follows_round=follows_round)
        return None

    def _launch_in_round(self, test: FileTest, above: list[range]) -> Draft | None:
        """Return the last launch above the test in its own round or call. A test of a fixed path has no round."""
        rounds = {FrameKind.LOOP} if test.is_asked else {FrameKind.LOOP, FrameKind.FUNCTION, FrameKind.SCRIPT}
        depths = [depth for depth, frame in enumerate(test.frames, 1) if frame.kind in rounds and test.is_per_round]
        own = (self.disk.jobs[n] for jobs in reversed(above[max(depths, default=0) :]) for n in reversed(jobs))
        return next((job for job in own if job.role is Role.LAUNCH), None)

    def _is_named_for_round(self, path: str, previous: str) -> bool:
        """Return whether a job names the path under any flag, or a folder of it that the last round did not share."""
        own = {path, *paths.parents(path)}.difference(paths.parents(previous))
        return any(part in self.disk.named for part in own)


def seen_by_test(path: str, flag: str) -> Seen:
    """Return what must stay so, for a test to keep the answer that it has now."""
    if _is_missing(path, flag):
        return Seen.MISSING
    return Seen.CONTENT if flag == CONTENT_TEST else Seen.PRESENT


def _is_missing(path: str, flag: str) -> bool:
    if flag in programs.FILE_COMPARISONS or flag == "-N":
        return True  # any write changes the answer
    if not os.path.exists(path):
        return not next(glob.iglob(path), None)
    return flag == "-s" and not os.path.getsize(path)
