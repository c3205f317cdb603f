"""Chooses the nodes of a job across nodes. Each rank is fitted to its node as any job is."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from gpuqueue.model.gpus import Gpu
from gpuqueue.model.nodes import Node
from gpuqueue.model.ranks import is_loopback

if TYPE_CHECKING:
    from gpuqueue.scheduling.board import Place

# Room seldom comes free on several nodes at once, so it is kept for such a job far sooner than for others.
PATIENCE_S = 10
SILENT_SHARE = 1 / 3  # a node is not called once it is silent for this share of the offline time: two heartbeats

OverLimit = Callable[[Iterable[Gpu]], bool]


def answers(node: Node, now: float) -> bool:
    """Return whether its worker is likely to answer a call. The other nodes would hold their GPUs while they wait."""
    return not node.seen_at or now - node.seen_at < node.offline_after_s * SILENT_SHARE


def joined(places: Iterable["Place"], count: int, now: float, over_limit: OverLimit) -> "Place | None":
    """Return the best of these places on `count` nodes, as rank 0 with its peers, or None if there are too few."""
    ranked = sorted((place for place in places if answers(place.node, now)), key=lambda place: place.score)
    by_model: dict[tuple[str, ...], list[Place]] = defaultdict(list)
    for place in ranked:
        by_model[tuple(gpu.name for gpu in place.gpus)].append(place)
    # All ranks go at the pace of the slowest, so cards of one model are tried first.
    for choice in (*by_model.values(), ranked):
        if len(chosen := _on_different_nodes(choice, count, over_limit)) == count:
            # The others connect to rank 0, which they cannot do at a loopback address.
            first, *peers = sorted(chosen, key=lambda place: (is_loopback(place.node.address), place.node.name))
            return replace(first, peers=tuple(peers))
    return None


def _on_different_nodes(places: Sequence["Place"], count: int, over_limit: OverLimit) -> list["Place"]:
    """Return up to `count` places that share no node and no GPU.

    Several workers may have one node's name, or offer the same GPUs under two names.
    """
    chosen: dict[str, Place] = {}
    gpus: dict[str, Gpu] = {}
    for place in places:
        is_new = place.node.name not in chosen and not any(gpu.uuid in gpus for gpu in place.gpus)
        if len(chosen) < count and is_new and not over_limit([*gpus.values(), *place.gpus]):
            chosen[place.node.name] = place
            gpus |= {gpu.uuid: gpu for gpu in place.gpus}
    return list(chosen.values())
