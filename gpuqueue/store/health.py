"""Whether a Redis is fit to hold a queue."""

from gpuqueue.errors import GpuqueueError, Unreachable
from gpuqueue.store.connection import Store, pairs

LEAST_VERSION = (6, 2)


def info(store: Store) -> dict[str, str]:
    return dict(line.split(":", 1) for line in store.command("INFO").splitlines() if ":" in line)


def warnings(store: Store) -> list[str]:
    """Each says what can be lost, and the cure."""
    found, facts = [], info(store)
    if tuple(int(part) for part in facts["redis_version"].split(".")[:2]) < LEAST_VERSION:
        found.append(f"Redis {facts['redis_version']} is too old. Use 6.2 or later.")
    if facts.get("maxmemory_policy", "noeviction") != "noeviction":
        found.append("this Redis may evict jobs when it is full. Set `maxmemory-policy noeviction`.")
    if facts.get("aof_enabled") == "0":
        found.append("this Redis does not persist each write, so a restart loses jobs. Set `appendonly yes`.")
    return found


def syncs_every_write(store: Store) -> bool | None:
    """None where CONFIG is switched off."""
    try:
        return pairs(store.command("CONFIG", "GET", "appendfsync")).get("appendfsync") == "always"
    except Unreachable:
        raise
    except GpuqueueError:
        return None
