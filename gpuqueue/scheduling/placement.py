"""Runs one scheduling round: from a snapshot of the cluster, it decides which jobs start and where."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

from gpuqueue.model.gpus import Gpu
from gpuqueue.model.nodes import Node
from gpuqueue.scheduling import backfill, fit, host, multinode, order
from gpuqueue.scheduling.backfill import Reservation
from gpuqueue.scheduling.board import Board, Place
from gpuqueue.scheduling.need import Need
from gpuqueue.scheduling.short_gpus import NO_WITNESSES, Witnesses
from gpuqueue.scheduling.snapshot import Snapshot, Waiting
from gpuqueue.scheduling.wide_jobs import WideJobs

MAX_PLANNED = 128  # starts in one round; each start triggers another round, so a longer plan would be made again


@dataclass
class Decisions:
    """The result of one scheduling round."""

    starts: list[Place] = field(default_factory=list)  # in order; each is for the next job of its queue
    deferred: list[Place] = field(default_factory=list)  # placed, but they start only once a neighbour has loaded
    reservations: list[Reservation] = field(default_factory=list)


def decide(snapshot: Snapshot, home: str = "") -> Decisions:
    """Return which jobs start where, and which GPUs are reserved. `home` is the id of the node whose worker asks."""
    scheduling = _Round(snapshot, home)
    return scheduling.run() if scheduling.has_place_for_any() else scheduling.decisions


def has_work_for(snapshot: Snapshot, node_id: str) -> bool:
    """Return whether any waiting job fits on the node. It looks at no other node, so it is cheap.

    It therefore cannot tell which GPUs are kept for short jobs, and takes none to be.
    """
    nodes = [node for node in snapshot.nodes if node.id == node_id]
    board = Board(replace(snapshot, nodes=nodes, limits=replace(snapshot.limits, short_gpus=0)))
    return any(board.best_place(board.need(waiting)) for waiting in snapshot.startable())


def board_after_round(snapshot: Snapshot) -> Board:
    """Return the cluster as one more job would find it: after the starts and all the reservations that are due."""
    scheduling = _Round(snapshot, "")
    scheduling.run()
    scheduling.make_reservations()
    return scheduling.board


def board_at_turn(snapshot: Snapshot, job: Waiting, with_reservations: bool = True) -> Board:
    """Return the cluster as a new job would find it: after the starts and reservations of those that go before it.

    A round makes the last of those reservations only once the job has found a place without them.
    """
    scheduling = _Round(replace(snapshot, waiting=[*snapshot.waiting, job]), "")
    scheduling.try_pending(until=job)
    if with_reservations:
        scheduling.make_reservations()
    return scheduling.board


def room_to_go_on(snapshot: Snapshot, job: Waiting, uuids: Collection[str]) -> Witnesses | None:
    """Return the GPUs left for short jobs if a job on trial keeps its own, or None if it may not keep them.

    It may if they are reserved for no waiting job, and enough others are spare once those jobs have had their turn. It
    needs no others if it could run nowhere else, since it would only start again where it is.
    """
    if not snapshot.limits.short_gpus:
        return NO_WITNESSES
    board = board_after_round(snapshot)
    reserved = board.reserved_uuids()
    if not reserved.isdisjoint(uuids):
        return None
    if (witnesses := board.witnesses(job.queue.request, uuids, reserved)).wanted == snapshot.limits.short_gpus:
        return witnesses
    return None if board.could_run_without(board.need(job), uuids) else NO_WITNESSES


class _Round:
    """Places jobs one at a time, each from the user who is next by fair share, until no more fit."""

    def __init__(self, snapshot: Snapshot, home: str) -> None:
        self.board = board = Board(snapshot, home)
        oldest_first = sorted(snapshot.startable(), key=lambda waiting: waiting.head)  # so ties go to the older job
        self.needs = [board.need(waiting) for waiting in oldest_first]
        self.wide_jobs = WideJobs(snapshot, self.needs)
        self._line_up(need for need in self.needs if not self.wide_jobs.goes_last(need))
        self.paused_batches = {waiting.queue.batch for waiting in snapshot.waiting if waiting.paused_s}
        self.started: Counter[Need] = Counter()
        self.started_by_batch: Counter[int] = Counter()
        # Each with whether it is starving. Its reservation is worked out only once a later job finds a place.
        self.to_reserve: list[tuple[Need, bool]] = []
        self.users_reserving: set[str] = set()
        self.decisions = Decisions()
        # Other jobs have been preempted for these, so they go first.
        self.preemptors = [need for needs in self.pending.values() for need in needs if self._reserve_preempted(need)]

    def _line_up(self, needs: Iterable[Need]) -> None:
        """Make these the jobs that are to be tried, each user's in their order."""
        by_user: dict[str, list[Need]] = defaultdict(list)
        for need in needs:
            by_user[need.request.user].append(need)
        self.pending = {user: order.sort_needs(own, self.board.kinds_in_probe) for user, own in by_user.items()}
        self.user_keys = {user: self._user_key(user) for user in self.pending}

    @cached_property
    def starving(self) -> list[Need]:
        """Return the users' front jobs that are starving, and have yet to be tried in this round."""
        return [front for needs in self.pending.values() if (front := self._starving_front(needs))]

    def has_place_for_any(self) -> bool:
        """Return whether any job fits anywhere. In a full cluster, this spares a round most of its work."""
        return any(map(self.board.best_place, self.needs))

    def run(self) -> Decisions:
        self.try_pending()
        self._line_up(filter(self.wide_jobs.goes_last, self.needs))
        self.try_pending()
        return self.decisions

    def try_pending(self, until: Waiting | None = None) -> None:
        """Try the jobs that are lined up, and stop early at the turn of the queue `until`."""
        # Room only shrinks during a round, so a queue that finds no place is not tried again.
        while self.user_keys and len(self.decisions.starts) < MAX_PLANNED:
            need = self._next()
            if need.waiting is until:
                return
            user = need.request.user
            needs = self.pending[user]
            if not self._try_start(need) or self.started[need] == need.waiting.count:
                needs.remove(need)
            elif need.is_probe:
                needs[:] = order.sort_needs(needs, self.board.kinds_in_probe)
            if needs:
                self.user_keys[user] = self._user_key(user)
            else:
                del self.user_keys[user]

    def _user_key(self, user: str) -> order.SortKey:
        return (*order.fair_share_key(self.board.share(user)), self.pending[user][0].waiting.head)

    def _is_throttled(self, need: Need) -> bool:
        """Return whether its batch's `--stagger` or `--max-running` holds the job back."""
        batch = need.waiting.queue.batch
        is_staggered = bool(need.request.stagger_s) and batch in self.paused_batches
        return is_staggered or need.waiting.is_capped(self.started_by_batch[batch])

    def _starving_front(self, needs: list[Need]) -> Need | None:
        """Return a user's front job if it is starving. That is their first job that a reservation could help."""
        if not any(need.is_starving for need in needs):
            return None
        front = next(filter(self._reservation_would_help, needs), None)
        return front if front and front.is_starving else None

    def _reservation_would_help(self, need: Need) -> bool:
        """Return whether the job could start once other jobs have ended."""
        request, board = need.request, self.board
        is_reservable = need.eligible_gpus > 0 if request.gpus else host.asks(request) or request.ranks > 1
        limit, most = board.limits.gpus_for(request.user), board.limits.resources_for(request.user)
        nodes = (node for node in board.nodes.values() if not (most and host.beyond_limit(request, node, most)))
        is_within_limit = limit is None or request.gpus * request.ranks <= limit
        return is_reservable and is_within_limit and backfill.could_fit_later(need, nodes, board.now)

    def _next(self) -> Need:
        """Return the first job of the user who is next by fair share, or a starving job that goes before it."""
        if self.preemptors:
            return self.preemptors.pop()
        user = min(self.user_keys, key=self.user_keys.__getitem__)

        def urgency(need: Need) -> order.SortKey:
            return (need in self.starving, *order.size_key(need), need.waiting.waited_s)

        first, rivals = self.pending[user][0], [need for need in self.starving if self._may_pass(need, user)]
        return max([first, *rivals], key=urgency) if rivals else first

    def _may_pass(self, starving: Need, user: str) -> bool:
        """Return whether a starving job may go before the user who is next by fair share."""
        is_beaten = order.beats_reservation(self.board.share(user), self.board.share(starving.request.user))
        return not is_beaten or self.wide_jobs.passes_fair_share(starving)

    def _try_start(self, need: Need) -> bool:
        """Place the next job of the queue, and return whether there was a place for it."""
        if is_starving := need in self.starving:
            self.starving.remove(need)
        if self._is_throttled(need):
            return False
        place = multinode.place_all_ranks(self.board, need)
        if place and self.to_reserve:
            self.make_reservations()
            place = multinode.place_all_ranks(self.board, need)
        if not place:
            self._consider_reserving(need, is_starving)
            return False
        must_defer = any(map(self.board.risks_spike, (place, *place.peers)))
        (self.decisions.deferred if must_defer else self.decisions.starts).append(place)
        self.board.take(place)
        self.started[need] += 1
        self.started_by_batch[need.waiting.queue.batch] += 1
        if need.request.stagger_s:
            self.paused_batches.add(need.waiting.queue.batch)
        return True

    def _consider_reserving(self, need: Need, is_starving: bool) -> None:
        """Note a job that found no place for a reservation, if it is starving or would delay its batch."""
        if need.waiting.kept:
            return
        is_users_first = need.request.user not in self.users_reserving
        is_multinode_due = need.request.ranks > 1 and need.waiting.waited_s >= multinode.RESERVE_AFTER_S
        if is_multinode_due and is_users_first and not is_starving:
            # It has not jumped the queue, so its reservation holds back only the jobs that come after it.
            is_starving = self._reservation_would_help(need)
        if is_starving or (is_users_first and self._would_delay_batch(need)):
            self.users_reserving.add(need.request.user)
            self.to_reserve.append((need, is_starving))

    def _would_delay_batch(self, need: Need) -> bool:
        """Return whether such jobs, if left to the end, would run one by one while the other GPUs stand idle."""
        if need.request.gpus * need.request.ranks != 1 or not need.eligible_gpus:
            return False
        if need.is_probe:
            return need.waiting.queue.kind not in self.board.kinds_in_probe and need.needs_half_free
        return need.needs_large_gpu

    def _reserve_preempted(self, need: Need) -> bool:
        """Reserve the room that jobs are being preempted for, and return whether this job has any."""
        if not (room := need.waiting.kept):
            return False
        nodes = [self.board.nodes[node_id] for node_id in (room.node, *room.peers) if node_id in self.board.nodes]
        if not any(fit.node_closed(need.waiting.queue, node) for node in nodes):
            for node in nodes:
                gpus = tuple(gpu for gpu in node.gpus if gpu.uuid in room.uuids)
                self._add(Reservation(need, node, gpus, {gpu.uuid: room.stopping for gpu in gpus}, exclusive=True))
        return bool(nodes)

    def make_reservations(self) -> None:
        for need, is_starving in self.to_reserve:
            for reservation in self._reservations_for(need, is_starving):
                self._add(reservation)
        self.to_reserve.clear()

    def _reservations_for(self, need: Need, is_starving: bool) -> list[Reservation]:
        board = self.board
        nodes, reserved = board.nodes.values(), board.reserved_uuids()
        kept_short = board.kept_short(need)
        if need.width == 1:
            reserved |= kept_short
        if not is_starving:
            return backfill.reserve_within_batch(need, nodes, board.now, reserved)
        if any(backfill.can_reuse(need, reservation) for reservation in self.decisions.reservations):
            return []

        def over_limit(node: Node, gpus: Iterable[Gpu]) -> bool:
            return board.over_limit(need.request.user, gpus) or bool(board.over_host_limit(need, node))

        remaining_s = partial(self.wide_jobs.remaining_s, need)
        found = backfill.reserve_for_starving(need, nodes, board.now, reserved, over_limit, remaining_s)
        if any(uuid in kept_short for reservation in found for uuid in reservation.blockers):
            # The job also waits for some other GPU to take over the short jobs, which go on here meanwhile.
            return [replace(reservation, free_at=math.inf) for reservation in found]
        return found

    def _add(self, reservation: Reservation) -> None:
        self.board.reserve(reservation)
        self.decisions.reservations.append(reservation)
