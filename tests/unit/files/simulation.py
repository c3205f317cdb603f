"""Runs small programs on a disk in memory: one after another as bash does, or side by side as the queue does."""

import zlib
from dataclasses import dataclass, field

from gpuqueue.files import conflicts, reruns, undoing
from gpuqueue.files.history import History, old_versions
from gpuqueue.files.records import ABSENT, Record, Stamp, Use
from gpuqueue.files.rules import leftovers
from gpuqueue.files.tracer import Tracer
from gpuqueue.files.traces import OPEN, Run, Undone, ended
from gpuqueue.files.undoing import Action

ROOT = "/project"
MAX_RERUNS = 12


class Disk:
    def __init__(self, files, keeps_old_bytes=True, tick_s=2):
        self.now, self.tick_s, self.keeps_old_bytes = 1000, tick_s, keeps_old_bytes
        self.files = {f"{ROOT}/{name}": (text, 1) for name, text in files.items()}

    def tick(self):
        self.now += self.tick_s
        return round(self.now * 1e9)

    def stamp(self, path):
        return Stamp(len(self.files[path][0]), self.files[path][1]) if path in self.files else ABSENT

    def text(self, path):
        return self.files[path][0] if path in self.files else None

    def put(self, path, text):
        self.files[path] = (text, self.tick())

    @property
    def texts(self):
        return {path.removeprefix(f"{ROOT}/"): text for path, (text, _) in self.files.items()}


class Process:
    """One attempt. A program is a list of a verb and a name, and all that it writes depends on all that it has seen."""

    def __init__(self, job, program, disk):
        self.job, self.disk, self.saw, self.records = job, disk, [], []
        self.started_at, self.ended_at = disk.tick() / 1e9, OPEN
        self.steps = (step for verb, *names in program for step in self._do(verb, *(f"{ROOT}/{n}" for n in names)))

    def step(self):
        if next(self.steps, "end") == "end":
            self.stop(is_done=True)

    def stop(self, is_done=False):
        self.was_stopped = not is_done
        for path in {record.path for record in self.records if record.path.startswith("/")}:
            self._note(Use.LEFT, path)
        self.ended_at = self.disk.tick() / 1e9

    def _note(self, use, path, stamp=None, content=b""):
        self.records.append(Record(use, self.disk.tick(), stamp or self.disk.stamp(path), path, content=content))
        return self.records[-1].time_ns

    def _change(self, use, path):
        if self.disk.keeps_old_bytes and self.disk.text(path):
            self._note(Use.KEPT, f"420 {path}", self.disk.stamp(path), self.disk.text(path).encode())
        return self._note(use, path)

    def _close(self, path, opened_ns, wrote_to, text=None):
        """With `text`, the library has seen the bytes being written. Otherwise it reads them back."""
        digest = 2 * zlib.crc32((text or self.disk.text(path) or "").encode()) + (1 if text else 2)
        self._note(Use.CLOSE, f"{opened_ns} {digest}", wrote_to)

    def _do(self, verb, path, other=None):
        disk, there = self.disk, path in self.disk.files
        if verb in ("read", "look"):
            self._note((Use.READ if verb == "read" else Use.LOOK) if there else Use.MISS, path)
            self.saw.append((path, disk.text(path) if verb == "read" else there))
        elif verb == "list":
            self._note(Use.LIST, path, Stamp(-2))
            self.saw.append((path, sorted(name for name in disk.files if name.startswith(f"{path}/"))))
        elif verb in ("write", "download"):
            text = "the same bytes" if verb == "download" else f"<{self.job}:{zlib.crc32(repr(self.saw).encode())}>"
            if verb == "download":
                self._note(Use.LOOK if there else Use.MISS, path)
                yield
            if verb == "write" or not there:
                opened_ns = self._change(Use.WRITE, path)
                disk.put(path, text[:4])
                yield
                if path in disk.files:
                    disk.put(path, text + disk.text(path)[len(text) :])
                self._close(
                    path,
                    opened_ns,
                    disk.stamp(path) if path in disk.files else Stamp(len(text), 1),
                    text if disk.keeps_old_bytes else None,
                )
        elif verb == "append":
            opened_ns = self._note(Use.APPEND, path)
            disk.put(path, (disk.text(path) or "") + f"row {self.job}\n")
            self._note(Use.CLOSE, f"{opened_ns} {len(f'row {self.job}') + 1}", disk.stamp(path))
        elif not there:
            self._note(Use.MISS, path)
        elif verb == "delete":
            self._change(Use.DELETE, path)
            del disk.files[path]
        elif verb == "rename" and other != path:
            self._change(Use.MOVE_FROM, path)
            self._note(Use.MOVE_TO, other) if not disk.keeps_old_bytes else self._move_to(other)
            self.saw.append((path, disk.text(path)))
            disk.files[other] = disk.files.pop(path)
        yield

    def _move_to(self, path):
        moving = self.records.pop()
        if self.disk.text(path):
            self._note(Use.KEPT, f"420 {path}", self.disk.stamp(path), self.disk.text(path).encode())
        self.records.append(moving._replace(time_ns=self.disk.tick()))
        self._note(Use.MOVE_TO, path)

    def run(self):
        tracer = Tracer([ROOT])
        tracer.add(self.records)
        uses = tracer.uses()
        return Run(
            self.job,
            ended(uses, self.ended_at, self.was_stopped) if self.ended_at < OPEN else uses,
            self.started_at,
            self.ended_at,
        )


def in_order(programs, files):
    """Return what each job sees under bash, and the files that are left."""
    disk, saw = Disk(files), {}
    for job, program in enumerate(programs, 1):
        process = Process(job, program, disk)
        while process.ended_at == OPEN:
            process.step()
        saw[job] = process.saw
    return saw, disk.texts


@dataclass
class Queue:
    """Starts every job at once, and then does with their traces what the workers do."""

    programs: list
    disk: Disk
    processes: dict = field(default_factory=dict)  # each job's latest attempt, unless it waits
    history: History = field(default_factory=History)
    reruns: int = 0
    is_ordered: bool = False
    obstacles: dict = field(default_factory=dict)
    conflicts: list = field(default_factory=list)

    def run(self, choose):
        """`choose` picks the job that takes the next step. Return whether all jobs have succeeded."""
        while not self.obstacles and (ready := self._ready()):
            job = choose(ready)
            if job not in self.processes:
                self.processes[job] = Process(job, self.programs[job - 1], self.disk)
            self.processes[job].step()
            if self.processes[job].ended_at < OPEN or choose([True, False]):  # a heartbeat may come, or not
                self._check(job)
        return not self.obstacles

    def _ready(self):
        open_jobs = [job for job in range(1, len(self.programs) + 1) if not self._has_ended(job)]
        return [job for job in open_jobs if job in self.processes or not self.is_ordered or job == open_jobs[0]]

    def _has_ended(self, job):
        return job in self.processes and self.processes[job].ended_at < OPEN

    def _send(self, job):
        self.history.replace(job, self.processes[job].run())

    def _check(self, job):
        self._send(job)
        found = conflicts.of_job(self.history, job)
        if not found and not self._ready():
            found = conflicts.in_final_files(self.history)
        if found:
            self.conflicts += found
            self._run_again({conflict.job for conflict in found})

    def _run_again(self, group):
        self.is_ordered, self.reruns = True, self.reruns + 1
        if self.reruns > MAX_RERUNS:
            self.obstacles = dict.fromkeys(group, "too many reruns")
            return
        while True:
            for job in group & self.processes.keys():
                if not self._has_ended(job):
                    self.processes[job].stop()
            for job in self.processes:
                self._send(job)
            more = {conflict.job for job in self.processes for conflict in conflicts.of_job(self.history, job)}
            if not (more := {*more, *reruns.companions(self.history, group)} - group):
                break
            group |= more
        runs = [self.processes[job].run() for job in sorted(group & self.processes.keys())]
        plan = undoing.plan(runs, [run for job, run in self.history.runs.items() if job not in group])
        self.obstacles = plan.obstacles | {
            one.job: one.obstacle for one in plan.changes if one.obstacle and not self._is_as_left(one)
        }
        self.obstacles |= leftovers.lost_inputs(self.history, group)
        if not self.obstacles:
            self._mark_undone(runs, {change.path for change in plan.changes if self._make(change)})

    def _is_as_left(self, change):
        return self.disk.stamp(change.path) == change.stamp

    def _make(self, change):
        if change.action is Action.MOVE_BACK:
            self.disk.files[change.old_path] = self.disk.files.pop(change.path)
            return True
        if not self._is_as_left(change):
            return change.action is Action.MOVE and change.path not in self.disk.files
        if change.action is Action.MOVE:
            self.disk.files.pop(change.path, None)
        else:
            text = (
                change.content.decode()
                if change.action is Action.RESTORE
                else self.disk.text(change.path)[: change.size]
            )
            self.disk.put(change.path, text)
        return True

    def _mark_undone(self, runs, done):
        now, marks = self.disk.tick() / 1e9, {}
        for run in runs:
            kept = [path for path, use in run.uses.items() if use.changed and path not in done]
            marks[run.id] = Undone(now, kept, reruns.spoiled(self.history, run, kept, {one.id for one in runs}))
        for run in runs:
            del self.processes[run.id]
            self.history.replace(run.id, None, old_versions(run, marks[run.id]))
