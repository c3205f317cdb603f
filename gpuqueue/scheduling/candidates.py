"""Finds the running jobs that could be preempted, and says which of them are the cheaper to stop."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import reduce

from gpuqueue.model.nodes import Resumable
from gpuqueue.model.ranks import run_of
from gpuqueue.scheduling.snapshot import Snapshot

Keys = frozenset[str]  # the keys of attempts, or of their ranks


@dataclass(frozen=True)
class Candidate:
    """A resumable job that has run long enough to be preempted. One across nodes stops with all its ranks."""

    job: Resumable
    user: str
    uuids: frozenset[str]  # of its GPUs, on all its nodes
    ranks: Keys  # the keys that its claims and holdings have
    node_ids: frozenset[str]


def find_candidates(snapshot: Snapshot) -> dict[str, Candidate]:
    """Return the candidates, each by the key of its first rank. Those that are being preempted already are left out."""
    if snapshot.limits.preempt_after_s is None or not any(node.resumable for node in snapshot.nodes):
        return {}
    already_stopping = {key for waiting in snapshot.waiting if waiting.kept for key in waiting.kept.stopping}
    ranks: dict[tuple[int, str], list[Candidate]] = defaultdict(list)  # by job and attempt
    spared = set()  # the attempts with a rank that cannot be stopped
    for node in snapshot.nodes:
        claims = [(claim, gpu.uuid) for gpu in node.gpus for claim in gpu.claims]
        users = {one.key: one.user for one in node.holdings} | {claim.key: claim.user for claim, _ in claims}
        stoppable = set()
        for job in node.resumable:
            is_old_enough = snapshot.now - job.started_at >= snapshot.limits.preempt_after_s
            if node.state != "offline" and is_old_enough and job.key in users and job.key not in already_stopping:
                stoppable.add(job.key)
                uuids = frozenset(uuid for claim, uuid in claims if claim.key == job.key)
                rank = Candidate(job, users[job.key], uuids, frozenset([job.key]), frozenset([node.id]))
                ranks[job.job, run_of(job.key)].append(rank)
        spared |= {(one.job, run_of(one.key)) for one in node.holdings if one.key not in stoppable}
    whole = (reduce(_joined, found) for attempt, found in ranks.items() if attempt not in spared)
    return {candidate.job.key: candidate for candidate in whole}


def _joined(one: Candidate, other: Candidate) -> Candidate:
    """Return the candidate that has the ranks of both."""
    job = replace(one.job, key=min(one.job.key, other.job.key), stop_s=max(one.job.stop_s, other.job.stop_s))
    return Candidate(job, one.user, one.uuids | other.uuids, one.ranks | other.ranks, one.node_ids | other.node_ids)


def ranks_of(candidates: Mapping[str, Candidate], keys: Iterable[str]) -> Keys:
    """Return the keys of all the ranks of these candidates."""
    return frozenset(rank for key in keys for rank in candidates[key].ranks)


class Costs:
    """Orders sets of victims: the fewest first, then each user's least urgent, and then the youngest."""

    def __init__(self, candidates: Mapping[str, Candidate], choice: Iterable[str]) -> None:
        """`choice` has the keys of the candidates that could be stopped in each other's place."""
        self._candidates = candidates
        self._choice = sorted((candidates[key] for key in choice), key=lambda candidate: candidate.job.priority)

    def of(self, keys: Collection[str]) -> tuple[int, int, float, list[str]]:
        """Return a sort key that is lower for the better set of victims.

        A victim with a higher priority than a spared job of the same user costs more, since it would only preempt that
        job next.
        """
        victims = [self._candidates[key] for key in keys]
        inversions = sum(self._outranks_a_spared_job(victim, keys) for victim in victims)
        return len(keys), inversions, -sum(victim.job.started_at for victim in victims), sorted(keys)

    def cheapest_first(self, keys: Iterable[str]) -> list[str]:
        return sorted(keys, key=lambda key: self.of([key]))

    def _outranks_a_spared_job(self, victim: Candidate, stopped: Collection[str]) -> bool:
        spared = (other for other in self._choice if other.user == victim.user and other.job.key not in stopped)
        return next(spared, victim).job.priority < victim.job.priority
