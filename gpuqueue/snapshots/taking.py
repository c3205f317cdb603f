"""Takes the snapshots that some jobs need: one of each job's project, and one for each other that its command names."""

import os
import shlex
import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple, Self

from gpuqueue.local.watch_table import MAX_ROOTS, own_snapshots
from gpuqueue.model.environment import from_stored, to_stored
from gpuqueue.planner.plan import Step
from gpuqueue.security.seal import Key
from gpuqueue.snapshots import project
from gpuqueue.snapshots.named import Named, NameFinder
from gpuqueue.snapshots.packs import Packed
from gpuqueue.snapshots.project import Contents, Root


class Snapshot:
    """One project as it was read."""

    def __init__(self, root: Root, contents: Contents) -> None:
        self.root, self.contents = root, contents
        self.holds = cache(self._holds)
        self._paths = {file.path for file in contents.files}
        self._packed: dict[str, Packed] = {}

    def packed(self, user_key: Key) -> Packed:
        if user_key.digest not in self._packed:
            self._packed[user_key.digest] = Packed(self.contents.files, self.contents.live, user_key)
        return self._packed[user_key.digest]

    def _holds(self, path: str) -> bool:
        """Return whether a file is frozen, by its absolute path."""
        return to_stored(self.root.relative(os.path.realpath(path)) or "") in self._paths


class JobCode(NamedTuple):
    """The code that one job runs. Many jobs share one."""

    snapshots: tuple[Snapshot, ...]  # a root comes before those above it
    code: str | None  # the git commit and edits of its own project
    named: Named


class SnapshotTaker:
    """Reads each project once. A program that submits again and again keeps one, so that all its jobs run one code."""

    def __init__(self, past_limit: str = "", also_run: str = "") -> None:
        """With `past_limit`, which says why, it takes only the files that commands name and the code beside them."""
        self._past_limit, self._also_run = past_limit, also_run
        self._taken: dict[str, Snapshot] = {}  # by the root's real path
        self._root_of = cache(self._find_root)
        self._own = {os.path.realpath(from_stored(own.root)): own for own in own_snapshots()}
        self.notes: list[str] = []  # those of the last call of `take`

    @classmethod
    def of_this_program(cls) -> Self:
        """Return a taker for jobs that call this program's functions, and so import what lies beside its file."""
        path = getattr(sys.modules["__main__"], "__file__", None)
        return cls(also_run=f"python {shlex.quote(os.path.abspath(path))}\n" if path else "")

    def take(self, steps: Sequence[Step], env: Mapping[str, str]) -> list[JobCode | None]:
        """Return the code of each step, or None for one that is to run live code."""
        finder = NameFinder(env)
        needs = [(step.cwd, finder.of(step.command, self._also_run + step.prelude, step.cwd)) for step in steps]
        named: dict[str, set[str]] = defaultdict(set)
        job_folders: dict[str, set[str]] = defaultdict(set)
        roots_of: dict[tuple[str, Named], list[Root]] = {}
        for cwd, names in dict.fromkeys(need for need in needs if not need[1].is_notebook):
            own = self._root_of(cwd)
            job_folders[own.real].add(own.relative(os.path.realpath(cwd)) or "")
            roots = roots_of[cwd, names] = [own]
            for path in sorted(names.files | names.sourced):
                if root := self._root_for(path, roots, may_add=path in names.files):
                    named[root.real].add(root.relative(os.path.realpath(path)) or "")

        self.notes = []
        for root in dict.fromkeys(root for roots in roots_of.values() for root in roots):
            if root.real not in self._taken:
                self._taken[root.real] = Snapshot(root, self._read(root, named[root.real], job_folders[root.real]))
                self.notes += self._taken[root.real].contents.notes
        codes = {need: self._job_code(roots, need[1]) for need, roots in roots_of.items()}
        return [codes.get(need) for need in needs]

    def _find_root(self, folder: str) -> Root:
        for real, own in self._own.items():  # a job's own submits keep its snapshot, whichever folder they are made in
            if Root(own.root, real, False).relative(os.path.realpath(folder)) is not None:
                return Root(from_stored(own.root), real, False)
        return project.root_of(folder)

    def _root_for(self, path: str, roots: list[Root], may_add: bool) -> Root | None:
        """Return the root that a named file is frozen under, and add it to the job's roots if it is a new one."""
        real = os.path.realpath(path)
        if project.is_installed(real):
            return None
        if inside := [root for root in roots if root.relative(real)]:
            return max(inside, key=lambda root: len(root.real))
        if not may_add or len(roots) >= MAX_ROOTS - 1:  # the last is the job's folder
            return None
        folder = os.path.dirname(path)
        roots.append(
            self._root_of(folder if os.path.realpath(folder) == os.path.dirname(real) else os.path.dirname(real))
        )
        return roots[-1]

    def _read(self, root: Root, named: set[str], job_folders: set[str]) -> Contents:
        if root.real in self._own and not self._past_limit:
            return project.read_as_served(root, self._own[root.real], named)
        return project.read(root, named, job_folders, self._past_limit)

    def _job_code(self, roots: Sequence[Root], named: Named) -> JobCode:
        snapshots = [self._taken[root.real] for root in roots]
        deepest_first = sorted(snapshots, key=lambda snapshot: len(snapshot.root.real), reverse=True)
        return JobCode(tuple(deepest_first), snapshots[0].contents.code, named)
