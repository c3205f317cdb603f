"""Takes the snapshots of one submit."""

import filecmp
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache

from gpuqueue.errors import InputError
from gpuqueue.memory.fingerprint import read_stamp
from gpuqueue.model.environment import from_stored, to_stored
from gpuqueue.model.jobs import Spec
from gpuqueue.model.text import printable
from gpuqueue.planner import paths
from gpuqueue.planner.plan import Step
from gpuqueue.shell.flags import flag_values, is_output
from gpuqueue.snapshots import commands, contents, folders
from gpuqueue.snapshots.contents import CONFIG_WORD, Checkout, Contents, NamedFiles
from gpuqueue.snapshots.python_hook import CHECKOUT, CODE_SUFFIXES, CONFIG_SUFFIXES, TREE, Copies

SHELL_SUFFIXES = (".sh", ".bash")
MAX_NAMED = 3  # the most files that a note names


class StoredSnapshot:
    """A snapshot on disk."""

    def __init__(self, folder: str) -> None:
        if not (manifest := folders.read_manifest(folder)):
            raise InputError(
                f"the snapshot {printable(folder)} has been deleted, or cannot be seen from here.\n"
                "Submit the command itself with --snapshot, to take a new one."
            )
        self.folder, self.tree, self.code = folder, f"{folder}/{TREE}", manifest.code
        self.copies = Copies(f"{folder}/{CHECKOUT}", self.tree)
        self._stamp = cache(self._stamp_for_copy)

    def apply_to(self, step: Step, spec: Spec) -> tuple[Step, Spec]:
        """Return a job as it runs on this snapshot."""
        step = commands.on_snapshot(step, self.folder, self.copies)
        configs = tuple(filter(None, map(self._stamp, spec.configs)))
        command, tree = to_stored(step.command), to_stored(self.tree)
        return step, replace(spec, command=command, snapshot_dir=tree, code=self.code, configs=configs)

    def _stamp_for_copy(self, stamp: str) -> str | None:
        """Return the stamp to check a config file by, or None if its copy matches what the kind was made from."""
        path = from_stored(read_stamp(stamp)[0])
        if not (copy := self.copies.of(path)):
            return stamp
        with suppress(OSError):
            if filecmp.cmp(path, copy, shallow=False):
                return None
        return f"0 {to_stored(path)}"  # it counts as changed, so the job teaches its kind nothing


@dataclass
class _Paths:
    """The absolute paths that a batch's commands name."""

    written: set[str] = field(default_factory=set)
    configs: set[str] = field(default_factory=set)
    read: set[str] = field(default_factory=set)  # code and config files

    def add(self, text: str, cwd: str, script: str = "") -> None:
        commands.refuse_escapes(text, script)
        for command, _ in commands.simple_commands(text, cwd):
            self.written.update(path for path in commands.written_by(command) if path not in (cwd, *paths.parents(cwd)))
            for flag, value in flag_values(command.words):
                if value.endswith(CODE_SUFFIXES + CONFIG_SUFFIXES) and not is_output(flag):
                    self._add_file(paths.absolute(command.cwd, value), flag, command.cwd)

    def _add_file(self, path: str, flag: str, cwd: str) -> None:
        if CONFIG_WORD.search(flag):
            self.configs.add(path)
        if path not in self.read and os.path.isfile(path):
            self.read.add(path)
            if path.endswith(SHELL_SUFFIXES):
                with suppress(OSError), open(path, errors="replace") as script:
                    self.add(script.read(), cwd, paths.shown(path, cwd))


class PlanSnapshots:
    """Reads the checkouts that a plan's jobs run in. Nothing is written until `store`.

    A job that has a snapshot keeps it: a copy of an earlier job does, and so does one that such a job submits.
    """

    def __init__(self, steps: Sequence[Step], wanted: Sequence[bool], env: Mapping[str, str]) -> None:
        find, stored = cache(contents.find_checkout), cache(StoredSnapshot)
        self._sources: list[StoredSnapshot | Checkout | None] = []
        for step, is_wanted in zip(steps, wanted, strict=True):
            tree = step.env.get(commands.VARIABLE, env.get(commands.VARIABLE))
            self._sources.append(stored(os.path.dirname(tree)) if tree else find(step.cwd) if is_wanted else None)
        named, checkouts = _Paths(), {source for source in self._sources if isinstance(source, Checkout)}
        texts: dict[bool, dict[tuple[str, str], None]] = defaultdict(dict)
        for step, source in zip(steps, self._sources, strict=True) if checkouts else ():
            texts[source is not None] |= {(step.prelude, step.cwd): None, (step.command, step.cwd): None}
        for text, cwd in texts[True]:
            named.add(text, cwd)
        for text, cwd in texts[False]:
            named.written.update(*(commands.written_by(found) for found, _ in commands.simple_commands(text, cwd)))
        self._contents: dict[Checkout, Contents] = {}
        self.notes = [
            f"this keeps an earlier job's snapshot, {printable(source.tree)}, and does not run the live code"
            for source in set(self._sources)
            if isinstance(source, StoredSnapshot)
        ]
        for checkout in checkouts:
            written, configs, read = (_inside(checkout, found) for found in (named.written, named.configs, named.read))
            self._contents[checkout] = copied = contents.read(checkout, NamedFiles(written, configs))
            if live := sorted(read - copied.files.keys()):
                names = ", ".join(map(printable, live[:MAX_NAMED])) + (" and more" if live[MAX_NAMED:] else "")
                self.notes.append(
                    f"not in the snapshot, and so read when a job starts: {names}. "
                    "A file is left out if git ignores it, a job writes it, or it looks like data"
                )

    def code(self, index: int) -> str | None:
        source = self._sources[index]
        return self._contents[source].code if isinstance(source, Checkout) else source.code if source else None

    def store(
        self, user: str, queue: str, leases_in_use: Callable[[], Set[str]]
    ) -> tuple[list[StoredSnapshot | None], list[str]]:
        """Return each job's snapshot, and the leases that their batch is to hold."""
        stored: dict[StoredSnapshot | Checkout | None, StoredSnapshot | None] = {None: None}
        leases = []
        try:
            for source in set(self._sources):
                if isinstance(source, Checkout):
                    folder, lease = folders.store(self._contents[source], user, queue)
                    stored[source] = StoredSnapshot(folder)
                    leases.append(lease)
                    folders.release_forgotten(os.path.dirname(folder), queue, leases_in_use)
                elif source:
                    stored[source] = source
                    leases.append(folders.lease(source.folder, queue))
        except OSError as error:
            raise InputError(
                f"cannot store the snapshot: {printable(str(error))}. Nothing was queued.\n"
                "It needs room and the right to write in the checkout's .git folder."
            ) from None
        return [stored[source] for source in self._sources], leases


def _inside(checkout: Checkout, found: Iterable[str]) -> set[str]:
    """Return those of the paths that are in the checkout, as paths from its root."""
    root = os.path.realpath(checkout.root) + "/"
    return {path.removeprefix(root) for path in map(os.path.realpath, found) if path.startswith(root)}
