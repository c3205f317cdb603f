"""Builders of small clusters and queues for the scheduler's tests, and a simulation of them over time."""

import itertools
from collections import Counter, defaultdict
from dataclasses import dataclass, replace

from gpuqueue.memory.estimates import Estimate
from gpuqueue.model.gpus import Claim, Gpu
from gpuqueue.model.jobs import Queue, Request
from gpuqueue.model.nodes import Node
from gpuqueue.model.resources import Resources
from gpuqueue.model.rules import Limits
from gpuqueue.scheduling.placement import decide
from gpuqueue.scheduling.snapshot import UNKNOWN, Share, Snapshot, Waiting

GIB = 1024
NOW = 100_000.0
MINUTE = 60
STARVING_S = 31 * MINUTE
OVERDUE_S = 4 * 60 * MINUTE  # while one batch of one-GPU jobs waits
_numbers = itertools.count(1)


def running(gib, user="u1", batch=1, age_s=10, left_s=None, **fields):
    """A job that has taken all that it reserved."""
    mib, ends_at = int(gib * GIB), left_s and NOW + left_s
    claim = Claim(f"run-{next(_numbers)}", user, mib, since=NOW - age_s, batch=batch, ends_at=ends_at, used_mib=mib)
    return replace(claim, **fields)


def gpu(gib=24, *claims, outside_gib=0, **fields):
    free_mib = (gib - outside_gib) * GIB - sum(claim.used_mib for claim in claims)
    card = Gpu(0, "", f"Card {gib}", total_mib=gib * GIB, free_mib=free_mib, claims=claims, outsiders=outside_gib > 0)
    return replace(card, **fields)


def node(*gpus, name="a", cpus=8, ram_mib=256 * GIB, free_cpus=None, free_ram_mib=None, **fields):
    """A node whose cores and host memory are all free, unless it is told otherwise."""
    cards = tuple(replace(card, index=index, uuid=f"{name}:{index}") for index, card in enumerate(gpus))
    free = Resources(
        cpus=cpus if free_cpus is None else free_cpus, ram_mib=ram_mib if free_ram_mib is None else free_ram_mib
    )
    return replace(Node(name, name, None, cards, offered=Resources(cpus=cpus, ram_mib=ram_mib), free=free), **fields)


def measured(gib, **fields):
    """A kind that has succeeded with this peak."""
    return Estimate((int(gib * GIB),), **fields)


def jobs(head, size=None, count=1, user="u1", batch=1, waited_s=0, kind=None, paused_s=0, **request):
    """A queue. Its `size` is declared GiB, an estimate, or None for a kind that is yet to be measured."""
    declared = isinstance(size, int | float)
    asked = Request(user, mem_mib=int(size * GIB) if declared else None, **request)
    queue = Queue(batch, asked, "/project", "" if declared else kind or f"kind-{head}")
    return Waiting(queue, count, head, waited_s, UNKNOWN if declared else size or UNKNOWN, paused_s)


def snapshot(nodes, *waiting, served_at=None, now=NOW, cut=False, **limits):
    """A snapshot in which each user's share is what they run on these nodes."""
    nodes, served_at = [nodes] if isinstance(nodes, Node) else nodes, served_at or {}
    jobs_on = {user: Counter() for user in served_at}
    for card in {card.uuid: card for one in nodes for card in one.gpus}.values():
        for claim in card.claims:
            if claim.batch is not None:
                jobs_on.setdefault(claim.user, Counter())[card.uuid] += 1
    reserved = defaultdict(Resources)
    for holding in (holding for one in nodes for holding in one.holdings):
        reserved[holding.user] += holding.reserved
    users = [*jobs_on, *reserved]
    shares = {user: Share(dict(jobs_on.get(user, {})), served_at.get(user, 0), reserved[user]) for user in users}
    return Snapshot(nodes, waiting, shares, Limits(**limits), now, cut)


def starts(nodes, *waiting, home="", **fields):
    """What starts, in order, as `FIRST JOB OF ITS QUEUE@NODE:INDEXES`."""
    places = decide(snapshot(nodes, *waiting, **fields), home).starts
    return [f"{p.need.waiting.head}@{p.node.name}:{','.join(str(card.index) for card in p.gpus)}" for p in places]


@dataclass
class Simulation:
    """Runs the scheduler over time. Jobs use what they reserve and end when `seconds` says, whatever was expected."""

    nodes: list
    seconds: object  # given a queue
    max_gpus: int | None = None

    def __post_init__(self):
        self.now, self.queues, self.ends, self.served_at = NOW, {}, {}, {}
        self.started = []  # (time, first job of the queue)

    def submit(self, *waiting):
        self.queues |= {one.head: (one, self.now) for one in waiting}

    def run(self, until, longest_s, step_s=10 * MINUTE):
        """Whether `until()` came true in time."""
        deadline = self.now + longest_s
        while self.now < deadline:
            self._start()
            if until():
                return True
            self.now = min(self.now + step_s, *self.ends.values(), deadline)
            self.ends = {key: at for key, at in self.ends.items() if at > self.now}
            self._change(lambda card: [claim for claim in card.claims if claim.key in self.ends or not claim.batch])
        return False

    def _start(self):
        waiting = [replace(one, waited_s=self.now - since) for one, since in self.queues.values()]
        seen = snapshot(self.nodes, *waiting, served_at=self.served_at, now=self.now, max_gpus=self.max_gpus)
        for place in decide(seen).starts:
            one, key = self.queues.pop(place.need.waiting.head)[0], f"run-{next(_numbers)}"
            if one.count > 1:
                self.submit(replace(one, count=one.count - 1))
            claims = {card.uuid: place.claim_on(card, key, self.now) for card in place.gpus}
            taken = {uuid: [replace(claim, used_mib=claim.reserved_mib)] for uuid, claim in claims.items()}
            self._change(lambda card, taken=taken: [*card.claims, *taken.get(card.uuid, ())])
            self.ends[key] = self.now + self.seconds(one)
            self.started.append((self.now, one.head))
            self.served_at[one.queue.request.user] = self.now + len(self.started) * 1e-6

    def _change(self, claims_of):
        def changed(card):
            claims = tuple(claims_of(card))
            freed_mib = sum(claim.used_mib for claim in card.claims) - sum(claim.used_mib for claim in claims)
            return card if claims == card.claims else replace(card, claims=claims, free_mib=card.free_mib + freed_mib)

        self.nodes = [replace(one, gpus=tuple(map(changed, one.gpus))) for one in self.nodes]
