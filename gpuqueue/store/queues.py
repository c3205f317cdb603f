"""Queues, and the estimates that they are placed by."""

import hashlib
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from functools import lru_cache
from typing import Any

from gpuqueue import codec
from gpuqueue.hardware import Node
from gpuqueue.model import Queue, Request
from gpuqueue.scheduling.estimates import Estimate
from gpuqueue.scheduling.snapshot import Share, Snapshot, Waiting
from gpuqueue.store.connection import Store, chunks, pairs
from gpuqueue.text import printable

WINDOW = 64  # queues read per lane; a lane holds the queues with one request
DAMAGED = "damaged"
KEEP_ESTIMATES_S = 180 * 86400


def _digest(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=6).hexdigest()


@lru_cache(maxsize=256)
def _lane(request: Request) -> str:
    return _digest(codec.dumps(request))


def definition(queue: Queue) -> dict[str, Any]:
    """A queue as the scripts take it."""
    doc = codec.dumps(queue)
    name = f"batch{queue.batch}-{_digest(doc)}"
    return {"name": name, "doc": doc, "lane": _lane(queue.request), "kind": queue.kind, "batch": queue.batch}


@lru_cache(maxsize=1024)
def _parse(doc: str) -> Queue:
    try:
        return codec.loads(Queue, doc)
    except codec.ERRORS:
        return Queue(0, Request("", pool=DAMAGED))  # no worker takes from it


def _estimate(text: str) -> Estimate:
    try:
        return codec.loads(Estimate, text)
    except codec.ERRORS:
        return Estimate()


def _read(store: Store, own: Node | None = None, **arguments: Any) -> tuple[dict[str, Waiting], Snapshot]:
    now, rows, shares, max_gpus, cut, drained = store.script("waiting", window=WINDOW, **arguments)
    waiting = {}
    for name, doc, count, head, since, estimate, paused_ms in rows:
        waited_s, paused_s = float(now) - float(since), max(0, paused_ms) / 1000
        waiting[name] = Waiting(_parse(doc), count, int(head), waited_s, _estimate(estimate), paused_s, name)
    return waiting, Snapshot(
        nodes=[replace(own, state="draining" if own.name in drained else "up")] if own else [],
        waiting=list(waiting.values()),
        shares={user: Share({k: int(n) for k, n in pairs(held).items()}, float(at)) for user, at, held in shares},
        max_gpus=int(max_gpus) if max_gpus else None,
        now=float(now),
        cut=bool(cut),
    )


def snapshot(store: Store, own: Node | None = None, page: int = 0) -> Snapshot:
    """What waits, with no node but the caller's own."""
    return _read(store, own, page=page)[1]


def by_name(store: Store, names: Collection[str]) -> dict[str, Waiting]:
    found: dict[str, Waiting] = {}
    for chunk in chunks(list(names)):
        found |= _read(store, names=chunk)[0]
    return found


def give_up(store: Store, waiting: Waiting, reason: str) -> None:
    store.script("give_up", bulk=True, queue=waiting.name, reason=printable(reason))


def estimates(store: Store, kinds: Iterable[str]) -> dict[str, Estimate]:
    """Those that are known."""
    known: dict[str, Estimate] = {}
    for chunk in chunks(list(kinds)):
        texts = store.command("MGET", *(f"gq:kind:{kind}" for kind in chunk))
        known |= {kind: _estimate(text) for kind, text in zip(chunk, texts, strict=True) if text}
    return known


def learn(store: Store, kind: str, change: Callable[[Estimate], Estimate]) -> Estimate:
    while True:
        text = store.command("GET", f"gq:kind:{kind}") or ""
        old = _estimate(text)
        new = change(old)
        if new == old or store.script(
            "learn", kind=kind, old=text, new=codec.dumps(new), keep_s=KEEP_ESTIMATES_S, wake=new.mib != old.mib
        ):
            return new


def forget_estimates(store: Store, kinds: Iterable[str]) -> None:
    for chunk in chunks(list(kinds)):
        store.script("setting", commands=[["DEL", *(f"gq:kind:{kind}" for kind in chunk)]])
