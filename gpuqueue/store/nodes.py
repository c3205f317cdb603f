"""Stores and reads workers' adverts and heartbeats."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from msgspec import field

from gpuqueue.model import codec
from gpuqueue.model.nodes import Node
from gpuqueue.model.ranks import RankCall
from gpuqueue.model.rules import DrainOrder, Limits
from gpuqueue.model.stops import StopRequest
from gpuqueue.store import drains, limits
from gpuqueue.store.connection import Store
from gpuqueue.store.scripts import Reply


@dataclass(frozen=True)
class Roster:
    """All workers that Redis knows, at one instant."""

    now: float
    nodes: list[Node]
    unknown: dict[int, str]  # jobs of offline workers: the worker's id, by the job's
    awaited: int  # workers that have not reported since Redis restarted
    drains: dict[str, DrainOrder]  # by NODE or NODE:GPU
    limits: Limits


class LastIds(NamedTuple):
    """The highest ids that Redis has given out."""

    job: int = 0
    batch: int = 0


NO_IDS = LastIds()


class HeartbeatReply(Reply):
    """Redis's answer to a worker's heartbeat."""

    redis_run: str  # changes when Redis restarts
    now: float
    last_ids: LastIds
    was_known: bool = False  # whether Redis had heard of this worker before
    jobs_wait: bool = False
    running: dict[str, int] = field(default_factory=dict)  # the ids of this worker's jobs, by the key of their rank
    stops: dict[str, StopRequest] = field(default_factory=dict)  # by the same keys
    updated: list[int] = field(default_factory=list)  # those with an update that the worker has yet to answer
    notices: dict[int, str] = field(default_factory=dict)  # batches that have a message to send, and their users
    undoing: dict[int, str] = field(default_factory=dict)  # groups that wait for this worker, or for one that is down
    call: RankCall | None = None  # a request to reserve for a job across nodes


class _StoredWorker(Reply):
    advert: str
    seen_at: float
    is_silent: bool = False
    job_ids: tuple[int, ...] = ()  # given only if it is silent


class _NodesReply(Reply):
    now: float
    awaited: int
    workers: tuple[_StoredWorker, ...] = ()
    drains: dict[str, str] = field(default_factory=dict)
    limits: dict[str, str] = field(default_factory=dict)


def read(store: Store) -> Roster:
    reply = store.script("nodes", _NodesReply)
    orders = drains.parse(reply.drains, reply.now)
    nodes = []
    unknown: dict[int, str] = {}
    for worker in reply.workers:
        node = codec.loads(Node, worker.advert)
        state = "offline" if worker.is_silent else "draining" if node.problem else "up"
        nodes.append(drains.applied(replace(node, state=state, seen_at=worker.seen_at), orders))
        unknown |= dict.fromkeys(worker.job_ids, node.id)
    nodes.sort(key=lambda node: (node.name, node.id))
    return Roster(reply.now, nodes, unknown, reply.awaited, orders, limits.parse(reply.limits))


def beat(store: Store, node: Node, reported_to: str, leaving: bool = False, seen: LastIds = NO_IDS) -> HeartbeatReply:
    """Store a worker's advert, and return what Redis lists as running there.

    `reported_to` is the `redis_run` of the last reply after which the worker reported all its attempts. It differs from
    the current one if Redis has restarted since, and may have lost some. New ids will follow those `seen`.
    """
    return store.script(
        "beat",
        HeartbeatReply,
        worker=node.id,
        advert=codec.dumps(node),
        offline_after_s=node.offline_after_s,
        reported_to=reported_to,
        leaving=leaving,
        last_job=seen.job,
        last_batch=seen.batch,
    )


def running_jobs(store: Store, worker: str) -> list[int]:
    """Return the ids of the jobs of which a worker runs a rank."""
    return [int(job_id) for job_id in store.command("HKEYS", f"gq:running:{worker}")]


def forget(store: Store, worker: str) -> bool:
    """Drop a worker, and return True, unless it is up or still has jobs."""
    return store.script("forget", bool, worker=worker)
