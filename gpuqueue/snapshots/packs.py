"""Seals a snapshot's files in packs, sends those to Redis, and gets them back.

A pack holds some neighbouring files, and a snapshot's manifest names its packs. Each is sealed with a key of its own,
which is worked out from its bytes and the user's key. So the same files are stored once, and an edit stores one pack.
A job's sealed part holds the manifest's key, and the manifest the packs'. A change of the user's key touches none.
"""

import json
import zlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gpuqueue.errors import GpuqueueError
from gpuqueue.model import codec
from gpuqueue.security.seal import Key, SealError
from gpuqueue.store import snapshots
from gpuqueue.store.connection import Store

MAX_FILES, MAX_MIB = 50_000, 256  # of a snapshot
MAX_FILE_MIB = 16
FILES_PER_PACK, FULL_PACK_BYTES = 64, 1024**2  # the first is a mean
MAX_PACK_BYTES = 2 * MAX_FILE_MIB * 1024**2
PURPOSE = b"snapshot"


class SnapshotLost(GpuqueueError):
    def __init__(self, what: str) -> None:
        super().__init__(f"its snapshot {what}.\n`gpuqueue retry` takes a new one.")


class SourceFile(NamedTuple):
    path: str  # from the snapshot's root, as Redis stores text
    mode: int
    modified_ns: int
    data: bytes


class Manifest(NamedTuple):
    packs: list[str]  # their keys
    modified_ns: list[int]  # of each file, in order. A pack has no times, so that another clone's is the same.
    live: list[str]  # the Python files that lie beside the snapshot's, but are not in it


class Packed:
    """A snapshot that is ready to be stored."""

    def __init__(self, files: Iterable[SourceFile], live: Iterable[str], user_key: Key) -> None:
        files = sorted(files)
        parts = [(user_key.derive(data), data) for data in map(_pack, _groups(files))]
        manifest = Manifest([key.export() for key, _ in parts], [file.modified_ns for file in files], sorted(live))
        text = codec.dumps(manifest).encode()
        self.key = user_key.derive(text)
        self._parts = {key.digest: (key, data) for key, data in (*parts, (self.key, text))}

    def hold(self, store: Store, batch: int, token: str, count: int) -> frozenset[str]:
        """Have a batch hold the snapshot for `count` jobs. Return the packs that Redis lacks of it."""
        return snapshots.hold(store, batch, token, self.key.digest, count, list(self._parts)).missing

    def send(self, store: Store, packs: Iterable[str]) -> None:
        for pack in self._parts.keys() & packs:
            key, data = self._parts[pack]
            snapshots.put_pack(store, pack, key.seal(zlib.compress(data, 1), PURPOSE))


def _groups(files: Iterable[SourceFile]) -> Iterator[list[SourceFile]]:
    """Cut the files into groups. A cut depends on a file's name, so that a new file moves no other cut."""
    group: list[SourceFile] = []
    size = 0
    for file in files:
        group.append(file)
        size += len(file.data)
        if size >= FULL_PACK_BYTES or zlib.crc32(file.path.encode(errors="surrogateescape")) % FILES_PER_PACK == 0:
            yield group
            group, size = [], 0
    if group:
        yield group


def _pack(files: list[SourceFile]) -> bytes:
    head = json.dumps([(file.path, file.mode, len(file.data)) for file in files])
    return b"".join([head.encode(), b"\n", *(file.data for file in files)])


def _fetch(store: Store, key: Key) -> bytes:
    if (sealed := snapshots.get_pack(store, key.digest)) is None:
        raise SnapshotLost("is no longer in Redis")
    try:
        return zlib.decompressobj().decompress(key.open(sealed, PURPOSE), MAX_PACK_BYTES)
    except (SealError, zlib.error):
        snapshots.drop_damaged_pack(store, key.digest)
        raise SnapshotLost("has been changed in Redis") from None


def fetch_manifest(store: Store, key: Key) -> Manifest:
    try:
        return codec.loads(Manifest, _fetch(store, key))
    except codec.ERRORS:
        raise SnapshotLost("is damaged") from None


def fetch_files(store: Store, manifest: Manifest) -> Iterator[SourceFile]:
    """Yield a snapshot's files. A worker for all users unpacks them as root, so no path may lead out of it."""
    times = iter(manifest.modified_ns)
    for pack_key in manifest.packs:
        try:
            head, _, data = _fetch(store, Key(pack_key.encode())).partition(b"\n")
            rows = codec.loads(list[tuple[str, int, int]], head)
        except (SealError, *codec.ERRORS):
            raise SnapshotLost("is damaged") from None
        start = 0
        for path, mode, size in rows:
            if "\0" in path or not {"", ".", ".."}.isdisjoint(path.split("/")):
                raise SnapshotLost("is damaged")
            yield SourceFile(path, mode, next(times, 0), data[start : start + size])
            start += size


def changed_files(store: Store, old_key: Key, new: Packed, new_files: Iterable[SourceFile]) -> list[str]:
    """Return the paths whose bytes differ between a stored snapshot and a new one."""
    if old_key.digest == new.key.digest:
        return []
    old = {file.path: file.data for file in fetch_files(store, fetch_manifest(store, old_key))}
    now = {file.path: file.data for file in new_files}
    return sorted(path for path in old.keys() | now.keys() if old.get(path) != now.get(path))
