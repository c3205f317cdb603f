"""Checks whether a server program can open a folder's data. Redis and Valkey have had their own formats since 7.4."""

import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

REDIS, VALKEY = "Redis", "Valkey"
# The first release of each that opens a format. Any other format needs the release that wrote it, or a later one.
OPENED_SINCE = {
    b"REDIS0009": {REDIS: (5, 0), VALKEY: (7, 2)},
    b"REDIS0010": {REDIS: (7, 0), VALKEY: (7, 2)},
    b"REDIS0011": {REDIS: (7, 2), VALKEY: (7, 2)},
    b"REDIS0012": {REDIS: (7, 4)},
}
SNAPSHOTS = ("appendonlydir/*.base.rdb", "appendonly.aof")  # the second is Redis 6's
HEADER = re.compile(rb"(REDIS\d{4}|VALKEY\d{3}).{2}(redis|valkey)-ver.(\d+)\.(\d+)", re.DOTALL)
HEADER_BYTES = 64


class ServerRelease(NamedTuple):
    product: str
    version: tuple[int, ...]  # empty for one that is not installed yet

    def __str__(self) -> str:
        return f"{self.product} {'.'.join(map(str, self.version))}".strip()


def mismatch(folder: Path, server: ServerRelease) -> str | None:
    """Return why this server cannot open the folder's data, and the cure.

    Return None if it can, or there is no data.
    """
    if not (header := _header(folder)):
        return None
    writer = ServerRelease(header[2].decode().title(), (int(header[3]), int(header[4])))
    least = OPENED_SINCE.get(header[1], {writer.product: writer.version})
    if server.product in least and (not server.version or server.version >= least[server.product]):
        return None
    return (
        f"the data in {folder} was written by {writer}, and {server} cannot open it.\n"
        f"Put the {writer.product.lower()}-server of {writer} or later on PATH. "
        "The data is whole: do not run redis-check-aof --fix on it."
    )


def _header(folder: Path) -> re.Match[bytes] | None:
    with suppress(OSError):
        for path in (path for pattern in SNAPSHOTS for path in folder.glob(pattern)):
            with path.open("rb") as file:
                return HEADER.match(file.read(HEADER_BYTES))
    return None
