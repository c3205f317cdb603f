"""Finds who is in a waiting job's way: the running jobs whose end should be the first to make room for it."""

import math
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
        soonest: list[list[int]] = []  # the turns that each of the best nodes waits for
        for node in self._board.nodes.values():
            to_beat = soonest[-1][-1] if len(soonest) == missing else len(self._running)
            turns = [turn for turn in self._turns[node.id] if turn < to_beat]
            if node.name not in with_room and (needed := self._needed(need, node, turns)):
                soonest = sorted([*soonest, needed], key=max)[:missing]
        return [self._running[turn] for turns in soonest for turn in turns] if len(soonest) == missing else []

    def _needed(self, need: Need, node: Node, turns: list[int]) -> list[int]:
        """Return the earliest of these attempts whose ends make room on the node, with none to spare."""
        if not turns or not self._fits_without(need, node, turns):
            return []
        for turn in reversed(turns):
            if self._fits_without(need, node, others := [other for other in turns if other != turn]):
                turns = others
        return turns

    def _fits_without(self, need: Need, node: Node, turns: Iterable[int]) -> bool:
        later = node_without(node, {self._running[turn].key for turn in turns}, self._freed[node.id])
        if fit.node_obstacle(need, later):
            return False
        suitable = (gpu for gpu in later.gpus if not fit.gpu_mismatch(need, gpu))
        return sum(not fit.gpu_full(need, later, gpu, self._board.now) for gpu in suitable) >= need.request.gpus

    def for_limit(self, need: Need, obstacle: Obstacle) -> list[RunningAttempt]:
        """Return the user's own attempt that is known to be the first to give back what their limit counts."""
        own = (one for one in self._running if one.user == need.request.user and one.end.at < math.inf)
        if obstacle is Obstacle.LIMIT:
            return [attempt for attempt in own if attempt.batch is not None][:1]
        most = self._board.limits.resources_for(need.request.user)
        holdings = (one for node in self._board.nodes.values() for one in node.holdings)
        counted = {one.key for one in holdings if not most.keys().isdisjoint(one.reserved)}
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
