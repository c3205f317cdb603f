"""The node's end of a file transfer. It runs as the files' owner, and only reads."""

import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress

from gpuqueue.files.paths import ARRIVING
from gpuqueue.remote.channel import Channel
from gpuqueue.remote.file_messages import (
    MAX_PAGE_ENTRIES,
    PIECE_BYTES,
    Entry,
    Piece,
    digest,
    pages,
    version,
)


def serve(channel: Channel) -> None:
    """Answer one `file_client.pull`, until it is done or the channel ends."""
    with suppress(OSError):
        paths: list[str] = []
        while "folder" not in (message := channel.receive()[0]):
            paths += message["paths"]
        folder, marker = message["folder"], message["marker"]
        if marker and os.path.lexists(os.path.join(folder, marker)):
            channel.send({"is_same_folder": True})
        elif not os.path.isdir(folder) or (message["must_own"] and os.stat(folder).st_uid != os.geteuid()):
            channel.send({"is_gone": True})
        else:
            channel.send({"total_bytes": sum(entry.size for entry in _entries(folder, paths))})
            for page in pages(_entries(folder, paths), lambda entry: len(entry.path) + len(entry.text)):
                _serve_page(channel, folder, page)
            channel.send({"entries": []})
        channel.receive()  # the client hangs up, so nothing that is still on its way is lost


def _serve_page(channel: Channel, folder: str, page: Sequence[Entry]) -> None:
    channel.send({"entries": page})
    while "compare" in (message := channel.receive()[0]):
        channel.send({"digests": [_digest(folder, page[number], length) for number, length in message["compare"]]})
    pieces: list[Piece] = []
    blocks: list[bytes] = []
    held_bytes = 0
    for number, offset in message["send"]:
        for piece, data in _pieces(folder, page[number], number, offset):
            pieces.append(piece)
            blocks.append(data)
            held_bytes += len(data)
            if held_bytes >= PIECE_BYTES or len(pieces) == MAX_PAGE_ENTRIES:
                channel.send({"pieces": pieces}, b"".join(blocks))
                pieces, blocks, held_bytes = [], [], 0
    if message["send"]:
        channel.send({"pieces": pieces, "is_last": True}, b"".join(blocks))


def _entries(folder: str, paths: Iterable[str]) -> Iterator[Entry]:
    """Yield what is at each path, with a folder's contents in its place. No link is followed to find them."""
    for top in paths:
        folders: list[str] = []
        yield from _entry_unless_folder(folder, top, folders)
        while folders:
            path, is_empty = folders.pop(), True
            try:
                with os.scandir(os.path.join(folder, path)) as children:
                    for child in children:
                        if not child.name.startswith(ARRIVING):
                            is_empty = False
                            below = child.name if path == "." else f"{path}/{child.name}"
                            yield from _entry_unless_folder(folder, below, folders)
            except OSError as error:
                yield _failed(path, error)
            else:
                if is_empty and path != ".":
                    yield Entry(path, "folder")


def _entry_unless_folder(folder: str, path: str, folders: list[str]) -> Iterator[Entry]:
    """Yield the path's entry or, if it is a folder, add it to `folders`."""
    whole = os.path.join(folder, path)
    try:
        status = os.lstat(whole)
        if stat.S_ISDIR(status.st_mode):
            folders.append(path)
        elif stat.S_ISREG(status.st_mode):
            yield Entry(path, "file", status.st_size, status.st_mtime_ns, stat.S_IMODE(status.st_mode))
        elif stat.S_ISLNK(status.st_mode):
            yield Entry(path, "link", text=_link_text(folder, whole))
        else:
            yield Entry(path, "other")
    except OSError as error:
        yield _failed(path, error)


def _link_text(folder: str, link: str) -> str:
    """Return where a link leads. One that stays in the folder is made relative, so that it works in a copy."""
    text = os.readlink(link)
    if text.startswith(folder.rstrip("/") + "/"):
        return os.path.relpath(text, os.path.dirname(link))
    return text


def _failed(path: str, error: OSError) -> Entry:
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        return Entry(path, "missing")
    return Entry(path, "unreadable", text=error.strerror or "")


@contextmanager
def _opened(folder: str, entry: Entry) -> Iterator[int]:
    # A pipe may have taken the file's place since it was listed.
    fd = os.open(os.path.join(folder, entry.path), os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        yield fd
    finally:
        os.close(fd)


def _digest(folder: str, entry: Entry, length: int) -> str:
    with suppress(OSError), _opened(folder, entry) as fd:
        return digest(fd, length)
    return ""


def _pieces(folder: str, entry: Entry, number: int, offset: int) -> Iterator[tuple[Piece, bytes]]:
    """Yield a file from the offset on, or from its start if it has changed since it was listed."""
    try:
        with _opened(folder, entry) as fd:
            before = os.fstat(fd)
            if (before.st_size, before.st_mtime_ns) != (entry.size, entry.changed_ns):
                offset = 0
            while True:
                data = os.pread(fd, min(PIECE_BYTES, before.st_size - offset), offset)
                if not data or offset + len(data) == before.st_size:
                    break
                yield Piece(number, offset, len(data)), data
                offset += len(data)
            if version(os.fstat(fd)) == version(before) and offset + len(data) == before.st_size:
                yield Piece(number, offset, len(data), before.st_mtime_ns), data
            else:
                yield Piece(number, offset, 0, problem="it is being written on the node"), b""
    except OSError as error:
        yield Piece(number, offset, 0, problem=f"it cannot be read on the node ({error.strerror})"), b""
