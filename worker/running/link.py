"""The worker's end of the two files that it shares with a supervisor: the status, and a pipe for messages.

Both are held open, so they go on working if their folder is deleted.
"""

import errno
import fcntl
import glob
import json
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import psutil

from gpuqueue.attempts.events import Event, Exited, Hindrance, LaunchFailed, NotBegun, Supervised, SupervisorGone
from gpuqueue.attempts.live import LiveAttempt
from gpuqueue.model.stops import StopReason
from gpuqueue.worker.folder import open_fifo
from gpuqueue.worker.running import orphans
from gpuqueue.worker.supervision.status import HEADER_BYTES, TAIL_BYTES

STATUS, MESSAGES = "status", "stop"
LEFT_BEHIND = "it left processes behind, which were ended"
FAILED_BACKGROUND = "{} failed in the background"
STALLED_BACKGROUND = "it left {} idle in the background, which may have had work to do: `wait` for that, or `kill` it"
LEFT_CONTAINER = "it left an idle container running"
TAKE_NEW_CODE = "undo that, or take it with `gpuqueue update --new-code`"


def create_status(folder: Path) -> int:
    """Return a new status file, locked. The lock lasts through the supervisor's copy once this one is closed."""
    fd = os.open(folder / STATUS, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX)
        os.pwrite(fd, b" " * (HEADER_BYTES + TAIL_BYTES), 0)
    except OSError:
        os.close(fd)
        raise
    return fd


class SupervisorLink:
    def __init__(self, status: int | None = None, messages: int | None = None, is_new: bool = False) -> None:
        """Wrap a supervisor's open files. Without any, the link stands for a supervisor of which there is no trace."""
        self._status, self.messages = status, messages
        self._is_new = is_new  # this worker launched it
        self._watched = is_new

    @classmethod
    def create(cls, folder: Path) -> Self:
        return cls(os.open(folder / STATUS, os.O_RDONLY), open_fifo(folder / MESSAGES), is_new=True)

    @classmethod
    def find(cls, folder: Path) -> Self:
        """Return the link to a supervisor that an earlier worker launched."""
        return cls(reopen(folder / STATUS, os.O_RDONLY), reopen(folder / MESSAGES, os.O_RDWR | os.O_NONBLOCK))

    @property
    def exists(self) -> bool:
        return self._status is not None

    @property
    def has_outcome(self) -> bool:
        return "seconds" in _parse(self._read(HEADER_BYTES, 0))

    @property
    def alive(self) -> bool:
        if self._status is not None:
            try:
                fcntl.flock(self._status, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
            fcntl.flock(self._status, fcntl.LOCK_UN)
        return False

    def open_status(self) -> int:
        return os.open(f"/proc/self/fd/{self._status}", os.O_RDONLY)

    def events(self, attempt: LiveAttempt) -> list[Event]:
        """Return what the status says now."""
        alive, header = self.alive, self._read(HEADER_BYTES, 0)  # in this order, so that no last word is missed
        fields, watched, self._watched = _parse(header), self._watched, True
        changed, waits_for = fields.get("config_changed", False), fields.get("waits_for", "")
        seen: list[Event] = [Supervised(changed, waits_for, "warned_at" in fields, fields.get("pid"))]
        if "seconds" not in fields:
            if alive:
                return seen if fields else []
            seconds, left = max(0, self._touched_at() - attempt.claim.since), bool(self.orphans(attempt))
            # A supervisor writes its status before it launches. Only a power cut can take that back.
            if header.isspace() and not left and self._touched_at() > psutil.boot_time():
                hindrance = Hindrance.NODE if self._is_new else Hindrance.NONE
                return [NotBegun(hindrance, "a supervisor ended before it began")]
            if left or "exit_code" not in fields:
                return [SupervisorGone(seconds, _stop_reason(fields), left)]
            fields["seconds"] = seconds
        return [*seen, self._outcome(fields, watched)]

    def _outcome(self, fields: dict[str, Any], watched: bool) -> Event:
        if fields.get("stopped") == "launch":
            return LaunchFailed(fields.get("detail", ""))
        if fields.get("stopped") == "unprepared":
            return NotBegun(Hindrance.NODE if fields.get("detail") else Hindrance.NONE, fields.get("detail", ""))
        if fields.get("stopped") == "awaited":
            return NotBegun(Hindrance.AWAITED, fields.get("detail", ""), tuple(fields["awaited"]))
        if fields.get("stopped") == "edited":
            return NotBegun(Hindrance.EDITED, f"{fields.get('detail')}; {TAKE_NEW_CODE}")
        if fields.get("stopped") == "unseen":
            path = fields.get("waits_for", "")
            return NotBegun(Hindrance.NO_ANSWER if path else Hindrance.DIRECTORY, path)
        warnings = [LEFT_BEHIND] if fields.get("left_behind") else []
        if name := fields.get("failed_background"):
            warnings.insert(0, FAILED_BACKGROUND.format(name))
        if name := fields.get("stalled_background"):
            warnings = [STALLED_BACKGROUND.format(name)]
        if fields.get("left_container"):
            warnings.append(LEFT_CONTAINER)
        if error := fields.get("output_error"):
            warnings.append(f"its output could not be written to {fields.get('output')} ({error})")
        tail = self._read(fields.get("tail_bytes", 0), HEADER_BYTES)
        return Exited(
            fields["seconds"],
            fields.get("exit_code"),
            _stop_reason(fields),
            tail,
            "; ".join(warnings),
            watched,
            supervisor_got_term=fields.get("got_term", False),
            kernel_killed=fields.get("kernel_killed", False),
        )

    def orphans(self, attempt: LiveAttempt) -> list[psutil.Process]:
        # With no status, there is no telling since when the session's number has been free.
        return orphans.find(attempt.claim, self._touched_at() if self.exists else attempt.claim.since)

    def stop(self, reason: StopReason) -> None:
        self._send(reason)

    @property
    def takes_messages(self) -> bool:
        """Return whether it can be sent more than a stop. One whose status has no version takes any message for one."""
        return self._is_new or "version" in _parse(self._read(HEADER_BYTES, 0))

    def ask(self, **message: object) -> None:
        """Send a message other than a stop, if the supervisor takes those."""
        if self.takes_messages:
            self._send(json.dumps(message))

    def close(self) -> None:
        for fd in (self._status, self.messages):
            if fd is not None:
                os.close(fd)
        self._status = self.messages = None

    def _send(self, line: str) -> None:
        if self.messages is not None:
            with suppress(OSError):
                os.write(self.messages, f"{line}\n".encode())

    def _read(self, count: int, offset: int) -> bytes:
        return b"" if self._status is None else os.pread(self._status, count, offset)

    def _touched_at(self) -> float:
        """Return when the supervisor last wrote its status. With none, the job may have worked until now."""
        return time.time() if self._status is None else os.fstat(self._status).st_mtime


def _parse(header: bytes) -> dict[str, Any]:
    with suppress(ValueError, TypeError):
        return dict(json.loads(header))
    return {}


def _stop_reason(fields: dict[str, Any]) -> StopReason | None:
    """Return why the status says that the job was stopped, if it was. An unknown reason counts as a shutdown."""
    if "stopped" not in fields:
        return None
    return next((reason for reason in StopReason if reason == fields["stopped"]), StopReason.SHUTDOWN)


def reopen(path: Path, flags: int) -> int | None:
    """Open the file or, if it has been deleted or moved, the copy that a supervisor still has open."""
    try:
        return os.open(path, flags)
    except OSError as error:
        if error.errno in (errno.EMFILE, errno.ENFILE):
            raise  # or a healthy job would be taken for lost
    for held in glob.iglob("/proc/[0-9]*/fd/*"):
        with suppress(OSError):
            if os.readlink(held).removesuffix(" (deleted)").endswith(f"/{path.parent.name}/{path.name}"):
                return os.open(held, flags)
    return None
