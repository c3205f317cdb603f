"""The order that a script shows only by the order of its lines."""

from collections import defaultdict
from collections.abc import Sequence

from gpuqueue.scripts import paths, programs
from gpuqueue.scripts.jobs import Event, Job, Role, Wait
from gpuqueue.scripts.plan import Gate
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
        self.prepared: list[int] = []
        self.preparing: list[int] = []  # first steps in a row, of one program
        self.preparer = ""
        self.run: list[int] = []  # launches in a row that are not follow-ups
        self.followed: int | None = None
        self.writers = paths.Writers()
        self.notes: dict[str, int] = {}  # log file -> the last job that put a line in it
        self.readers: dict[str, list[int]] = defaultdict(list)
        self.read: dict[str, tuple[int, int, int]] = {}  # path -> how many writers, their gate, its last user

    def link(self, events: Sequence[Event]) -> list[tuple[int, ...]]:
        after = []
        waiting: Wait | None = None
        for event in events:
            if isinstance(event, Wait):
                waiting = waiting if waiting and waiting.strict else event
                continue
            if waiting:
                self._bar(*waiting)
            waiting = None
            after.append(self._gates_of(event))
            self.unwaited.append(self.index)
            self.strict |= event.strict
            self.index += 1
            if event.role is Role.FILES:
                self._bar(f"{_label(event)} changes files first", event.strict, after_files=True)
        return after

    def _gate(self, members: Sequence[int], reason: str, needs_success: bool) -> int:
        return self.gates.setdefault(Gate(tuple(members), reason, needs_success), len(self.gates))

    def _bar(self, reason: str, strict: bool, after_files: bool = False) -> None:
        if self.unwaited:
            self.barrier = [self._gate(self.unwaited, reason, strict or (self.strict and not after_files))]
            self.unwaited, self.strict = [], False

    def _gates_of(self, job: Job) -> tuple[int, ...]:
        if job.role is Role.FILES:
            self._bar(f"{_label(job)} changes files after the lines above", job.strict)
        gates = self._by_name(job) if job.role is Role.LAUNCH else []
        if job.role is not Role.FILES:
            gates += self._by_path(job)
        if job.role is Role.READ and not gates:
            self._bar(f"{_label(job)} shows what the lines above leave", job.strict)
        return tuple(dict.fromkeys(self.barrier + gates))

    def _by_name(self, job: Job) -> list[int]:
        name = main_program(job)
        main = programs.named(programs.MAIN_STEP, name)
        first = programs.named(programs.FIRST_STEP, name)
        if self.preparing and name != self.preparer:
            self.prepared = [self._gate(self.preparing, f"{printable(self.preparer)} is a first step", True)]
            self.preparing = []
        gates = list(self.prepared)
        if first:
            self.preparer = name
            self.preparing.append(self.index)
        elif programs.named(programs.FOLLOW_UP, name) and not (main and _trains_first(name)):
            if self.run:
                self.followed = self._gate(self.run, f"{printable(name)} follows up on the launches before it", True)
                self.run = []
            gates += [] if self.followed is None else [self.followed]
        else:
            self.run.append(self.index)
        return gates

    def _by_path(self, job: Job) -> list[int]:
        reads, writes = paths.access(job)
        gates = []
        for path in dict.fromkeys(reads) if self.writers.at else ():
            for written, writers in self.writers.find(path, job.cwd, writes):
                gates.append(self._reading(written, writers, job))
                self.readers[written.rstrip("/")].append(self.index)
        for path in writes:
            name = printable(paths.shown(path, job.cwd))
            if readers := [index for index in self.readers.pop(path, ()) if index != self.index]:
                gates.append(self._gate(readers, f"overwrites {name}, which is read first", False))
            if path in self.notes:
                gates.append(self._gate([self.notes[path]], f"writes to {name} next", False))
            if job.role is Role.LOG:
                last = self.notes.get(path, -1)
                earlier = _above(self.writers.at.get(path, []), last) or ([] if ": >" in str(job) else self.run[-1:])
                gates += [self._gate(earlier, f"adds to {name} after it", job.strict)] if earlier else []
                self.notes[path] = self.index
        self.writers.add(self.index, writes, job.cwd)
        return gates

    def _reading(self, path: str, writers: list[int], job: Job) -> int:
        count, gate, user = self.read.get(path, (0, 0, 0))
        if count != len(writers):
            members = sorted({user, *writers[count:]} if count > MOST_REPEATED else set(writers))
            gate = self._gate(members, f"reads {printable(paths.shown(path, job.cwd))}, which is written first", True)
        self.read[path] = (len(writers), gate, self.index)
        return gate


def main_program(job: Job) -> str:
    commands = job.commands
    launches = commands if len(commands) == 1 else [c for c in commands if programs.role_of(c) is Role.LAUNCH]
    return programs.program((launches or commands)[0].words) if commands else ""


def _trains_first(name: str) -> bool:
    """`train_and_eval.py` trains; `eval_pretrained.py` does not."""
    return programs.named(programs.MAIN_STEP, name[: programs.FOLLOW_UP.search(name.lower()).start()])  # type: ignore[union-attr]


def _above(indexes: list[int], least: int) -> list[int]:
    start = len(indexes)
    while start and indexes[start - 1] > least:
        start -= 1
    return indexes[start:]


def _label(job: Job) -> str:
    return f"`{shorten(printable(main_program(job).partition(' ')[0] or str(job)), 30)}` on line {job.place.line}"
