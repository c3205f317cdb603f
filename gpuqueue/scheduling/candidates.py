"""Finds the running jobs that could be preempted, and says which of them are the cheaper to stop."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from gpuqueue.model.nodes import Resumable
from gpuqueue.scheduling.snapshot import Snapshot

Keys = frozenset[str]  # the keys of attempts


@dataclass(frozen=True)
class Candidate:
    """A resumable job that has run long enough to be preempted."""

    job: Resumable
    user: str
    uuids: frozenset[str]  # of its GPUs


def find_candidates(snapshot: Snapshot) -> dict[str, Candidate]:
    """Return the candidates by their keys. Those that are being preempted already are left out."""
    if snapshot.limits.preempt_after_s is None:
        return {}
    already_stopping = {key for waiting in snapshot.waiting if waiting.kept for key in waiting.kept.stopping}
    found = {}
    for node in snapshot.nodes:
        if node.state == "offline" or not node.resumable:
            continue
        claims = [(claim, gpu.uuid) for gpu in node.gpus for claim in gpu.claims]
        users = {one.key: one.user for one in node.holdings} | {claim.key: claim.user for claim, _ in claims}
        for job in node.resumable:
            is_old_enough = snapshot.now - job.started_at >= snapshot.limits.preempt_after_s
            if is_old_enough and job.key in users and job.key not in already_stopping:
                uuids = frozenset(uuid for claim, uuid in claims if claim.key == job.key)
                found[job.key] = Candidate(job, users[job.key], uuids)
    return found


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
