"""Orders the jobs that are told to write and read the same files."""

import os
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping

from gpuqueue.planner import paths
from gpuqueue.planner.commands import Draft, Role
from gpuqueue.planner.plan import Gate
from gpuqueue.planner.tasks import task_of
from gpuqueue.shell.flags import flag_values

MAX_REPEATED = 64  # members that a growing gate repeats before it leans on the last job that waited for them


class FileOrder:
    """Gives each job the gates for its paths. Call `gates` for each job in turn."""

    def __init__(self, jobs: Mapping[int, Draft]) -> None:
        self.jobs = jobs
        self.headings = _headings(jobs)
        self.last_launch: list[int] = []
        self.writers = paths.Writers()
        self.turns: dict[str, int] = {}  # file -> the last job that had to write it alone
        self.opened: dict[str, int] = {}  # and the one that launches wait for
        self.inputs: dict[int, list[str]] = {}
        self.readers: dict[str, list[int]] = defaultdict(list)
        self.read: dict[str, tuple[int, Gate, int]] = {}  # path -> how many writers, their gate, its last user

    def gates(self, index: int) -> list[Gate]:
        job = self.jobs[index]
        found = list(self._gates(index, job)) if self.writers.at or paths.may_write(job) else []
        self.last_launch = [index] if job.role is Role.LAUNCH else self.last_launch
        return found

    def _gates(self, index: int, job: Draft) -> Iterator[Gate]:
        reads, writes = paths.access(job)
        for path in reads:
            for written, writers in self.writers.find(path, job.cwd, writes):
                # What the writer of a folder was itself told to read there is an input, such as a config file.
                if written == path or written not in writes or path not in self.inputs[writers[-1]]:
                    yield self._reading(written, writers, index)
                    self.readers[written.rstrip("/")].append(index)
        if not writes:
            return
        replaced = paths.replaced(job)
        for path in writes:
            if path in self.readers and (readers := self._readers_before(path, index, path in replaced)):
                yield Gate(tuple(readers), f"overwrites {paths.shown(path, job.cwd)}, which is read first", False)
            if earlier := set(self._before_writing(path, index, path in replaced)) - {index}:
                yield Gate(tuple(sorted(earlier)), f"writes to {paths.shown(path, job.cwd)} next", False)
        self.writers.add(index, writes, job.cwd)
        self.inputs[index] = reads

    def _readers_before(self, path: str, index: int, empties: bool) -> list[int]:
        """Return the jobs that must have read the file before this one writes it, and forget them."""
        readers = [other for other in dict.fromkeys(self.readers.pop(path)) if other != index]
        return [other for other in readers if empties or not self._has_own_part(other, path, self.jobs[index])]

    def _has_own_part(self, index: int, folder: str, job: Draft) -> bool:
        """Return whether a reader's settings point it at another job's files in the folder, and not at this job's."""
        reader, writers = self.jobs[index], self.writers.at.get(folder)
        if not writers or os.path.splitext(folder)[1] or folder not in paths.access(reader).reads:
            return False
        follows_up = any(task_of(command.words).is_follow_up for command in reader.commands)
        return not follows_up and bool(_settings(reader) & _settings(self.jobs[writers[-1]]) - _settings(job))

    def _before_writing(self, path: str, index: int, empties: bool) -> list[int]:
        """Return the jobs that write the file first. Launches add to it side by side, and all else takes turns."""
        job = self.jobs[index]
        if job.role is not Role.LOG and (not empties or job.background):
            return [self.opened[path]] if path in self.opened else []
        turn = self.turns.get(path, -1)
        writers = self.writers.at.get(path, [])
        added = writers[bisect_right(writers, turn) :]
        reported = self.last_launch if job.role is Role.LOG and not added and index not in self.headings else []
        if empties or (not added and not reported and turn == self.opened.get(path, -1)):
            self.opened[path] = index
        self.turns[path] = index
        return [turn] * (turn >= 0) + added + reported

    def _reading(self, path: str, writers: list[int], index: int) -> Gate:
        count, gate, user = self.read.get(path, (0, None, 0))
        if not gate or count != len(writers):
            members = sorted({user, *writers[count:]} - {index} if count > MAX_REPEATED else set(writers))
            gate = Gate(
                tuple(members), f"reads {paths.shown(path, self.jobs[index].cwd)}, which is written first", True
            )
        self.read[path] = (len(writers), gate, index)
        return gate


def _settings(job: Draft) -> set[tuple[str, str]]:
    return {pair for command in job.commands for pair in flag_values(command.words)}


def _headings(jobs: Mapping[int, Draft]) -> set[int]:
    """Return the log lines that open the output of the next launch, and so do not report on the last."""
    found: set[int] = set()
    launch: Draft | None = None
    for index, job in reversed(list(jobs.items())):
        if job.role is Role.LAUNCH:
            launch = job
        elif job.role is Role.LOG and launch and set(paths.access(job).writes) & set(paths.access(launch).writes):
            found.add(index)
    return found
