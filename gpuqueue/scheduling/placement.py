"""One round of scheduling: a snapshot in, starts out."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from functools import partial

from gpuqueue.scheduling import draining, order
from gpuqueue.scheduling.board import Board, Place
from gpuqueue.scheduling.draining import Drain
from gpuqueue.scheduling.need import Need
from gpuqueue.scheduling.snapshot import Snapshot

MOST_PLANNED = 128  # each start brings another round, so a longer plan would only be made again


@dataclass
class Decisions:
    starts: list[Place] = field(default_factory=list)  # in order; each is for the next job of its queue
    drains: list[Drain] = field(default_factory=list)  # room that is kept for a job, if another could have taken any


def decide(snapshot: Snapshot, home: str = "") -> Decisions:
    return _Round(snapshot, home).play()


def has_work_for(snapshot: Snapshot, node_id: str) -> bool:
    """Whether any waiting job fits on the node. It needs no other node in the snapshot, so it is cheap."""
    board = Board(replace(snapshot, nodes=[node for node in snapshot.nodes if node.id == node_id]))
    return any(board.best_place(board.need(waiting)) for waiting in snapshot.waiting)


class _Round:
    def __init__(self, snapshot: Snapshot, home: str) -> None:
        self.board = board = Board(snapshot, home)
        self.lines: dict[str, list[Need]] = defaultdict(list)
        for waiting in snapshot.waiting:
            self.lines[waiting.queue.request.user].append(board.need(waiting))
        self.lines = {user: order.in_order(line, board.probing) for user, line in self.lines.items()}
        self.turns = {user: self._turn(user) for user in self.lines}
        self.paused = {waiting.queue.batch for waiting in snapshot.waiting if waiting.paused_s}
        self.overdue = [front for line in self.lines.values() if (front := self._overdue_front(line))]
        self.started: Counter[Need] = Counter()
        # Room is kept for these (each with whether it is overdue), but only once another job wants any.
        self.unserved: list[tuple[Need, bool]] = []
        self.keeping: set[str] = set()  # users who have one of them
        self.decisions = Decisions()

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
        return bool(need.request.stagger_s) and need.waiting.queue.batch in self.paused

    def _overdue_front(self, line: list[Need]) -> Need | None:
        """A user's front job is their first that the end of other jobs would let start."""
        if not any(need.overdue for need in line):
            return None
        board = self.board
        allowed = (n for n in line if n.choices and (board.max_gpus is None or n.request.gpus <= board.max_gpus))
        front = next((need for need in allowed if draining.could_start(need, board.nodes.values(), board.now)), None)
        return front if front and front.overdue else None

    def _next(self) -> Need:
        """The first job of the user whose turn it is, unless it would pass an overdue job."""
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
            if overdue or (need.request.user not in self.keeping and self._holds_up_its_batch(need)):
                self.keeping.add(need.request.user)
                self.unserved.append((need, overdue))
            return False
        self.board.take(place)
        self.decisions.starts.append(place)
        self.started[need] += 1
        if need.request.stagger_s:
            self.paused.add(need.waiting.queue.batch)
        return True

    def _holds_up_its_batch(self, need: Need) -> bool:
        """Left to the end, these would run one by one while the other GPUs stand idle."""
        if need.request.gpus != 1 or not need.choices:
            return False
        if need.probes:
            return need.waiting.queue.kind not in self.board.probing and need.wants_half
        return need.choosy

    def _keep_room(self) -> None:
        board = self.board
        for need, overdue in self.unserved:
            arguments = (need, board.nodes.values(), board.now, board.kept_from_all())
            if not overdue:
                drains = draining.within_batch(*arguments)
            else:
                drains = draining.for_overdue(*arguments, partial(board.over_limit, need.request.user))
            for drain in drains:
                board.keep(drain)
            self.decisions.drains += drains
        self.unserved.clear()
