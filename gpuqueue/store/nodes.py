"""Workers' adverts and heartbeats."""

from dataclasses import dataclass, replace

from gpuqueue import codec
from gpuqueue.hardware import Node
from gpuqueue.store.connection import Store, pairs


@dataclass(frozen=True)
class Roster:
    now: float
    nodes: list[Node]
    unknown: dict[int, str]  # jobs of offline workers: the worker's id, by the job's
    awaited: int  # workers that have not reported since Redis restarted


@dataclass(frozen=True)
class Pulse:
    """Redis's answer to a heartbeat."""

    redis_run: str  # changes when Redis restarts
    now: float
    running: dict[str, int]  # job ids, by run
    cancelled: set[str]
    jobs_wait: bool
    notices: dict[int, str]  # batches whose webhook is due, and their users


def read(store: Store) -> Roster:
    now, rows, drained, awaited = store.script("nodes")
    nodes = []
    unknown: dict[int, str] = {}
    for advert, seen_at, silent, job_ids in rows:
        node = codec.loads(Node, advert)
        state = "offline" if silent else "draining" if node.problem or node.name in drained else "up"
        nodes.append(replace(node, state=state, seen_at=float(seen_at)))
        unknown |= dict.fromkeys(map(int, job_ids), node.id)
    return Roster(float(now), sorted(nodes, key=lambda node: (node.name, node.id)), unknown, awaited)


def beat(store: Store, node: Node, reported_to: str, leaving: bool = False) -> Pulse:
    """`reported_to` is the run of Redis that has been told of all this worker's jobs."""
    redis_run, now, running, jobs_wait, notices = store.script(
        "beat",
        worker=node.id,
        advert=codec.dumps(node),
        offline_after_s=node.offline_after_s,
        reported_to=reported_to,
        leaving=leaving,
    )
    return Pulse(
        redis_run,
        float(now),
        {run: int(job_id) for job_id, run, _ in running if run},  # a job deleted behind our back has none
        {run for _, run, cancel in running if cancel},
        bool(jobs_wait),
        {int(batch): user for batch, user in pairs(notices).items()},
    )


def set_drained(store: Store, name: str, drained: bool) -> None:
    store.script("setting", commands=[["SADD" if drained else "SREM", "gq:drained", name]])


def forget(store: Store, worker: str) -> bool:
    return bool(store.script("forget", worker=worker))
