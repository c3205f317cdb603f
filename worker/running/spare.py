"""Keeps one supervisor ready, so that no job waits for Python to start."""

import json
import os
import resource
import shutil
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from gpuqueue.errors import GpuqueueError

SUPERVISOR = Path(__file__).parent.with_name("supervisor.py")
HAND_OVER_S = 10
# What Python itself may need to start. The rest of the worker's environment, with the Redis password, stays out.
INTERPRETER_ENV = ("LD_LIBRARY_PATH", "LANG", "LC_ALL", "LC_CTYPE")


class Spare:
    def __init__(self) -> None:
        if not (bash := shutil.which("bash") or shutil.which("bash", path=os.defpath)):
            raise GpuqueueError("there is no bash on this machine, and jobs run under it.\nInstall bash.")
        self.bash = bash
        self._file_limits = resource.getrlimit(resource.RLIMIT_NOFILE)  # for jobs, since the worker raises its own
        self._spare: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        self._children: list[subprocess.Popen[bytes]] = []

    def ready(self) -> int:
        """Return the process id of the supervisor that the next job will get."""
        self._children = [child for child in self._children if child.poll() is None]
        if self._spare and self._spare[0].returncode is not None:
            self._spare[1].close()
            self._spare = None
        if not self._spare:
            ours, theirs = socket.socketpair()
            with theirs:
                child = subprocess.Popen(
                    [sys.executable, "-I", "-S", "-X", "utf8", SUPERVISOR],
                    stdin=theirs.fileno(),
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    cwd="/",
                    env={name: os.environ[name] for name in INTERPRETER_ENV if name in os.environ},
                    start_new_session=True,
                )
            with suppress(OSError):
                resource.prlimit(child.pid, resource.RLIMIT_NOFILE, self._file_limits)
            self._children.append(child)
            self._spare = (child, ours)
        return self._spare[0].pid

    def hand_over(self, order: Mapping[str, object], fds: Sequence[int]) -> None:
        assert self._spare, "ready() comes first"
        (_, line), self._spare = self._spare, None
        text = json.dumps({**order, "bash": self.bash}).encode()
        with line:
            line.settimeout(HAND_OVER_S)
            socket.send_fds(line, [text[:1]], fds)
            line.sendall(text[1:])

    def close(self) -> None:
        if self._spare:
            (child, line), self._spare = self._spare, None
            line.close()
            with suppress(subprocess.TimeoutExpired):
                child.wait(HAND_OVER_S)
