"""Works out how large a job a user could start on each GPU, by running the scheduler up to that job's turn."""

import math
import sys
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from gpuqueue.model.gpus import Gpu, box_mib
from gpuqueue.model.jobs import Queue, Request
from gpuqueue.model.nodes import Node
from gpuqueue.scheduling import fit
from gpuqueue.scheduling.backfill import Reservation
from gpuqueue.scheduling.fit import Obstacle
from gpuqueue.scheduling.multinode import is_responsive
from gpuqueue.scheduling.need import Need
from gpuqueue.scheduling.placement import board_after_round, board_at_turn
from gpuqueue.scheduling.snapshot import Snapshot, Waiting

NEWEST = sys.maxsize  # as the id of a job or a batch that comes after all others


class Offer(NamedTuple):
    """The largest `--mem` with which a job on one GPU would start there now."""

    mib: int
    max_time_s: float | None = None  # the longest `--time-limit` that it may have, or None if any will do


class Kept(NamedTuple):
    """The waiting job for which a GPU is reserved."""

    job: int
    user: str
    until: float | None  # when that job should start, if the ends of the jobs in its way are known


class Room(NamedTuple):
    """What one GPU offers a user's next job."""

    offers: tuple[Offer, ...] = ()  # each is for shorter and larger jobs than the one before
    obstacle: Obstacle | None = None  # why there is no offer, unless that is because the GPU is kept
    kept: Kept | None = None  # a user who is ahead by fair share may get an offer all the same


def new_job(user: str, mib: int, time_limit_s: float | None) -> Waiting:
    """Return the queue of a job on one GPU that the user has just submitted."""
    queue = Queue(NEWEST, Request(user, mem_mib=mib), time_limit_s=time_limit_s)
    return Waiting(queue, head=NEWEST, time_limit_s=time_limit_s)


def room_for(user: str, snapshot: Snapshot) -> dict[str, Room]:
    """Return the room on each GPU, by its UUID. Where several workers offer one GPU, the best offers count."""
    # The other workers pass over a node that has stopped answering, long before it counts as offline.
    nodes = [node if is_responsive(node, snapshot.now) else replace(node, state="offline") for node in snapshot.nodes]
    snapshot = replace(snapshot, nodes=nodes)
    trials, after_round = _Trials(user, snapshot), board_after_round(snapshot)
    found: dict[str, Room] = {}
    for node in trials.board.nodes.values():
        for gpu, obstacle in zip(node.gpus, trials.obstacles(node), strict=True):
            in_the_way = trials.reservation_in_the_way(node, gpu)
            for_all = after_round.reservation_on(gpu)
            kept = _kept(in_the_way or (for_all if for_all and for_all.for_all_users else None))
            offers = () if obstacle else tuple(trials.offers(node, gpu))
            room = Room(offers, obstacle, kept)
            found[gpu.uuid] = max(room, found.get(gpu.uuid, room), key=_best_last)
    return found


def _kept(reservation: Reservation | None) -> Kept | None:
    if not reservation:
        return None
    until = reservation.free_at if reservation.free_at < math.inf else None
    return Kept(reservation.need.waiting.head, reservation.need.request.user, until)


def _best_last(room: Room) -> tuple[list[tuple[float, int]], int]:
    """Return a sort key that is higher for better offers, or for an obstacle that is closer to a start."""
    return [(offer.max_time_s or math.inf, offer.mib) for offer in room.offers], room.obstacle or len(Obstacle) + 1


class _Trials:
    """Tries jobs of one user, of any size and time limit, on the cluster as the user's next job would find it."""

    def __init__(self, user: str, snapshot: Snapshot) -> None:
        self._user, self._needs = user, dict[tuple[int, float | None], Need]()
        least, has_short_gpus = new_job(user, 1, 1), snapshot.limits.short_gpus > 0
        self.board = board_at_turn(snapshot, least)
        # A reservation can free a GPU from being kept for short jobs, but only for a job that has a place without it.
        self._unreserved = board_at_turn(snapshot, least, with_reservations=False) if has_short_gpus else None
        self._least = self._need(1, 1)

    def _need(self, mib: int, time_limit_s: float | None) -> Need:
        if (mib, time_limit_s) not in self._needs:
            self._needs[mib, time_limit_s] = need = self.board.need(new_job(self._user, mib, time_limit_s))
            # An offer holds for all smaller jobs too, and no more GPUs are kept from a large job than from those.
            for board in filter(None, (self.board, self._unreserved)):
                board.keep_short_as_from(need, self._needs.get((1, time_limit_s), need))
        return self._needs[mib, time_limit_s]

    def obstacles(self, node: Node) -> list[Obstacle | None]:
        """Return what keeps even the smallest and shortest job off each GPU, apart from reservations."""
        return self.board.obstacles(self._least, node)

    def reservation_in_the_way(self, node: Node, gpu: Gpu) -> Reservation | None:
        """Return the reservation of the GPU, or else of its host, that the user's job would have to respect."""
        reservation = self.board.reservation_on(gpu)
        if reservation and reservation.applies_to(self._least):
            return reservation
        return self.board.host_reservation_against(self._least, node)

    def offers(self, node: Node, gpu: Gpu) -> Iterator[Offer]:
        """Yield the offer for any job, and then those for jobs that are short enough to get more."""
        longest_s, most_mib = self.board.limits.max_time_s, 0
        shorter = sorted((s for s in self._deadlines_s(node, gpu) if 0 < s < (longest_s or math.inf)), reverse=True)
        for time_limit_s in (None, *shorter):
            if (mib := self._largest_mib(node, gpu, time_limit_s or longest_s)) > most_mib:
                most_mib = mib
                yield Offer(mib, time_limit_s)

    def _deadlines_s(self, node: Node, gpu: Gpu) -> set[int]:
        """Return the time limits beyond which some rule keeps a job off the GPU."""
        found = [order.left_s for order in (node.drain, gpu.drain) if order]
        if (reservation := self.board.reservation_on(gpu)) and reservation.free_at < math.inf:
            found.append(reservation.free_at - self.board.now)
        if self.board.limits.short_gpus:
            found.append(self.board.limits.short_time_s)
        return set(map(int, found))

    def _starts(self, need: Need, node: Node, gpu: Gpu) -> bool:
        if not self.board.may_start_on(need, node, gpu):
            return False
        before = self._unreserved
        return not before or before.may_start_on(need, node, gpu) or before.best_place(need) is not None

    def _largest_mib(self, node: Node, gpu: Gpu, time_limit_s: float | None) -> int:
        """Return the size up to which every job with this time limit, or a shorter one, would start on the GPU."""
        limits, tried_s = self.board.limits, [time_limit_s]
        if limits.short_gpus and limits.short_time_s < (time_limit_s or math.inf):
            # A long job gets a short GPU if it could run nowhere else, but a shorter one may fit before some drain.
            tried_s.append(limits.short_time_s + 1)

        def waits(mib: int) -> bool:
            return not all(self._starts(self._need(mib, seconds), node, gpu) for seconds in tried_s)

        if waits(1):
            return 0
        # An empty card takes a job of the size that is printed on its box.
        most_mib = box_mib(gpu.total_mib or 0) if fit.is_empty(gpu) else gpu.room_mib
        return bisect_left(range(1, most_mib), True, key=waits) if waits(most_mib) else most_mib
