"""Finds the drain that keeps a waiting job from a place which it would otherwise have."""

from dataclasses import replace
from functools import cached_property

from gpuqueue.model.nodes import Node
from gpuqueue.model.rules import DrainOrder
from gpuqueue.scheduling.board import Board
from gpuqueue.scheduling.multinode import place_all_ranks
from gpuqueue.scheduling.need import Need
from gpuqueue.scheduling.snapshot import Snapshot


class Drains:
    """The drains of one snapshot, as obstacles to the jobs that wait."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot, self._nodes = snapshot, {node.id: node for node in snapshot.nodes}

    @cached_property
    def _boards(self) -> list[Board]:
        """Return the cluster without the drains to come, which a time limit gets round, and then without any."""
        nodes = self._snapshot.nodes
        if not any(node.drain or any(gpu.drain for gpu in node.gpus) for node in nodes):
            return []
        return [Board(replace(self._snapshot, nodes=[_lifted(node, due) for node in nodes])) for due in (False, True)]

    def in_the_way_of(self, need: Need) -> str:
        """Return a sentence on the drain that keeps the job from a place, or "" if it would have none anyway."""
        if not (found := next(filter(None, (place_all_ranks(board, need) for board in self._boards)), None)):
            return ""
        orders: list[tuple[str, DrainOrder]] = []
        for place in (found, *found.peers):
            node, uuids = self._nodes[place.node.id], {gpu.uuid for gpu in place.gpus}
            orders += [(node.name, node.drain)] if node.drain else []
            orders += [(f"{node.name}:{gpu.index}", gpu.drain) for gpu in node.gpus if gpu.drain and gpu.uuid in uuids]
        if not orders:
            return ""
        where, order = min(orders, key=lambda named: named[1].left_s)
        text = f"{where} has room, but {order.describe('is drained')}"
        return f"{text}. With a `--time-limit` that ends before then, it may start there" if order.left_s else text


def _lifted(node: Node, also_due: bool) -> Node:
    """Return the node without the drains that are yet to come and, with `also_due`, without those in force."""

    def left(order: DrainOrder | None) -> DrainOrder | None:
        return order if order and not order.left_s and not also_due else None

    is_reopened = also_due and node.drain and node.state == "draining" and not node.problem
    gpus = tuple(replace(gpu, drain=left(gpu.drain)) for gpu in node.gpus)
    return replace(node, state="up" if is_reopened else node.state, drain=left(node.drain), gpus=gpus)
