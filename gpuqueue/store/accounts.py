"""The lab's limits, and each user's GPU time by day (UTC)."""

from collections import Counter
from dataclasses import dataclass

from gpuqueue.model import Attempt
from gpuqueue.store.connection import Store, pairs

DAY_S = 86400
KEEP_DAYS = 400


@dataclass(frozen=True)
class Limits:
    max_gpus: int | None = None
    time_limit_s: float | None = None


def limits(store: Store) -> Limits:
    max_gpus, time_limit = store.command("HMGET", "gq:limits", "max_gpus", "time_limit")
    return Limits(int(max_gpus) if max_gpus else None, float(time_limit) if time_limit else None)


def set_limits(store: Store, **changes: float | None) -> None:
    """max_gpus and time_limit; None lifts one. In one step, so that no job starts under half of the change."""
    commands = [
        ["HDEL", "gq:limits", name] if value is None else ["HSET", "gq:limits", name, value]
        for name, value in changes.items()
    ]
    store.script("setting", commands=commands)


def by_day(attempt: Attempt) -> list[dict[str, float]]:
    gpus = sum(len(placement.devices) for placement in attempt.placements)
    start, end = attempt.started_at, attempt.started_at + attempt.seconds
    days = []
    for day in range(int(start // DAY_S), int(end // DAY_S) + 1) if gpus else ():
        gpu_s = gpus * (min(end, (day + 1) * DAY_S) - max(start, day * DAY_S))
        days.append({"day": day, "gpu_s": gpu_s, "mib_s": gpu_s * (attempt.mem_mib or attempt.peak_mib or 0)})
    return days


def usage(store: Store, days: range) -> tuple[Counter[str], Counter[str]]:
    """GPU-seconds and MiB-seconds of ended attempts, by user."""
    sums: dict[str, Counter[str]] = {"gpu": Counter(), "mem": Counter()}
    for fields in store.commands([("HGETALL", f"gq:usage:{day}") for day in days]):
        for name, value in pairs(fields).items():
            what, _, user = name.partition(":")
            sums[what][user] += round(float(value))
    return sums["gpu"], sums["mem"]
