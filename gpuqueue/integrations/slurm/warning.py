"""Sends the signal of `--signal`: before the job's time limit, and when the queue is about to stop the job.

Ahead of a time limit the runner keeps the time itself, since a job that the queue has warned can no longer succeed.
Of any other stop only the job's supervisor knows. It tells the runner with the signal RELAYED, and holds back its TERM
for as long as `--signal` asks.
"""

import math
import os
import signal
import time
from contextlib import suppress

from gpuqueue.errors import GpuqueueError
from gpuqueue.integrations.slurm.allocation import Order
from gpuqueue.integrations.slurm.signals import Signals, has_handler
from gpuqueue.model.signals import RELAYED
from gpuqueue.remote.threads import start_thread

FIRST_CHECK_S, RECHECK_LIMIT_S = 1, 30  # for a time limit that `update` has changed
# Slurm checks time limits only about once a minute. For that long, a warning is held back until the program has a
# handler for it, since it would kill a program that is still loading.
STARTUP_S = 60


class JobWarning:
    """The warnings of one node's part of a job. `carry_on` is called again and again."""

    def __init__(self, order: Order, signals: Signals) -> None:
        self._order, self._signals = order, signals
        self.deadline = float(os.environ.get("GPUQUEUE_DEADLINE", math.inf))
        self._started_at = time.time()
        self._limit_s = order.time_limit_s or self.deadline - self._started_at
        self._warned_of: float | None = None  # the deadline that the job has been told of
        self.is_stop_coming = False
        self.is_heeded: bool | None = None  # whether anything has a handler for the warning of that stop

    def start(self, job_id: int) -> None:
        """Listen for the supervisor's word of a stop, and have the deadline move when the time limit is changed."""
        signal.signal(signal.Signals[f"SIG{RELAYED}"], self._on_stop)
        start_thread(self._follow_limit, job_id)

    def carry_on(self) -> None:
        """Send the warning if it is due."""
        now, lead_s, limit_s = time.time(), self._order.signal_lead_s, self._limit_s
        due_at = self.deadline - (lead_s if lead_s < limit_s else limit_s / 2)
        if self.is_stop_coming:
            if self.is_heeded is None:
                self._warn_of_stop()
        elif now >= due_at and self._warned_of != self.deadline:
            pids = self._pids()
            is_starting = now - self._started_at < min(STARTUP_S, limit_s - 1)
            if not is_starting or (pids and all(has_handler(pid, self._order.signal) for pid in pids)):
                self._signals.send(pids, self._order.signal)
                self._warned_of = self.deadline

    def _on_stop(self, *_: object) -> None:
        self.is_stop_coming = True

    def _warn_of_stop(self) -> None:
        """Warn those that have a handler. The others may yet save at TERM, so they are not killed by the warning."""
        number = self._order.signal
        pids = [pid for pid in self._pids() if has_handler(pid, number)]
        self.is_heeded = bool(pids)
        if not self._signals.has_sent(number, within_s=self._order.signal_lead_s):  # or it could break into a save
            self._signals.send(pids, number)

    def _pids(self) -> list[int]:
        return self._signals.pids(script=self._order.signal_to_script, tasks=not self._order.signal_to_script)

    def _follow_limit(self, job_id: int) -> None:
        time.sleep(FIRST_CHECK_S)
        from gpuqueue.integrations.slurm.connection import connect
        from gpuqueue.integrations.slurm.rows import RowFinder

        own_s = self._order.time_limit_s
        while True:
            with suppress(GpuqueueError):
                for row in RowFinder(connect()).read([job_id]):
                    if row.record.spec.time_limit_s != own_s:
                        own_s, self._limit_s = row.record.spec.time_limit_s, row.time_limit_s or math.inf
                        self.deadline = min(self._started_at, row.started_at or math.inf) + self._limit_s
            time.sleep(RECHECK_LIMIT_S)
