"""The signals that a runner delivers: the warning of `--signal`, and those of `scancel --signal`."""

import json
import math
import os
import re
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from gpuqueue.errors import GpuqueueError
from gpuqueue.integrations.slurm.allocation import Order
from gpuqueue.integrations.slurm.job_site import JobSite
from gpuqueue.remote.threads import start_thread

LISTEN_AFTER_S = 1  # a job that is over by then never pays for a connection to Redis
RECONNECT_S = 3
RECHECK_LIMIT_S = 30  # for a time limit that `update` has changed
POLL_S = 0.2
# Slurm checks time limits only about once a minute. For that long, a warning is held back until the program has a
# handler for it, since it would kill a program that is still loading.
STARTUP_S = 60


class Signals:
    """Works in threads of its own, so that a Redis that is away holds up neither the job nor its warning."""

    def __init__(self, order: Order, job_id: int, rank: int) -> None:
        self._order, self._job_id, self._rank = order, job_id, rank
        self._started_at = time.time()
        self.deadline = float(os.environ.get("GPUQUEUE_DEADLINE", math.inf))
        self.script: subprocess.Popen[bytes] | None = None

    def start(self, site: JobSite) -> None:
        self._site = site
        start_thread(self._listen)
        if self._order.signal:
            start_thread(self._follow_limit)
            start_thread(self._warn)

    def _pids(self, script: bool, tasks: bool) -> list[int]:
        of_script = [self.script.pid] if script and self.script and self.script.returncode is None else []
        return of_script + (self._site.task_pids() if tasks else [])

    def _warn(self) -> None:
        order, warned_of = self._order, None
        while True:
            limit_s, now = self.deadline - self._started_at, time.time()
            due_at = self.deadline - (order.signal_lead_s if order.signal_lead_s < limit_s + 1 else limit_s / 2)
            if now >= due_at and warned_of != self.deadline:
                pids = self._pids(order.signal_to_script, not order.signal_to_script)
                is_starting = now - self._started_at < min(STARTUP_S, limit_s - 1)
                if not is_starting or (pids and all(_handles(pid, order.signal) for pid in pids)):
                    _send(pids, order.signal)
                    warned_of = self.deadline
            time.sleep(POLL_S if now >= due_at - 2 and warned_of != self.deadline else 2)

    def _follow_limit(self) -> None:
        """Move the deadline when the job's time limit is changed."""
        time.sleep(LISTEN_AFTER_S)
        from gpuqueue.client import jobs
        from gpuqueue.integrations.slurm.connection import connect

        known_s = self._order.time_limit_s
        while True:
            with suppress(GpuqueueError):
                for job in jobs.read_stored(connect().connection, [self._job_id]):
                    if (limit_s := job.record.spec.time_limit_s) != known_s:
                        self.deadline, known_s = self._started_at + (limit_s or math.inf), limit_s
            time.sleep(RECHECK_LIMIT_S)

    def _listen(self) -> None:
        time.sleep(LISTEN_AFTER_S)
        from gpuqueue.client import actions, jobs
        from gpuqueue.integrations.slurm.connection import connect

        while True:
            with suppress(GpuqueueError, OSError):
                connection = connect().connection
                for job in jobs.read_stored(connection, [self._job_id]):
                    for text in actions.listen_as_rank(connection, job.record, self._rank):
                        with suppress(ValueError, TypeError, LookupError):
                            message = json.loads(text)
                            _send(self._pids(message["script"], message["tasks"]), message["signal"])
            time.sleep(RECONNECT_S)


def _send(pids: list[int], number: int) -> None:
    for pid in pids:
        with suppress(OSError):
            os.kill(pid, number)


def _handles(pid: int, number: int) -> bool:
    with suppress(OSError):
        mask = re.findall(rb"SigCgt:\s*(\w+)", Path(f"/proc/{pid}/status").read_bytes())[-1]
        return bool(int(mask, 16) >> (number - 1) & 1)
    return False
