"""A real supervisor, driven as a worker drives it, but with no worker and no Redis."""

import json
import os
import signal
import sys
from contextlib import ExitStack, closing, suppress

import psutil
import pytest

from gpuqueue.local import logfiles
from gpuqueue.worker.folder import open_fifo
from gpuqueue.worker.running.link import MESSAGES, STATUS, create_status
from gpuqueue.worker.running.spare import Spare
from gpuqueue.worker.supervision.status import HEADER_BYTES
from tests.lab import alive, signal_together, until

ORDER = {
    "key": "0123456789abcdef",
    "prelude": "",
    "umask": 0o077,
    "account": None,
    "configs": [],
    "error_files": [],
    "output": "",
    "append": False,
    "limit_s": None,
    "kill_after_s": 60,
    "warning_signal": "",
    "warning_s": 0,
    "patience_s": 60,
    "secrets": [],
    "segment_bytes": 2**20,
    "watch": None,
    "awaits_snapshots": False,
    "awaits_background": True,
}


class Supervised:
    """One job, which runs in `work`."""

    def __init__(self, folder, cleanup):
        self._folder, self._cleanup = folder, cleanup
        self.work, self.log_dir = folder / "work", folder / "log"
        self.work.mkdir()
        self.log_dir.mkdir()

    def start(self, command, **changes):
        env = {"PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])}
        order = ORDER | {"command": command, "cwd": str(self.work), "env": env} | changes
        self._messages = open_fifo(self._folder / MESSAGES)
        wake, log_dir = open_fifo(self._folder / "wake"), os.open(self.log_dir, os.O_RDONLY)
        fds = [create_status(self._folder), self._messages, wake, log_dir]
        for fd in fds:
            self._cleanup.callback(os.close, fd)
        spare = self._cleanup.enter_context(closing(Spare()))
        self._outer = psutil.Process(spare.ready())
        self._cleanup.callback(self._kill)
        spare.hand_over(order, fds)

    def stop(self, reason):
        os.write(self._messages, f"{reason}\n".encode())

    def wait_for_file(self, name):
        until((self.work / name).exists)

    def outcome(self):
        """Wait until the supervisor has ended, and return the fields of its status."""
        until(lambda: not alive(self._outer.pid))
        return json.loads((self._folder / STATUS).read_bytes()[:HEADER_BYTES])

    def log(self):
        text, offset = b"", 0
        while (piece := logfiles.read(self.log_dir, offset)).data:
            text, offset = text + piece.data, piece.next
        return text.decode()

    def _kill(self):
        with suppress(psutil.NoSuchProcess):
            tree = [self._outer, *self._outer.children(recursive=True)]
            signal_together([process.pid for process in tree], signal.SIGKILL)


@pytest.fixture
def job(tmp_path):
    with ExitStack() as cleanup:
        yield Supervised(tmp_path, cleanup)
