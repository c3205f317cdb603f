"""Decides which resumable jobs (the victims) are preempted for a waiting job. docs/long-runs.md states the rules."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, combinations, islice

from gpuqueue.memory.meter import FULL_UTIL
from gpuqueue.model.gpus import Claim, Gpu
from gpuqueue.model.jobs import Placement
from gpuqueue.model.nodes import Node, Resumable
from gpuqueue.scheduling import fit, host, order
from gpuqueue.scheduling.board import NO_SHARE, Board, Place
from gpuqueue.scheduling.need import Need
from gpuqueue.scheduling.placement import decide
from gpuqueue.scheduling.ranking import may_mix_models
from gpuqueue.scheduling.snapshot import KeptRoom, Share, Snapshot, Waiting

START_TIMEOUT_S = 60  # the GPUs stay reserved for this long after the victims must have ended
MAX_VICTIM_SETS = 64  # how many sets of the jobs on one GPU are tried, before all of them together
# The results of `fit.node_obstacle` that preemption can overcome.
PREEMPTIBLE_OBSTACLES = (None, fit.Obstacle.PORT_TAKEN, fit.Obstacle.HOST_LOW, fit.Obstacle.HOST_RESERVED)

Keys = frozenset[str]  # the keys of attempts


@dataclass(frozen=True)
class Preemption:
    """A decision to stop these attempts for a queue's first job, and to store `room` as that queue's `kept`."""

    waiting: Waiting
    stops: tuple[Resumable, ...]
    room: KeptRoom
    placement: Placement  # where the job is to start


def preempt(snapshot: Snapshot) -> Preemption | None:
    """Return the next preemption, if a job that `decide` cannot start is entitled to one.

    The caller records its room in the snapshot and calls again, until there is none. It requeues the victims with
    `gave_way` set.
    """
    candidates = _candidates(snapshot)
    if not candidates or not snapshot.waiting:
        return None
    settled = _after_pending_changes(snapshot)
    board = Board(settled)
    needs = [board.need(waiting) for waiting in settled.waiting]
    for need in _blocked_needs(needs, board):
        if found := _VictimSearch(settled, need, candidates, snapshot.shares).best(board):
            place, keys = found
            stops = tuple(candidates[key].job for key in sorted(keys))
            until = snapshot.now + max(stop.stop_s for stop in stops) + START_TIMEOUT_S
            room = KeptRoom(place.node.id, tuple(gpu.uuid for gpu in place.gpus), tuple(sorted(keys)), until)
            return Preemption(need.waiting, stops, room, place.placement)
    return None


@dataclass(frozen=True)
class _Candidate:
    """A resumable job that has run long enough to be preempted."""

    job: Resumable
    user: str
    uuids: frozenset[str]


def _candidates(snapshot: Snapshot) -> dict[str, _Candidate]:
    if snapshot.preempt_after_s is None:
        return {}
    already_stopping = {key for waiting in snapshot.waiting if waiting.kept for key in waiting.kept.stopping}
    found = {}
    for node in snapshot.nodes:
        if node.state == "offline":
            continue
        for job in node.resumable:
            users = {gpu.uuid: claim.user for gpu in node.gpus for claim in gpu.claims if claim.key == job.key}
            if users and job.key not in already_stopping and snapshot.now - job.started_at >= snapshot.preempt_after_s:
                found[job.key] = _Candidate(job, min(users.values()), frozenset(users))
    return found


def _after_pending_changes(snapshot: Snapshot) -> Snapshot:
    """Return the cluster as it will be after the planned starts and the preemptions that are under way.

    Only the queues that may still preempt are left in it. GPUs that a preemption has reserved appear full.
    """
    board, decisions = Board(snapshot), decide(snapshot)
    starts = [*decisions.starts, *decisions.deferred]
    for place in starts:
        board.take(place)
    started = {place.need.waiting.queue for place in starts}
    unstarted = [waiting for waiting in snapshot.waiting if waiting.queue not in started]
    rooms = [(waiting.queue.request.user, waiting.kept) for waiting in unstarted if waiting.kept]
    after = replace(snapshot, nodes=list(board.nodes.values()), shares=board.shares)
    after = without_attempts(after, {key for _, room in rooms for key in room.stopping})
    shares, closed = dict(after.shares), {uuid for _, room in rooms for uuid in room.uuids}
    for user, room in rooms:
        share = shares.get(user, Share())
        shares[user] = replace(share, jobs_on=Counter(share.jobs_on) + Counter(room.uuids))
    nodes = [
        replace(node, gpus=tuple(_fully_claimed(gpu) if gpu.uuid in closed else gpu for gpu in node.gpus))
        for node in after.nodes
    ]
    planned = Counter(place.need.waiting.queue.batch for place in starts)
    planned.update(waiting.queue.batch for waiting in snapshot.waiting if waiting.kept)
    may_preempt = [
        waiting
        for waiting in snapshot.startable()
        if not waiting.is_capped(planned[waiting.queue.batch])
        and not (waiting.kept or waiting.paused_s or waiting.queue in started)
        # With multi-GPU jobs and priorities, preemptions could form a cycle if a victim could preempt in turn.
        and not waiting.gave_way
    ]
    return replace(after, nodes=nodes, shares=shares, waiting=may_preempt)


def _fully_claimed(gpu: Gpu) -> Gpu:
    return replace(gpu, claims=(*gpu.claims, Claim("kept", "", 0, whole=True)))


def _blocked_needs(needs: Sequence[Need], board: Board) -> Iterator[Need]:
    """Yield the single-node GPU jobs that fit nowhere now, in fair-share order."""
    users = {need.request.user for need in needs}
    for user in sorted(users, key=lambda user: (order.fair_share_key(board.share(user)), user)):
        for need in order.sort_needs([need for need in needs if need.request.user == user], board.kinds_in_probe):
            # A job whose kind is being measured is about to need far less than a whole GPU.
            waits_for_probe = need.sharing_rules(board.kinds_in_probe).waits_for_probe
            on_one_node = need.request.gpus and need.request.ranks == 1
            if on_one_node and need.eligible_gpus and not waits_for_probe and not board.best_place(need):
                yield need


def _gpu_without(gpu: Gpu, keys: Collection[str]) -> Gpu:
    left = tuple(claim for claim in gpu.claims if claim.key not in keys)
    if len(left) == len(gpu.claims):
        return gpu
    freed_mib = sum(claim.used_mib for claim in gpu.claims if claim.key in keys)
    # The GPU stays busy unless the remaining jobs are known to leave compute free.
    may_fill = gpu.outsiders or sum(FULL_UTIL if claim.util is None else claim.util for claim in left) >= FULL_UTIL
    return replace(gpu, claims=left, free_mib=(gpu.free_mib or 0) + freed_mib, busy=gpu.busy and may_fill)


def without_attempts(snapshot: Snapshot, keys: Collection[str]) -> Snapshot:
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


class _VictimSearch:
    """Searches for the fewest and youngest victims whose preemption would let one waiting job start."""

    def __init__(
        self, snapshot: Snapshot, need: Need, candidates: Mapping[str, _Candidate], shares_now: Mapping[str, Share]
    ) -> None:
        """Prepare a search in `snapshot`, the result of `_after_pending_changes`.

        `shares_now` is the usage before those changes: no user loses a job because of GPUs that they do not hold yet.
        """
        self.snapshot, self.need, self.user = snapshot, need, need.request.user
        self.candidates, self.shares_now = candidates, shares_now
        self.candidates = {
            key: candidate for key, candidate in candidates.items() if self._may_preempt(frozenset([key]), ())
        }

    def best(self, board: Board) -> tuple[Place, Keys] | None:
        """Return where the job would start and the keys of its victims, or None if no preemption helps."""
        if not self.candidates:
            return None
        nodes = [node for node in board.nodes.values() if fit.node_obstacle(self.need, node) in PREEMPTIBLE_OBSTACLES]
        plans = [(keys, node) for node in nodes for keys in self._victim_sets(node)]
        for keys, node in sorted(plans, key=lambda plan: self._cost(plan[0])):
            if place := self._place_after(node, keys):
                # Spare each victim that the job can do without, the oldest first.
                for key in reversed(self._youngest_first(keys)):
                    if len(keys) > 1 and (with_fewer := self._place_after(node, keys - {key})):
                        place, keys = with_fewer, keys - {key}
                return place, keys
        return None

    def _youngest_first(self, keys: Collection[str]) -> list[str]:
        return sorted(keys, key=lambda key: self._cost(frozenset([key])))

    def _cost(self, keys: Keys) -> tuple[int, int, float, list[str]]:
        """Return a sort key that is lower for fewer and younger victims.

        A victim with a higher priority than a spared job of the same user costs more, since it would only preempt that
        job next.
        """
        victims = [self.candidates[key] for key in keys]
        spared = [candidate for key, candidate in self.candidates.items() if key not in keys]
        inversions = sum(
            any(other.user == victim.user and other.job.priority < victim.job.priority for other in spared)
            for victim in victims
        )
        total_age_s = sum(self.snapshot.now - victim.job.started_at for victim in victims)
        return len(keys), inversions, total_age_s, sorted(keys)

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
        """Return sets of victims that would free enough GPUs on the node, grown greedily from each GPU in turn."""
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
                keys, uuids = min(allowed, key=lambda plan: self._cost(plan[0]))
            else:
                found.add(keys)
        return found - {frozenset()}

    def _victim_sets_on_gpu(self, node: Node, gpu: Gpu) -> list[Keys]:
        """Return the smallest sets of victims that would make room on one GPU."""
        here = self._youngest_first([claim.key for claim in gpu.claims if claim.key in self.candidates])
        sets = chain.from_iterable(combinations(here, size) for size in range(len(here)))
        found: list[Keys] = []
        for keys in map(frozenset, [*islice(sets, MAX_VICTIM_SETS), here]):
            if found and len(keys) > len(found[0]):
                break
            fits = not fit.gpu_full(self.need, node, _gpu_without(gpu, keys), self.snapshot.now)
            if fits and self._may_preempt(keys, [gpu.uuid]):
                found.append(keys)
        return found

    def _place_after(self, node: Node, keys: Keys) -> Place | None:
        """Return where the job would start once these victims have stopped, by the usual placement rules."""
        uuids = {gpu.uuid for gpu in node.gpus}
        sharing = [other for other in self.snapshot.nodes if any(gpu.uuid in uuids for gpu in other.gpus)]
        after = without_attempts(replace(self.snapshot, nodes=sharing), keys)
        board = Board(replace(after, nodes=[other for other in after.nodes if other.id == node.id]))
        place = board.best_place(self.need)
        return place if place and self._may_preempt(keys, [gpu.uuid for gpu in place.gpus]) else None
