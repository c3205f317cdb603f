"""The files as the script would see them: some are yet to be written by jobs, and a dry run only pretends."""

import glob
import os
from collections.abc import Iterable
from dataclasses import replace

from gpuqueue.scripts import paths, programs
from gpuqueue.scripts.jobs import Command, FileFault, Job, Notes, Place, Redirect, Role, quote, unmarked

LATER_CURE = "Let a job do it, as in bash -c '...', or submit the rest with --after once the file is there."


class Disk:
    def __init__(self, shadow: str, notes: Notes) -> None:
        self.shadow = shadow  # stands in for the root, for folders and files that are not really there
        self.notes = notes
        self.jobs: list[Job] = []
        self.indexed = 0
        self.first_looks: dict[Place, int] = {}  # how many jobs there were when a line first looked
        self.looks: set[tuple[Place, str]] = set()
        self.writers = paths.Writers()

    def writer(self, path: str, cwd: str, since: int | None = None) -> Job | None:
        """The latest job that is yet to write `path`. Launches from `since` on count only if they name it exactly."""
        for index in range(self.indexed, len(self.jobs)):
            self.writers.add(index, paths.access(self.jobs[index]).writes, self.jobs[index].cwd)
        self.indexed = len(self.jobs)
        for written, indexes in self.writers.find(path, cwd):
            if since is None or written == path or indexes[0] < since or self.jobs[indexes[-1]].role is not Role.LAUNCH:
                return self.jobs[indexes[-1]]
        return None

    def is_ahead(self, job: Job) -> bool:
        """Whether it reads what a job is yet to write."""
        return any(self.writer(path, job.cwd) for path in paths.access(job).reads)

    def is_moved(self, path: str, cwd: str) -> bool:
        """Whether a file step that is yet to run changes it, or a folder above it."""
        self.writer(path, cwd)
        at = self.writers.at
        return any(self.jobs[at[p][-1]].role is Role.FILES for p in (path, *paths.parents(path)) if p in at)

    def check_read(self, place: Place, cwd: str, words: Iterable[str], how: str) -> None:
        """Refuses a look at submit that bash would have taken after a job.

        `how` is a test's flag, or `read` for a file that must be there, `glob` for a pattern, `text` for any word.
        """
        for word in words:
            if word.startswith(("-", "/dev/")) or not word or (how == "glob" and "*" not in word):
                continue
            path = paths.absolute(cwd, word)
            # A line that asks about a new path each round checks what the round may skip, not the last one's result.
            is_repeated = place in self.first_looks and (place, path) not in self.looks
            since = self.first_looks.setdefault(place, len(self.jobs))
            self.looks.add((place, path))
            if not self.jobs:
                continue
            found = self.locate(path, cwd)
            if how in ("-d", "-e") and os.path.isdir(found) and not self.is_moved(path, cwd):
                continue
            if job := self.writer(path, cwd, since if is_repeated else None):
                where = f"line {job.place.line}" if job.place.source == place.source else str(job.place)
                cause = f"this reads {unmarked(word)} at submit, but the job of {where} is yet to write it."
                raise place.refusal(cause, LATER_CURE)
            if how == "text" or not since or os.path.lexists(found) or next(glob.iglob(path), None):
                continue
            if how in ("glob", "read"):
                cause = f"this reads {unmarked(word)} at submit, when it is not there and no job above has run."
                raise place.refusal(cause, LATER_CURE, FileFault)
            text = f"{unmarked(word)} was not there at submit. If a job above writes it, test it inside bash -c '...'."
            self.notes.add("missing", place, text)

    def is_pretended(self, folder: str) -> bool:
        return not os.path.isdir(folder) and os.path.isdir(self.shadow + folder)

    def locate(self, word: str, cwd: str) -> str:
        """Where bash can really find what the script calls `word`."""
        if not word or word.startswith("-") or not os.path.isdir(self.shadow):
            return word
        path = paths.absolute(cwd, word)
        if os.path.lexists(self.shadow + path) and not os.path.isdir(path):
            return self.shadow + path
        return path if self.is_pretended(cwd) and os.path.exists(path) else word

    def located(self, command: Command, cwd: str) -> Command:
        name, *rest = command.words or [""]
        words = command.words
        if programs.role_of(command) is Role.READ:
            words = [name, *(self.locate(word, cwd) for word in rest)]
        elif name in ("realpath", "readlink") and self.is_pretended(cwd):
            words = ["realpath", "-m", *(paths.absolute(cwd, word) for word in rest if not word.startswith("-"))]
        redirects = [r._replace(target=self.locate(r.target, cwd)) if r.file else r for r in command.redirects]
        return replace(command, words=words, redirects=redirects)

    def enter(self, folder: str) -> str:
        """Code that changes to a folder, even to one that is not there yet."""
        if os.path.isdir(folder):
            return f"builtin cd {quote(folder)}"
        os.makedirs(self.shadow + unmarked(folder), exist_ok=True)
        return f"builtin cd {quote(self.shadow + unmarked(folder))} && PWD={quote(folder)}"

    def pretend(self, job: Job, only_prints: bool) -> str:
        """A dry run's code for set-up: the same in the shadow where that is simple, so that later lines can read it."""

        def shadowed(word: str) -> str:
            path = self.shadow + paths.absolute(job.cwd, word)
            try:
                os.makedirs(os.path.dirname(path), exist_ok=True)
            except OSError:
                return os.devnull
            return path

        def moved(command: Command) -> Command:
            files, found = paths.outputs(command), self.located(command, job.cwd)
            if command.words and command.words[0] == "tee":
                found.words = [shadowed(word) if word in files else word for word in command.words]
            found.redirects = [
                Redirect(old.operator, shadowed(old.target)) if old.file in files else new
                for old, new in zip(command.redirects, found.redirects, strict=True)
            ]
            return found

        name, *rest = job.commands[0].words or [""]
        if name in ("mkdir", "touch") and len(job.commands) == 1:
            files = [shadowed(word) for word in rest if not word.startswith("-")]
            return str(Command([name, *["-p"] * (name == "mkdir"), *files]))
        if name == "mktemp":
            return str(Command([name, "-u", *rest]))
        if not only_prints or "\ud800>(" in "".join(text for command in job.commands for text in command.texts()):
            return ""
        return "".join(str(moved(part) if isinstance(part, Command) else part) for part in job.parts)
