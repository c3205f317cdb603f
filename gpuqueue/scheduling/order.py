"""Whose turn it is, and which of their jobs goes first."""

from collections.abc import Collection

from gpuqueue.scheduling.fit import Need
from gpuqueue.scheduling.snapshot import Share


def user_order(share: Share) -> tuple[float, ...]:
    """Fair share: who has least, then who has waited longest for a start."""
    return (sum(share.jobs_on.values()), share.served_at)


def queue_order(need: Need, probing: Collection[str]) -> tuple[float, ...]:
    """Within a batch: one probe of each kind, then the hardest to place; light jobs fill the gaps."""
    queue = need.waiting.queue
    stage = 1 if not need.probes else 2 if queue.kind in probing else 0
    hardness = (-queue.request.gpus, -need.whole, -(need.mib or need.least_mib))
    return (-queue.request.priority, queue.batch, stage, *hardness, need.waiting.head)
