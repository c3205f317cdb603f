"""The order that a script shows only by the order of its lines."""

from collections import defaultdict
from collections.abc import Sequence

from gpuqueue.scripts import paths
from gpuqueue.scripts.jobs import Event, Job, Role, Wait
from gpuqueue.scripts.plan import Gate
from gpuqueue.scripts.programs import main_program
from gpuqueue.scripts.succession import ByHandover, ByName
from gpuqueue.text import printable, shorten

MOST_REPEATED = 64  # members that a growing gate repeats before it leans on the last step that waited for them


class Linker:
    """Gives each job of one run of a script its gates."""

    def __init__(self, gates: dict[Gate, int], first: int) -> None:
        self.gates = gates
        self.index = first
        self.barrier: list[int] = []  # gates that hold every later job
        self.unwaited: list[int] = []  # jobs since the last barrier
        self.strict = False  # whether one of those must succeed
        self.shown = 0  # the last job that only shows files, and so holds nothing up
        self.by_name = ByName(self._gate)
        self.by_handover: ByHandover | None = None
        self.writers = paths.Writers()
        self.turns: dict[str, int] = {}  # file -> the last job that had to write it alone
        self.opened: dict[str, int] = {}  # and the one that launches wait for
        self.inputs: dict[int, list[str]] = {}
        self.readers: dict[str, list[int]] = defaultdict(list)
        self.read: dict[str, tuple[int, int, int]] = {}  # path -> how many writers, their gate, its last user

    def link(self, events: Sequence[Event]) -> list[tuple[int, ...]]:
        after = []
        waiting: Wait | None = None
        headings = _headings(events)
        if len({main_program(event) for event in events if isinstance(event, Job)}) > 1:  # spares a plain sweep
            self.by_handover = ByHandover(self._gate)
        for position, event in enumerate(events):
            if isinstance(event, Wait):
                waiting = waiting if waiting and waiting.strict else event
                continue
            if waiting:
                self._bar(*waiting)
            waiting = None
            after.append(self._gates_of(event, position in headings))
            self.unwaited.append(self.index)
            self.strict |= event.strict
            self.index += 1
            if event.role is Role.FILES:
                self._bar(f"{_label(event)} changes files first", event.strict, after_files=True)
        return after

    def _gate(self, members: Sequence[int], reason: str, needs_success: bool) -> int:
        return self.gates.setdefault(Gate(tuple(members), printable(reason), needs_success), len(self.gates))

    def _bar(self, reason: str, strict: bool, after_files: bool = False) -> None:
        if self.unwaited:
            self.barrier = [self._gate(self.unwaited, reason, strict or (self.strict and not after_files))]
            self.unwaited, self.strict = [], False

    def _gates_of(self, job: Job, is_heading: bool) -> tuple[int, ...]:
        if job.role is Role.FILES:
            self._bar(f"{_label(job)} changes files after the lines above", job.strict)
        gates = []
        if job.role is Role.LAUNCH:
            gates = self.by_name.gates(job, self.index)
            gates += self.by_handover.gates(job, self.index) if self.by_handover else []
        if job.role is not Role.FILES and (self.writers.at or paths.may_write(job)):
            gates += self._by_path(job, is_heading)
        if job.role is Role.READ and not gates and (above := _above(self.unwaited, self.shown - 1)):
            gates.append(self._gate(above, f"{_label(job)} shows what the lines above leave", job.strict))
            self.shown = self.index
        return tuple(dict.fromkeys(self.barrier + gates))

    def _by_path(self, job: Job, is_heading: bool) -> list[int]:
        reads, writes = paths.access(job)
        gates = []
        for path in reads if self.writers.at else ():
            for written, writers in self.writers.find(path, job.cwd, writes):
                # What the writer of a folder was itself told to read there is an input, such as a config file.
                if written == path or written not in writes or path not in self.inputs[writers[-1]]:
                    gates.append(self._reading(written, writers, job))
                    self.readers[written.rstrip("/")].append(self.index)
        replaced = paths.replaced(job) if writes else []
        for path in writes:
            if readers := [index for index in self.readers.pop(path, ()) if index != self.index]:
                gates.append(
                    self._gate(readers, f"overwrites {paths.shown(path, job.cwd)}, which is read first", False)
                )
            if earlier := sorted(set(self._before_writing(path, job, path in replaced, is_heading)) - {self.index}):
                gates.append(self._gate(earlier, f"writes to {paths.shown(path, job.cwd)} next", False))
        if writes:
            self.writers.add(self.index, writes, job.cwd)
            self.inputs[self.index] = reads
        return gates

    def _before_writing(self, path: str, job: Job, empties: bool, is_heading: bool) -> list[int]:
        """Launches add to a file side by side, once it is emptied and has its heading. All else takes turns."""
        if job.role is not Role.LOG and (not empties or job.background):
            return [self.opened[path]] if path in self.opened else []
        turn = self.turns.get(path, -1)
        added = _above(self.writers.at.get(path, []), turn)
        reported = self.by_name.run[-1:] if job.role is Role.LOG and not added and not is_heading else []
        if empties or (not added and not reported and turn == self.opened.get(path, -1)):
            self.opened[path] = self.index
        self.turns[path] = self.index
        return [turn] * (turn >= 0) + added + reported

    def _reading(self, path: str, writers: list[int], job: Job) -> int:
        count, gate, user = self.read.get(path, (0, 0, 0))
        if count != len(writers):
            members = sorted({user, *writers[count:]} if count > MOST_REPEATED else set(writers))
            gate = self._gate(members, f"reads {paths.shown(path, job.cwd)}, which is written first", True)
        self.read[path] = (len(writers), gate, self.index)
        return gate


def _headings(events: Sequence[Event]) -> set[int]:
    """The positions of log lines that open the output of the next launch, and so do not report on the last."""
    found: set[int] = set()
    launch: Job | None = None
    for position in reversed(range(len(events))):
        job = events[position]
        if isinstance(job, Job) and job.role is Role.LAUNCH:
            launch = job
        elif isinstance(job, Job) and job.role is Role.LOG and launch:
            found |= {position} if set(paths.access(job).writes) & set(paths.access(launch).writes) else set()
    return found


def _above(indexes: list[int], least: int) -> list[int]:
    start = len(indexes)
    while start and indexes[start - 1] > least:
        start -= 1
    return indexes[start:]


def _label(job: Job) -> str:
    return f"`{shorten(main_program(job).partition(' ')[0] or str(job), 30)}` on line {job.place.line}"
