"""Says where an attempt on a forgotten node may have written what no trace tells of, and what is others' work there."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from gpuqueue.files import paths
from gpuqueue.files.traces import FileUse, Run, Span, first_change

UNHEARD = "it may have written {path} after its node's last heartbeat"
SENT_WITHIN_S = 5  # a write that came this long before a heartbeat has reached Redis with it


@dataclass(frozen=True)
class Unheard:
    job: int
    folders: Sequence[str]  # its own, and the paths that its command names
    span: Span  # from just before the last heartbeat to the start of the undo
    # What the traces of all jobs explain: each changed path or pattern, with the most bytes that a table may have.
    known: Mapping[str, int | None]

    def explains(self, path: str, size: int) -> bool:
        if path in self.known:
            return (most := self.known[path]) is None or size <= most
        return any(pattern in self.known for pattern in paths.covering_patterns(path))


def known_changes(runs: Iterable[Run], logs: Collection[str]) -> dict[str, int | None]:
    """Return the paths that these runs have changed, and the size that their appends can have given each."""
    writers: dict[str, list[FileUse]] = defaultdict(list)
    for run in runs:
        for path, use in run.uses.items():
            if use.changed:
                writers[path].append(use)
    return {path: _most_bytes(uses) for path, uses in writers.items()} | dict.fromkeys(logs)


def _most_bytes(uses: Sequence[FileUse]) -> int | None:
    if any(use.rewrote or use.is_updated or use.added_bytes is None for use in uses):
        return None
    return max(0, first_change(uses).old.size) + sum(use.added_bytes or 0 for use in uses)
