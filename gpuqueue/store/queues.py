"""Reads the queues, and stores the estimates that their jobs are placed by."""

import hashlib
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

from msgspec import field
from msgspec.structs import asdict

from gpuqueue.memory import relatives
from gpuqueue.memory.estimates import Estimate
from gpuqueue.memory.relatives import Program
from gpuqueue.model import codec
from gpuqueue.model.jobs import Queue, Request, Spec
from gpuqueue.model.nodes import Node
from gpuqueue.model.signature import Signature
from gpuqueue.model.text import printable
from gpuqueue.scheduling.snapshot import KeptRoom, Share, Snapshot, Users, Waiting
from gpuqueue.store import drains, limits
from gpuqueue.store.connection import Store, chunks
from gpuqueue.store.scripts import Reply
from gpuqueue.store.swapping import swap

PAGE_SIZE = 64  # queues read per lane; a lane holds the queues with one request
LANE_BEGIN_S = 600  # requests whose `--begin` lies in one such stretch share a lane
DAMAGED = "damaged"
KEEP_ESTIMATES_S = 180 * 86400


class _StoredUsers(Reply):
    exist: bool = False
    some_run: bool = False
    may_start: bool = False
    ended_s: float | None = None
    wanting: "tuple[_StoredQueue, ...]" = ()
    service_mib: int = 0
    service_peak_mib: int = 0


class _StoredQueue(Reply):
    name: str
    doc: str  # its `Queue`
    count: int
    head: int
    waited_s: float
    paused_ms: int
    estimate: str = "{}"
    kept: str = ""
    gave_way: bool = False
    time_limit_s: float | None = None
    batch_running: int = 0
    head_kind: str = ""
    spec: str = ""  # its first job's, if the lab has short GPUs
    keeps_service_idle: bool = False
    users: _StoredUsers | None = None


class _WaitingReply(Reply):
    now: float
    queues: tuple[_StoredQueue, ...] = ()
    shares: dict[str, Share] = field(default_factory=dict)
    limits: dict[str, str] = field(default_factory=dict)
    drains: dict[str, str] = field(default_factory=dict)
    is_cut: bool = False  # some lane has more queues than one page


def _digest(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=6).hexdigest()


@lru_cache(maxsize=256)
def _lane(request: Request) -> str:
    if request.begin_at:  # or each submit with `--begin 2h` would add a lane, and so add to every decision's cost
        request = replace(request, begin_at=request.begin_at // LANE_BEGIN_S)
    return _digest(codec.dumps(request))


def definition(queue: Queue) -> dict[str, Any]:
    """Return a queue in the form that the Lua scripts take."""
    doc = codec.dumps(queue)
    name = f"batch{queue.batch}-{_digest(doc)}"
    fields = {"name": name, "doc": doc, "lane": _lane(queue.request), "kind": queue.kind, "batch": queue.batch}
    fields |= {name: job for name, job in (("service", queue.service), ("uses", queue.uses)) if job}
    if queue.request.begin_at:
        fields["begin_at"] = repr(queue.request.begin_at)
    if queue.request.stagger_s:  # programs that name a folder by the second collide whichever batch they are in
        fields["stagger"] = "dir-" + _digest(codec.dumps([queue.request.user, queue.cwd, queue.request.stagger_s]))
    return fields


@lru_cache(maxsize=1024)
def _parse(doc: str) -> Queue:
    return codec.loads_or(Queue(0, Request("", pool=DAMAGED)), doc)  # no worker takes from that one


@lru_cache(maxsize=256)
def _restarts_cleanly(spec: str) -> bool:
    return codec.loads_or(Spec("", "", restart="never"), spec).restarts_cleanly


def _estimate(text: str) -> Estimate:
    return codec.loads_or(Estimate(), text)


@lru_cache(maxsize=256)
def _program(text: str) -> Program:
    return codec.loads_or(Program(), text)


def _with_inferences(store: Store, waiting: dict[str, Waiting]) -> dict[str, Waiting]:
    """Return the queues, with what their programs' other kinds say about those that have no estimate of their own."""
    new = {
        name: found.program for name, one in waiting.items() if (found := one.queue.signature) and not one.estimate.mib
    }
    programs: dict[str, Program] = {}
    for chunk in chunks(list(set(new.values()))):
        texts = store.command("MGET", *(f"gq:program:{program}" for program in chunk))
        programs |= {program: _program(text or "") for program, text in zip(chunk, texts, strict=True)}
    return waiting | {name: waiting[name].informed_by(programs[program]) for name, program in new.items()}


def _waiting(stored: _StoredQueue) -> Waiting:
    queue, estimate = _parse(stored.doc), _estimate(stored.estimate)
    return Waiting(
        queue,
        count=stored.count,
        head=stored.head,
        waited_s=stored.waited_s,
        estimate=estimate if queue.kind else Estimate(ram_mib=estimate.ram_mib),
        paused_s=stored.paused_ms / 1000,
        name=stored.name,
        kept=codec.loads(KeptRoom, stored.kept) if stored.kept else None,
        gave_way=stored.gave_way,
        time_limit_s=stored.time_limit_s,
        batch_running=stored.batch_running,
        head_kind=stored.head_kind,
        head_s=estimate.seconds,
        restarts_cleanly=_restarts_cleanly(stored.spec),
        keeps_service_idle=stored.keeps_service_idle,
        users=_users(stored.users) if stored.users else None,
    )


def _users(stored: _StoredUsers) -> Users:
    fields: dict[str, Any] = asdict(stored) | {"wanting": tuple(map(_waiting, stored.wanting))}
    return Users(**fields)


def _read(store: Store, own: Node | None = None, **arguments: Any) -> tuple[dict[str, Waiting], Snapshot]:
    reply = store.script("waiting", _WaitingReply, page_size=PAGE_SIZE, **arguments)
    waiting = _with_inferences(store, {stored.name: _waiting(stored) for stored in reply.queues})
    return waiting, Snapshot(
        nodes=[drains.applied(own, drains.parse(reply.drains, reply.now))] if own else [],
        waiting=list(waiting.values()),
        shares=reply.shares,
        limits=limits.parse(reply.limits),
        now=reply.now,
        cut=reply.is_cut,
    )


def snapshot(store: Store, own: Node | None = None, page: int = 0, with_shares: bool = False) -> Snapshot:
    """Return one page of the queues that have ready jobs. The snapshot lists no node but `own`.

    While no job waits, the users' shares are read only if `with_shares` asks for them.
    """
    return _read(store, own, page=page, with_shares=with_shares)[1]


def by_name(store: Store, names: Collection[str]) -> dict[str, Waiting]:
    found: dict[str, Waiting] = {}
    for chunk in chunks(list(names)):
        found |= _read(store, names=chunk)[0]
    return found


def first_jobs(store: Store, counts: Mapping[str, int]) -> dict[str, list[int]]:
    """Return the ids of that many ready jobs from the front of each queue."""
    return {name: [] for name in counts} | store.script("heads", dict[str, list[int]], counts=counts)


def give_up(store: Store, waiting: Waiting, reason: str) -> None:
    """Fail the ready jobs of a queue."""
    while store.script("give_up", bool, bulk=True, queue=waiting.name, reason=printable(reason)):
        pass


def estimates(store: Store, kinds: Iterable[str]) -> dict[str, Estimate]:
    """Return the estimates of those kinds that have one."""
    known: dict[str, Estimate] = {}
    for chunk in chunks(list(kinds)):
        texts = store.command("MGET", *(f"gq:kind:{kind}" for kind in chunk))
        known |= {kind: _estimate(text) for kind, text in zip(chunk, texts, strict=True) if text}
    return known


def _replace(store: Store, key: str, old: str, new: object, wake: bool) -> bool:
    return not swap(store, [(key, old, codec.dumps(new))], KEEP_ESTIMATES_S, wake)


def learn(
    store: Store, kind: str, change: Callable[[Estimate], Estimate], signature: Signature | None = None
) -> Estimate:
    """Change a kind's estimate, and return it. With a signature, the other kinds of its program learn from it too."""
    while True:
        text = store.command("GET", key := f"gq:kind:{kind}") or ""
        old = _estimate(text)
        new = change(old)
        if new == old or _replace(store, key, text, new, wake=new.mib != old.mib):
            break
    while signature:
        text = store.command("GET", key := f"gq:program:{signature.program}") or ""
        program = relatives.with_relative(_program(text), signature, new)
        if program == _program(text) or _replace(store, key, text, program, wake=new.mib != old.mib):
            break
    return new


def forget_estimates(store: Store, kinds: Iterable[str], programs: Iterable[str] = ()) -> None:
    keys = [*(f"gq:kind:{kind}" for kind in kinds), *(f"gq:program:{program}" for program in programs)]
    for chunk in chunks(keys):
        store.script("setting", bool, commands=[["DEL", *chunk]])
