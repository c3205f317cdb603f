"""Makes one round of scheduling, which takes a snapshot of the cluster and returns the jobs to start."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from functools import partial

from gpuqueue.scheduling import draining, fit, host, order, wide
from gpuqueue.scheduling.board import Board, Place
from gpuqueue.scheduling.draining import Drain
from gpuqueue.scheduling.need import Need
from gpuqueue.scheduling.snapshot import Snapshot

MOST_PLANNED = 128  # each start brings another round, so a longer plan would only be made again


@dataclass
class Decisions:
    starts: list[Place] = field(default_factory=list)  # in order; each is for the next job of its queue
    held: list[Place] = field(default_factory=list)  # these keep their places until a neighbour there has loaded
    drains: list[Drain] = field(default_factory=list)  # room that is kept for a job, if another could have taken any


def decide(snapshot: Snapshot, home: str = "") -> Decisions:
    """Return which jobs start where, and which room is kept. `home` is the node whose worker asks."""
    return _Round(snapshot, home).play()


def has_work_for(snapshot: Snapshot, node_id: str) -> bool:
    """Return whether any waiting job fits on the node. It looks at no other node, so it is cheap."""
    board = Board(replace(snapshot, nodes=[node for node in snapshot.nodes if node.id == node_id]))
    return any(board.best_node(board.need(waiting)) for waiting in snapshot.startable())


class _Round:
    def __init__(self, snapshot: Snapshot, home: str) -> None:
        self.board = board = Board(snapshot, home)
        self.lines: dict[str, list[Need]] = defaultdict(list)
        for waiting in sorted(snapshot.startable(), key=lambda waiting: waiting.head):  # so ties go to the older job
            self.lines[waiting.queue.request.user].append(board.need(waiting))
        self.lines = {user: order.in_order(line, board.probing) for user, line in self.lines.items()}
        self.turns = {user: self._turn(user) for user in self.lines}
        self.paused = {waiting.queue.batch for waiting in snapshot.waiting if waiting.paused_s}
        self.overdue = [front for line in self.lines.values() if (front := self._overdue_front(line))]
        self.started: Counter[Need] = Counter()
        self.started_of: Counter[int] = Counter()  # by batch
        # Room is kept for these (each with whether it is overdue), but only once another job wants any.
        self.unserved: list[tuple[Need, bool]] = []
        self.keeping: set[str] = set()  # users who have one of them
        self.decisions = Decisions()
        # Jobs have been stopped for these, so they go first, and nothing else takes their room.
        self.owed = [need for line in self.lines.values() for need in line if self._keep_freed_room(need)]

    def play(self) -> Decisions:
        # Room only shrinks during a round, so a queue that finds no place is done with.
        while self.turns and len(self.decisions.starts) < MOST_PLANNED:
            need = self._next()
            user, line = need.request.user, self.lines[need.request.user]
            if not self._start(need) or self.started[need] == need.waiting.count:
                line.remove(need)
            elif need.probes:
                line[:] = order.in_order(line, self.board.probing)
            if line:
                self.turns[user] = self._turn(user)
            else:
                del self.turns[user]
        return self.decisions

    def _turn(self, user: str) -> order.Key:
        return (*order.user_order(self.board.share(user)), self.lines[user][0].waiting.head)

    def _is_paused(self, need: Need) -> bool:
        batch = need.waiting.queue.batch
        return bool(need.request.stagger_s and batch in self.paused) or need.waiting.is_capped(self.started_of[batch])

    def _overdue_front(self, line: list[Need]) -> Need | None:
        """Return a user's first job that the end of other jobs would let start, if it is overdue."""
        if not any(need.overdue for need in line):
            return None
        front = next(filter(self._could_start, line), None)
        return front if front and front.overdue else None

    def _could_start(self, need: Need) -> bool:
        """Return whether it is worth keeping room for the job, since the end of other jobs would let it start."""
        request, board = need.request, self.board
        has_size = need.choices if request.gpus else host.asks(request) or request.ranks > 1
        is_allowed = (limit := board.gpu_limit(request.user)) is None or request.gpus * request.ranks <= limit
        return bool(has_size) and is_allowed and draining.could_start(need, board.nodes.values(), board.now)

    def _next(self) -> Need:
        """Return the first job of the user whose turn it is, or one that it may not pass."""
        if self.owed:
            return self.owed.pop()
        user = min(self.turns, key=self.turns.__getitem__)
        need, share = self.lines[user][0], self.board.share

        def claim(need: Need) -> order.Key:
            return (need in self.overdue, *order.bulk(need), need.waiting.waited_s)

        rivals = [other for other in self.overdue if not order.clearly_before(share(user), share(other.request.user))]
        return max([need, *rivals], key=claim) if rivals else need

    def _start(self, need: Need) -> bool:
        if overdue := need in self.overdue:
            self.overdue.remove(need)
        if self._is_paused(need):
            return False
        place = self.board.best_place(need)
        if place and self.unserved:
            self._keep_room()
            place = self.board.best_place(need)
        if not place:
            if need.waiting.kept:
                return False
            is_first = need.request.user not in self.keeping
            if need.request.ranks > 1 and need.waiting.waited_s >= wide.PATIENCE_S and is_first and not overdue:
                overdue = self._could_start(need)  # but only for those whose turn comes after its own
            if overdue or (is_first and self._holds_up_its_batch(need)):
                self.keeping.add(need.request.user)
                self.unserved.append((need, overdue))
            return False
        clashes = any(map(self.board.clashes, (place, *place.peers)))
        (self.decisions.held if clashes else self.decisions.starts).append(place)
        self.board.take(place)
        self.started[need] += 1
        self.started_of[need.waiting.queue.batch] += 1
        if need.request.stagger_s:
            self.paused.add(need.waiting.queue.batch)
        return True

    def _holds_up_its_batch(self, need: Need) -> bool:
        """Return whether such jobs, if left to the end, would run one by one while the other GPUs stand idle."""
        if need.request.gpus * need.request.ranks != 1 or not need.choices:
            return False
        if need.probes:
            return need.waiting.queue.kind not in self.board.probing and need.wants_half
        return need.choosy

    def _keep_freed_room(self, need: Need) -> bool:
        room = need.waiting.kept
        if not room or not (node := self.board.nodes.get(room.node)):
            return False
        if not fit.node_closed(need.waiting.queue, node):
            gpus = tuple(gpu for gpu in node.gpus if gpu.uuid in room.uuids)
            drain = Drain(need, node, gpus, dict.fromkeys(room.uuids, room.stopping), closed=True)
            self.board.keep(drain)
            self.decisions.drains.append(drain)
        return True

    def _keep_room(self) -> None:
        board = self.board
        for need, overdue in self.unserved:
            arguments = (need, board.nodes.values(), board.now, board.kept_from_all())
            if not overdue:
                drains = draining.within_batch(*arguments)
            elif any(draining.can_follow(need, drain) for drain in self.decisions.drains):
                continue
            else:
                drains = draining.for_overdue(*arguments, partial(board.over_limit, need.request.user))
            for drain in drains:
                board.keep(drain)
            self.decisions.drains += drains
        self.unserved.clear()
