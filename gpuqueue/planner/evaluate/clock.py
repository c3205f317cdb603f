"""Gives a script's `$(date)` a new time after each launch, so that names which are made from it differ as in bash."""

import hashlib
import math
import os
import re
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from gpuqueue import config
from gpuqueue.errors import GpuqueueError
from gpuqueue.planner.commands import Command

# The smallest unit that a format shows. Launches often share an hour or a day under bash too, and scripts count on it.
UNITS_S = {re.compile(r"%[-_0^#]?[sSTXcr+]"): 1, re.compile(r"%[-_0^#]?[MR]"): 60}
NAMED_FORMAT = re.compile(r"(?:-u?I|--(?:iso|rfc-3)[\w-]*=)([sm])[a-z]*")  # `date` takes -Is for -Iseconds
ZONE_FLAGS = ("-u", "--utc", "--universal")
NOTE = "`date` runs at submit. After each launch it gives a later second or minute, so names that use it differ."


def _unit_s(words: Sequence[str]) -> int:
    """Return the smallest unit of the current time that a command prints, or 0 if it is no such `date`."""
    formats = [word for word in words[1:] if word not in ZONE_FLAGS] or ["+%c"]
    if os.path.basename("".join(words[:1])) != "date" or len(formats) > 1 or "%N" in formats[0]:
        return 0
    if named := NAMED_FORMAT.fullmatch(formats[0]):
        return 1 if named[1] == "s" else 60
    text = formats[0] if formats[0].startswith("+") else ""
    return next((unit_s for pattern, unit_s in UNITS_S.items() if pattern.search(text)), 0)


class Clock:
    """A clock that may run ahead. How far it has got is kept for each folder, or the next submit would reuse names."""

    def __init__(self, folder: str) -> None:
        self._name = hashlib.sha256(os.fsencode(folder)).hexdigest()[:16]
        self._readings: dict[int, tuple[int, int]] = {}  # by unit: the last time, and the launches until then
        self.is_ahead = False

    def pinned(self, command: Command, launches: int) -> Command:
        """Return a `date` with the time that it is to print, and any other command as it is."""
        if not (unit_s := _unit_s(command.words)):
            return command
        now = int(time.time())
        last, launches_then = self._readings.get(unit_s) or (self._kept_time(unit_s), -1)
        at = max(now, last if launches == launches_then else last - last % unit_s + unit_s)
        self._readings[unit_s] = at, launches
        self.is_ahead |= at > now
        option = ["-d", f"@{at}"] if sys.platform == "linux" else ["-r", str(at)]
        return replace(command, words=[command.words[0], *option, *command.words[1:]])

    def keep(self) -> None:
        """Store the last times, and delete those of all folders that the real clock has passed."""
        for unit_s, (at, _) in self._readings.items():
            with suppress(OSError, GpuqueueError):
                config.write_private(path := self._file(unit_s), b"")
                os.utime(path, (at, at))
                for other in path.parent.iterdir():
                    if other.stat().st_mtime < time.time() - max(UNITS_S.values()):
                        other.unlink()

    def _kept_time(self, unit_s: int) -> int:
        with suppress(OSError, GpuqueueError):
            return math.floor(self._file(unit_s).stat().st_mtime)
        return 0

    def _file(self, unit_s: int) -> Path:
        return config.state_dir() / "clocks" / f"{self._name}-{unit_s}"
