"""Stores snapshots. Batches hold snapshots, and snapshots hold packs; each goes when nothing holds it any more."""

from collections.abc import Sequence

from gpuqueue.model import codec
from gpuqueue.store.connection import Store
from gpuqueue.store.scripts import Reply


class Held(Reply):
    is_held: bool = False  # False if the batch is gone, or the snapshot is and no packs were named
    missing: frozenset[str] = frozenset()  # the packs that Redis has yet to be sent


def hold(store: Store, batch: int, token: str, snapshot: str, count: int, packs: Sequence[str] = ()) -> Held:
    """Add `count` to a batch's hold on a snapshot, which is one for each job that needs it. It may be negative."""
    named = " ".join(packs) or None
    return store.script(
        "hold_snapshot", Held, bulk=True, batch=batch, token=token, snapshot=snapshot, count=count, packs=named
    )


def put_pack(store: Store, pack: str, sealed: bytes) -> None:
    """Store a pack that a snapshot holds."""
    store.script("put_pack", bool, raw=sealed, bulk=True, pack=pack)


def get_pack(store: Store, pack: str) -> bytes | None:
    with store.session(bulk=True) as client:
        sealed: bytes | None = client.execute_command("HGET", f"gq:pack:{pack}", "sealed", NEVER_DECODE=True)
    return sealed


def drop_damaged_pack(store: Store, pack: str) -> None:
    """Have the next submit that needs the pack send it again."""
    store.command("HDEL", f"gq:pack:{pack}", "sealed")


def exists(store: Store, snapshot: str) -> bool:
    return bool(store.command("EXISTS", f"gq:snapshot:{snapshot}"))


def written(store: Store, batch: int, start: int) -> tuple[str, ...]:
    """Return the paths of the code and config files that a batch's jobs, or jobs before them, have changed."""
    return tuple(codec.loads_or("", text) for text in store.command("ZRANGE", f"gq:batch:{batch}:written", start, -1))
