"""Says what would start a waiting job now, and what will delay it beyond the jobs that are in its way."""

import math
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from gpuqueue.memory.estimates import Estimate
from gpuqueue.model.units import format_clock
from gpuqueue.scheduling.board import Board
from gpuqueue.scheduling.fit import Obstacle
from gpuqueue.scheduling.multinode import place_all_ranks
from gpuqueue.scheduling.need import Need
from gpuqueue.scheduling.placement import board_after_round
from gpuqueue.scheduling.snapshot import Snapshot
from gpuqueue.scheduling.wide_jobs import WideJobs

MIN_MEM_MIB = 1024  # no less is advised, since CUDA itself takes half of that
TENTH_GIB = 102.4  # in MiB


class Advice:
    """The advice for the jobs of one snapshot. `board` is that snapshot's, with nothing planned on it."""

    def __init__(self, snapshot: Snapshot, board: Board) -> None:
        self._snapshot, self._board = snapshot, board

    @cached_property
    def _after_round(self) -> Board:
        return board_after_round(self._snapshot)

    @cached_property
    def _wide_jobs(self) -> WideJobs:
        return WideJobs(self._snapshot, [self._board.need(waiting) for waiting in self._snapshot.startable()])

    def sentences(self, need: Need, obstacle: Obstacle) -> Iterator[str]:
        """Yield the advice for a job that this obstacle keeps waiting."""
        now = self._snapshot.now
        if need.width > 1 and self._wide_jobs.goes_last(need):
            overdue_at = now + self._wide_jobs.overdue_s - need.waiting.waited_s
            yield f"While so many one-GPU jobs wait, they go first until {format_clock(overdue_at, now)}"
        if gib := self._most_gib_that_starts(need):
            yield f"With `--mem {gib:.1f}G` or less it would start now"
        if need.request.outlasted:
            if self._board.barred_short(need):
                yield "It has outlasted its trial, and so waits for an ordinary GPU"
        elif obstacle is Obstacle.SHORT_GPU and need.request.ranks == 1:
            yield "With such a `--time-limit` it would start there"

    def _most_gib_that_starts(self, need: Need) -> float | None:
        """Return the largest `--mem` with which the job would start now, unless it has been seen to need more."""
        if not need.request.gpus or need.request.mem_mib is not None or need.whole:
            return None
        least = math.ceil(max(MIN_MEM_MIB, need.peak_mib, need.min_card_mib) / TENTH_GIB)
        if not _starts_with(least, need, self._board):  # this rules most jobs out, with no scheduling round
            return None
        board = self._after_round
        most = int(max(gpu.room_mib for node in board.nodes.values() for gpu in node.gpus) / TENTH_GIB)
        tenths = range(least, most + 1)
        fitting = bisect_left(tenths, True, key=lambda size: not _starts_with(size, need, board))
        return tenths[fitting - 1] / 10 if fitting else None


def _starts_with(tenths_gib: int, need: Need, board: Board) -> bool:
    """Return whether the job would have a place, once an update had declared that much memory."""
    waiting, request = need.waiting, replace(need.request, mem_mib=math.ceil(tenths_gib / 10 * 1024))
    queue = replace(waiting.queue, request=request, kind="", signature=None)
    declared = replace(waiting, queue=queue, estimate=Estimate(ram_mib=waiting.estimate.ram_mib), waited_s=0)
    return place_all_ranks(board, board.need(declared)) is not None
