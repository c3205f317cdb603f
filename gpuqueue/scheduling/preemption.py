"""Decides which resumable jobs are stopped so that a waiting job can start. docs/long-runs.md states the rules."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, combinations, islice

from gpuqueue.memory.meter import FULL_UTIL
from gpuqueue.model.gpus import Claim, Gpu
from gpuqueue.model.nodes import Node, Resumable
from gpuqueue.scheduling import fit, host, order
from gpuqueue.scheduling.board import NO_SHARE, Board, Place
from gpuqueue.scheduling.need import Need
from gpuqueue.scheduling.placement import decide
from gpuqueue.scheduling.ranking import may_mix
from gpuqueue.scheduling.snapshot import KeptRoom, Share, Snapshot, Waiting

START_S = 60  # room is kept for this long after the stopped jobs must have ended
MOST_CHOICES = 64  # how many sets of the jobs on one GPU are tried, before all of them together
# The obstacles on a whole node that a stop can remove.
FREED_BY_STOPS = (None, fit.Obstacle.RAM, fit.Obstacle.CPU_SLOTS)

Keys = frozenset[str]  # the keys of attempts


@dataclass(frozen=True)
class Preemption:
    """Stop these attempts for the first job of a queue, and give that queue `room` as its `kept`."""

    waiting: Waiting
    stops: tuple[Resumable, ...]
    room: KeptRoom


def preempt(snapshot: Snapshot) -> Preemption | None:
    """Return the next pre-emption, if a job that `decide` cannot start is owed one.

    Record its room in the snapshot and ask again, until there is none. Queue the stopped jobs again with `gave_way`.
    """
    candidates = _candidates(snapshot)
    if not candidates or not snapshot.waiting:
        return None
    settled = _settled(snapshot)
    board = Board(settled)
    needs = [board.need(waiting) for waiting in settled.waiting]
    for need in _in_turn(needs, board):
        if found := _StopSearch(settled, need, candidates, snapshot.shares).best(board):
            place, keys = found
            stops = tuple(candidates[key].job for key in sorted(keys))
            until = snapshot.now + max(stop.stop_s for stop in stops) + START_S
            room = KeptRoom(place.node.id, tuple(gpu.uuid for gpu in place.gpus), tuple(sorted(keys)), until)
            return Preemption(need.waiting, stops, room)
    return None


@dataclass(frozen=True)
class _Candidate:
    """A running job that is old enough to be stopped."""

    job: Resumable
    user: str
    uuids: frozenset[str]


def _candidates(snapshot: Snapshot) -> dict[str, _Candidate]:
    if snapshot.preempt_after_s is None:
        return {}
    told = {key for waiting in snapshot.waiting if waiting.kept for key in waiting.kept.stopping}
    found = {}
    for node in snapshot.nodes:
        for job in node.resumable if node.state != "offline" else ():
            users = {gpu.uuid: claim.user for gpu in node.gpus for claim in gpu.claims if claim.key == job.key}
            if users and job.key not in told and snapshot.now - job.started_at >= snapshot.preempt_after_s:
                found[job.key] = _Candidate(job, min(users.values()), frozenset(users))
    return found


def _settled(snapshot: Snapshot) -> Snapshot:
    """Return the cluster as it will be once the starts and the pre-emptions that are under way have happened.

    Its queues are those that may still ask for room, and GPUs that are kept for a job take no other.
    """
    board, decisions = Board(snapshot), decide(snapshot)
    starts = [*decisions.starts, *decisions.held]
    for place in starts:
        board.take(place)
    started = {place.need.waiting.queue for place in starts}
    rooms = [(one.queue.request.user, one.kept) for one in snapshot.waiting if one.kept and one.queue not in started]
    after = replace(snapshot, nodes=list(board.nodes.values()), shares=board.shares)
    after = without(after, {key for _, room in rooms for key in room.stopping})
    shares, closed = dict(after.shares), {uuid for _, room in rooms for uuid in room.uuids}
    for user, room in rooms:
        share = shares.get(user, Share())
        shares[user] = replace(share, jobs_on=Counter(share.jobs_on) + Counter(room.uuids))
    nodes = [
        replace(node, gpus=tuple(_closed(gpu) if gpu.uuid in closed else gpu for gpu in node.gpus))
        for node in after.nodes
    ]
    # With wide jobs and priorities, stops could go round in a circle if a stopped job might stop others.
    planned = Counter(place.need.waiting.queue.batch for place in starts)
    planned.update(one.queue.batch for one in snapshot.waiting if one.kept)
    allowed = [one for one in snapshot.startable() if not one.is_capped(planned[one.queue.batch])]
    asking = [one for one in allowed if not (one.kept or one.gave_way or one.paused_s or one.queue in started)]
    return replace(after, nodes=nodes, shares=shares, waiting=asking)


def _closed(gpu: Gpu) -> Gpu:
    return replace(gpu, claims=(*gpu.claims, Claim("kept", "", 0, whole=True)))


def _in_turn(needs: Sequence[Need], board: Board) -> Iterator[Need]:
    """Yield the jobs that lack room, those of users who hold less first."""
    users = sorted({need.request.user for need in needs}, key=lambda user: (order.user_order(board.share(user)), user))
    for user in users:
        for need in order.in_order([need for need in needs if need.request.user == user], board.probing):
            # A job whose kind is being measured is about to need far less than a whole GPU.
            waits_for_probe = need.manner(board.probing).probed_elsewhere
            on_one_node = need.request.gpus and need.request.ranks == 1
            if on_one_node and need.choices and not waits_for_probe and not board.best_place(need):
                yield need


def _gpu_without(gpu: Gpu, keys: Collection[str]) -> Gpu:
    left = tuple(claim for claim in gpu.claims if claim.key not in keys)
    if len(left) == len(gpu.claims):
        return gpu
    freed_mib = sum(claim.used_mib for claim in gpu.claims if claim.key in keys)
    # Unless it is known not to, what stays may keep the compute full.
    may_fill = gpu.outsiders or sum(FULL_UTIL if claim.util is None else claim.util for claim in left) >= FULL_UTIL
    return replace(gpu, claims=left, free_mib=(gpu.free_mib or 0) + freed_mib, busy=gpu.busy and may_fill)


def without(snapshot: Snapshot, keys: Collection[str]) -> Snapshot:
    """Return the snapshot as it would be if these attempts had ended."""
    gpus = (gpu for node in snapshot.nodes for gpu in node.gpus)
    gone = {(claim.key, claim.user, gpu.uuid) for gpu in gpus for claim in gpu.claims if claim.key in keys}
    shares = {
        user: replace(share, jobs_on=Counter(share.jobs_on) - Counter(uuid for _, owner, uuid in gone if owner == user))
        for user, share in snapshot.shares.items()
    }
    nodes = [
        replace(host.after_end(node, keys), gpus=tuple(_gpu_without(gpu, keys) for gpu in node.gpus))
        for node in snapshot.nodes
    ]
    return replace(snapshot, nodes=nodes, shares=shares)


class _StopSearch:
    """Looks for the fewest and youngest jobs whose stop would let one waiting job start."""

    def __init__(
        self, snapshot: Snapshot, need: Need, candidates: Mapping[str, _Candidate], shares_now: Mapping[str, Share]
    ) -> None:
        """Prepare a search in the settled `snapshot`.

        `shares_now` are what users hold at present, since nobody loses a job for GPUs that they do not hold yet.
        """
        self.snapshot, self.need, self.user = snapshot, need, need.request.user
        self.candidates, self.shares_now = candidates, shares_now
        self.candidates = {key: one for key, one in candidates.items() if self._is_owed(frozenset([key]), ())}

    def best(self, board: Board) -> tuple[Place, Keys] | None:
        nodes = [node for node in board.nodes.values() if fit.node_obstacle(self.need, node) in FREED_BY_STOPS]
        plans = [(keys, node) for node in nodes for keys in self._plans(node)] if self.candidates else []
        for keys, node in sorted(plans, key=lambda plan: self._cost(plan[0])):
            if place := self._place(node, keys):
                for key in self._youngest_first(keys)[::-1]:
                    if len(keys) > 1 and (enough := self._place(node, keys - {key})):
                        place, keys = enough, keys - {key}
                return place, keys
        return None

    def _youngest_first(self, keys: Collection[str]) -> list[str]:
        return sorted(keys, key=lambda key: self._cost(frozenset([key])))

    def _cost(self, keys: Keys) -> tuple[int, int, float, list[str]]:
        """Return a sort key that is lower for fewer and younger attempts.

        A job that outranks another of its user's comes last, since it would only stop that one in its turn.
        """
        chosen = [self.candidates[key] for key in keys]
        others = [one for key, one in self.candidates.items() if key not in keys]
        outrank = sum(any(o.user == c.user and o.job.priority < c.job.priority for o in others) for c in chosen)
        return len(keys), outrank, sum(self.snapshot.now - one.job.started_at for one in chosen), sorted(keys)

    def _held(self, user: str, stopped: Collection[str] = ()) -> set[str]:
        """Return the GPUs that the user has a job on, once these attempts are stopped."""
        freed = [uuid for key in stopped if self.candidates[key].user == user for uuid in self.candidates[key].uuids]
        jobs_on = self.snapshot.shares.get(user, NO_SHARE).jobs_on
        return {uuid for uuid, jobs in jobs_on.items() if jobs > freed.count(uuid)}

    def _is_owed(self, keys: Keys, uuids: Collection[str]) -> bool:
        """Return whether the job may stop these attempts to run on these GPUs, and on as many more as it needs.

        The user of each stopped job must hold more with that job than the asking user will with theirs. For jobs on one
        GPU that means two more than now.
        """
        count = len(self._held(self.user, keys) | set(uuids)) + self.need.request.gpus - len(uuids)
        will_hold = max(count, len(self._held(self.user)) + 1)

        def gives_way(key: str) -> bool:
            one = self.candidates[key]
            if one.user == self.user:
                return one.job.priority < self.need.request.priority
            held = self._held(one.user, keys - {key}).intersection(self.shares_now.get(one.user, NO_SHARE).jobs_on)
            return len(held) > will_hold

        return all(map(gives_way, keys))

    def _plans(self, node: Node) -> set[Keys]:
        """Return sets of attempts that would free enough GPUs here: one for each GPU that might be among them."""
        suitable = [gpu for gpu in node.gpus if not fit.gpu_mismatch(self.need, gpu)]
        ways = [(gpu, keys) for gpu in suitable for keys in self._ways(node, gpu)]
        mixed, plans = may_mix(self.need.request.gpus, suitable), set()
        for first, keys in ways:
            uuids = {first.uuid}
            while len(uuids) < self.need.request.gpus:
                alike = ((g, way) for g, way in ways if g.uuid not in uuids and (mixed or g.name == first.name))
                more = [(keys | way, uuids | {g.uuid}) for g, way in alike]
                if not (owed := [plan for plan in more if self._is_owed(*plan)]):
                    break
                keys, uuids = min(owed, key=lambda plan: self._cost(plan[0]))
            else:
                plans.add(keys)
        return plans - {frozenset()}

    def _ways(self, node: Node, gpu: Gpu) -> list[Keys]:
        """Return the smallest sets of attempts whose stop would make room on one GPU."""
        here = self._youngest_first([claim.key for claim in gpu.claims if claim.key in self.candidates])
        sets = chain.from_iterable(combinations(here, size) for size in range(len(here)))
        found: list[Keys] = []
        for keys in map(frozenset, [*islice(sets, MOST_CHOICES), here]):
            if found and len(keys) > len(found[0]):
                break
            fits = not fit.gpu_full(self.need, node, _gpu_without(gpu, keys), self.snapshot.now)
            if fits and self._is_owed(keys, [gpu.uuid]):
                found.append(keys)
        return found

    def _place(self, node: Node, keys: Keys) -> Place | None:
        """Return where the job would start after these stops, by the same rules as any start."""
        uuids = {gpu.uuid for gpu in node.gpus}
        sharing = [other for other in self.snapshot.nodes if any(gpu.uuid in uuids for gpu in other.gpus)]
        after = without(replace(self.snapshot, nodes=sharing), keys)
        place = Board(replace(after, nodes=[one for one in after.nodes if one.id == node.id])).best_place(self.need)
        return place if place and self._is_owed(keys, [gpu.uuid for gpu in place.gpus]) else None
