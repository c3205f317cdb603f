"""Gives up the snapshots of deleted batches."""

import os
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

from gpuqueue.model.environment import portable
from gpuqueue.store.batches import DeletedBatch

TIMEOUT_S = 120
LEASES_PER_PROCESS = 100


def release(deleted: Iterable[DeletedBatch]) -> list[str]:
    """Return the snapshot folders that stay because jobs wrote files there.

    A process of its own does the work, since it must act as each batch's user, and a checkout's mount may hang.
    """
    leases: dict[str, list[str]] = defaultdict(list)
    for batch in deleted:
        leases[batch.user] += batch.leases
    kept = []
    for user, paths in leases.items():
        for start in range(0, len(paths), LEASES_PER_PROCESS):
            words = [sys.executable, "-m", "gpuqueue.snapshots.folders", user, *paths[start:][:LEASES_PER_PROCESS]]
            # What cannot be released from here is left to `folders.release_forgotten`.
            with suppress(subprocess.TimeoutExpired, ValueError):
                done = subprocess.run(words, cwd="/", env=portable(os.environ), capture_output=True, timeout=TIMEOUT_S)
                kept += os.fsdecode(done.stdout).split("\0")[:-1]
    return kept
