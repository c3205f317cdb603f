"""Works out how much this machine has of each resource, and how much of that is left."""

import os
import time
from collections.abc import Sequence
from dataclasses import replace

import psutil

from gpuqueue.attempts.live import LiveAttempt
from gpuqueue.model.gpus import Claim
from gpuqueue.model.nodes import Node
from gpuqueue.model.resources import CPUS, NO_RESOURCES, RAM, RESOURCES, Resources
from gpuqueue.scheduling.spikes import LOADING_S

RAM_RESERVE = (0.03, 512)  # kept for the system: this share of the host's memory, and at least this many MiB
# How much the machine has of each resource. A worker offers all of it, unless it is told otherwise.
CAPACITY = {
    CPUS: lambda: len(os.sched_getaffinity(0)),
    RAM: lambda: psutil.virtual_memory().total // 2**20,
}


def capacity() -> Resources:
    return Resources({resource.key: CAPACITY[resource]() for resource in RESOURCES})


def with_free_resources(node: Node, claims: Sequence[Claim], attempts: Sequence[LiveAttempt]) -> Node:
    """Return the node with what can still be promised of each resource.

    `claims` are those of all workers on this machine, and `attempts` are this worker's that are under way.
    """
    reserved = sum((claim.resources for claim in claims), NO_RESOURCES)
    # A job with no GPU counts as one core, even if it has reserved none.
    implied_cores = sum(not (one.placement.uuids or one.claim.resources[CPUS.key]) for one in attempts)
    free = node.offered - reserved - Resources({CPUS.key: implied_cores})
    free_ram_mib = _free_ram_mib(node.offered[RAM.key], claims, attempts)
    return replace(node, free=Resources(free | {RAM.key: free_ram_mib}))


def _free_ram_mib(offered_mib: int, claims: Sequence[Claim], attempts: Sequence[LiveAttempt]) -> int:
    # Each job's promise, and what it holds.
    promises = [(claim.resources[RAM.key], claim.held_ram_mib) for claim in claims if claim.resources[RAM.key]]
    promises += [
        (attempt.expected_ram_mib, 0 if _is_loading(attempt) else attempt.meter.ram_mib)
        for attempt in attempts
        if not attempt.claim.resources[RAM.key]
    ]
    memory = psutil.virtual_memory()
    total_mib = memory.total // 2**20
    free_mib = int(memory.available / 2**20 - max(total_mib * RAM_RESERVE[0], RAM_RESERVE[1]))
    swap_mib = max(0, offered_mib - total_mib)  # an offer above the machine's memory counts on that
    on_machine_mib = free_mib + swap_mib - sum(max(0, promised - held) for promised, held in promises)
    return min(on_machine_mib, offered_mib - sum(map(max, promises)))


def _is_loading(attempt: LiveAttempt) -> bool:
    """Return whether the job is still in its first steps, in which its host memory comes and goes in bursts."""
    return attempt.meter.in_first_steps and time.time() - attempt.claim.since < LOADING_S
