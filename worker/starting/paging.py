"""Searches the queues beyond the first page, for a job that older ones which cannot start would otherwise hide."""

import math
import time

from gpuqueue.model.nodes import Node
from gpuqueue.model.resources import CPUS
from gpuqueue.scheduling.snapshot import Snapshot

TURN_S = 0.02
REST_FACTOR = 10  # after a search in vain, the next waits this many times as long as that one took
MIN_ROOM_MIB = 512


class PageSearch:
    def __init__(self) -> None:
        self.page = 0  # the one to read next; 0 while there is no search
        self.due_at = math.inf
        self._seen: set[str] = set()
        self._began_at = self._rest_until = 0.0

    def after(self, page: int, snapshot: Snapshot, started: bool) -> None:
        """Begin, carry on or end the search, now that this page has been read and acted on."""
        now, names = time.monotonic(), {waiting.name for waiting in snapshot.waiting}
        if started or not snapshot.cut or not _has_vacancy(snapshot):
            self.page, self.due_at = 0, math.inf
        elif not self.page:
            self.page, self._seen = 1, names
            self.due_at = self._began_at = max(now, self._rest_until)
        elif page and names <= self._seen:  # the pages have come round
            self.page, self.due_at, self._seen = 0, math.inf, set()
            self._rest_until = now + REST_FACTOR * (now - self._began_at)
        elif page:
            self._seen |= names
            self.page, self.due_at = page + 1, now + TURN_S


def _has_vacancy(snapshot: Snapshot) -> bool:
    node = snapshot.nodes[0]
    wants = {bool(waiting.queue.request.gpus) for waiting in snapshot.waiting}
    return node.state == "up" and any(_has_gpu_room(node) if gpus else node.free[CPUS.key] > 0 for gpus in wants)


def _has_gpu_room(node: Node) -> bool:
    return any(gpu.room_mib >= MIN_ROOM_MIB and len(gpu.claims) < node.max_jobs_per_gpu for gpu in node.gpus)
