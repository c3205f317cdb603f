"""Orders the jobs that are told to write and read the same files."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from gpuqueue.planner import paths
from gpuqueue.planner.commands import Draft, Role
from gpuqueue.planner.link.values import EXTENSION
from gpuqueue.planner.plan import Gate

MAX_REPEATED = 64  # members that a growing gate repeats before it leans on the last job that waited for them


class FileOrder:
    """Gives each job the gates for its paths. Call `gates` for each job in turn."""

    def __init__(self, jobs: Mapping[int, Draft], round_starts: Mapping[int, Sequence[int]]) -> None:
        self.jobs = jobs
        self.round_starts = round_starts
        self.headings = _headings(jobs)
        self.last_launch: list[int] = []
        self.writers = paths.Writers()
        self.turns: dict[str, int] = {}  # file -> the last job that had to write it alone
        self.opened: dict[str, int] = {}  # and the one that launches wait for
        self.redirected: set[str] = set()  # these are files, with or without an extension
        self.inputs: dict[int, list[str]] = {}
        self.readers: dict[str, list[tuple[int, str]]] = defaultdict(list)  # each with the path that it names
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
                    self.readers[written.rstrip("/")].append((index, path))
        if not writes:
            return
        replaced = paths.replaced(job)
        for command in job.commands:
            self.redirected.update(paths.absolute(command.cwd or job.cwd, file) for file in paths.outputs(command))
        for path in writes:
            if path in self.readers and (readers := self._readers_before(path, index)):
                yield Gate(tuple(readers), f"overwrites {paths.shown(path, job.cwd)}, which is read first", False)
            if earlier := set(self._before_writing(path, index, path in replaced)) - {index}:
                yield Gate(tuple(sorted(earlier)), f"writes to {paths.shown(path, job.cwd)} next", False)
        self.writers.add(index, writes, job.cwd)
        self.inputs[index] = reads

    def _is_file(self, path: str) -> bool:
        return path in self.redirected or bool(EXTENSION.search(path))

    def _readers_before(self, path: str, index: int) -> list[int]:
        """Return the jobs that must have read the path before this one writes it, and forget them.

        Runs may share a folder and keep their own files in it. So a folder's reader counts only if it names a file
        there that a later job names again.
        """
        readers = self.readers.pop(path)
        if not self._is_file(path):
            readers = [(n, named) for n, named in readers if self._is_file(named) and self.last_read[named] > index]
        return list(dict.fromkeys(reader for reader, _ in readers if reader != index))

    @cached_property
    def last_read(self) -> dict[str, int]:
        """The last job that is told to read each path."""
        return {path: index for index, job in self.jobs.items() for path in paths.access(job).reads}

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
        if own := self._writers_in_round(path, index):
            return self._reading_gate(path, own, index)
        count, gate, user = self.read.get(path, (0, None, 0))
        if not gate or count != len(writers):
            members = sorted({user, *writers[count:]} - {index} if count > MAX_REPEATED else set(writers))
            gate = self._reading_gate(path, members, index)
        self.read[path] = (len(writers), gate, index)
        return gate

    def _writers_in_round(self, path: str, index: int) -> list[int]:
        """Return the writers of a folder in the reader's own round. If there are any, it needs no other round's."""
        writers = self.writers.at.get(path)
        if not writers or self._is_file(path):
            return []
        start = next((start for start in self.round_starts.get(index, ()) if start <= writers[-1]), index)
        first = bisect_left(writers, start)
        return writers[first:] if len(writers) - first <= MAX_REPEATED else []

    def _reading_gate(self, path: str, members: Sequence[int], index: int) -> Gate:
        return Gate(tuple(members), f"reads {paths.shown(path, self.jobs[index].cwd)}, which is written first", True)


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
