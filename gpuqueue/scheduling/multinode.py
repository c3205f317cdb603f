"""Chooses the nodes for a multi-node job. The board fits each rank to its node as it would any job."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from gpuqueue.model.gpus import Gpu
from gpuqueue.model.nodes import Node
from gpuqueue.model.ranks import is_loopback
from gpuqueue.scheduling.board import Board, Place
from gpuqueue.scheduling.need import Need

# Room seldom comes free on several nodes at once, so a multi-node job gets a reservation far sooner than other jobs.
RESERVE_AFTER_S = 10
MAX_SILENCE_SHARE = 1 / 3  # of the time after which a node counts as offline; that is two heartbeats


def is_responsive(node: Node, now: float) -> bool:
    """Return whether the node has sent a recent heartbeat.

    A silent node is not chosen, since the job's other nodes would hold their GPUs idle while they wait for it.
    """
    return not node.seen_at or now - node.seen_at < node.offline_after_s * MAX_SILENCE_SHARE


def place_all_ranks(board: Board, need: Need) -> Place | None:
    """Return the best place for the job's rank 0, with any other ranks as its peers, or None if they do not all fit."""
    if need.request.ranks == 1:
        return board.best_place(need)
    responsive = [place for place in board.place_per_node(need) if is_responsive(place.node, board.now)]
    ranked = sorted((_on_kept_gpus(board, place) for place in responsive), key=lambda place: place.score)
    by_model: dict[tuple[str, ...], list[Place]] = defaultdict(list)
    for place in ranked:
        by_model[tuple(gpu.name for gpu in place.gpus)].append(place)
    # All ranks go at the pace of the slowest, so cards of one model are tried first.
    for candidates in (*by_model.values(), ranked):
        chosen = _pick_distinct_nodes(board, need, candidates)
        if len(chosen) == need.request.ranks:
            # The others connect to rank 0, which they cannot do at a loopback address.
            first, *peers = sorted(chosen, key=lambda place: (is_loopback(place.node.address), place.node.name))
            return replace(first, peers=tuple(peers))
    return None


def _on_kept_gpus(board: Board, place: Place) -> Place:
    """Return the place on the GPUs of its node that are kept for the job, if it has such and they are free.

    Those count towards its user's limit already, so ranks on better GPUs could leave too little of it for the last one.
    """
    if not (room := place.need.waiting.kept):
        return place
    obstacles = zip(place.node.gpus, board.obstacles(place.need, place.node), strict=True)
    gpus = tuple(gpu for gpu, obstacle in obstacles if gpu.uuid in room.uuids and not obstacle)
    return replace(place, gpus=gpus) if len(gpus) == len(place.gpus) else place


def _pick_distinct_nodes(board: Board, need: Need, places: Sequence[Place]) -> list[Place]:
    """Return up to one place for each rank, within the user's GPU limit. No two share a node or a GPU.

    Several workers may have the same node name, or offer the same GPUs under two names.
    """
    chosen: dict[str, Place] = {}
    gpus: dict[str, Gpu] = {}
    for place in places:
        if len(chosen) == need.request.ranks:
            break
        overlaps = place.node.name in chosen or any(gpu.uuid in gpus for gpu in place.gpus)
        if not overlaps and not board.over_limit(need.request.user, [*gpus.values(), *place.gpus]):
            chosen[place.node.name] = place
            gpus |= {gpu.uuid: gpu for gpu in place.gpus}
    return list(chosen.values())
