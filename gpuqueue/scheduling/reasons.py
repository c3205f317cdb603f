"""Explains why a job is waiting, like the Reason column of `squeue`, but with figures."""

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from gpuqueue.model import ports
from gpuqueue.model.gpus import Gpu
from gpuqueue.model.nodes import Node
from gpuqueue.model.resources import RESOURCES
from gpuqueue.model.units import format_clock, format_duration, format_ids, plural
from gpuqueue.scheduling import fit, host, multinode
from gpuqueue.scheduling.advice import Advice
from gpuqueue.scheduling.backfill import Reservation, with_host_reserved
from gpuqueue.scheduling.blockers import Blockers, name_jobs, name_outsider
from gpuqueue.scheduling.board import Board, Place
from gpuqueue.scheduling.drains import Drains
from gpuqueue.scheduling.fit import Obstacle
from gpuqueue.scheduling.need import Need
from gpuqueue.scheduling.obstacle_texts import describe, limit_scope, resource_at_issue
from gpuqueue.scheduling.placement import Decisions, decide
from gpuqueue.scheduling.run_times import RunTimes
from gpuqueue.scheduling.snapshot import Snapshot, Waiting

MIN_BACKFILL_S = 300  # a shorter gap is not worth a change of time limit
NO_WORKER = "no worker is up; start one on each GPU server with `gpuqueue worker`"


class _Miss(NamedTuple):
    """What keeps a job off one node."""

    obstacle: Obstacle
    available: tuple[int, ...]  # how much there is of what the job lacks
    node: Node
    gpu: Gpu | None = None

    def closeness(self) -> tuple[Obstacle, tuple[int, ...]]:
        """Return a sort key that is higher where the job comes closer to starting."""
        return self.obstacle, self.available


class Reasons:
    """The reasons for the jobs of one snapshot."""

    def __init__(self, snapshot: Snapshot, times: RunTimes | None = None) -> None:
        self.snapshot, self._times = snapshot, times or RunTimes()
        self.board = Board(snapshot)
        self._advice, self._drains = Advice(snapshot, self.board), Drains(snapshot)

    @cached_property
    def _decisions(self) -> Decisions:
        return decide(self.snapshot)

    @cached_property
    def _without_limit(self) -> Board:
        return Board(replace(self.snapshot, limits=self.snapshot.limits.without_users_limits()))

    @cached_property
    def _blockers(self) -> Blockers:
        return Blockers(self.board, self._times.running(self.snapshot))

    def why(self, waiting: Waiting) -> str:
        """Return why the queue's next job is waiting: who is in its way, what it lacks, and what would help."""
        if begins_in_s := waiting.begins_in_s(now := self.snapshot.now):
            begin = f"not before {format_clock(now + begins_in_s, now)}"
            return "; ".join(filter(None, [begin, self.lasting(waiting)]))
        if waiting.users and (text := waiting.users.why_unwanted(now)):
            return text
        text, obstacle = self._explain(waiting)
        if not obstacle or obstacle < Obstacle.LIMIT or obstacle is Obstacle.PROBE_RUNNING:
            return text
        need = self.board.need(waiting)
        if obstacle in (Obstacle.LIMIT, Obstacle.HOST_LIMIT):
            first = name_jobs(self._blockers.for_limit(need, obstacle), self.board.now)
            return f"{text}; the first to end should be {first}" if first else text
        if who := self._who_blocks(need):
            text = f"waits for {who}: {text}"
        if drain := self._drains.in_the_way_of(need):
            text = f"{drain}. Elsewhere: {text}"
        return ". ".join([text, *self._advice.sentences(need, obstacle)])

    def _who_blocks(self, need: Need) -> str:
        """Return a phrase for the jobs in the way or, if no job's end would help, for what is outside the queue."""
        if attempts := self._blockers.for_room(need):
            return name_jobs(attempts, self.board.now)
        obstacle, _, _, gpu = self._closest_of(need, self.snapshot.nodes)
        is_about_its_use = Obstacle.OUTSIDERS <= obstacle <= Obstacle.BUSY
        return name_outsider(gpu) if gpu and is_about_its_use else ""

    def what_lacks(self, waiting: Waiting) -> str:
        """Return why the job cannot start, without who is in its way or what would help."""
        return self._explain(waiting)[0]

    def lasting(self, waiting: Waiting) -> str | None:
        """Return why the job waits, if it cannot start until someone acts."""
        text, obstacle = self._explain(waiting)
        return text if obstacle and obstacle <= Obstacle.UNAVAILABLE else None

    def never(self, waiting: Waiting) -> str | None:
        """Return why the job waits, if none of these nodes could ever take it."""
        text, obstacle = self._explain(waiting)
        return text if obstacle and obstacle <= Obstacle.TOO_SMALL and text != NO_WORKER else None

    def _explain(self, waiting: Waiting) -> tuple[str, Obstacle | None]:
        """Return the reason, with the obstacle (if any) that `lasting` and `never` classify it by."""
        need = self.board.need(waiting)
        if self.snapshot.is_too_long(waiting):
            asked, most = (format_duration(s or 0) for s in (waiting.time_limit_s, self.snapshot.limits.max_time_s))
            advice = f"`gpuqueue update {waiting.head} --time-limit {most}` lets it start"
            return f"asks for {asked}, and the lab's longest time limit is {most}; {advice}", Obstacle.UNAVAILABLE
        if waiting.is_capped():
            running = plural(waiting.batch_running, "job")
            return f"its batch runs {running}; --max-running is {need.request.max_running}", None
        if place := multinode.place_all_ranks(self.board, need):
            return self._why_not_yet(place), None
        if victims := self._victims(waiting):
            return f"waits for job {format_ids(victims)} to stop and give way", None
        nodes = [node for node in self.snapshot.nodes if node.pool == need.request.pool]
        if not nodes:
            return NO_WORKER, Obstacle.POOL
        if need.request.ranks > 1:
            return self._explain_multinode(need, nodes)
        obstacle, _, node, gpu = self._closest_of(need, nodes)
        if obstacle > Obstacle.TOO_SMALL and (text := self._beyond_limit(need, nodes)):
            return text, Obstacle.UNAVAILABLE
        if limit_miss := self._only_limit_blocks(need):
            obstacle, _, node, gpu = limit_miss
        elif (
            Obstacle.ROOM <= obstacle <= Obstacle.BUSY and need.sharing_rules(self.board.kinds_in_probe).waits_for_probe
        ):
            obstacle = Obstacle.PROBE_RUNNING  # the probe has all the room, so a figure would mislead
        return describe(self.board, need, obstacle, node, gpu), obstacle

    def _beyond_limit(self, need: Need, nodes: list[Node]) -> str | None:
        """Return why the job is more than its user may have, even with no other job running."""
        request, limits = need.request, self.snapshot.limits
        user, gpus = request.user, request.gpus * request.ranks
        if (most_gpus := limits.gpus_for(user)) is not None and gpus > most_gpus:
            return f"needs {plural(gpus, 'GPU')}; the lab's limit is {most_gpus} {limit_scope(limits, user)}"
        most = limits.resources_for(user)
        suitable = [node for node in nodes if most and not fit.node_mismatch(request, node)]
        # A wish is cut to what its node offers, so the job may be within the limit on some nodes.
        over = [host.beyond_limit(request, node, most) for node in suitable]
        if not over or not all(over) or not (resource := over[0]):
            return None
        wanted = resource.describe(request.ranks * host.reserved(request, suitable[0])[resource.key])
        scope = limit_scope(limits, user, resource)
        return f"needs {wanted}; the lab's limit is {resource.figure(most[resource.key])} {scope}"

    def _only_limit_blocks(self, need: Need) -> _Miss | None:
        """Return the limit that keeps a job waiting, if it would have a place without its user's limits."""
        limits, user = self.snapshot.limits, need.request.user
        if limits.gpus_for(user) is None and not limits.resources_for(user):
            return None
        if not (place := multinode.place_all_ranks(self._without_limit, need)):
            return None
        obstacle = Obstacle.HOST_LIMIT if self.board.over_host_limit(need, place.node) else Obstacle.LIMIT
        return _Miss(obstacle, (0,), place.node)

    def _victims(self, waiting: Waiting) -> set[int]:
        """Return the ids of the jobs that are being preempted for this queue."""
        if not waiting.kept:
            return set()
        claims = (claim for node in self.snapshot.nodes for gpu in node.gpus for claim in gpu.claims)
        jobs = {claim.key: claim.job for claim in claims}
        jobs |= {one.key: one.job for node in self.snapshot.nodes for one in node.holdings}
        return {job for key in waiting.kept.stopping if (job := jobs.get(key))}

    def _explain_multinode(self, need: Need, nodes: list[Node]) -> tuple[str, Obstacle | None]:
        """Explain the wait of a job on N nodes, by the obstacle on the Nth best node."""
        request = need.request
        wanted = f"needs {request.ranks} nodes"
        names = {node.name for node in nodes if not request.node_names or node.name in request.node_names}
        if len(names) < request.ranks:
            has = "of those that --node names, the lab has" if request.node_names else "the lab has"
            return f"{wanted}; {has} {len(names)}", Obstacle.TOO_FEW_GPUS
        if text := self._beyond_limit(need, nodes):
            return text, Obstacle.UNAVAILABLE
        if miss := self._only_limit_blocks(need):
            return describe(self.board, need, miss.obstacle, miss.node, None), miss.obstacle
        places = self.board.place_per_node(need)
        if silent := [place.node.name for place in places if not multinode.is_responsive(place.node, self.board.now)]:
            return f"{wanted}; {silent[0]} has room, but does not answer", None
        with_room = {place.node.name for place in places}
        misses = [self._closest_miss(need, node) for node in nodes if node.name not in with_room]
        # Of several workers with one node name, the closest counts.
        closest = list({miss.node.name: miss for miss in sorted(misses, key=_Miss.closeness)}.values())
        if not 0 < (missing := request.ranks - len(with_room)) <= len(closest):
            return f"{wanted}; those with room share their GPUs", Obstacle.TOO_FEW_GPUS
        obstacle, _, node, gpu = sorted(closest, key=_Miss.closeness)[-missing]
        text = (
            f"{wanted}, and has room on {len(with_room) or 'none'}: {describe(self.board, need, obstacle, node, gpu)}"
        )
        return text, obstacle

    def _why_not_yet(self, place: Place) -> str:
        """Return why a job waits although there is a place for it."""
        waiting = place.need.waiting
        if waiting.paused_s:
            return f"its batch starts a job every {waiting.queue.request.stagger_s:g} s"
        if all(start.need.waiting.queue != waiting.queue for start in self._decisions.starts):
            for deferred in self._decisions.deferred:
                if deferred.need.waiting.queue == waiting.queue:
                    node = deferred.node.name
                    return f"waits for a job on {node} to load, since one of them spikes at its first step"
            for reservation in self._decisions.reservations:
                if reservation.need.waiting.queue != waiting.queue and (text := self._conflict(reservation, place)):
                    return text
        return "there is room; waits for its turn"

    def _conflict(self, reservation: Reservation, place: Place) -> str | None:
        """Return how another job's reservation keeps a job from its place, if it does."""
        need, user, node = place.need, place.need.request.user, reservation.node
        reserved_for = reservation.need.waiting.head
        if reservation.applies_to(need):
            if any(gpu.uuid in reservation.blockers for gpu in place.gpus):
                return self._kept_text(reservation)
            if node.id == place.node.id and reservation.reserves_host:
                later = with_host_reserved(reservation.need, place.node)
                if port := host.taken_port(need.request, later):
                    return f"{ports.describe(port)} of {node.name} is kept for job {reserved_for}"
                if fit.node_full(need, later):
                    return f"the cores and host memory of {node.name} are kept for job {reserved_for}"
        counts_for_user = reservation.for_all_users and reservation.need.request.user == user
        if counts_for_user and place.gpus and self.board.over_limit(user, [*reservation.gpus, *place.gpus]):
            return f"what the lab's limit allows its user is kept for job {reserved_for}"
        return None

    def _kept_text(self, reservation: Reservation) -> str:
        where = f"{reservation.node.name}:{','.join(str(gpu.index) for gpu in reservation.gpus)}"
        text, now = f"the room on {where} is kept for job {reservation.need.waiting.head}", self.board.now
        if not now + MIN_BACKFILL_S < reservation.free_at < math.inf:
            return text
        advice = "With a `--time-limit` that ends before then, this one may run first"
        return f"{text}, which should start at {format_clock(reservation.free_at, now)}. {advice}"

    def _closest_of(self, need: Need, nodes: Iterable[Node]) -> _Miss:
        return max((self._closest_miss(need, node) for node in nodes), key=_Miss.closeness)

    def _closest_miss(self, need: Need, node: Node) -> _Miss:
        """Return what keeps the job off this node. For a job on N GPUs, that is the obstacle on the Nth best."""
        if not need.request.gpus:
            on_node = self.board.node_obstacle(need, node) or Obstacle.HOST_RESERVED
            return _Miss(on_node, _available(need, on_node, node), node)
        if len(node.gpus) < need.request.gpus:
            on_node = fit.node_mismatch(need.request, node) or Obstacle.TOO_FEW_GPUS
            return _Miss(on_node, _available(need, on_node, node), node)
        found = list(zip(self.board.obstacles(need, node), node.gpus, strict=True))
        blocked = sorted(
            (_Miss(obstacle, _available(need, obstacle, node, gpu), node, gpu) for obstacle, gpu in found if obstacle),
            key=_Miss.closeness,
            reverse=True,
        )
        missing = need.request.gpus - (len(found) - len(blocked))
        if missing > 0:
            return blocked[missing - 1]
        # Enough GPUs are open, but they are of different models, or together they exceed the GPU limit.
        over = self.board.over_limit(need.request.user, [gpu for obstacle, gpu in found if not obstacle])
        return blocked[0] if blocked and not over else _Miss(Obstacle.LIMIT, (0,), node)


def _available(need: Need, obstacle: Obstacle, node: Node, gpu: Gpu | None = None) -> tuple[int, ...]:
    """Return how much the node or GPU has of what the obstacle is about, for comparing two with the same obstacle."""
    if obstacle in (Obstacle.SMALL_HOST, Obstacle.HOST_LOW, Obstacle.HOST_RESERVED):
        resource = resource_at_issue(need, node)
        amounts = node.offered if obstacle is Obstacle.SMALL_HOST else node.free
        return RESOURCES.index(resource), amounts[resource.key]  # amounts of different resources do not compare
    if obstacle is Obstacle.TOO_FEW_GPUS:
        return (len(node.gpus),)
    if not gpu:
        return (0,)
    return (gpu.total_mib or 0 if obstacle is Obstacle.TOO_SMALL else gpu.room_mib,)
