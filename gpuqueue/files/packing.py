"""A trace as bytes. Everyone in the lab can read one, as they can a job's log, but for the bytes of kept files."""

import zlib
from dataclasses import replace

import msgspec

from gpuqueue.files.traces import FileUse, Trace
from gpuqueue.security.seal import Key

MAX_BYTES = 90_000
MAX_KEPT_BYTES = 32_000  # of those, once they are compressed
MAX_UNPACKED_BYTES = 16 * 1024**2
ERRORS = (msgspec.DecodeError, zlib.error)


class _Packed(msgspec.Struct, array_like=True):
    public: bytes
    sealed: bytes  # the kept files. Its seal covers the public part too, so nobody else can have files undone.


class _Public(msgspec.Struct, array_like=True):
    trace: Trace  # without its uses, since a path need not be UTF-8
    uses: list[tuple[bytes, FileUse]]


def pack(trace: Trace, key: Key | None, label: str) -> bytes:
    """`label` names the attempt. Without a key, the trace can be checked for order, but not undone."""
    uses = [(path.encode(errors="surrogateescape"), use) for path, use in sorted(trace.uses.items())]
    stripped = [(path, replace(use, old_bytes=None) if use.old_bytes else use) for path, use in uses]
    public = zlib.compress(msgspec.msgpack.encode(_Public(replace(trace, uses={}), stripped)))
    kept: dict[bytes, bytes] = {}
    room = MAX_KEPT_BYTES
    for path, use in sorted(uses, key=lambda pair: not pair[1].read):  # inputs first
        if use.old_bytes and room > len(path) and len(data := zlib.compress(use.old_bytes)) + len(path) < room:
            kept[path], room = data, room - len(data) - len(path)
    sealed = key.seal(msgspec.msgpack.encode(kept), label.encode(errors="surrogateescape") + public) if key else b""
    return msgspec.msgpack.encode(_Packed(public, sealed))


def unpack(data: bytes, key: Key | None = None, label: str = "") -> Trace:
    """Return the trace. With a key it has its kept files, and `SealError` is raised unless that key has packed it."""
    packed = msgspec.msgpack.decode(data, type=_Packed)
    public = msgspec.msgpack.decode(_decompressed(packed.public), type=_Public)
    uses = dict(public.uses)
    if key:
        kept = key.open(packed.sealed, label.encode(errors="surrogateescape") + packed.public)
        for path, old_bytes in msgspec.msgpack.decode(kept, type=dict[bytes, bytes]).items():
            uses[path].old_bytes = _decompressed(old_bytes)
    return replace(public.trace, uses={path.decode(errors="surrogateescape"): use for path, use in uses.items()})


def _decompressed(data: bytes) -> bytes:
    return zlib.decompressobj().decompress(data, MAX_UNPACKED_BYTES)
