"""Finds a build of the library that this node's programs can load."""

import logging
import os
import subprocess
from contextlib import suppress
from pathlib import Path

from gpuqueue.model.environment import WATCH_LIBRARY
from gpuqueue.worker.watch import build

log = logging.getLogger("gpuqueue.worker")


class Library:
    """The worker's own copy of the library. Jobs outlive an upgrade, and their users may not see the installed one."""

    def __init__(self, folder: Path, bash: str) -> None:
        self._copy, self._bash = folder / WATCH_LIBRARY, bash
        self._installed = build.HERE / build.built_name()
        self._data = b""  # empty if the copy cannot be used
        self.problem = ""  # why no build can be used
        try:
            self._choose()
        except (OSError, build.BuildError) as error:
            self.problem = str(error).strip().rpartition("\n")[2]
            log.warning(
                "jobs are not watched here: %s. Install a C compiler, and start the worker again.", self.problem
            )

    def _choose(self) -> None:
        with suppress(FileNotFoundError):
            self._write_copy(self._installed.read_bytes())
            if self._loads(self._copy):
                return
            self._data = b""
            if self._loads(self._installed):  # the state folder's disk allows no programs
                return
        # This is a checkout whose source has changed, or gpuqueue was installed on another kind of machine.
        build.build(self._copy)
        self._write_copy(self._copy.read_bytes())
        if not self._loads(self._copy):
            raise build.BuildError(f"programs cannot load {self._copy}")

    def _write_copy(self, data: bytes) -> None:
        draft = self._copy.with_suffix(".draft")
        draft.write_bytes(data)
        draft.chmod(0o755)
        draft.replace(self._copy)
        self._data = data

    def _loads(self, path: Path) -> bool:
        done = subprocess.run([self._bash, "-c", ":"], env={"LD_PRELOAD": str(path)}, capture_output=True)
        return not done.returncode and not done.stderr

    def put_in(self, folder: Path) -> None:
        """Give an attempt's folder the library."""
        if not self._data:
            os.symlink(self._installed, folder / WATCH_LIBRARY)
            return
        if not self._copy.exists():
            self._write_copy(self._data)
        os.link(self._copy, folder / WATCH_LIBRARY)
