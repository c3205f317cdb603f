"""Builds the advert, in which a worker tells the cluster about its node."""

import time
from collections.abc import Iterable
from dataclasses import replace

from gpuqueue.attempts.live import Listing, LiveAttempt
from gpuqueue.model.gpus import Gpu, Process
from gpuqueue.model.nodes import Node
from gpuqueue.model.resources import RESOURCES
from gpuqueue.scheduling import spikes
from gpuqueue.scheduling.fit import batch_key
from gpuqueue.worker.node.holdings import holding_of

MAX_PROCESSES = 32  # per GPU
ROOM_STEP_MIB = 128


def advert(
    idle: Node, gpus: Iterable[Gpu], attempts: list[LiveAttempt], problem: str | None, refusals: dict[str, str]
) -> Node:
    """Return the node as it is now. `idle` has all its other fields, and `attempts` are those under way."""
    # A job must not start here while an attempt of it that Redis has given up still runs.
    ending = {attempt.queue.batch for attempt in attempts if attempt.listing is Listing.SUPERSEDED}
    return replace(
        idle,
        gpus=tuple(map(_advertised, gpus)),
        holdings=tuple(map(holding_of, attempts)),
        problem=problem,
        refusals=refusals | {batch_key(batch): f"is ending an old attempt of batch {batch}" for batch in ending},
    )


def outline(node: Node) -> object:
    """Return the facts of a node whose change may let a waiting job start there."""
    gpus = [(g.room_mib // ROOM_STEP_MIB, len(g.claims), g.busy, g.outsiders, g.state, g.paused_for) for g in node.gpus]
    loads = [([claim.util for claim in g.claims], len(spikes.loading(g, time.time()))) for g in node.gpus]
    return (gpus, loads, node.problem, _steady_resources(node))


def figures(node: Node | None) -> object:
    """Return the figures whose change is worth a new advert."""
    return node and (node.gpus, node.problem, node.refusals, _steady_resources(node), node.resumable)


def _steady_resources(node: Node) -> dict[str, int]:
    """Return the free amounts that change only when a job starts or ends. A measured one waits for a heartbeat."""
    measured = {resource.key for resource in RESOURCES if resource.is_measured}
    return {key: amount for key, amount in node.free.items() if key not in measured}


def _advertised(gpu: Gpu) -> Gpu:
    largest = sorted(gpu.processes, key=lambda process: -(process.mem_mib or 0))[:MAX_PROCESSES]
    return replace(gpu, processes=tuple(map(_without_arguments, largest))) if gpu.processes else gpu


def _without_arguments(process: Process) -> Process:
    """Return a job's process without its arguments. They may hold secrets by now, and an advert is public."""
    if not process.claim or not process.command:
        return process
    program, *rest = process.command.split() or [""]
    return replace(process, command=" ".join([program, *[word for word in rest[:2] if word.endswith(".py")]]))
