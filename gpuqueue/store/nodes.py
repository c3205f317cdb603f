"""Stores and reads workers' adverts and heartbeats."""

import json
from dataclasses import dataclass, replace
from typing import NamedTuple

from gpuqueue.model import codec
from gpuqueue.model.jobs import Placement
from gpuqueue.model.nodes import Node
from gpuqueue.model.ranks import RankCall
from gpuqueue.model.rules import DrainOrder, Limits
from gpuqueue.store import accounts, drains
from gpuqueue.store.connection import Store, pairs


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


@dataclass(frozen=True)
class Pulse:
    """Redis's answer to a heartbeat."""

    redis_run: str  # changes when Redis restarts
    now: float
    running: dict[str, int]  # job ids, by the key of their attempt
    cancelled: set[str]
    stops: dict[str, tuple[str, str]]  # the reason and detail of each other stop that is asked for, by key
    jobs_wait: bool
    notices: dict[int, str]  # batches whose webhook is due, and their users
    updated: list[int]  # running jobs with an update that the worker has yet to answer
    call: RankCall | None  # a request to reserve for a job across nodes
    forgotten: list[str]  # workers that have been given up, and whose ranks nobody has settled
    last_ids: LastIds
    was_known: bool  # whether Redis had heard of this worker before


def read(store: Store) -> Roster:
    now, rows, drained, awaited, stored_orders, limits = store.script("nodes")
    orders = drains.parse(drained, stored_orders, float(now))
    nodes = []
    unknown: dict[int, str] = {}
    for advert, seen_at, silent, job_ids in rows:
        node = codec.build(Node, {"features": ()} | json.loads(advert))  # an older worker names none
        state = "offline" if silent else "draining" if node.problem else "up"
        nodes.append(drains.applied(replace(node, state=state, seen_at=float(seen_at)), orders))
        unknown |= dict.fromkeys(map(int, job_ids), node.id)
    nodes.sort(key=lambda node: (node.name, node.id))
    return Roster(float(now), nodes, unknown, awaited, orders, accounts.parse_limits(pairs(limits)))


def beat(store: Store, node: Node, reported_to: str, leaving: bool = False, seen: LastIds = NO_IDS) -> Pulse:
    """Store a worker's advert, and return what Redis lists as running there.

    `reported_to` is the `redis_run` of the last pulse after which the worker reported all its attempts. It differs from
    the current one if Redis has restarted since, and may have lost some. New ids will follow those `seen`.
    """
    redis_run, now, running, jobs_wait, notices, updated, call, forgotten, last_ids, was_known = store.script(
        "beat",
        worker=node.id,
        advert=codec.dumps(node),
        offline_after_s=node.offline_after_s,
        reported_to=reported_to,
        leaving=leaving,
        last_job=seen.job,
        last_batch=seen.batch,
    )
    return Pulse(
        redis_run,
        float(now),
        {key: int(job_id) for job_id, key, *_ in running if key},  # a job deleted behind our back has none
        {key for _, key, cancel, *_ in running if cancel},
        {key: (reason, detail) for _, key, _, stop_key, reason, detail in running if key and key == stop_key},
        bool(jobs_wait),
        {int(batch): user for batch, user in pairs(notices).items()},
        [int(job_id) for job_id in updated],
        _call(*call) if call else None,
        forgotten,
        LastIds(*last_ids),
        bool(was_known),
    )


def _call(key: str, queue_name: str, rank: str, plan: str, answered: int) -> RankCall:
    placements = tuple(codec.build(Placement, fields) for fields in json.loads(plan))
    return RankCall(key, queue_name, int(rank), placements, bool(answered))


def forget(store: Store, worker: str) -> bool:
    return bool(store.script("forget", worker=worker))
