"""Works out how much this machine has of each resource, and how much of that is left."""

import os
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import psutil

from gpuqueue.attempts.live import LiveAttempt
from gpuqueue.model.gpus import Claim
from gpuqueue.model.nodes import Node
from gpuqueue.model.resources import CPUS, NO_RESOURCES, RAM, RESOURCES, Resources, system_reserve_mib
from gpuqueue.scheduling.host import BESIDE_WHOLE_GPU_MIB
from gpuqueue.scheduling.spikes import LOADING_S
from gpuqueue.worker.node.cgroups import MIB, ControlGroups, Memory


class HostClaims(NamedTuple):
    """The claims of all workers and picks that take something from this machine's host."""

    reserving: Sequence[Claim]  # those that reserve a resource or a port
    unified: Sequence[Claim]  # those on a GPU whose memory is the host's


@cache
def _groups() -> ControlGroups:
    return ControlGroups()


def _machine_memory() -> Memory:
    memory = psutil.virtual_memory()
    total_mib = memory.total // MIB
    return Memory(total_mib, memory.available // MIB - system_reserve_mib(total_mib))


# How much the worker's jobs can have of each resource. It offers all of that, unless it is told otherwise.
CAPACITY = {
    CPUS: lambda: min([len(os.sched_getaffinity(0)), *_groups().cores()]),
    RAM: lambda: min(memory.total_mib for memory in (_machine_memory(), *_groups().memory())),
}


def capacity() -> Resources:
    return Resources({resource.key: CAPACITY[resource]() for resource in RESOURCES})


def with_free_resources(node: Node, claims: HostClaims, attempts: Sequence[LiveAttempt]) -> Node:
    """Return the node with what can still be promised of each resource.

    `attempts` are this worker's that are under way.
    """
    reserved = sum((claim.resources for claim in claims.reserving), NO_RESOURCES)
    # A job with no GPU counts as one core, even if it has reserved none.
    implied_cores = sum(not (one.placement.uuids or one.claim.resources[CPUS.key]) for one in attempts)
    free = node.offered - reserved - Resources({CPUS.key: implied_cores})
    free_ram_mib = _free_ram_mib(node.offered[RAM.key], claims, attempts)
    return replace(node, free=Resources(free | {RAM.key: free_ram_mib}))


def _free_ram_mib(offered_mib: int, claims: HostClaims, attempts: Sequence[LiveAttempt]) -> int:
    # Each job's promise, and what it holds.
    reserving = [claim for claim in claims.reserving if claim.resources[RAM.key]]
    promises = [(claim.resources[RAM.key], claim.held_ram_mib) for claim in reserving]
    promises += [unreserved_ram_mib(attempt) for attempt in attempts if not attempt.claim.resources[RAM.key]]
    untaken_mib = sum(max(0, promised - held) for promised, held in promises)
    machine = _machine_memory()

    def left_mib(memory: Memory) -> int:
        swap_mib = max(0, offered_mib - memory.total_mib)  # an offer above what there is counts on that
        return memory.available_mib + swap_mib - untaken_mib

    # Unified memory that a GPU takes is the machine's, but is charged to no control group and to no offer.
    on_machine_mib = left_mib(machine) - sum(claim.untaken_mib for claim in claims.unified if not claim.whole)
    if lent_mib := sum(claim.untaken_mib for claim in claims.unified if claim.whole):
        on_machine_mib = max(on_machine_mib - lent_mib, min(on_machine_mib, BESIDE_WHOLE_GPU_MIB))
    return min(on_machine_mib, *map(left_mib, _groups().memory()), offered_mib - sum(map(max, promises)))


def unreserved_ram_mib(attempt: LiveAttempt) -> tuple[int, int]:
    """Return the host memory that is promised to an attempt that has reserved none, and how much counts as taken."""
    return attempt.expected_ram_mib, 0 if _is_loading(attempt) else attempt.meter.ram_mib


def _is_loading(attempt: LiveAttempt) -> bool:
    """Return whether the job is still in its first steps, in which its host memory comes and goes in bursts."""
    return attempt.meter.in_first_steps and time.time() - attempt.claim.since < LOADING_S
