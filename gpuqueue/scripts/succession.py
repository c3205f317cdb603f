"""The order that programs show by their names, and by handing a path from one to the next."""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import lru_cache

from gpuqueue.scripts import paths, programs
from gpuqueue.scripts.jobs import Job

MakeGate = Callable[[Sequence[int], str, bool], int]


class ByName:
    """First steps hold up all that follows, and follow-ups wait for the launches just before them."""

    def __init__(self, gate: MakeGate) -> None:
        self.gate = gate
        self.prepared: list[int] = []
        self.preparing: list[int] = []  # a first step, or several that the script starts side by side
        self.preparer = ""
        self.run: list[int] = []  # launches in a row that are not follow-ups
        self.followed: list[int] = []
        self.row = Row(gate)

    def gates(self, job: Job, index: int) -> list[int]:
        words = programs.main_words(job)
        name = programs.program(words)
        if self.preparing and not (job.background and name == self.preparer):
            self.prepared = [self.gate(self.preparing, f"{self.preparer} is a first step", True)]
            self.preparing = []
        if programs.named(programs.FIRST_STEP, name):
            self.preparer = name
            self.preparing.append(index)
        elif kind := programs.follow_up_kind(words):
            if self.run:
                self.followed = [self.gate(self.run, f"{name} follows up on the launches before it", True)]
                self.run, self.row = [], Row(self.gate)
            return self.prepared + self.followed + self.row.gates(name, kind, index)
        else:
            self.run.append(index)
        return list(self.prepared)


class Row:
    """Follow-ups in a row. Those of one kind run side by side; another kind works on what they leave."""

    def __init__(self, gate: MakeGate) -> None:
        self.gate = gate
        self.kind = self.kind_before = ""
        self.all: dict[str, list[int]] = defaultdict(list)  # by kind
        self.latest: dict[str, list[int]] = {}  # the last unbroken stretch of each kind
        self.follows: dict[str, str] = {}  # program -> the kind that it first came after
        self.known: dict[str, list[int]] = {}  # program -> its gates in this stretch

    def gates(self, name: str, kind: str, index: int) -> list[int]:
        if kind != self.kind:
            self.kind_before, self.kind, self.latest[kind], self.known = self.kind, kind, [], {}
        if name not in self.known:
            if name in self.follows:  # the next round of a loop needs only its own round
                members = self.latest.get(self.follows[name], [])
            else:
                members = sorted(n for other, indexes in self.all.items() if other != kind for n in indexes)
                self.follows[name] = self.kind_before
            reason = f"{name} works on what the follow-ups before it leave"
            self.known[name] = [self.gate(members, reason, True)] if members else []
        self.all[kind].append(index)
        self.latest[kind].append(index)
        return self.known[name]


class ByHandover:
    """Recipes give their outputs without a flag. A path with no file in it yet is made by whoever names it first."""

    def __init__(self, gate: MakeGate) -> None:
        self.gate = gate
        self.holders: dict[str, tuple[str, list[int], list[int]]] = {}  # path -> program, its jobs, their gates
        self.is_empty = lru_cache(maxsize=None)(_is_empty)

    def gates(self, job: Job, index: int) -> list[int]:
        words = programs.main_words(job)
        bare = [paths.absolute(job.cwd, word) for word in paths.bare_paths(words)]
        if not bare and not self.holders:
            return []
        name, gates = programs.program(words), []
        for path in dict.fromkeys(p for read in paths.access(job).reads for p in (read, *paths.parents(read))):
            if path in self.holders:
                program, jobs, before = self.holders[path]
                if program != name:
                    reason = f"uses {paths.shown(path, job.cwd)}, which {program} may make"
                    jobs, before = [], [self.gate(jobs, reason, True)]
                    self.holders[path] = (name, jobs, before)
                jobs.append(index)
                gates += before
        for path in bare:
            if path not in self.holders and self.is_empty(path):
                self.holders[path] = (name, [index], [])
        return gates


def _is_empty(path: str) -> bool:
    return not os.path.isfile(path) and not any(files for _, _, files in os.walk(path))
