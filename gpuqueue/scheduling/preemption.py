"""Decides which resumable jobs (the victims) are preempted for a waiting job. docs/long-runs.md states the rules."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from gpuqueue.model.gpus import Claim, Gpu
from gpuqueue.model.holdings import Holding
from gpuqueue.model.jobs import Placement
from gpuqueue.model.nodes import Node, Resumable
from gpuqueue.scheduling import host, multinode, order
from gpuqueue.scheduling.backfill import with_host_reserved
from gpuqueue.scheduling.board import NO_SHARE, Board
from gpuqueue.scheduling.candidates import find_candidates, ranks_of
from gpuqueue.scheduling.endings import shares_host, without_attempts
from gpuqueue.scheduling.host_victims import PLANNED
from gpuqueue.scheduling.need import Need
from gpuqueue.scheduling.placement import decide
from gpuqueue.scheduling.snapshot import KeptRoom, Snapshot, Waiting
from gpuqueue.scheduling.victims import VictimSearch

START_TIMEOUT_S = 60  # the room stays reserved for this long after the victims must have ended


@dataclass(frozen=True)
class Preemption:
    """A decision to stop these attempts for a queue's first job, and to store `room` as that queue's `kept`."""

    waiting: Waiting
    stops: tuple[Resumable, ...]  # one for each job, however many ranks it has
    room: KeptRoom
    placements: tuple[Placement, ...]  # where each rank of the job is to start


def preempt(snapshot: Snapshot) -> Preemption | None:
    """Return the next preemption, if a job that `decide` cannot start is entitled to one.

    The caller records its room in the snapshot and calls again, until there is none. It requeues the victims with
    `gave_way` set.
    """
    candidates = find_candidates(snapshot)
    if not candidates or not snapshot.waiting:
        return None
    settled = _after_pending_changes(snapshot)
    board = Board(settled)
    needs = [board.need(waiting) for waiting in settled.waiting]
    for need in _blocked_needs(needs, board):
        if found := VictimSearch(settled, need, candidates, snapshot.shares).best():
            place, keys = found
            stops = tuple(candidates[key].job for key in sorted(keys))
            until = snapshot.now + max(stop.stop_s for stop in stops) + START_TIMEOUT_S
            placements = tuple(rank.placement for rank in (place, *place.peers))
            room = KeptRoom(
                node=place.node.id,
                uuids=tuple(uuid for placement in placements for uuid in placement.uuids),
                stopping=tuple(sorted(ranks_of(candidates, keys))),
                until=until,
                peers=tuple(peer.node.id for peer in place.peers),
            )
            return Preemption(need.waiting, stops, room, placements)
    return None


def _after_pending_changes(snapshot: Snapshot) -> Snapshot:
    """Return the cluster as it will be after the planned starts and the preemptions that are under way.

    Only the queues that may still preempt are left in it.
    """
    board, decisions = Board(snapshot), decide(snapshot)
    starts = [*decisions.starts, *decisions.deferred]
    for place in starts:
        board.take(place)
    nodes = dict(board.nodes)
    for rank in (rank for place in starts for rank in (place, *place.peers)):
        nodes[rank.node.id] = _with_planned_holding(rank.need, nodes[rank.node.id])
    after = replace(snapshot, nodes=list(nodes.values()), shares=board.shares)
    started = {place.need.waiting.queue for place in starts}
    for waiting in snapshot.waiting:
        if waiting.kept and waiting.queue not in started:
            after = _after_preemption(after, board.need(waiting), waiting.kept)
    planned = Counter(place.need.waiting.queue.batch for place in starts)
    planned.update(waiting.queue.batch for waiting in snapshot.waiting if waiting.kept)
    may_preempt = [
        waiting
        for waiting in snapshot.startable()
        if not waiting.is_capped(planned[waiting.queue.batch])
        and not (waiting.kept or waiting.paused_s or waiting.queue in started)
        # With multi-GPU jobs and priorities, preemptions could form a cycle if a victim could preempt in turn.
        and not waiting.gave_way
    ]
    return replace(after, waiting=may_preempt)


def _after_preemption(snapshot: Snapshot, need: Need, room: KeptRoom) -> Snapshot:
    """Return the cluster once the job has taken the room that is kept for it. Its GPUs appear full."""
    after = without_attempts(snapshot, room.stopping)
    home_ids = (room.node, *room.peers)
    homes = [node for node in after.nodes if node.id in home_ids]

    def with_job(node: Node) -> Node:
        node = replace(node, gpus=tuple(_fully_claimed(gpu) if gpu.uuid in room.uuids else gpu for gpu in node.gpus))
        for home in homes:
            if shares_host(home, node):
                node = with_host_reserved(need, node)
        return _with_planned_holding(need, node) if node.id in home_ids else node

    share = after.shares.get(need.request.user, NO_SHARE)
    reserved = sum((host.reserved(need.request, home) for home in homes), share.reserved)
    share = replace(share, jobs_on=Counter(share.jobs_on) + Counter(room.uuids), reserved=reserved)
    return replace(after, nodes=list(map(with_job, after.nodes)), shares={**after.shares, need.request.user: share})


def _with_planned_holding(need: Need, node: Node) -> Node:
    """Return the node with a holding for a job that is about to start, so that it counts for its user's share."""
    taken = node.free - host.after_start(need, node).free
    return replace(node, holdings=(*node.holdings, Holding(PLANNED, need.waiting.head, need.request.user, taken=taken)))


def _fully_claimed(gpu: Gpu) -> Gpu:
    return replace(gpu, claims=(*gpu.claims, Claim("kept", "", 0, whole=True)))


def _blocked_needs(needs: Sequence[Need], board: Board) -> Iterator[Need]:
    """Yield the jobs that fit nowhere now, in fair-share order."""
    users = {need.request.user for need in needs}
    for user in sorted(users, key=lambda user: (order.fair_share_key(board.share(user)), user)):
        for need in order.sort_needs([need for need in needs if need.request.user == user], board.kinds_in_probe):
            # A job whose kind is being measured is about to need far less than a whole GPU.
            waits_for_probe = need.sharing_rules(board.kinds_in_probe).waits_for_probe
            has_gpus = need.eligible_gpus or not need.request.gpus
            if has_gpus and not waits_for_probe and not multinode.place_all_ranks(board, need):
                yield need
