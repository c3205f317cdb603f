"""Finds a build of the library that this node's programs can load."""

import logging
import os
import subprocess
from pathlib import Path

from gpuqueue.model.environment import WATCH_LIBRARY
from gpuqueue.worker.watch import build

log = logging.getLogger("gpuqueue.worker")

MOVE_STATE_FOLDER = "Set GPUQUEUE_STATE_DIR to another folder."


class Library:
    """The worker's own copy of the library. Jobs outlive an upgrade, and their users may not see the installed one."""

    def __init__(self, folder: Path, bash: str) -> None:
        self._copy, self._bash = folder / WATCH_LIBRARY, bash
        self._installed = build.HERE / build.built_name()
        self._data = b""  # empty if the installed file is used in place of a copy
        try:
            self.problem = self._choose()  # why no build can be used, and the next step
        except (OSError, build.BuildError) as error:
            self.problem = str(error)
        if self.problem:
            log.warning("jobs are not watched here, until this is mended and the worker restarted: %s", self.problem)

    def _choose(self) -> str:
        """Settle on a build that loads. If none does, return why."""
        folder = self._copy.parent
        if " " in str(folder) or ":" in str(folder):
            return f"LD_PRELOAD cannot name {folder}, which has a space or a colon. {MOVE_STATE_FOLDER}"
        if self._installed.exists():
            try:
                self._write_copy(self._installed.read_bytes())
            except OSError:  # the disk is full; the first job that starts here makes the copy
                self._copy.unlink(missing_ok=True)
                if self._loads(self._installed):
                    return ""
                raise
            if self._loads(self._copy):
                return ""
            if self._loads(self._installed):  # the state folder's disk allows no programs
                self._data = b""
                return ""
        # This is a checkout whose source has changed, or gpuqueue was installed on another kind of machine.
        build.build(self._copy)
        self._write_copy(self._copy.read_bytes())
        if self._loads(self._copy):
            return ""
        return f"programs cannot load {self._copy}. Is its disk mounted noexec? {MOVE_STATE_FOLDER}"

    def _write_copy(self, data: bytes) -> None:
        self._data, draft = data, self._copy.with_suffix(".draft")
        draft.write_bytes(data)
        draft.chmod(0o755)
        draft.replace(self._copy)

    def _loads(self, path: Path) -> bool:
        # By a relative path, since LD_PRELOAD cannot hold the space that an install's path may have.
        words, env = [self._bash, "--norc", "-c", 'echo "$(</proc/$$/maps)"'], {"LD_PRELOAD": f"./{path.name}"}
        done = subprocess.run(words, env=env, cwd=path.parent, capture_output=True)
        code = (line for line in done.stdout.splitlines() if b" r-xp " in line)  # a failed load leaves other parts
        return any(line.endswith(os.fsencode(path.name)) for line in code)

    def put_in(self, folder: Path) -> None:
        """Give an attempt's folder the library."""
        if not self._data:
            os.symlink(self._installed, folder / WATCH_LIBRARY)
            return
        if not self._copy.exists():
            self._write_copy(self._data)
        os.link(self._copy, folder / WATCH_LIBRARY)
