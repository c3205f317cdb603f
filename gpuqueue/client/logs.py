"""A job's output, from its worker; failing that from this machine's disk, or the tail kept in Redis."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from gpuqueue import config, logfiles
from gpuqueue.errors import GpuqueueError, InputError, Unreachable
from gpuqueue.logfiles import Piece
from gpuqueue.model import ENDED_STATES, Attempt
from gpuqueue.store import jobs, messages
from gpuqueue.store.connection import Refused, Store
from gpuqueue.store.jobs import Record
from gpuqueue.units import plural

POLL_S = 0.3
PATIENCE_S = 3  # for a worker that has reported an end, but does not listen again yet


class Log:
    """A place in one attempt's output."""

    def __init__(self, store: Store, attempt: int, offset: int = 0, lines: int | None = None) -> None:
        self.store, self.attempt, self.offset, self.lines = store, attempt, offset, lines

    def pieces(self, record: Record, notice: Callable[[str], None]) -> Iterator[bytes]:
        """What has been written since the last call. Raises `NotServed` if there is no way to it for now."""
        ended = jobs.attempts(self.store, record.id)
        past = next((attempt for attempt in ended if attempt.number == self.attempt), None)
        if not past and (record.attempt != self.attempt or not record.placements):
            raise NotServed(f"Redis has no record of attempt {self.attempt}.\nIts log is on the node that ran it.")
        placement = (past or record).placements[0]
        end = None
        with messages.conversation(self.store, placement.worker) as ask:
            while end is None or self.offset < end:
                if not (piece := self._from_worker(ask, record, bool(past)) or (past and self._from_disk(past))):
                    break
                end = piece.end if end is None else end
                self.offset, self.lines = piece.next, None
                if not piece.data:
                    return
                yield piece.data
            else:
                return
        lost = f"{placement.node} does not answer for this log, or no longer has it"
        if not past or past != ended[-1] or self.offset:
            raise NotServed(f"{lost}.\nTry again when its worker is up.")
        if tail := jobs.tail(self.store, record.id).splitlines(keepends=True):
            notice(f"{lost}; this is the end of it")
        yield b"".join(tail if self.lines is None else tail[max(0, len(tail) - self.lines) :])

    def _from_worker(self, ask: messages.Ask, record: Record, ended: bool) -> Piece | None:
        answer = ask({"log": [record.token, record.id, self.attempt], "offset": self.offset, "lines": self.lines})
        if answer == b"" and not ended and not self.offset:
            return Piece(b"", 0, 0)  # it is being launched
        if not answer:
            return None
        following, end, data = answer.split(b" ", 2)
        return Piece(data, int(following), int(end))

    def _from_disk(self, attempt: Attempt) -> Piece | None:
        if attempt.log_dir and attempt.placements[0].host == config.host_name():
            with suppress(OSError):
                return logfiles.read(Path(attempt.log_dir), self.offset, self.lines)
        return None


class NotServed(GpuqueueError):
    pass


def stream(
    store: Store, record: Record, attempt: int | None, lines: int | None, follow: bool, notice: Callable[[str], None]
) -> Iterator[bytes]:
    """One attempt's output. When following the latest, later attempts follow too, and outages are ridden out."""
    if attempt is not None and not 1 <= attempt <= record.attempt:
        raise InputError(
            f"job {record.id} has had {plural(record.attempt, 'attempt')}.\nSee `gpuqueue show {record.id}`."
        )
    waits = follow and record.state in ("queued", "held")
    log = Log(store, attempt or max(1, record.attempt + waits), lines=lines)
    if record.attempt < log.attempt:
        notice(f"job {record.id} has not started")
    give_up_at = math.inf
    while True:
        try:
            record = _read_again(store, record)
            started = record.attempt >= log.attempt
            over = started and (record.attempt > log.attempt or record.state != "running")
            last = not follow or (attempt and over) or (record.state in ENDED_STATES and record.attempt <= log.attempt)
            try:
                if started:
                    yield from log.pieces(record, notice)
            except NotServed as error:
                give_up_at = min(give_up_at, time.monotonic() + PATIENCE_S) if over else math.inf
                if follow and time.monotonic() < give_up_at:
                    time.sleep(POLL_S)
                    continue
                if last:
                    raise
                notice(str(error).splitlines()[0].rstrip("."))
            if last:
                return
            if over:
                log, give_up_at = Log(store, log.attempt + 1), math.inf
                notice(f"job {record.id} runs again: attempt {log.attempt}")
        except Unreachable as error:
            if not follow or isinstance(error, Refused):
                raise
            give_up_at = math.inf
        time.sleep(POLL_S)


def _read_again(store: Store, old: Record) -> Record:
    for record in jobs.read(store, [old.id]):
        if record.token == old.token:
            return record
    raise GpuqueueError(f"Redis no longer has job {old.id}.\nIts log is in the state folder of the node that ran it.")
