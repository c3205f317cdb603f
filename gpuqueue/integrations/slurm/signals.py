"""Sends signals to a job's script and tasks on one node, and delivers those of `scancel --signal`."""

import json
import math
import os
import re
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from gpuqueue.errors import GpuqueueError
from gpuqueue.integrations.slurm.job_site import JobSite
from gpuqueue.remote.threads import start_thread

LISTEN_AFTER_S = 1  # a job that is over by then never pays for a connection to Redis
RECONNECT_S = 3


class Signals:
    """Listens in a thread of its own, so that a Redis that is away holds up neither the job nor its warning."""

    def __init__(self) -> None:
        self.script: subprocess.Popen[bytes] | None = None
        self._site: JobSite | None = None
        self._sent_at: dict[int, float] = {}  # by the signal's number

    def start(self, site: JobSite, job_id: int) -> None:
        self._site = site
        start_thread(self._listen, job_id, site.rank)

    def pids(self, script: bool, tasks: bool) -> list[int]:
        of_script = [self.script.pid] if script and self.script and self.script.returncode is None else []
        return of_script + (self._site.task_pids() if tasks and self._site else [])

    def send(self, pids: list[int], number: int) -> None:
        for pid in pids:
            self._sent_at[number] = time.monotonic()
            with suppress(OSError):
                os.kill(pid, number)

    def has_sent(self, number: int, within_s: float) -> bool:
        return time.monotonic() - self._sent_at.get(number, -math.inf) < within_s

    def _listen(self, job_id: int, rank: int) -> None:
        time.sleep(LISTEN_AFTER_S)
        from gpuqueue.client import actions, jobs
        from gpuqueue.integrations.slurm.connection import connect

        while True:
            with suppress(GpuqueueError, OSError):
                connection = connect().connection
                for job in jobs.read_stored(connection, [job_id]):
                    for text in actions.listen_as_rank(connection, job.record, rank):
                        with suppress(ValueError, TypeError, LookupError):
                            message = json.loads(text)
                            self.send(self.pids(message["script"], message["tasks"]), message["signal"])
            time.sleep(RECONNECT_S)


def has_handler(pid: int, number: int) -> bool:
    with suppress(OSError):
        mask = re.findall(rb"SigCgt:\s*(\w+)", Path(f"/proc/{pid}/status").read_bytes())[-1]
        return bool(int(mask, 16) >> (number - 1) & 1)
    return False
