"""Reads a job's output from its worker, or else from this machine's disk or the tail that is kept in Redis."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gpuqueue import config
from gpuqueue.client import select
from gpuqueue.errors import GpuqueueError, InputError, Refused, Unreachable
from gpuqueue.local import logfiles
from gpuqueue.local.last_lines import LastLines
from gpuqueue.local.logfiles import Piece
from gpuqueue.model.jobs import Attempt
from gpuqueue.model.states import ACTIVE_STATES, ENDED_STATES, WAITING_STATES
from gpuqueue.model.units import plural
from gpuqueue.store import jobs, messages, queues
from gpuqueue.store.connection import Store
from gpuqueue.store.jobs import Record

LOOK_BACK_FACTOR = 64
MAX_PART_LINES = 3000
POLL_S = 0.3
WORKER_WAIT_S = 3  # how long to wait for a worker that has reported an end, but does not listen again yet


class LogReader:
    """Reads the output of one rank of one attempt, and remembers how far it has come."""

    def __init__(self, store: Store, attempt: int, offset: int = 0, lines: int | None = None, rank: int = 0) -> None:
        self.store, self.attempt, self.rank = store, attempt, rank
        self.offset = offset
        self.lines = lines  # if set, the first read gives only this many of the last lines
        self.began_at = offset  # where in the log the first piece began

    def pieces(self, record: Record, notice: Callable[[str], None]) -> Iterator[bytes]:
        """Yield what has been written since the last call. Raises `LogUnavailable` if it is out of reach."""
        if self.lines:
            yield self._last_lines(record, self.lines, notice)
        else:
            yield from self._raw(record, notice)

    def _last_lines(self, record: Record, count: int, notice: Callable[[str], None]) -> bytes:
        """Return the log's last lines as a terminal would leave them.

        The worker counts newlines, but a progress bar that moves the cursor up writes many for each line on the screen.
        So this asks for more and more, until it has enough lines or the whole log.
        """
        asked, read_before = count, -1
        while True:
            log, screen, read = LogReader(self.store, self.attempt, lines=asked, rank=self.rank), LastLines(), 0
            for data in log._raw(record, notice):
                screen.feed(data)
                read += len(data)
            if not screen.moved_up or len(screen) > count or read == read_before or not log.offset:
                self.offset, self.lines, self.began_at = log.offset, None, max(0, log.offset - read)
                return screen.last(count)
            asked, read_before = asked * LOOK_BACK_FACTOR, read

    def _raw(self, record: Record, notice: Callable[[str], None]) -> Iterator[bytes]:
        ended = jobs.attempts(self.store, record.id)
        past = next((attempt for attempt in ended if attempt.number == self.attempt), None)
        if not past and (record.attempt != self.attempt or not record.placements):
            raise LogUnavailable(f"Redis has no record of attempt {self.attempt}.\nIts log is on the node that ran it.")
        if self.rank >= len(placements := (past or record).placements):
            raise LogUnavailable(f"attempt {self.attempt} had no rank {self.rank}.\nSee `gpuqueue show {record.id}`.")
        placement = placements[self.rank]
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
        if not past or past != ended[-1] or past.rank != self.rank or self.offset:
            raise LogUnavailable(f"{lost}.\nTry again when its worker is up.")
        if tail := jobs.tail(self.store, record.id):
            notice(f"{lost}; this is the end of it")
        yield b"" if self.lines == 0 else tail

    def _from_worker(self, ask: messages.Ask, record: Record, ended: bool) -> Piece | None:
        answer = ask({"log": [record.token, record.id, self.attempt], "offset": self.offset, "lines": self.lines})
        if answer == b"" and not ended and not self.offset:
            return Piece(b"", 0, 0)  # it is being launched
        if not answer:
            return None
        following, end, data = answer.split(b" ", 2)
        return Piece(data, int(following), int(end))

    def _from_disk(self, attempt: Attempt) -> Piece | None:
        if attempt.log_dir and attempt.rank == self.rank and attempt.placements[self.rank].host == config.host_name():
            with suppress(OSError):
                return logfiles.read(Path(attempt.log_dir), self.offset, self.lines)
        return None


class LogUnavailable(GpuqueueError):
    """Neither the worker nor this machine's disk has the log for now."""


def stream(
    store: Store,
    job: select.Id,
    *,
    attempt: int | None = None,
    lines: int | None = None,
    rank: int = 0,
    follow: bool = False,
    notice: Callable[[str], None] = lambda _: None,
) -> Iterator[bytes]:
    """Yield an attempt's output, or its last `lines`, and call `notice` with each remark about it.

    With `follow` it waits through outages of Redis, and goes on to later attempts unless one is named.
    """
    record = select.one_job(store, job)
    _check_exists(store, record, attempt, rank)
    return _stream(store, record, attempt, lines, rank, follow, notice)


def _stream(
    store: Store,
    record: Record,
    attempt: int | None,
    lines: int | None,
    rank: int,
    follow: bool,
    notice: Callable[[str], None],
) -> Iterator[bytes]:
    waits = follow and record.state in WAITING_STATES
    log = LogReader(store, attempt or max(1, record.attempt + waits), lines=lines, rank=rank)
    if record.attempt < log.attempt:
        notice(f"job {record.id} has not started")
    give_up_at = math.inf
    while True:
        try:
            record = _read_again(store, record)
            started = record.attempt >= log.attempt
            over = started and (record.attempt > log.attempt or record.state not in ACTIVE_STATES)
            last = not follow or (attempt and over) or (record.state in ENDED_STATES and record.attempt <= log.attempt)
            try:
                if started:
                    yield from log.pieces(record, notice)
            except LogUnavailable as error:
                give_up_at = min(give_up_at, time.monotonic() + WORKER_WAIT_S) if over else math.inf
                if follow and time.monotonic() < give_up_at:
                    time.sleep(POLL_S)
                    continue
                if last:
                    raise
                notice(str(error).splitlines()[0].rstrip("."))
            if last:
                return
            if over:
                log, give_up_at = LogReader(store, log.attempt + 1, rank=rank), math.inf
                notice(f"job {record.id} runs again: attempt {log.attempt}")
        except Unreachable as error:
            if not follow or isinstance(error, Refused):
                raise
            give_up_at = math.inf
        time.sleep(POLL_S)


def _check_exists(store: Store, record: Record, attempt: int | None, rank: int) -> None:
    """Raise unless the job has this rank, and has had this attempt."""
    found = queues.by_name(store, [record.queue_name]).values() if rank else ()
    count = max([1, len(record.placements), *(waiting.queue.request.ranks for waiting in found)])
    if not 0 <= rank < count:
        cure = f"Give a rank from 0 to {count - 1}." if count > 1 else "Drop --rank."
        raise InputError(f"job {record.id} runs on {plural(count, 'node')}, so it has no rank {rank}.\n{cure}")
    if attempt is not None and not 1 <= attempt <= record.attempt:
        raise InputError(
            f"job {record.id} has had {plural(record.attempt, 'attempt')}.\nSee `gpuqueue show {record.id}`."
        )


def _read_again(store: Store, old: Record) -> Record:
    for record in jobs.read(store, [old.id]):
        if record.token == old.token:
            return record
    raise GpuqueueError(f"Redis no longer has job {old.id}.\nIts log is in the state folder of the node that ran it.")


class LogPart(NamedTuple):
    """A stretch of one attempt's output."""

    data: bytes
    start: int  # differs from the offset that was asked for if these are the log's last lines
    next: int
    complete: bool
    note: str


def read_part(store: Store, job: select.Id, attempt: int, offset: int, max_bytes: int, rank: int = 0) -> LogPart:
    """Return what an attempt has written after `offset` or, if that is too much, its last lines instead."""
    record = select.one_job(store, job)
    _check_exists(store, record, attempt, rank)
    over = attempt < record.attempt or record.state not in ACTIVE_STATES
    notes: list[str] = []
    end = LogReader(store, attempt, lines=0, rank=rank)  # asking for no lines finds the end
    list(end.pieces(record, notes.append))
    if end.offset - offset > max_bytes:
        log = LogReader(store, attempt, lines=MAX_PART_LINES, rank=rank)
        data = b"".join(log.pieces(record, notes.append))
        start = log.began_at if len(data) <= max_bytes else log.offset - max_bytes
        return LogPart(data[-max_bytes:], start, log.offset, over, "")
    log = LogReader(store, attempt, offset, rank=rank)
    data = b"".join(log.pieces(record, notes.append)) if offset < end.offset or notes else b""
    return LogPart(data, offset, log.offset, over, notes[0] if notes else "")
