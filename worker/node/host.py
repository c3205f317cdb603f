"""Works out what is left of this machine's cores and host memory, and how much memory each job holds."""

import math
import re
import time
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import psutil

from gpuqueue.attempts.live import LiveAttempt
from gpuqueue.devices.threads import in_background
from gpuqueue.model.gpus import Claim
from gpuqueue.model.nodes import Node
from gpuqueue.scheduling.spikes import LOADING_S

RAM_RESERVE = (0.03, 512)  # kept for the system: this share of the host's memory, and at least this many MiB
PAUSE_S = (0.5, 5)  # between two measurements of a job: when it has just started, and later
MOST_CPU_SHARE = 0.02  # the share of one core that measuring all jobs may take; a large process is slow to measure
# Pages of mapped files are left out, since the kernel takes them back when it is short.
OWN_PAGES = re.compile(rb"^Pss_(?:Anon|Shmem): +(\d+)", re.MULTILINE)
ALL_PAGES = re.compile(rb"^Pss: +(\d+)", re.MULTILINE)  # Linux before 5.3 gives only this


def total_ram_mib() -> int:
    return psutil.virtual_memory().total // 2**20


def with_host_room(node: Node, claims: Sequence[Claim], attempts: Sequence[LiveAttempt]) -> Node:
    """Return the node with the cores and host memory that can still be promised.

    `claims` are all those on the machine's cores and memory, and `attempts` are this worker's that are under way.
    """
    cores = sum(claim.cpus for claim in claims) + sum(not (a.placement.uuids or a.claim.cpus) for a in attempts)
    # Each job's promise, and what it holds.
    promises = [(claim.ram_mib, claim.held_ram_mib) for claim in claims if claim.ram_mib]
    promises += [
        (attempt.expected_ram_mib, 0 if _is_loading(attempt) else attempt.meter.ram_mib)
        for attempt in attempts
        if not attempt.claim.ram_mib
    ]
    memory, offered_mib = psutil.virtual_memory(), node.ram_mib or 0
    total_mib = memory.total // 2**20
    free_mib = int(memory.available / 2**20 - max(total_mib * RAM_RESERVE[0], RAM_RESERVE[1]))
    swap_mib = max(0, offered_mib - total_mib)  # an offer above the machine's memory counts on that
    on_machine_mib = free_mib + swap_mib - sum(max(0, promised - held) for promised, held in promises)
    in_offer_mib = offered_mib - sum(map(max, promises))
    return replace(node, cpu_slots=(node.cpus or 0) - cores, ram_room_mib=min(on_machine_mib, in_offer_mib))


def _is_loading(attempt: LiveAttempt) -> bool:
    """Return whether the job is still in its first steps, in which its host memory comes and goes in bursts."""
    return attempt.meter.in_first_steps and time.time() - attempt.claim.since < LOADING_S


def tree_mib(pid: int) -> int:
    """Return the host memory of all the descendants of a process. A page that several of them share counts once."""
    kib = 0
    with suppress(psutil.Error):
        for process in psutil.Process(pid).children(recursive=True):
            with suppress(OSError):
                figures = Path(f"/proc/{process.pid}/smaps_rollup").read_bytes()
                kib += sum(map(int, OWN_PAGES.findall(figures) or ALL_PAGES.findall(figures)))
    return kib // 1024


def _timed_tree_mib(pid: int) -> tuple[int, float]:
    return tree_mib(pid), time.thread_time()


@dataclass
class _Watch:
    due_at: float
    mib: int = 0
    pending: Future[tuple[int, float]] | None = None


class HostMemory:
    """Measures each job in a thread, since the kernel makes the reader wait while a process is stuck on a mount."""

    def __init__(self) -> None:
        self._watches: dict[str, _Watch] = {}

    def held_mib(self, claim: Claim) -> int:
        """Return the last figure for the claim's processes, and begin the next measurement if it is due."""
        now = time.monotonic()
        watch = self._watches.setdefault(claim.key, _Watch(now + PAUSE_S[0]))
        if watch.pending and watch.pending.done():
            (watch.mib, cost_s), watch.pending = watch.pending.result(), None
            pause_s = min(max(PAUSE_S[0], (time.time() - claim.since) / 10), PAUSE_S[1])
            watch.due_at = now + max(pause_s, cost_s * len(self._watches) / MOST_CPU_SHARE)
        if claim.pid and now >= watch.due_at:
            watch.pending, watch.due_at = in_background(partial(_timed_tree_mib, claim.pid)), math.inf
        return watch.mib

    def forget(self, key: str) -> None:
        self._watches.pop(key, None)
