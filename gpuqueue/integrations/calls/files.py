"""The files through which a call goes to its job, and its outcome comes back.

`N.call` holds the call. The job renames it to `N.started`, and a cancel deletes it, so only one of the two can happen.
`N.outcome` holds a line of JSON that names the attempt, and then the pickled result or exception.
"""

import json
import os
import pickle
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from gpuqueue.errors import InputError
from gpuqueue.integrations.calls import pickling

FOLDER_PREFIX = ".gpuqueue-calls-"


def make_folder(parent: str) -> Path:
    """Make a folder that only this user can enter, and that git ignores."""
    try:
        folder = Path(tempfile.mkdtemp(prefix=FOLDER_PREFIX, dir=parent))
        (folder / ".gitignore").write_text("*\n")
    except OSError as error:
        raise InputError(
            f"cannot make a folder for the calls in {parent} ({error.strerror}).\n"
            "Set `folder` to a place that you can write to, and that every node sees."
        ) from None
    return folder


def write(path: Path, value: object) -> None:
    """Pickle something for a job to load."""
    try:
        with open(path, "xb") as file:
            pickling.dump_call(value, file)
    except (pickle.PicklingError, TypeError, AttributeError, RuntimeError) as error:
        raise InputError(
            f"the call cannot be sent to a job ({error}).\n"
            "Make that object inside the function, rather than passing it or using it as a global."
        ) from error


class Outcome(NamedTuple):
    """How a call ended, as its job wrote it."""

    traceback: str  # empty if the call returned
    value: Any  # the result or the exception; None for an exception that could not be pickled
    unreadable: BaseException | None = None  # why the value could not be unpickled here


@dataclass(frozen=True)
class CallFiles:
    """The files of one call, named by the path of its `N.call`."""

    call: Path

    @property
    def label(self) -> str:
        """Return the end of the path, which tells this call's job from any other, even one with the same id."""
        return f"{self.call.parent.name}/{self.call.name}"

    @property
    def _started(self) -> Path:
        return self.call.with_suffix(".started")

    @property
    def _outcome(self) -> Path:
        return self.call.with_suffix(".outcome")

    def has_started(self) -> bool:
        return self._started.exists()

    def withdraw(self) -> bool:
        """Make sure that the call never starts. Return False if it is too late for that."""
        try:
            self.call.unlink()
        except FileNotFoundError:
            return False
        return True

    def claim(self) -> Callable[[], Any] | None:
        """Mark the call as started, and return a function that loads it. Return None if it has been withdrawn."""
        with suppress(FileNotFoundError):  # an earlier attempt, or another rank, has renamed it
            self.call.rename(self._started)
        return (lambda: pickling.load_call(str(self._started))) if self.has_started() else None

    def write_outcome(self, attempt: int, traceback: str, value: object) -> None:
        draft = self.call.with_suffix(f".{attempt}.draft")
        try:
            with open(draft, "wb") as file:
                file.write(json.dumps([attempt, traceback]).encode() + b"\n")
                pickling.dump_outcome(value, file)
            os.replace(draft, self._outcome)
        finally:
            draft.unlink(missing_ok=True)

    def read_outcome(self, attempt: int) -> Outcome | None:
        """Return the outcome that this attempt wrote, or None if it wrote none."""
        with suppress(FileNotFoundError), open(self._outcome, "rb") as file:
            written_by, traceback = json.loads(file.readline())
            if written_by == attempt:
                try:
                    return Outcome(traceback, pickle.load(file))
                except Exception as error:
                    return Outcome(traceback, None, error)
        return None

    def remove(self) -> None:
        for path in (self.call, self._started, self._outcome):
            with suppress(OSError):
                path.unlink()
