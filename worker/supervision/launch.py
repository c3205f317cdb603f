"""Starts a job's bash, as its user and in its directory."""

from __future__ import annotations

import os
import signal

from . import edits, processes, user_files

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MAX_ARGUMENT_BYTES = 100_000


def become_user(order: dict[str, Any]) -> None:
    """Take on the job's user and umask. This comes first, so that all that follows is opened as that user."""
    processes.mark(order["key"])
    if account := order["account"]:
        os.setgroups(account["groups"])
        os.setgid(account["gid"])
        os.setuid(account["uid"])
    os.umask(order["umask"])


class Preparation:
    """Prepares the job's paths before it starts. `path` says which one it has got to, should it hang."""

    def __init__(self, order: dict[str, Any], copy: user_files.OutputCopy | None) -> None:
        self.order, self.copy = order, copy
        self.path: str = order["cwd"]
        self.in_directory = False
        self.edited = ""  # says which files have changed, if the job would read them live

    def run(self) -> dict[str, object]:
        """Prepare the paths, and return fields for the status."""
        if watch := self.order["watch"]:
            edits.restore_folder(watch, self.path)
        os.chdir(self.path)
        self.in_directory = True
        if watch and watch["unseen"] and (edited := edits.edited_files(watch)):
            more = f" and {len(edited) - 1} more" * (len(edited) > 1)
            self.edited = f"{os.path.relpath(edited[0])}{more} changed after the submit, and {watch['unseen']}"
            return {}
        configs = ((edits.as_served(watch, self._at(path)), modified_ms) for path, modified_ms in self.order["configs"])
        changed = [user_files.has_changed(*config) for config in configs]
        stamps = [user_files.stamp(self._at(path)) for path, _ in self.order["error_files"]]
        if self.copy:
            self._at(self.copy.path)
            self.copy.open(self.order["append"])
        return {"config_changed": any(changed), "error_stamps": stamps}

    def _at(self, path: str) -> str:
        self.path = os.path.join(self.order["cwd"], path)
        return self.path


def spawn(order: dict[str, Any], output: int) -> int:
    """Start bash with no signal blocked or ignored, whatever the worker inherited, and return its process id."""
    prelude, command = os.fsencode(order["prelude"]), os.fsencode(order["command"])
    if len(command) > MAX_ARGUMENT_BYTES:
        prelude, command = prelude + b"\n" + command, b""
    actions: list[tuple[Any, ...]] = [
        (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
        (os.POSIX_SPAWN_DUP2, output, 1),
        (os.POSIX_SPAWN_DUP2, output, 2),
    ]
    if prelude:  # it may hold secrets, so it stays out of the process list
        script = os.memfd_create("prelude")
        os.write(script, b"exec 3<&-\n" + prelude)
        actions.append((os.POSIX_SPAWN_DUP2, script, 3))
        command = b"source /dev/fd/3\n" + command
    return os.posix_spawn(
        order["bash"],
        [b"bash", b"-o", b"pipefail", b"-c", command],
        order["env"],
        file_actions=actions,
        setpgroup=0,
        setsigdef=signal.valid_signals(),
        setsigmask=(),
    )
