"""One round of scheduling: a snapshot in, starts out."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from gpuqueue.scheduling import draining
from gpuqueue.scheduling.board import Board, Place
from gpuqueue.scheduling.fit import PATIENCE_S, Need
from gpuqueue.scheduling.order import queue_order, user_order
from gpuqueue.scheduling.snapshot import Snapshot


@dataclass
class Decisions:
    starts: list[Place] = field(default_factory=list)  # in order; each is for the next job of its queue
    drains: list[Place] = field(default_factory=list)  # GPUs that take nothing until that queue's job fits


def decide(snapshot: Snapshot, home: str = "") -> Decisions:
    return _Round(snapshot, home).play()


def has_work_for(snapshot: Snapshot, node_id: str) -> bool:
    """Whether any waiting job fits on the node. It needs no other node in the snapshot, so it is cheap."""
    board = Board(snapshot)
    return any(board.place_on(board.need(waiting), board.nodes[node_id]) for waiting in snapshot.waiting)


class _Round:
    def __init__(self, snapshot: Snapshot, home: str) -> None:
        self.board = Board(snapshot, home)
        self.needs = [self.board.need(waiting) for waiting in snapshot.waiting]
        self.lines: dict[str, list[Need]] = defaultdict(list)
        for need in self.needs:
            self.lines[need.request.user].append(need)
        for user in self.lines:
            self._sort(user)
        self.started: Counter[int] = Counter()
        self.paused = {need.waiting.queue.batch for need in self.needs if need.waiting.paused_s}
        self.decisions = Decisions()

    def play(self) -> Decisions:
        for user in sorted(self.lines, key=self._turn):
            self._serve_starved(user)
        # Room only shrinks during a round, so a queue that finds no place is done with.
        while users := [user for user, line in self.lines.items() if line]:
            line = self.lines[min(users, key=self._turn)]
            if not self._start(line[0]):
                line.pop(0)
        return self.decisions

    def _turn(self, user: str) -> tuple[tuple[float, ...], float]:
        first = self.lines[user][0].waiting.head if self.lines[user] else 0
        return (user_order(self.board.share(user)), first)

    def _sort(self, user: str) -> None:
        self.lines[user].sort(key=lambda need: queue_order(need, self.board.probing))

    def _start(self, need: Need) -> bool:
        queue = need.waiting.queue
        if self.started[id(need)] >= need.waiting.count or (queue.request.stagger_s and queue.batch in self.paused):
            return False
        if not (place := self.board.best_place(need)):
            return False
        self.board.take(place)
        self.decisions.starts.append(place)
        self.started[id(need)] += 1
        if queue.request.stagger_s:
            self.paused.add(queue.batch)
        if need.probes:
            self._sort(queue.request.user)
        return True

    def _serve_starved(self, user: str) -> None:
        """A user's front job is their first that could ever start here. After a long wait it goes before all."""
        line = self.lines[user]
        if all(need.waiting.waited_s < PATIENCE_S for need in line):
            return
        for need in line:
            if later := draining.place_after_drain(self.board, need):
                if need.waiting.waited_s >= PATIENCE_S and not self._start(need):
                    draining.keep(self.board, later)
                    self.decisions.drains.append(later)
                return
