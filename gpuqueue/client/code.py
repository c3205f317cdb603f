"""Puts snapshots on jobs, and says how one differs from another. `submit` and `new_code` both use it."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from gpuqueue.errors import GpuqueueError
from gpuqueue.memory.fingerprint import read_stamp
from gpuqueue.model.environment import from_stored, to_stored
from gpuqueue.model.jobs import Spec
from gpuqueue.security.envelope import Private
from gpuqueue.security.seal import Key
from gpuqueue.snapshots import packs
from gpuqueue.snapshots.taking import JobCode
from gpuqueue.store import snapshots
from gpuqueue.store.connection import Store


class StoredCode(NamedTuple):
    """A job's code as its envelope holds it."""

    snapshots: tuple[tuple[str, str], ...] = ()
    code: str | None = None
    unseen_program: str = ""
    keys: tuple[str, ...] = ()

    @classmethod
    def of_job(cls, spec: Spec, private: Private) -> "StoredCode":
        return cls(spec.snapshots, spec.code, spec.unseen_program, private.snapshot_keys)

    @property
    def spec_fields(self) -> dict[str, Any]:
        return {"snapshots": self.snapshots, "code": self.code, "unseen_program": self.unseen_program}


def as_stored(code: JobCode, user_key: Key) -> StoredCode:
    keys = [snapshot.packed(user_key).key for snapshot in code.snapshots]
    named = tuple((to_stored(one.root.spelled), key.digest) for one, key in zip(code.snapshots, keys, strict=True))
    return StoredCode(named, code.code, code.named.unseen_program, tuple(key.export() for key in keys))


def send(store: Store, batch: int, token: str, codes: Iterable[JobCode], user_key: Key) -> Counter[str]:
    """Store the snapshots, and have the batch hold each once for every job. Return those counts, by id."""
    counts = Counter(snapshot for code in codes for snapshot in code.snapshots)
    by_id: Counter[str] = Counter()
    for snapshot, count in counts.items():
        snapshot.packed(user_key).store(store, batch, token, count)
        by_id[snapshot.packed(user_key).key.digest] += count
    return by_id


def hold_again(store: Store, batch: int, token: str, code: StoredCode, count: int) -> None:
    """Have a batch hold the snapshots of an earlier job."""
    for _, snapshot in code.snapshots:
        if not snapshots.hold(store, batch, token, snapshot, count).is_held:
            raise GpuqueueError("the job's snapshot is no longer in Redis.\nLeave out --same-code.")


def live_stamps(code: JobCode, stamps: Sequence[str]) -> tuple[str, ...]:
    """Return the stamps of the config files that are not frozen. Only those can change before the job starts."""
    return tuple(stamp for stamp in stamps if not any(one.holds(read_stamp(stamp)[0]) for one in code.snapshots))


def changed_files(store: Store, old: StoredCode, new: JobCode, user_key: Key) -> list[str] | None:
    """Return the absolute paths of the files that differ, or None if the old code cannot be read."""
    old_keys = {root: Key(key.encode()) for (root, _), key in zip(old.snapshots, old.keys, strict=False)}
    changed = []
    for snapshot in new.snapshots:
        if not (old_key := old_keys.get(to_stored(snapshot.root.spelled))):
            return None
        try:
            paths = packs.changed_files(store, old_key, snapshot.packed(user_key), snapshot.contents.files)
        except packs.SnapshotLost:
            return None
        changed += [os.path.join(snapshot.root.spelled, from_stored(path)) for path in paths]
    return changed
