"""When a node steps aside, so that its own fault does not fail job after job."""

import time
from collections import Counter

from gpuqueue.model import Queue
from gpuqueue.scheduling.fit import batch_key, directory_key

FAILED_LAUNCHES = 3  # of one batch, in a row
BATCH_PAUSE_S = 600
NODE_PAUSE_S = 15


class Standing:
    def __init__(self) -> None:
        self._failures: Counter[int] = Counter()
        self._refusals: dict[str, tuple[str, float]] = {}
        self._problem: tuple[str, float] = ("", 0)
        self.superseded: dict[str, int] = {}  # batches, by the old run that must end before the job starts here again

    @property
    def problem(self) -> str | None:
        return self._problem[0] if time.monotonic() < self._problem[1] else None

    @property
    def refusals(self) -> dict[str, str]:
        self._refusals = {key: found for key, found in self._refusals.items() if time.monotonic() < found[1]}
        ending = {batch_key(batch): f"is ending an old run of batch {batch}" for batch in self.superseded.values()}
        return ending | {key: why for key, (why, _) in self._refusals.items()}

    def node_failed(self, why: str) -> None:
        self._problem = (why, time.monotonic() + NODE_PAUSE_S)

    def directory_gone(self, queue: Queue) -> None:
        """Since the last look at it."""
        why = f"cannot see the directory {queue.cwd}"
        self._refusals[directory_key(queue)] = (why, time.monotonic() + NODE_PAUSE_S)

    def launched(self, batch: int) -> None:
        self._failures.pop(batch, None)

    def launch_failed(self, batch: int, why: str, other_node: bool) -> bool:
        """True if the node now leaves the batch to others. The last node does not: the fault may be the batch's."""
        self._failures[batch] += 1
        if not other_node or self._failures[batch] < FAILED_LAUNCHES:
            return False
        text = f"steps aside from batch {batch} after {self._failures[batch]} failed launches: {why}"
        self._refusals[batch_key(batch)] = (text, time.monotonic() + BATCH_PAUSE_S)
        return True
