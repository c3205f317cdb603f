"""Stores which nodes and GPUs are drained. An order is kept under the node's name, or as NODE:GPU."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from gpuqueue.model import codec
from gpuqueue.model.nodes import Node
from gpuqueue.model.rules import DrainOrder
from gpuqueue.store.connection import Store, pairs


def parse(drained: Collection[str], stored: Sequence[str], now: float) -> dict[str, DrainOrder]:
    """Return the orders in force, from the members of `gq:drained` and the fields of `gq:drains`.

    The first release drains and resumes by the set alone, so the set decides which whole nodes are drained now.
    """
    found = {name: _order(text) for name, text in pairs(stored).items()}
    orders = {name: replace(one, left_s=max(0, (one.at or 0) - now)) for name, one in found.items()}
    orders = {name: order for name, order in orders.items() if order.at or ":" in name}
    return orders | {name: DrainOrder(found.get(name, DrainOrder()).reason) for name in drained}


def _order(text: str) -> DrainOrder:
    try:
        return codec.loads(DrainOrder, text)
    except codec.ERRORS:
        return DrainOrder()


def applied(node: Node, orders: Mapping[str, DrainOrder]) -> Node:
    """Return the node with its own orders and those of its GPUs, and in the state that follows from them."""
    if not orders:
        return node
    own = orders.get(node.name)
    gpus = (replace(g, drain=order) if (order := orders.get(f"{node.name}:{g.index}")) else g for g in node.gpus)
    state = "draining" if node.state == "up" and own and not own.left_s else node.state
    return replace(node, gpus=tuple(gpus), drain=own, state=state)


def orders_of(node: Node) -> dict[str, DrainOrder]:
    """Return the orders that have been applied to the node."""
    orders = {node.name: node.drain} | {f"{node.name}:{gpu.index}": gpu.drain for gpu in node.gpus}
    return {name: order for name, order in orders.items() if order}


def give(store: Store, orders: Mapping[str, DrainOrder | None]) -> None:
    """Store these orders in one step, each in place of the last for its node or GPU. None lifts one."""
    commands = []
    for name, order in orders.items():
        commands.append(["HSET", "gq:drains", name, codec.dumps(order)] if order else ["HDEL", "gq:drains", name])
        commands.append(["SADD" if order and not order.at and ":" not in name else "SREM", "gq:drained", name])
    store.script("setting", commands=commands)
