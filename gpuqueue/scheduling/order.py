"""Whose turn it is, and which of their jobs goes first."""

from collections.abc import Collection, Sequence

from gpuqueue.scheduling.need import Need
from gpuqueue.scheduling.snapshot import Share

Key = tuple[float, ...]


def user_order(share: Share) -> Key:
    """Fair share: who has least, then who has waited longest for a start."""
    return (sum(share.jobs_on.values()), share.served_at)


def clearly_before(one: Share, other: Share) -> bool:
    """Whether fair share outweighs the other's long wait. A lead of one job may only mean that a job has just ended."""
    (jobs, *_), (other_jobs, *_) = user_order(one), user_order(other)
    return jobs + 1 < other_jobs or (not jobs and user_order(one) < user_order(other))


def bulk(need: Need) -> Key:
    """How hard it is to find room for."""
    return (need.request.gpus, need.mib is None or need.whole, need.mib or need.least_mib)


def in_order(needs: Sequence[Need], probing: Collection[str]) -> list[Need]:
    """One user's queues. Within a batch: one probe of each kind, then the hardest to place; light jobs fill gaps."""
    longest_s: dict[int, float] = {}
    for need in needs:
        batch = need.waiting.queue.batch
        longest_s[batch] = max(longest_s.get(batch, 1), need.waiting.estimate.seconds or 1)

    def key(need: Need) -> Key:
        waiting, queue = need.waiting, need.waiting.queue
        stage = 1 if not need.probes else 2 if queue.kind in probing else 0
        # No job of the kind has ended yet, so it may well be the longest.
        seconds = max(1, waiting.estimate.seconds or longest_s[queue.batch])
        if need.probes:
            weight = (need.least_mib, waiting.count)  # a probe frees all the jobs of its kind
        else:
            weight = (0, round(seconds * (1 if need.whole else need.mib or 1)))
        hardness = (-queue.request.gpus, -need.whole, need.choices, -weight[0], -weight[1])
        return (-queue.request.priority, queue.batch, stage, *hardness, waiting.head)

    return sorted(needs, key=key)
