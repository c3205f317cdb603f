"""Chooses the jobs to preempt for one that lacks cores, host memory or a port."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property

from gpuqueue.model import ports
from gpuqueue.model.nodes import Node
from gpuqueue.model.resources import NO_RESOURCES, Resources
from gpuqueue.scheduling import host
from gpuqueue.scheduling.candidates import Candidate, Costs, Keys, ranks_of
from gpuqueue.scheduling.endings import freed_on, node_without
from gpuqueue.scheduling.need import Need

PLANNED = "planned"  # the key of the holding of a job that has yet to start


class HostVictims:
    """Frees a host for one waiting job, by the same rule for every resource.

    A victim of the same user must have a lower priority. Any other victim's user must hold more of the resource that
    is short, that job included, than the waiting job's user will after the start of all its ranks.
    """

    def __init__(self, nodes: Sequence[Node], need: Need, candidates: Mapping[str, Candidate]) -> None:
        self._nodes, self._need, self._candidates = nodes, need, candidates
        self._user = need.request.user

    def find(self, node: Node, stopped: Keys) -> dict[str, str] | None:
        """Return who must stop besides `stopped` for one rank to fit on the node's host, or None if too few may.

        Each victim comes with the key of the resource that it is stopped for.
        """
        freed_by_rank = freed_on(node, self._nodes)
        freed = self._by_candidate(freed_by_rank)
        choice = [key for key in freed if key not in stopped]
        choice = Costs(self._candidates, choice).cheapest_first(choice)
        victims: dict[str, str] = {}
        while lack := self._lack(node_without(node, ranks_of(self._candidates, [*stopped, *victims]), freed_by_rank)):
            resource, missing = lack
            helpful = [key for key in choice if key not in victims and freed[key][resource]]
            # The largest go first, so that few are stopped. Of those that are enough alone, the cheapest stays first.
            helpful.sort(key=lambda key: -min(freed[key][resource], missing))
            allowed = (key for key in helpful if self.may_preempt(victims | {key: resource}, stopped, node))
            if not (victim := next(allowed, None)):
                return None
            victims[victim] = resource
        return victims

    @cached_property
    def _candidate_keys(self) -> dict[str, str]:
        """Return each candidate's key, by the key of each of its ranks."""
        return {rank: key for key, candidate in self._candidates.items() for rank in candidate.ranks}

    def _by_candidate(self, by_rank: Mapping[str, Resources]) -> dict[str, Resources]:
        """Return these amounts added up over each candidate's ranks. Those of other jobs are left out."""
        sums: dict[str, Resources] = {}
        for rank, amounts in by_rank.items():
            if key := self._candidate_keys.get(rank):
                sums[key] = sums[key] + amounts if key in sums else amounts
        return sums

    def _lack(self, node: Node) -> tuple[str, int] | None:
        """Return the key of something that the job lacks on the node, and how much of it is missing."""
        if port := host.taken_port(self._need.request, node):
            return ports.key_of(port), 1
        if not (resource := host.shortage(self._need, node)):
            return None
        return resource.key, max(1, host.wanted_amount(resource, self._need, node)) - node.free[resource.key]

    @cached_property
    def _taken(self) -> dict[str, Resources]:
        """Return what each candidate has taken in the whole lab, by its key."""
        return self._by_candidate({one.key: one.taken for node in self._nodes for one in node.holdings})

    @cached_property
    def _held(self) -> dict[str, Resources]:
        """Return what each user holds in the whole lab. No user loses a job because of one that has yet to start."""
        held: dict[str, Resources] = defaultdict(Resources)
        for one in (one for node in self._nodes for one in node.holdings):
            if one.key != PLANNED or one.user == self._user:
                held[one.user] += one.taken
        return held

    def may_preempt(self, victims: Mapping[str, str], stopped: Keys, node: Node) -> bool:
        """Return whether the rule holds for each victim, even if it were the last of its user's to stop.

        Each rank of the job is taken to want as much as it does on this node.
        """
        wanted = node.free - host.after_start(self._need, node).free

        def amount(key: str, resource: str) -> int:
            return self._taken.get(key, NO_RESOURCES)[resource]

        lost: dict[tuple[str, str], int] = defaultdict(int)  # by user and resource
        for resource in set(victims.values()):
            for key in (*stopped, *victims):
                lost[self._candidates[key].user, resource] += amount(key, resource)

        def may_be_victim(key: str, resource: str) -> bool:
            candidate = self._candidates[key]
            if candidate.user == self._user:
                return candidate.job.priority < self._need.request.priority
            held = self._held[candidate.user][resource] - lost[candidate.user, resource] + amount(key, resource)
            return held > self._held[self._user][resource] + self._need.request.ranks * wanted[resource]

        return all(may_be_victim(key, resource) for key, resource in victims.items())
