"""Pauses a node on which CUDA does not start, so that it does not fail the whole queue.

The worker starts CUDA itself now and then, and takes no job while that fails. A job that meets a driver error proves
less, since its own libraries may be wrong. So it pauses only its batch, until the node is known to be well or not.
"""

import logging
import math
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import dataclass

from gpuqueue.attempts.driver_errors import BY_CODE, DriverError
from gpuqueue.devices.threads import in_background
from gpuqueue.model.units import format_duration
from gpuqueue.scheduling.fit import batch_key
from gpuqueue.worker.node.cuda_check import SUCCESS

FIRST_CHECK_S = 10  # the longest that a starting worker waits for its check
CHECK_EVERY_S, RECHECK_EVERY_S = 60, 5  # while CUDA starts; while it does not
FIRST_PAUSE_S, MAX_PAUSES = 15, 7  # each is twice the last, which comes to half an hour
BATCHES_TO_PAUSE_NODE = 3
BLAMED_S = 600  # how long a batch's driver errors are taken for its own

log = logging.getLogger("gpuqueue.worker")


@dataclass
class _Pause:
    """A batch's latest pause on this node."""

    error: DriverError
    since: float
    number: int
    until: float
    is_last: bool  # after it, the batch's driver errors are its own

    def end_for_good(self) -> None:
        self.until, self.is_last = min(self.until, time.time()), True


class DriverHealth:
    def __init__(self, check: Callable[[], int | None], wake: Callable[[], None]) -> None:
        """`check` answers as `start_cuda` does. It is called in a thread, which then calls `wake`."""
        self._check, self._wake = check, wake
        self._checking: Future[int | None] | None = None
        self._checked_at = -math.inf  # when the latest check began
        self._wants_check = False
        self._error: DriverError | None = None  # what the latest check met
        self._pauses: dict[int, _Pause] = {}  # by batch

    @property
    def is_down(self) -> bool:
        return self._error is not None

    @property
    def problem(self) -> str | None:
        """Return why the node takes no job at all for now."""
        if self._error:
            return f"cannot start CUDA, and tries again every {RECHECK_EVERY_S} s ({self._error})"
        if len(pauses := list(self._current_pauses().values())) >= BATCHES_TO_PAUSE_NODE:
            return f"pauses and then tries again, since its jobs cannot start CUDA ({pauses[-1].error})"
        return None

    def refusals(self) -> dict[str, str]:
        """Return why the node leaves each of some batches to others."""
        return {
            batch_key(batch): (
                f"pauses batch {batch} for {format_duration(pause.until - pause.since)} "
                f"and then tries it again ({pause.error})"
            )
            for batch, pause in self._current_pauses().items()
        }

    def _current_pauses(self) -> dict[int, _Pause]:
        return {batch: pause for batch, pause in self._pauses.items() if time.time() < pause.until}

    def blames(self, batch: int, since: float) -> bool:
        """Return whether a driver error is the job's own, in an attempt of this batch that began at this time."""
        pause = self._pauses.get(batch)
        return bool(pause and pause.is_last and since >= pause.until)

    def failed(self, batch: int, error: DriverError) -> None:
        """Pause a batch whose job has met a driver error, unless it is paused already or known to be at fault."""
        now, last = time.time(), self._pauses.get(batch)
        if self._error or (last and (last.is_last or now < last.until)):
            return
        number = last.number + 1 if last else 1
        self._pauses[batch] = _Pause(error, now, number, now + FIRST_PAUSE_S * 2 ** (number - 1), number == MAX_PAUSES)
        log.warning("this node pauses batch %d (%s)", batch, error)

    def served(self, since: float) -> None:
        """End the pauses from before this time, at which an attempt began that has since taken GPU memory."""
        for pause in self._pauses.values():
            if pause.since < since:
                pause.end_for_good()

    def check_soon(self) -> None:
        self._wants_check = True

    def resume(self) -> None:
        """Try everything again at once, since someone has mended the node."""
        self._pauses.clear()
        self.check_soon()

    def check_first(self) -> None:
        """Check before any job starts. Many programs would fall back to the CPU, and so never show the fault."""
        self.follow()
        assert self._checking
        wait([self._checking], FIRST_CHECK_S)
        self.follow()

    def follow(self) -> None:
        """Take the answer of a check that has ended, and begin the next if it is due."""
        now = time.time()
        self._pauses = {batch: pause for batch, pause in self._pauses.items() if now < pause.until + BLAMED_S}
        if self._checking and self._checking.done():
            checked, self._checking = self._checking, None
            self._take(checked.result())
        is_due = self._wants_check or now - self._checked_at >= (RECHECK_EVERY_S if self._error else CHECK_EVERY_S)
        if is_due and not self._checking:
            self._wants_check, self._checked_at = False, now
            self._checking = in_background(self._check)
            self._checking.add_done_callback(lambda _: self._wake())

    def _take(self, code: int | None) -> None:
        before, self._error = self._error, BY_CODE.get(code) if code else None
        if self._error != before:
            log.warning("this node %s", self.problem if self._error else "takes jobs again")
        if self._error:
            self._pauses.clear()  # no batch was at fault
        elif code == SUCCESS:
            for pause in self._pauses.values():
                if pause.since <= self._checked_at and not pause.error.of_mps:
                    pause.end_for_good()
