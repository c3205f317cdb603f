"""Turns the workers' adverts into the nodes that users are shown."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from gpuqueue.model.gpus import Gpu
from gpuqueue.model.nodes import Node

NODE_STATES = ("up", "draining", "offline")


def shown_nodes(adverts: Iterable[Node]) -> list[Node]:
    """Return the nodes by name. Several people's workers on one server are shown as one node."""
    by_name: dict[str, list[Node]] = defaultdict(list)
    for node in sorted(adverts, key=lambda node: (NODE_STATES.index(node.state), -node.seen_at)):
        by_name[node.name].append(node)
    return [_merged(*by_name[name]) for name in sorted(by_name, key=_natural_sort_key)]


def _merged(best: Node, *others: Node) -> Node:
    readings: dict[str, list[Gpu]] = defaultdict(list)
    for node in (best, *(node for node in others if node.state != "offline")):
        for gpu in node.gpus:
            readings[gpu.uuid].append(gpu)
    gpus = (_with_unmeasured_jobs(_with_every_guess(found)) for found in readings.values())
    return replace(best, gpus=tuple(sorted(gpus, key=lambda gpu: gpu.index)))


def _with_every_guess(readings: Sequence[Gpu]) -> Gpu:
    """Return the first reading of a GPU, with the figures that only other workers have for their own jobs.

    Where the driver gives no figure for a process, a worker guesses those of its own jobs alone.
    """
    gpu, *others = readings
    if not (guessed := {claim.key: claim.used_mib for other in others for claim in other.claims if claim.used_mib}):
        return gpu
    return replace(gpu, claims=tuple(replace(c, used_mib=c.used_mib or guessed.get(c.key, 0)) for c in gpu.claims))


def _with_unmeasured_jobs(gpu: Gpu) -> Gpu:
    """Give the memory that nothing accounts for to the jobs whose processes are listed without a figure."""
    listed = {process.claim for process in gpu.processes if process.mem_mib is None}
    unmeasured = {claim.key: claim.reserved_mib for claim in gpu.claims if claim.key in listed and not claim.used_mib}
    if not (reserved_mib := sum(unmeasured.values())):
        return gpu
    known_mib = sum(claim.used_mib for claim in gpu.claims) + sum(p.mem_mib or 0 for p in gpu.processes if not p.claim)
    rest_mib = max(0, (gpu.used_mib or 0) - known_mib - gpu.unlisted_mib)
    if gpu.wsl or None in listed:  # some of it may be another process's
        rest_mib = min(rest_mib, reserved_mib)
    shares = {key: rest_mib * mib // reserved_mib for key, mib in unmeasured.items()}
    return replace(gpu, claims=tuple(replace(c, used_mib=shares.get(c.key, c.used_mib)) for c in gpu.claims))


def _natural_sort_key(name: str) -> list[int | str]:
    """Return a key that sorts gpu2 before gpu10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", name))]
