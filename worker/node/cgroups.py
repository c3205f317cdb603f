"""Reads the limits on cores and memory of this process's control group, as a container or a systemd unit sets them.

Both versions of control groups are read, and a limit on any group above this process's own counts too. A cpuset needs
no reading, since the kernel applies it to the process's affinity.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

MIB = 2**20
NO_LIMIT = 2**60  # for no limit, version 1 gives a number above this


class Memory(NamedTuple):
    total_mib: int
    available_mib: int


class ControlGroups:
    def __init__(self, proc: Path = Path("/proc/self")) -> None:
        self._cpu_folders = list(_folders(proc, "cpu"))
        # Memory is read at every turn of the worker's loop, so groups with no limit are left out once and for all.
        self._memory_folders = [folder for folder in _folders(proc, "memory") if _memory(folder)]

    def cores(self) -> list[int]:
        """Return how many cores each quota can keep busy, rounded down, but at least one."""
        quotas = (
            _numbers(folder, "cpu.max") or _numbers(folder, "cpu.cfs_quota_us", "cpu.cfs_period_us")
            for folder in self._cpu_folders
        )
        return [max(1, quota[0] // quota[1]) for quota in quotas if len(quota) == 2]

    def memory(self) -> list[Memory]:
        """Return each limit on memory, and how much of it is left."""
        return [memory for folder in self._memory_folders if (memory := _memory(folder))]


def _folders(proc: Path, controller: str) -> Iterator[Path]:
    """Yield the folders of the process's group and of those above it, as far up as they are mounted."""
    groups: dict[str, PurePosixPath] = {}  # by controller; version 2 has one group for all, under ""
    for line in _read(proc / "cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        groups |= dict.fromkeys(controllers.split(","), PurePosixPath(group))
    for line in _read(proc / "mountinfo").splitlines():
        mount, _, file_system = line.partition(" - ")
        kind, *_, options = file_system.split()
        if kind == "cgroup2":
            own = groups.get("")
        elif kind == "cgroup" and controller in options.split(","):
            own = groups.get(controller)
        else:
            continue
        top_group, top = map(_unescaped, mount.split()[3:5])
        if own and own.is_relative_to(top_group) and ".." not in (below := own.relative_to(top_group)).parts:
            yield from (Path(top, group) for group in (below, *below.parents))


def _unescaped(path: str) -> str:
    """Return a path from `mountinfo`, which writes spaces and backslashes in octal."""
    return re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), path)


def _memory(folder: Path) -> Memory | None:
    stat = {name: int(value) for name, value in re.findall(r"^(\w+) (\d+)$", _read(folder / "memory.stat"), re.M)}
    # Above `memory.high` the kernel all but stops a process. Version 1 also tells of groups that are not mounted.
    limits = _numbers(folder, "memory.max", "memory.high", "memory.limit_in_bytes")
    if (limit := min([*limits, stat.get("hierarchical_memory_limit", NO_LIMIT)])) >= NO_LIMIT:
        return None
    # The page cache is charged to the group, but the kernel gives it up when the group is short.
    cache = sum(stat.get(f"total_{name}", stat.get(name, 0)) for name in ("active_file", "inactive_file"))
    used = sum(_numbers(folder, "memory.current", "memory.usage_in_bytes")) - cache
    return Memory(limit // MIB, (limit - max(0, used)) // MIB)


def _numbers(folder: Path, *names: str) -> list[int]:
    """Return the numbers in those of the files that exist. `max` and `-1`, which mean no limit, are left out."""
    return [int(word) for name in names for word in _read(folder / name).split() if word.isdigit()]


def _read(path: Path) -> str:
    with suppress(OSError):
        return path.read_text(errors="surrogateescape")
    return ""
