"""Keeps a trace small, by letting a pattern stand for many paths."""

from gpuqueue.files import paths
from gpuqueue.files.traces import OPEN, SEVERAL, SPANS, UNKNOWN, FileUse, joined

MAX_CHANGED, MAX_SEEN = 1200, 600  # the paths and patterns of a trace
MIN_IN_PATTERN = 4
FIRST_DIGESTS = 8  # a pattern has the digest of the first few files that were written in it


def shrink(uses: dict[str, FileUse], share: float = 1) -> bool:
    """Bring the uses down to this share of the most that a trace may have. Return whether a change was dropped."""
    most_changed, most_seen = int(MAX_CHANGED * share), int(MAX_SEEN * share)
    changed = {path for path, use in uses.items() if use.changed}
    seen = uses.keys() - changed
    dropped = {path for path in changed if uses[path].is_temporary} if len(changed) > most_changed else set()
    lost = _collapse(uses, changed - dropped, most_changed)
    for path in {*dropped, *lost, *_collapse(uses, seen - {path for path in seen if uses[path].changed}, most_seen)}:
        del uses[path]
    return bool(lost)


def _collapse(uses: dict[str, FileUse], chosen: set[str], most: int) -> list[str]:
    """Join paths into patterns, and return those that are still too many.

    It goes up a level at a time, and takes the largest groups first. So a path that stands alone stays exact.
    """
    level = 1
    while len(chosen) > most:
        groups: dict[str, list[str]] = {}
        for path in chosen:
            wider = (one for one in paths.wider_patterns(path) if one.count("/*") == level)
            if _may_join(path, uses[path]) and (pattern := next(wider, None)):
                groups.setdefault(pattern, []).append(path)
        if not groups:
            break
        for pattern, members in sorted(groups.items(), key=lambda group: (-len(group[1]), group[0])):
            if len(chosen) > most and len(members) >= MIN_IN_PATTERN:
                uses[pattern] = _as_one([uses.pop(path) for path in {*members, pattern} if path in uses])
                chosen.difference_update(members)
                chosen.add(pattern)
        level += 1
    return sorted(chosen)[most:]


def _may_join(path: str, use: FileUse) -> bool:
    """Return False for what an undo has to know by name: additions, and inputs that were replaced."""
    return not (
        use.added
        or use.moved_from
        or (use.read and use.rewrote and not paths.is_pattern(path))
        or path.endswith(paths.BELOW)
    )


def _as_one(members: list[FileUse]) -> FileUse:
    whole = FileUse(is_watched=members[0].is_watched, read_stamp=SEVERAL)
    for name in SPANS:
        setattr(whole, name, joined(*(getattr(use, name) for use in members)))
    for use in sorted(members, key=lambda use: use.rewrote.first if use.rewrote else OPEN):
        whole.last_began = max(whole.last_began, use.last_began)
        whole.open_writes += use.open_writes
        if use.rewrote:
            whole.old = use.old if whole.is_new else whole.old
            add_to_digest(whole, use.digest)
    return whole


def add_to_digest(pattern: FileUse, digest: int) -> None:
    if pattern.versions < FIRST_DIGESTS:
        pattern.digest = (31 * pattern.digest + digest) % 2**64 | 1 if digest != UNKNOWN else pattern.digest
        pattern.versions += digest != UNKNOWN
