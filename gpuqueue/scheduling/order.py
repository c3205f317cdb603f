"""Decides whose turn it is, and which of their jobs goes first."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from gpuqueue.scheduling.need import Need
from gpuqueue.scheduling.snapshot import Share

Key = tuple[float, ...]

LONG_SHARE = 0.4  # a job above this share of its batch's waiting time would end last if it waited
UNKNOWN_FACTOR = 1.5  # no job of such a kind has ended yet, so it is likely to be longer than those that have


def user_order(share: Share) -> Key:
    """Return a user's sort key for fair share: fewest running jobs first, then longest since their last start."""
    return (sum(share.jobs_on.values()), share.served_at)


def clearly_before(one: Share, other: Share) -> bool:
    """Return whether one user's turn comes before even an overdue job of the other.

    A lead of one job is not enough, since it may only mean that a job has just ended.
    """
    (jobs, *_), (other_jobs, *_) = user_order(one), user_order(other)
    return jobs + 1 < other_jobs or (not jobs and user_order(one) < user_order(other))


def bulk(need: Need) -> Key:
    """Return a sort key that is higher for jobs that are harder to find room for."""
    return (need.request.ranks, need.request.gpus, need.mib is None or need.whole, need.mib or need.least_mib)


def _expected_s(needs: Sequence[Need]) -> dict[Need, float]:
    """Return how long a job of each queue should run."""
    longest_s: dict[int, float] = defaultdict(lambda: 1)
    for need in needs:
        batch = need.waiting.queue.batch
        longest_s[batch] = max(longest_s[batch], need.waiting.estimate.seconds or 0)
    return {n: n.waiting.estimate.seconds or UNKNOWN_FACTOR * longest_s[n.waiting.queue.batch] for n in needs}


def in_order(needs: Sequence[Need], probing: Collection[str]) -> list[Need]:
    """Sort one user's queues by priority, then by batch.

    Within a batch, one probe of each kind goes first, then the jobs that are hardest to place or would end last, so
    that short, light ones fill the gaps.
    """
    seconds, gpus = _expected_s(needs), max([1, *(need.choices for need in needs)])
    batch_s: dict[int, float] = defaultdict(float)
    for need in needs:
        work_s = need.waiting.count * need.request.gpus * need.gpu_fraction * seconds[need]
        batch_s[need.waiting.queue.batch] += work_s / gpus

    def key(need: Need) -> Key:
        waiting, queue = need.waiting, need.waiting.queue
        stage = 1 if not need.probes else 2 if queue.kind in probing else 0
        weight: Key
        if need.probes:
            weight = (need.least_mib, waiting.count)  # a probe frees all the jobs of its kind
        else:
            is_long = seconds[need] >= LONG_SHARE * batch_s[queue.batch]
            weight = (seconds[need] * is_long, seconds[need] * need.gpu_fraction)
        hardness = (-queue.request.ranks, -queue.request.gpus, -need.whole, need.choices, -weight[0], -weight[1])
        return (-queue.request.priority, queue.batch, stage, *hardness, waiting.head)

    return sorted(needs, key=key)
