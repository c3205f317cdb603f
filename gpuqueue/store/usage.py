"""Stores what each user's jobs have taken, by day (UTC)."""

from collections import Counter, defaultdict

from gpuqueue.model.jobs import Attempt
from gpuqueue.model.resources import NO_RESOURCES, RAM, RESOURCES, Resources
from gpuqueue.store.connection import Store, pairs

DAY_S = 86400
KEEP_DAYS = 400
GPUS, GPU_MEMORY = "gpu", "mem"


def by_day(attempt: Attempt) -> dict[int, dict[str, float]]:
    """Return what an attempt took on each day, as each amount times the seconds for which it was held.

    The amounts are GPUS, GPU_MEMORY in MiB, and each resource under its key. Host memory that was not reserved counts
    at its peak.
    """
    gpus = sum(len(placement.devices) for placement in attempt.placements)
    peak = Resources({RAM.key: attempt.peak_ram_mib or 0})
    amounts = {
        GPUS: gpus,
        GPU_MEMORY: gpus * (attempt.mem_mib or attempt.peak_mib or 0),
        **sum((placement.resources.or_else(peak) for placement in attempt.placements), NO_RESOURCES),
    }
    if not any(amounts.values()):
        return {}
    start, end = attempt.started_at, attempt.started_at + attempt.seconds
    days = {}
    for day in range(int(start // DAY_S), int(end // DAY_S) + 1):
        seconds = min(end, (day + 1) * DAY_S) - max(start, day * DAY_S)
        days[day] = {name: amount * seconds for name, amount in amounts.items() if amount}
    return days


def read(store: Store, days: range) -> dict[str, Counter[str]]:
    """Return each user's sums over ended attempts, under the names that `by_day` gives them."""
    sums: dict[str, Counter[str]] = defaultdict(Counter)
    for fields in store.commands([("HGETALL", f"gq:usage:{day}") for day in days]):
        for field, value in pairs(fields).items():
            name, _, user = field.partition(":")
            sums[user][name] += round(float(value))
    return sums


def in_hours(sums: Counter[str]) -> dict[str, float]:
    """Return one user's sums as the fields of `usage --json`, with memory in GiB."""
    hours = {"gpu_hours": sums[GPUS] / 3600, "gib_hours": sums[GPU_MEMORY] / 3600 / 1024}
    return hours | {one.usage_field: sums[one.key] / 3600 / (1024 if one.is_size else 1) for one in RESOURCES}
