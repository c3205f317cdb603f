"""The files as the script would see them: some are yet to be written by jobs, and a dry run only pretends."""

import glob
import os
import re
from collections.abc import Iterable
from dataclasses import replace

from gpuqueue.planner import paths, roles
from gpuqueue.planner.commands import Command, Draft, Redirect, Role
from gpuqueue.planner.messages import MissingFileError, Notes
from gpuqueue.planner.quoting import quote, starts_with_code
from gpuqueue.planner.tasks import task_of
from gpuqueue.planner.tested import Timeline
from gpuqueue.shell.location import Location

LATER_ADVICE = "Let a job do it, as in bash -c '...', or submit the rest with --after once the file is there."
PARENTS_FLAG = re.compile(r"-[a-z]*p[a-z]*|--parents")
RESULTS = re.compile(r"(?<![a-z])(?:checkpoints?|ckpts?|out(?:puts?)?|runs|results?|logs|work_dirs?|exp|best)(?![a-z])")


def may_be_read(word: str, how: str) -> bool:
    return bool(word) and not word.startswith(("-", "/dev/")) and (how != "glob" or "*" in word)


class Disk:
    def __init__(self, shadow: str, notes: Notes) -> None:
        self.shadow = shadow  # stands in for the root, for folders and files that are not really there
        self.notes = notes
        self.jobs: list[Draft] = []
        self.indexed = 0
        self.trainings: list[int] = []  # the jobs that may save a model without being told where
        self.first_looks: dict[Location, int] = {}  # how many jobs there were when a line first looked
        self.looks: set[tuple[Location, str]] = set()
        self.writers = paths.Writers()
        self.named: dict[str, Draft] = {}  # by path, the last job that names it under a flag that is no output
        self._timeline = Timeline()

    def _catch_up(self) -> None:
        """Index the new jobs. Most scripts never look at a file, so this waits until one does."""
        for index, job in enumerate(self.jobs[self.indexed :], self.indexed):
            reads, writes = paths.access(job)
            self.writers.add(index, writes, job.cwd)
            self.named.update(dict.fromkeys(reads, job))
            self._timeline.add(job.frames)
            if job.role is Role.LAUNCH and not task_of(roles.launches_in(job)[0].words).kind:
                self.trainings.append(index)
        self.indexed = len(self.jobs)

    def timeline(self) -> Timeline:
        self._catch_up()
        return self._timeline

    def look(self, place: Location, path: str) -> tuple[int, bool]:
        """Note a line's look at a path. Return how many jobs came before its first look, and whether it has moved on.

        A line that asks about a new path in each round checks whether to skip that round, not the last one's result.
        """
        has_moved_on = place in self.first_looks and (place, path) not in self.looks
        self.looks.add((place, path))
        return self.first_looks.setdefault(place, len(self.jobs)), has_moved_on

    def writer(self, path: str, cwd: str, since: int | None = None) -> Draft | None:
        """Return the last job that is yet to write `path`. Launches from `since` on count only for that very path."""
        self._catch_up()
        for written, indexes in self.writers.find(path, cwd):
            if since is None or written == path or indexes[0] < since or self.jobs[indexes[-1]].role is not Role.LAUNCH:
                return self.jobs[indexes[-1]]
        return None

    def is_ahead(self, job: Draft) -> bool:
        """Return whether it reads what a job is yet to write."""
        return any(self.writer(path, job.cwd) for path in paths.access(job).reads)

    def _last_writers(self, path: str) -> list[Draft]:
        """Return the last job that is told to write the path, and that of each folder above it."""
        self._catch_up()
        at = self.writers.at
        return [self.jobs[at[part][-1]] for part in (path, *paths.parents(path)) if part in at]

    def is_moved(self, path: str) -> bool:
        """Return whether a file step that is yet to run changes it, or a folder above it."""
        return any(job.role is Role.FILES for job in self._last_writers(path))

    def must_make_later(self, job: Draft) -> bool:
        """Return whether a `mkdir` would fail now, or would show a job above a folder which that job is to make."""
        self._catch_up()
        makes_parents = all(any(map(PARENTS_FLAG.fullmatch, command.words)) for command in job.commands)
        made: set[str] = set()
        for path in paths.access(job).writes:
            folders = (path, *paths.parents(path))
            missing = [one for one in folders if not (one in made or os.path.lexists(one) or self.is_pretended(one))]
            if self.is_moved(path) or any(one in self.writers.at for one in missing):
                return True
            if len(missing) > 1 and not makes_parents:
                return True
            made.update(missing)
        return False

    def linker(self, path: str) -> Draft | None:
        """Return a job that is yet to make a link of the path, or of a folder above it."""
        writers = self._last_writers(path)
        return next((job for job in writers if any(command.words[:1] == ["ln"] for command in job.commands)), None)

    def check_read(self, place: Location, cwd: str, words: Iterable[str], how: str) -> None:
        """Refuse a look at submit that bash would have taken after a job.

        `how` is `read` for a file that must be there, `glob` for a pattern, `newest` for a listing by
        time, `text` for any word.
        """
        for word in words:
            if not may_be_read(word, how):
                continue
            path = paths.absolute(cwd, word)
            since, is_repeated = self.look(place, path)
            if not self.jobs:
                continue
            found = self.locate(path, cwd)
            if job := self.writer(path, cwd, since if is_repeated else None):
                where = f"line {job.place.line}" if job.place.source == place.source else str(job.place)
                cause = f"this reads {word} at submit, but the job of {where} is yet to write it."
                raise place.error(cause, LATER_ADVICE)
            if how == "newest" and self.trainings and (self.trainings[0] < since or not is_repeated):
                cause = "this looks for the newest file at submit, but the jobs above are yet to write theirs."
                raise place.error(cause, LATER_ADVICE)
            if self.trainings and self.trainings[0] < since and RESULTS.search(word):
                text = (
                    f"{word} is read at submit, before the jobs above have run. If they change it, use bash -c '...'."
                )
                self.notes.add("stale", place, text)
            if how == "text" or not since or os.path.lexists(found) or next(glob.iglob(path), None):
                continue
            cause = f"this reads {word} at submit, when it is not there and no job above has run."
            raise place.error(cause, LATER_ADVICE, MissingFileError)

    def is_pretended(self, folder: str) -> bool:
        return not os.path.isdir(folder) and os.path.isdir(self.shadow + folder)

    def locate(self, word: str, cwd: str) -> str:
        """Return the path at which bash can really find what the script calls `word`."""
        if not word or word.startswith("-") or not os.path.isdir(self.shadow):
            return word
        path = paths.absolute(cwd, word)
        if os.path.lexists(self.shadow + path) and not os.path.isdir(path):
            return self.shadow + path
        return path if self.is_pretended(cwd) and os.path.exists(path) else word

    def located(self, command: Command, cwd: str) -> Command:
        name, *rest = command.words or [""]
        words = command.words
        if roles.role_of(command) is Role.READ:
            words = [name, *(self.locate(word, cwd) for word in rest)]
        elif name in ("realpath", "readlink") and self.is_pretended(cwd):
            words = ["realpath", "-m", *(paths.absolute(cwd, word) for word in rest if not word.startswith("-"))]
        redirects = [r._replace(target=self.locate(r.target, cwd)) if r.file else r for r in command.redirects]
        return replace(command, words=words, redirects=redirects)

    def enter(self, folder: str, builtin: str = "cd") -> str:
        """Return code that changes to a folder, even to one that is not there yet."""
        if os.path.isdir(folder):
            return f"builtin {builtin} {quote(folder)}"
        os.makedirs(self.shadow + folder, exist_ok=True)
        return f"builtin {builtin} {quote(self.shadow + folder)} && PWD={quote(folder)}"

    def pretend(self, job: Draft, only_prints: bool) -> str:
        """Return a dry run's code for set-up. Simple steps act on the shadow folder, so later lines can read it."""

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
        if not only_prints or any(starts_with_code(text, ">(") for c in job.commands for text in c.texts()):
            return ""
        return "".join(str(moved(part) if isinstance(part, Command) else part) for part in job.parts)
