"""Finds who is in a waiting job's way: the running jobs whose end should be the first to make room for it."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from gpuqueue.model.gpus import Gpu
from gpuqueue.model.nodes import Node
from gpuqueue.model.resources import Resources
from gpuqueue.model.units import format_clock, format_ids
from gpuqueue.scheduling import fit
from gpuqueue.scheduling.board import Board
from gpuqueue.scheduling.endings import freed_on, node_without
from gpuqueue.scheduling.fit import Obstacle
from gpuqueue.scheduling.need import Need
from gpuqueue.scheduling.run_times import RunningAttempt

MAX_NAMED = 3  # ranges of ids, or users


class Blockers:
    """The running jobs of one snapshot, as obstacles to those that wait."""

    def __init__(self, board: Board, running: Sequence[RunningAttempt]) -> None:
        """`running` is in the order in which they should end."""
        self._board, self._running = board, running
        self._later: dict[tuple[str, int], Node] = {}  # the results of `_node_after`

    @cached_property
    def _freed(self) -> dict[str, Mapping[str, Resources]]:
        """Return what each attempt's end gives back to a node, by the node's id and then the attempt's key."""
        by_machine: dict[str, list[Node]] = defaultdict(list)
        for node in self._board.nodes.values():
            by_machine[node.machine or node.id].append(node)
        return {node.id: freed_on(node, nodes) for nodes in by_machine.values() for node in nodes}

    @cached_property
    def _turns(self) -> dict[str, list[int]]:
        """Return, for each node's id, the places in `running` of the attempts whose end gives it something."""
        turn = {attempt.key: index for index, attempt in enumerate(self._running)}
        return {node_id: sorted(turn[key] for key in freed if key in turn) for node_id, freed in self._freed.items()}

    def for_room(self, need: Need) -> list[RunningAttempt]:
        """Return the attempts that must end before the job fits, or none if no attempt's end would do."""
        with_room = {place.node.name for place in self._board.place_per_node(need)}
        if (missing := need.request.ranks - len(with_room)) <= 0:
            return []
        soonest: list[tuple[int, str]] = []  # the last turn that each of the best nodes waits for, and the node's id
        for node in self._board.nodes.values():
            to_beat = soonest[-1][0] if len(soonest) == missing else len(self._running)
            if node.name not in with_room and (turn := self._first_with_room(need, node.id, to_beat)) is not None:
                soonest = sorted([*soonest, (turn, node.id)])[:missing]
        if len(soonest) < missing:
            return []
        return [self._running[turn] for last, node_id in soonest for turn in self._needed(need, node_id, last)]

    def _first_with_room(self, need: Need, node_id: str, before: int) -> int | None:
        """Return the turn that first makes room on the node, if it lacks room and that is earlier than `before`."""

        def fits_after(turn: int) -> bool:
            return self._fits(need, self._node_after(node_id, turn))

        turns = [turn for turn in self._turns[node_id] if turn < before]
        if not turns or not fits_after(turns[-1]) or self._fits(need, self._board.nodes[node_id]):
            return None
        return turns[bisect_left(turns, True, key=fits_after)]

    def _needed(self, need: Need, node_id: str, last: int) -> list[int]:
        """Return those of the node's turns up to `last` that the job cannot do without."""
        turns = [turn for turn in self._turns[node_id] if turn <= last]
        for turn in reversed(turns[:-1]):
            if self._fits(need, self._node_without(node_id, others := [other for other in turns if other != turn])):
                turns = others
        return turns

    def _node_after(self, node_id: str, last: int) -> Node:
        """Return the node once all its attempts up to that turn have ended. Waiting jobs share these results."""
        if (node_id, last) not in self._later:
            self._later[node_id, last] = self._node_without(node_id, (t for t in self._turns[node_id] if t <= last))
        return self._later[node_id, last]

    def _node_without(self, node_id: str, turns: Iterable[int]) -> Node:
        keys = {self._running[turn].key for turn in turns}
        return node_without(self._board.nodes[node_id], keys, self._freed[node_id])

    def _fits(self, need: Need, node: Node) -> bool:
        # Most GPUs lack the memory, and that is the cheapest thing to check.
        gpus = [gpu for gpu in node.gpus if fit.has_room(need, gpu) and not fit.gpu_mismatch(need, gpu)]
        gpus = [gpu for gpu in gpus if gpu.uuid not in self._board.barred_short(need)]
        if len(gpus) < need.request.gpus or fit.node_obstacle(need, node):
            return False
        return sum(not fit.gpu_full(need, node, gpu, self._board.now) for gpu in gpus) >= need.request.gpus

    def for_limit(self, need: Need, obstacle: Obstacle) -> list[RunningAttempt]:
        """Return the user's own attempt that is known to be the first to give back what the job's limit counts."""
        own = (one for one in self._running if one.user == need.request.user and one.end.at < math.inf)
        if obstacle is Obstacle.LIMIT:
            return [attempt for attempt in own if attempt.batch is not None][:1]
        nodes = self._board.nodes.values()
        exceeded = {resource.key for node in nodes if (resource := self._board.over_host_limit(need, node))}
        counted = {one.key for node in nodes for one in node.holdings if not exceeded.isdisjoint(one.reserved)}
        return [attempt for attempt in own if attempt.key in counted][:1]


def name_jobs(attempts: Sequence[RunningAttempt], now: float) -> str:
    """Return a phrase such as `job 7 (ann's, until 18:20 at the latest)`, or nothing if there are no jobs."""
    if not (ids := {attempt.job for attempt in attempts if attempt.job}):
        return ""
    users = list(dict.fromkeys(attempt.user for attempt in attempts))
    whose = " and ".join(f"{user}'s" for user in users) if len(users) <= MAX_NAMED else f"of {len(users)} users"
    end = max(attempt.end for attempt in attempts)
    if end.at == math.inf:
        until = "with no known end"
    else:
        clock = format_clock(end.at, now)
        until = f"until {clock} at the latest" if end.is_limit else f"until about {clock}"
    return f"job{'s' * (len(ids) > 1)} {format_ids(ids, MAX_NAMED)} ({whose}, {until})"


def name_outsider(gpu: Gpu) -> str:
    """Return a phrase for the largest thing that has the GPU outside the queue, or nothing if none is known."""
    picks = [(claim.reserved_mib, f"{claim.user}'s `gpuqueue pick`") for claim in gpu.claims if claim.batch is None]
    by_hand = [
        (one.mem_mib or 0, f"{one.user}'s process {one.pid}" if one.user else f"process {one.pid}")
        for one in gpu.processes
        if one.claim is None and not one.graphics
    ]
    return f"{max([*picks, *by_hand])[1]}, which is outside the queue" if picks or by_hand else ""
