"""Searches for the jobs to preempt for one waiting job: first those in the way on GPUs, then those on the host."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from itertools import chain, combinations, islice
from typing import NamedTuple

from gpuqueue.model.gpus import Gpu
from gpuqueue.model.nodes import Node
from gpuqueue.scheduling import fit
from gpuqueue.scheduling.board import NO_SHARE, Board, Place
from gpuqueue.scheduling.candidates import Candidate, Costs, Keys
from gpuqueue.scheduling.endings import gpu_without, shares_host, without_attempts
from gpuqueue.scheduling.host_victims import HostVictims
from gpuqueue.scheduling.need import Need
from gpuqueue.scheduling.ranking import may_mix_models
from gpuqueue.scheduling.snapshot import Share, Snapshot

MAX_VICTIM_SETS = 64  # how many sets of the jobs on one GPU are tried, before all of them together
# The results of `fit.node_obstacle` that preemption can overcome.
HOST_OBSTACLES = (fit.Obstacle.PORT_TAKEN, fit.Obstacle.HOST_LOW, fit.Obstacle.HOST_RESERVED)
NOBODY: Keys = frozenset()


class _Victims(NamedTuple):
    """The attempts whose end may let the job start on one node, by what it lacks."""

    node: Node
    for_gpus: Keys
    for_host: Keys

    @property
    def keys(self) -> Keys:
        return self.for_gpus | self.for_host

    def sparing(self, key: str) -> "_Victims":
        return _Victims(self.node, self.for_gpus - {key}, self.for_host - {key})


class VictimSearch:
    """Searches for the fewest and youngest victims whose preemption would let one waiting job start."""

    def __init__(
        self, snapshot: Snapshot, need: Need, candidates: Mapping[str, Candidate], shares_now: Mapping[str, Share]
    ) -> None:
        """Prepare a search in `snapshot`, which shows the cluster after the starts and stops that are under way.

        `shares_now` is the usage before those changes: no user loses a job because of GPUs that they do not hold yet.
        """
        self.snapshot, self.need, self.user = snapshot, need, need.request.user
        self.candidates, self.shares_now = candidates, shares_now
        on_gpus = [key for key, candidate in candidates.items() if candidate.uuids and need.request.gpus]
        self.gpu_choice = {key for key in on_gpus if self._may_preempt(frozenset([key]), ())}
        self.gpu_costs = Costs(candidates, self.gpu_choice)
        self.host_victims = HostVictims(snapshot.nodes, need, candidates)

    def best(self) -> tuple[Place, Keys] | None:
        """Return where the job would start and the keys of its victims, or None if no preemption helps."""
        options = [victims for node in self.snapshot.nodes for victims in self._options_on(node) if victims.keys]
        costs = Costs(self.candidates, self.gpu_choice.union(*(victims.for_host for victims in options)))
        for victims in sorted(options, key=lambda victims: (costs.of(victims.keys), victims.node.name)):
            if place := self._place_after(victims):
                # Spare each victim that the job can do without, the oldest first.
                for key in reversed(costs.cheapest_first(victims.keys)):
                    if len(victims.keys) > 1 and (with_fewer := self._place_after(victims.sparing(key))):
                        place, victims = with_fewer, victims.sparing(key)
                return place, victims.keys
        return None

    def _options_on(self, node: Node) -> Iterator[_Victims]:
        obstacle = fit.node_obstacle(self.need, node)
        if obstacle in HOST_OBSTACLES:
            for for_gpus in self._victim_sets(node):
                if (for_host := self.host_victims.find(node, for_gpus)) is not None:
                    yield _Victims(node, for_gpus, for_host)
        elif not obstacle and self.gpu_choice:
            yield from (_Victims(node, for_gpus, NOBODY) for for_gpus in self._victim_sets(node))

    def _gpus_held(self, user: str, stopped: Collection[str] = ()) -> set[str]:
        """Return the GPUs that the user has a job on, once these attempts are stopped."""
        freed = [uuid for key in stopped if self.candidates[key].user == user for uuid in self.candidates[key].uuids]
        jobs_on = self.snapshot.shares.get(user, NO_SHARE).jobs_on
        return {uuid for uuid, jobs in jobs_on.items() if jobs > freed.count(uuid)}

    def _may_preempt(self, keys: Keys, uuids: Collection[str]) -> bool:
        """Return whether the job may preempt these attempts, to run on `uuids` and as many more GPUs as it needs.

        A victim of the same user must have a lower priority. Any other victim's user must hold more GPUs, that job
        included, than the waiting job's user will after the start. For single-GPU jobs, that is a lead of two.
        """
        count = len(self._gpus_held(self.user, keys) | set(uuids)) + self.need.request.gpus - len(uuids)
        will_hold = max(count, len(self._gpus_held(self.user)) + 1)

        def may_be_victim(key: str) -> bool:
            candidate = self.candidates[key]
            if candidate.user == self.user:
                return candidate.job.priority < self.need.request.priority
            held_now = self.shares_now.get(candidate.user, NO_SHARE).jobs_on
            held = self._gpus_held(candidate.user, keys - {key}).intersection(held_now)
            return len(held) > will_hold

        return all(map(may_be_victim, keys))

    def _victim_sets(self, node: Node) -> set[Keys]:
        """Return sets of victims that would free enough GPUs on the node, grown greedily from each GPU in turn.

        The empty set is among them if enough GPUs have room already.
        """
        if not self.need.request.gpus:
            return {NOBODY}
        suitable = [gpu for gpu in node.gpus if not fit.gpu_mismatch(self.need, gpu)]
        options = [(gpu, keys) for gpu in suitable for keys in self._victim_sets_on_gpu(node, gpu)]
        mixed, found = may_mix_models(self.need.request.gpus, suitable), set()
        for first, keys in options:
            uuids = {first.uuid}
            while len(uuids) < self.need.request.gpus:
                extended = [
                    (keys | more_keys, uuids | {gpu.uuid})
                    for gpu, more_keys in options
                    if gpu.uuid not in uuids and (mixed or gpu.name == first.name)
                ]
                if not (allowed := [plan for plan in extended if self._may_preempt(*plan)]):
                    break
                keys, uuids = min(allowed, key=lambda plan: self.gpu_costs.of(plan[0]))
            else:
                found.add(keys)
        return found

    def _victim_sets_on_gpu(self, node: Node, gpu: Gpu) -> list[Keys]:
        """Return the smallest sets of victims that would make room on one GPU."""
        here = self.gpu_costs.cheapest_first([claim.key for claim in gpu.claims if claim.key in self.gpu_choice])
        sets = chain.from_iterable(combinations(here, size) for size in range(len(here)))
        found: list[Keys] = []
        for keys in map(frozenset, [*islice(sets, MAX_VICTIM_SETS), here]):
            if found and len(keys) > len(found[0]):
                break
            if not self._is_full(node, gpu, keys) and self._may_preempt(keys, [gpu.uuid]):
                found.append(keys)
        return found

    def _place_after(self, victims: _Victims) -> Place | None:
        """Return where the job would start once these victims have stopped, by the usual placement rules."""
        node, uuids = victims.node, {gpu.uuid for gpu in victims.node.gpus}
        near = [
            other
            for other in self.snapshot.nodes
            if shares_host(node, other) or any(gpu.uuid in uuids for gpu in other.gpus)
        ]
        after = without_attempts(replace(self.snapshot, nodes=near), victims.keys)
        freed = next(other for other in after.nodes if other.id == node.id)
        if victims.for_host:
            # The job has no right to the GPU room of a victim that is stopped for the host.
            full = {gpu.uuid for gpu in node.gpus if self._is_full(node, gpu, victims.for_gpus)}
            freed = replace(freed, gpus=tuple(replace(g, free_mib=0) if g.uuid in full else g for g in freed.gpus))
        place = Board(replace(after, nodes=[freed])).best_place(self.need)
        return place if place and self._may_preempt(victims.for_gpus, [gpu.uuid for gpu in place.gpus]) else None

    def _is_full(self, node: Node, gpu: Gpu, stopped: Keys) -> bool:
        return bool(fit.gpu_full(self.need, node, gpu_without(gpu, stopped), self.snapshot.now))
