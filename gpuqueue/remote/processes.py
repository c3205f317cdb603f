"""Starts the processes of a request's tasks on this node, and signals them together."""

import os
import signal
import subprocess
from collections.abc import Mapping
from functools import partial

from gpuqueue.remote.streams import Streams
from gpuqueue.remote.tasks import TaskRequest

CANCELLING_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGKILL)


class TaskProcesses:
    """One process for each task. A signal that should end them also ends those that start later."""

    def __init__(self, request: TaskRequest) -> None:
        self._request = request
        self._processes: list[subprocess.Popen[bytes]] = []
        self._cancelled_by: int | None = None

    @property
    def is_cancelled(self) -> bool:
        return self._cancelled_by is not None

    def start(self, task: int, env: Mapping[str, str], streams: Streams) -> subprocess.Popen[bytes]:
        takes_terminal = streams.is_new_terminal and task == 0
        process = subprocess.Popen(
            self._request.words,
            cwd=self._request.cwd,
            env=env,
            stdin=streams.input if task == 0 else subprocess.DEVNULL,
            stdout=streams.output,
            stderr=streams.error,
            preexec_fn=partial(os.login_tty, 0) if takes_terminal else None,
        )
        self._processes.append(process)
        if self._cancelled_by:  # the signal came while the process was starting
            process.send_signal(self._cancelled_by)
        return process

    def signal(self, number: int) -> None:
        if number in CANCELLING_SIGNALS:
            self._cancelled_by = number
        for process in list(self._processes):
            process.send_signal(number)
