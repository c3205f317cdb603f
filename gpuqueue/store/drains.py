"""Stores which nodes and GPUs are drained. An order is kept under the node's name, or as NODE:GPU."""

from collections.abc import Mapping
from dataclasses import replace

from gpuqueue.model import codec
from gpuqueue.model.nodes import Node
from gpuqueue.model.rules import DrainOrder
from gpuqueue.model.text import printable
from gpuqueue.store.connection import Store


def parse(stored: Mapping[str, str], now: float) -> dict[str, DrainOrder]:
    """Return the orders in force, from the fields of `gq:drains`."""
    orders = {name: codec.loads_or(DrainOrder(), text) for name, text in stored.items()}
    return {name: replace(order, left_s=max(0, (order.at or 0) - now)) for name, order in orders.items()}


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
    commands = [
        ["HSET", "gq:drains", name, codec.dumps(replace(order, reason=printable(order.reason)))]  # so cjson can read it
        if order
        else ["HDEL", "gq:drains", name]
        for name, order in orders.items()
    ]
    store.script("setting", bool, commands=commands)
