"""Puts snapshots on jobs, and says how one differs from another. `submit` and `new_code` both use it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

from gpuqueue.errors import GpuqueueError
from gpuqueue.model.environment import to_stored
from gpuqueue.model.jobs import Spec
from gpuqueue.model.text import printable, some_names
from gpuqueue.security.envelope import Private
from gpuqueue.security.seal import Key
from gpuqueue.snapshots import packs
from gpuqueue.snapshots.taking import JobCode
from gpuqueue.store import snapshots
from gpuqueue.store.connection import Store

NO_ROOM = "Redis has no room for more"
NO_ROOM_TO_SYNC = (
    "Redis has no room for the project that --sync sends.\n"
    "Add its large files to .gitignore, delete old jobs with `gpuqueue clean`, or raise Redis's maxmemory."
)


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
    return StoredCode(named, code.code, code.unseen_program, tuple(key.export() for key in keys))


def send(
    store: Store,
    batch: int,
    token: str,
    codes: Iterable[JobCode],
    user_key: Key,
    progress: packs.Progress | None = None,
) -> None:
    """Store the snapshots, and have the batch hold each once for every job."""
    for snapshot, count in Counter(snapshot for code in codes for snapshot in code.snapshots).items():
        packed = snapshot.packed(user_key)
        packed.send(store, packed.hold(store, batch, token, count), progress)


@contextmanager
def sent(store: Store, batch: int, token: str, codes: Iterable[JobCode], user_key: Key) -> Iterator[None]:
    """Store the snapshots, and have the batch hold them until its jobs have their own hold."""
    with ExitStack() as stack:
        for packed in {snapshot.packed(user_key) for code in codes for snapshot in code.snapshots}:
            missing = packed.hold(store, batch, token, 1)
            stack.callback(snapshots.hold, store, batch, token, packed.key.digest, -1)
            packed.send(store, missing)
        yield


def hold_again(store: Store, batch: int, token: str, code: StoredCode, count: int) -> None:
    """Have a batch hold the snapshots of an earlier job."""
    for _, snapshot in code.snapshots:
        if not snapshots.hold(store, batch, token, snapshot, count).is_held:
            raise GpuqueueError("the job's snapshot is no longer in Redis.\nLeave out --same-code.")


def changes(store: Store, old: StoredCode, new: JobCode, user_key: Key) -> list[str]:
    """Return the names of the files that differ, or of the project if its old snapshot cannot be read."""
    old_keys = {root: Key(key.encode()) for (root, _), key in zip(old.snapshots, old.keys, strict=False)}
    changed = []
    for snapshot in new.snapshots:
        try:
            old_key = old_keys[to_stored(snapshot.root.spelled)]
            changed += packs.changed_files(store, old_key, snapshot.packed(user_key))
        except (KeyError, packs.SnapshotLost):
            changed.append(f"what is in {snapshot.root.spelled} may have")
    return changed


def extra_paths(store: Store, code: StoredCode) -> Sequence[str]:
    """Return what `--sync` has sent with a job although git may ignore it, such as what its script's set-up made."""
    try:
        return packs.fetch_manifest(store, Key(code.keys[0].encode())).extra
    except packs.SnapshotLost:
        return ()


def new_code_note(who_takes: str, changed: Sequence[str]) -> str:
    """Return the note on changed files. `who_takes` is its subject and verb, such as "jobs 5-7 take"."""
    return printable(f"{who_takes} the code as it is now; {some_names(changed)} changed")
