"""Chooses the jobs to preempt for one that lacks cores, host memory or a port."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property

from gpuqueue.model import ports
from gpuqueue.model.nodes import Node
from gpuqueue.model.resources import NO_RESOURCES, Resources
from gpuqueue.scheduling import host
from gpuqueue.scheduling.candidates import Candidate, Costs, Keys
from gpuqueue.scheduling.endings import freed_on, node_without
from gpuqueue.scheduling.need import Need

PLANNED = "planned"  # the key of the holding of a job that has yet to start


class HostVictims:
    """Frees a host for one waiting job, by the same rule for every resource.

    A victim of the same user must have a lower priority. Any other victim's user must hold more of the resource that
    is short, that job included, than the waiting job's user will after the start.
    """

    def __init__(self, nodes: Sequence[Node], need: Need, candidates: Mapping[str, Candidate]) -> None:
        self._nodes, self._need, self._candidates = nodes, need, candidates
        self._user = need.request.user

    def find(self, node: Node, stopped: Keys) -> Keys | None:
        """Return who must stop besides `stopped` for the job to fit on the node's host, or None if too few may."""
        freed = freed_on(node, self._nodes)
        wanted = node.free - host.after_start(self._need, node).free
        choice = [key for key in freed if key in self._candidates and key not in stopped]
        choice = Costs(self._candidates, choice).cheapest_first(choice)
        victims: dict[str, str] = {}  # each with the key of the resource that it is stopped for
        while lack := self._lack(node_without(node, {*stopped, *victims}, freed)):
            resource, missing = lack
            helpful = [key for key in choice if key not in victims and freed[key][resource]]
            # The largest go first, so that few are stopped. Of those that are enough alone, the cheapest stays first.
            helpful.sort(key=lambda key: -min(freed[key][resource], missing))
            allowed = (key for key in helpful if self._may_preempt(victims | {key: resource}, stopped, wanted))
            if not (victim := next(allowed, None)):
                return None
            victims[victim] = resource
        return frozenset(victims)

    def _lack(self, node: Node) -> tuple[str, int] | None:
        """Return the key of something that the job lacks on the node, and how much of it is missing."""
        if port := host.taken_port(self._need.request, node):
            return ports.key_of(port), 1
        if not (resource := host.shortage(self._need, node)):
            return None
        return resource.key, max(1, host.wanted_amount(resource, self._need, node)) - node.free[resource.key]

    @cached_property
    def _taken(self) -> dict[str, Resources]:
        """Return what each attempt in the lab has taken, by its key."""
        return {one.key: one.taken for node in self._nodes for one in node.holdings}

    @cached_property
    def _held(self) -> dict[str, Resources]:
        """Return what each user holds in the whole lab. No user loses a job because of one that has yet to start."""
        held: dict[str, Resources] = defaultdict(Resources)
        for one in (one for node in self._nodes for one in node.holdings):
            if one.key != PLANNED or one.user == self._user:
                held[one.user] += one.taken
        return held

    def _may_preempt(self, victims: Mapping[str, str], stopped: Keys, wanted: Resources) -> bool:
        """Return whether the rule holds for each victim, even if it were the last of its user's to stop."""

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
            return held > self._held[self._user][resource] + wanted[resource]

        return all(may_be_victim(key, resource) for key, resource in victims.items())
