"""Searches for the jobs to preempt for one waiting job: those in its way on GPUs, on hosts and in its user's limits."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from itertools import chain, combinations, islice

from gpuqueue.model.gpus import Gpu
from gpuqueue.model.nodes import Node
from gpuqueue.scheduling import fit, host, multinode
from gpuqueue.scheduling.board import NO_SHARE, Board, Place
from gpuqueue.scheduling.candidates import Candidate, Costs, Keys, ranks_of
from gpuqueue.scheduling.endings import gpu_without, shares_host, without_attempts
from gpuqueue.scheduling.host_victims import HostVictims
from gpuqueue.scheduling.need import Need
from gpuqueue.scheduling.ranking import may_mix_models
from gpuqueue.scheduling.snapshot import Share, Snapshot

MAX_VICTIM_SETS = 64  # how many sets of the jobs on one GPU are tried, before all of them together
MAX_FIRST_RANKS = 16  # how many ways to make room for one rank are extended to all the ranks of a job across nodes
# The results of `fit.node_obstacle` that preemption can overcome.
HOST_OBSTACLES = (fit.Obstacle.PORT_TAKEN, fit.Obstacle.HOST_LOW, fit.Obstacle.HOST_RESERVED)
NOBODY: Keys = frozenset()


@dataclass(frozen=True, eq=False)
class _Victims:
    """The attempts whose end may make room for a rank on each of these nodes, by what the job lacks."""

    nodes: tuple[Node, ...]
    for_gpus: Keys
    for_host: Mapping[str, str] = field(default_factory=dict)  # each with the key of the resource that is short

    @property
    def keys(self) -> Keys:
        return self.for_gpus.union(self.for_host)

    def sparing(self, key: str) -> "_Victims":
        for_host = {other: resource for other, resource in self.for_host.items() if other != key}
        return _Victims(self.nodes, self.for_gpus - {key}, for_host)

    def joined(self, other: "_Victims") -> "_Victims":
        for_gpus = self.for_gpus | other.for_gpus
        for_host = {
            key: resource for key, resource in {**self.for_host, **other.for_host}.items() if key not in for_gpus
        }
        return _Victims(self.nodes + other.nodes, for_gpus, for_host)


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
        self._held: dict[str, set[str]] = {}  # the results of `_gpus_held`
        on_gpus = [key for key, candidate in candidates.items() if candidate.uuids and need.request.gpus]
        self.gpu_choice = {key for key in on_gpus if self._may_preempt(frozenset([key]), ())}
        self._choice_on: dict[str, list[str]] = defaultdict(list)  # by GPU UUID
        for key in self.gpu_choice:
            for uuid in candidates[key].uuids:
                self._choice_on[uuid].append(key)
        self.gpu_costs = Costs(candidates, self.gpu_choice)
        self.host_victims = HostVictims(snapshot.nodes, need, candidates)
        own = (candidate.job for candidate in candidates.values() if candidate.user == self.user)
        self._less_urgent = frozenset(job.key for job in own if job.priority < need.request.priority)
        self._most_gpus, self._most = snapshot.limits.gpus_for(self.user), snapshot.limits.resources_for(self.user)
        self.limit_choice = self._own_jobs_under_limit()

    def best(self) -> tuple[Place, Keys] | None:
        """Return where the job would start and the keys of its victims, or None if no preemption helps."""
        options = [victims for node in self._nodes_within_limits() for victims in self._options_on(node)]
        if not self.limit_choice and not any(victims.keys for victims in options):
            return None
        costs = Costs(self.candidates, self.gpu_choice.union(self.limit_choice, *(one.for_host for one in options)))

        def cost(victims: _Victims) -> tuple[object, ...]:
            return costs.of(victims.keys), [node.name for node in victims.nodes]

        options.sort(key=cost)
        if self.need.request.ranks > 1:
            options = sorted(self._for_all_ranks(options), key=cost)
        # If the user's limit is in the way, all their less urgent jobs join the victims, and most are spared again.
        if self.limit_choice:
            options += [victims.joined(_Victims((), self.limit_choice)) for victims in options]
        for victims in options:
            if victims.keys and (place := self._place_after(victims)):
                # Spare each victim that the job can do without, the oldest first.
                for key in reversed(costs.cheapest_first(victims.keys)):
                    if len(victims.keys) > 1 and (with_fewer := self._place_after(victims.sparing(key))):
                        place, victims = with_fewer, victims.sparing(key)
                return place, victims.keys
        return None

    def _own_jobs_under_limit(self) -> Keys:
        """Return the less urgent jobs of the job's own user, if that user has a limit and is within it.

        A limit that has been set below what a user runs stops nothing, or one urgent job would stop all that excess.
        """
        if self._most_gpus is None and not self._most:
            return NOBODY
        reserved = self.snapshot.shares.get(self.user, NO_SHARE).reserved
        has_too_many_gpus = self._most_gpus is not None and len(self._gpus_held(self.user)) > self._most_gpus
        is_over = has_too_many_gpus or any(reserved[key] > self._most[key] for key in self._most)
        return NOBODY if is_over else self._less_urgent

    def _nodes_within_limits(self) -> Sequence[Node]:
        """Return the nodes on which the job could be within its user's limits, if all who may be stopped were.

        A user at their limit is common, and trying every set of victims in vain would hold up the worker.
        """
        nodes, request = self.snapshot.nodes, self.need.request
        if self._most_gpus is not None and request.gpus:
            own = self._least_share.jobs_on
            gpus = ((node, gpu) for node in nodes for gpu in node.gpus if gpu.uuid in own)
            usable = {gpu.uuid for node, gpu in gpus if self._could_be_freed(node, gpu)}
            if len(own) + max(0, request.gpus * request.ranks - len(usable)) > self._most_gpus:
                return []
        if not self._most:
            return nodes
        return [node for node in nodes if not host.beyond_limit(request, node, self._most, self._least_share.reserved)]

    @cached_property
    def _least_share(self) -> Share:
        """Return what the job's user would still hold if all their less urgent jobs were stopped."""
        stopped = ranks_of(self.candidates, self._less_urgent)
        return (without_attempts(self.snapshot, stopped) if stopped else self.snapshot).shares.get(self.user, NO_SHARE)

    def _could_be_freed(self, node: Node, gpu: Gpu) -> bool:
        stoppable = frozenset(self._choice_on[gpu.uuid])
        return not fit.gpu_mismatch(self.need, gpu) and not self._is_full(node, gpu, stoppable)

    def _options_on(self, node: Node) -> Iterator[_Victims]:
        """Yield ways to make room for one rank on the node. One of them has no victim if there is room already."""
        obstacle = fit.node_obstacle(self.need, node)
        if obstacle in HOST_OBSTACLES:
            for for_gpus in self._victim_sets(node):
                if (for_host := self.host_victims.find(node, for_gpus)) is not None:
                    yield _Victims((node,), for_gpus, for_host)
        elif not obstacle and (self.gpu_choice or self.limit_choice or self.need.request.ranks > 1):
            yield from (_Victims((node,), for_gpus) for for_gpus in self._victim_sets(node))

    def _for_all_ranks(self, options: Sequence[_Victims]) -> Iterator[_Victims]:
        """Yield ways to make room for all ranks, each grown greedily from one of `options` (cheapest first)."""

        @cache
        def makes_room(option: _Victims) -> bool:
            # The user's limits are judged later, since victims on the other nodes may be the user's own.
            return bool(Board(replace(self._after(option), shares={})).best_place(self.need))

        def victims_per_node(option: _Victims) -> float:
            return sum(1 / len(self.candidates[key].ranks) for key in option.keys)

        options = [option for option in options if multinode.is_responsive(option.nodes[0], self.snapshot.now)]
        if len({option.nodes[0].name for option in options}) < self.need.request.ranks:
            return
        # A node that has room is taken anyway, as the cheapest way to grow. So those with victims are tried first.
        firsts = sorted(options, key=lambda option: (not option.keys, victims_per_node(option)))
        for first in islice(filter(makes_room, firsts), MAX_FIRST_RANKS):
            if victims := self._grown(first, options, makes_room):
                yield victims

    def _grown(
        self, victims: _Victims, options: Sequence[_Victims], makes_room: Callable[[_Victims], bool]
    ) -> _Victims | None:
        """Add the node that takes the fewest further victims until each rank has one, or return None if none may."""
        while len(victims.nodes) < self.need.request.ranks:
            names, keys = {node.name for node in victims.nodes}, victims.keys
            elsewhere = (option for option in options if option.nodes[0].name not in names)
            for option in sorted(elsewhere, key=lambda option: len(option.keys - keys)):
                if self._is_fair(more := victims.joined(option), ()) and makes_room(option):
                    victims = more
                    break
            else:
                return None
        return victims

    def _is_fair(self, victims: _Victims, uuids: Collection[str]) -> bool:
        """Return whether the rules for GPUs and for hosts allow all these stops together."""
        hosts = victims.nodes if victims.for_host else ()
        is_fair_on_hosts = all(self.host_victims.may_preempt(victims.for_host, victims.for_gpus, one) for one in hosts)
        return is_fair_on_hosts and self._may_preempt(victims.for_gpus, uuids)

    def _gpus_lost(self, user: str, stopped: Collection[str]) -> set[str]:
        """Return the GPUs on which the user has no job left once these attempts are stopped."""
        freed = [uuid for key in stopped if self.candidates[key].user == user for uuid in self.candidates[key].uuids]
        jobs_on = self.snapshot.shares.get(user, NO_SHARE).jobs_on
        return {uuid for uuid in freed if jobs_on.get(uuid, 0) <= freed.count(uuid)}

    def _gpus_held(self, user: str) -> set[str]:
        """Return the GPUs that the user has a job on. For other users, those that they do not hold yet are left out."""
        if user not in self._held:
            held = {uuid for uuid, jobs in self.snapshot.shares.get(user, NO_SHARE).jobs_on.items() if jobs}
            held_now = self.shares_now.get(user, NO_SHARE).jobs_on
            self._held[user] = held if user == self.user else held.intersection(held_now)
        return self._held[user]

    def _may_preempt(self, keys: Keys, uuids: Collection[str]) -> bool:
        """Return whether the job may preempt these attempts, to run on `uuids` and as many more as its ranks need.

        A victim of the same user must have a lower priority. Any other victim's user must hold more GPUs, that job
        included, than the waiting job's user will after the start. For single-GPU jobs, that is a lead of two.
        """
        unplaced = self.need.request.gpus * self.need.request.ranks - len(uuids)
        own = self._gpus_held(self.user)
        count = len((own - self._gpus_lost(self.user, keys)).union(uuids)) + unplaced
        will_hold = max(count, len(own) + 1)

        def may_be_victim(key: str) -> bool:
            candidate = self.candidates[key]
            if candidate.user == self.user:
                return candidate.job.priority < self.need.request.priority
            held = self._gpus_held(candidate.user)
            return len(held) - len(held & self._gpus_lost(candidate.user, keys - {key})) > will_hold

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
        here = self.gpu_costs.cheapest_first(self._choice_on[gpu.uuid])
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
        if not (place := multinode.place_all_ranks(Board(self._after(victims)), self.need)):
            return None
        uuids = [gpu.uuid for rank in (place, *place.peers) for gpu in rank.gpus]
        return place if self._is_fair(victims, uuids) else None

    def _after(self, victims: _Victims) -> Snapshot:
        """Return the snapshot once the victims have stopped, with only the nodes on which they make room."""
        uuids = {gpu.uuid for node in victims.nodes for gpu in node.gpus}
        theirs = {node_id for key in victims.keys for node_id in self.candidates[key].node_ids}
        touched = [
            other
            for other in self.snapshot.nodes
            if other.id in theirs
            or any(shares_host(node, other) for node in victims.nodes)
            or any(gpu.uuid in uuids for gpu in other.gpus)
        ]
        after = without_attempts(replace(self.snapshot, nodes=touched), ranks_of(self.candidates, victims.keys))
        by_id, nodes = {node.id: node for node in after.nodes}, []
        for node in victims.nodes:
            freed = by_id[node.id]
            if victims.for_host:
                # The job has no right to the GPU room of a victim that is stopped for the host.
                full = {gpu.uuid for gpu in node.gpus if self._is_full(node, gpu, victims.for_gpus)}
                freed = replace(freed, gpus=tuple(replace(g, free_mib=0) if g.uuid in full else g for g in freed.gpus))
            nodes.append(freed)
        return replace(after, nodes=nodes, other_nodes=[by_id.get(node.id, node) for node in self.snapshot.nodes])

    def _is_full(self, node: Node, gpu: Gpu, stopped: Keys) -> bool:
        freed = gpu_without(gpu, ranks_of(self.candidates, stopped))
        return bool(fit.gpu_full(self.need, node, freed, self.snapshot.now))
