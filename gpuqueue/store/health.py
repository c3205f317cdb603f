"""Checks whether a Redis is fit to hold a queue."""

from gpuqueue.errors import Full, GpuqueueError, Unreachable
from gpuqueue.model.units import format_size
from gpuqueue.store.connection import Store, pairs

MIN_VERSION = (6, 2)
NEARLY_FULL = 0.9


def info(store: Store) -> dict[str, str]:
    return dict(line.split(":", 1) for line in store.command("INFO").splitlines() if ":" in line)


def _share_used(facts: dict[str, str]) -> float:
    """Return how much of its memory limit Redis uses, as Redis itself counts it; 0 if it has no limit."""
    limit = int(facts.get("maxmemory", 0))
    return limit and (int(facts["used_memory"]) - int(facts.get("mem_not_counted_for_evict", 0))) / limit


def check_room(store: Store) -> None:
    """Raise `Full` if Redis has reached its memory limit."""
    if _share_used(info(store)) >= 1:
        raise Full(store.address)


def warnings(store: Store) -> list[str]:
    """Return a warning for each way in which this Redis may lose or refuse jobs, with its cure."""
    found, facts = [], info(store)
    if tuple(int(part) for part in facts["redis_version"].split(".")[:2]) < MIN_VERSION:
        found.append(f"Redis {facts['redis_version']} is too old. Use 6.2 or later.")
    if facts.get("maxmemory_policy", "noeviction") != "noeviction":
        found.append("this Redis may evict jobs when it is full. Set `maxmemory-policy noeviction`.")
    if facts.get("aof_enabled") == "0":
        found.append("this Redis does not persist each write, so a restart loses jobs. Set `appendonly yes`.")
    if NEARLY_FULL <= (share := _share_used(facts)) < 1:
        limit = format_size(int(facts["maxmemory"]) / 2**20)
        found.append(f"this Redis uses {int(100 * share)}% of its {limit}. Run `gpuqueue clean`, or raise `maxmemory`.")
    return found


def syncs_every_write(store: Store) -> bool | None:
    """Return whether Redis flushes each write to disk, or None if it does not let us ask."""
    try:
        return pairs(store.command("CONFIG", "GET", "appendfsync")).get("appendfsync") == "always"
    except Unreachable:
        raise
    except GpuqueueError:
        return None
