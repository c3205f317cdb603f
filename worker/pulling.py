"""Deciding what to start. Every worker decides for the whole cluster, does its own part, and wakes the others."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace

from gpuqueue.model import Queue
from gpuqueue.scheduling import fit
from gpuqueue.scheduling.placement import MOST_PLANNED, Decisions, decide, has_work_for
from gpuqueue.scheduling.snapshot import Snapshot
from gpuqueue.store import messages, nodes, queues
from gpuqueue.worker.access import Access
from gpuqueue.worker.starting import Starter
from gpuqueue.worker.station import Station

FRESH_S = 0.1  # the oldest reading that a job is started on
AGAIN_S = 0.2
HAND_OVER_S = 2  # a node that has not taken what was left to it by then
IGNORE_S = 15  # is passed over for this long
MOST_STARTS = 16  # in one go; then the loop sees to its other duties


class Puller:
    def __init__(self, station: Station, access: Access) -> None:
        self.station, self.access = station, access
        self.starter = Starter(station, access)
        self.due_at = 0.0
        self._page = 0
        self._left_to: dict[tuple[str, int], float] = {}  # since when, by node and job
        self._ignored: dict[str, float] = {}

    def pull(self, for_others: bool) -> bool:
        """True if this node's advert has changed. `for_others` decides even if nothing would fit here."""
        station, self.due_at = self.station, math.inf
        before = station.unseen
        snapshot = self._own_snapshot()
        useful = has_work_for(snapshot, station.state.id)
        for waiting in snapshot.waiting:
            if waiting.paused_s:
                self._again(waiting.paused_s)
        started = False
        if useful or (for_others and snapshot.waiting):
            whole = self._with_others(snapshot, useful)
            decisions = decide(whole, station.state.id)
            if for_others and len(decisions.starts) == MOST_PLANNED:  # there may be work for all
                for node in whole.nodes[1:]:
                    messages.tell(station.store, node.id, "look")
            started = self._act(decisions, useful, for_others)
        # What waits beyond the window gets its turn when nothing within it can start.
        self._page = self._page + 1 if snapshot.cut and not started else 0
        if self._page and any(map(fit.is_idle, station.inventory.gpus.values())):
            self._again(1)
        return started or station.unseen != before

    def _again(self, seconds: float) -> None:
        self.due_at = min(self.due_at, time.monotonic() + seconds)

    def _own_snapshot(self) -> Snapshot:
        station = self.station
        snapshot = queues.snapshot(station.store, station.node(), self._page)
        node = snapshot.nodes[0]
        ours = [waiting.queue for waiting in snapshot.waiting if not fit.node_mismatch(waiting.queue.request, node)]
        station.unseen = self.access.refusals(ours) | self._unsealed(ours)
        return replace(snapshot, nodes=[replace(node, refusals=station.unseen | station.standing.refusals)])

    def _unsealed(self, ours: Sequence[Queue]) -> dict[str, str]:
        """A multi-user worker could only fail these, so it leaves them to their user's own worker, if there is one."""
        unsealed = [queue for queue in ours if not queue.sealed] if self.station.user is None else []
        users = {node.user for node in nodes.read(self.station.store).nodes} if unsealed else set()
        why = "takes only sealed jobs, and leaves batch {} to its user's own worker"
        return {
            fit.batch_key(queue.batch): why.format(queue.batch) for queue in unsealed if queue.request.user in users
        }

    def _with_others(self, snapshot: Snapshot, refresh: bool) -> Snapshot:
        station, now, own = self.station, time.monotonic(), snapshot.nodes[0]
        if refresh:
            station.inventory.monitor.refresh(FRESH_S)
            station.look()
            own = replace(station.node(), state=own.state)
        self._ignored = {node: until for node, until in self._ignored.items() if until > now}
        others = [
            replace(node, state="draining") if node.id in self._ignored and node.state == "up" else node
            for node in nodes.read(station.store).nodes
            if node.id != own.id
        ]
        return replace(snapshot, nodes=[own, *others])

    def _act(self, decisions: Decisions, useful: bool, for_others: bool) -> bool:
        home, now, started = self.station.state.id, time.monotonic(), False
        ours = [place for place in decisions.starts if place.node.id == home]
        theirs = {place.node.id: place.need.waiting.head for place in decisions.starts if place.node.id != home}
        # A node that has work of its own wakes nobody, or a large batch would have every node wake every other.
        for node in theirs if for_others or not ours else ():
            if not messages.tell(self.station.store, node, "look"):
                self._ignored[node] = now + IGNORE_S
        self._left_to = {key: self._left_to.get(key, now) for key in theirs.items() if useful}
        self._ignored |= {node: now + IGNORE_S for (node, _), at in self._left_to.items() if now - at > HAND_OVER_S}
        if theirs and useful:
            self._again(AGAIN_S)
        for place in ours[:MOST_STARTS]:
            if self.starter.start(place):
                self._again(AGAIN_S)  # the plan no longer holds
                break
            started = True
            if place.need.request.stagger_s:
                self._again(place.need.request.stagger_s)
        if len(ours) > MOST_STARTS and started:
            self._again(0)
        return started
