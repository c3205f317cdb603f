"""Makes live the files that a job's batch, or a job that it waits for, has changed.

Redis has a list of their paths for each batch. A path that ends in `/` is a folder that was moved away. One that
ends in `/*` stands for all configs under the folder of a job whose writes are not known.
"""

from collections.abc import Iterable, Sequence

from gpuqueue.local.file_types import CONFIG_SUFFIXES
from gpuqueue.local.watch_table import State, folders_of
from gpuqueue.store import snapshots
from gpuqueue.store.connection import Store

ANY_CONFIG = "/*"
MAX_BATCHES = 8


class WrittenLists:
    """The lists of the batches whose jobs have lately started here. A list only grows, so each path is fetched once."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._known: dict[str, tuple[str, ...]] = {}  # by the batch's token

    def of(self, batch: int, token: str, length: int) -> tuple[str, ...]:
        known = self._known.pop(token, ())
        if len(known) > length:  # Redis was restored
            known = ()
        if len(known) < length:
            known += snapshots.written(self._store, batch, len(known))
        self._known = dict([*self._known.items(), (token, known)][-MAX_BATCHES:])
        return known


def make_live(entries: dict[str, str], roots: Sequence[str], written: Iterable[str]) -> None:
    """Change a table's entries as the library would have, had this job written those files itself."""
    for path in written:
        for number, root in enumerate(root.rstrip("/") for root in roots):
            is_above = path.endswith(("/", ANY_CONFIG)) and f"{root}/".startswith(path.removesuffix("*"))
            if path.startswith(f"{root}/"):
                _make_live(entries, f"{number}{path.removeprefix(root)}")
            elif is_above:
                _make_live(entries, f"{number}/{path.rpartition('/')[2]}")
    # A folder whose frozen files have all been deleted or moved must not seem to be there.
    holding = {folder for key, state in entries.items() if state == State.FROZEN for folder in folders_of(key)}
    for key, state in entries.items():
        folder = key.removesuffix("/__pycache__")
        if state != State.FROZEN and "/" in folder and folder not in holding:
            entries[key] = State.LIVE


def _make_live(entries: dict[str, str], key: str) -> None:
    if key.endswith(("/", ANY_CONFIG)):
        prefix, suffixes = key.removesuffix("*"), CONFIG_SUFFIXES if key.endswith(ANY_CONFIG) else ""
        entries |= {inside: State.LIVE for inside in entries if inside.startswith(prefix) and inside.endswith(suffixes)}
    elif key in entries or key.endswith(".py"):  # without an entry, a new module would be hidden
        entries[key] = State.LIVE
