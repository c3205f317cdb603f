"""Stores which key each user has, by its fingerprint.

Any member can change these records, so nothing is trusted on their word. They only keep a machine with the wrong key
from submitting or taking jobs.
"""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

from gpuqueue.model import codec
from gpuqueue.security.envelope import SEALED
from gpuqueue.store import batches
from gpuqueue.store.connection import Store


@dataclass(frozen=True)
class KnownKey:
    """What the lab knows of one user's key."""

    fingerprint: str
    host: str  # the machine on which it became known, and which therefore has it
    replaced: tuple[str, ...] = ()  # the fingerprints of the user's earlier keys
    resealing: bool = False  # their stored jobs are being sealed with it, so none may start


def read(store: Store, users: Collection[str] | None = None) -> dict[str, KnownKey]:
    """Return the keys of those of these users, or of all, that have one."""
    if users is None:
        texts = store.read_hash("gq:keys")
    else:
        texts = dict(zip(users, store.command("HMGET", "gq:keys", *users), strict=True)) if users else {}
    found = {}
    for user, text in texts.items():
        with suppress(*codec.ERRORS):
            found[user] = codec.loads(KnownKey, text)
    return found


def write(store: Store, user: str, key: KnownKey) -> None:
    store.script("setting", bool, commands=[["HSET", "gq:keys", user, codec.dumps(key)]])


def write_if_first(store: Store, user: str, key: KnownKey) -> KnownKey:
    """Store the user's key unless another machine has been first, and return the one that is stored."""
    store.script("setting", bool, commands=[["HSETNX", "gq:keys", user, codec.dumps(key)]])
    return read(store, [user]).get(user, key)


def has_sealed_jobs(store: Store, user: str) -> bool:
    """Return whether the user's latest batch is sealed. That shows a key which may not be stored here yet."""
    latest = store.command("HGET", "gq:latest", user)
    return bool(latest) and batches.context(store, int(latest))[1].startswith(SEALED)


def users_with_jobs(store: Store) -> list[str]:
    """Return everyone who has ever submitted a job."""
    users: list[str] = store.command("HKEYS", "gq:latest")
    return users
