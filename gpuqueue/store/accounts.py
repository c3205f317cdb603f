"""Stores the lab's limits, and each user's GPU time by day (UTC)."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from gpuqueue.model.jobs import Attempt
from gpuqueue.model.rules import PREEMPT_AFTER_S, Limits
from gpuqueue.store.connection import Store, pairs

DAY_S = 86400
KEEP_DAYS = 400
OWN = "max_gpus:"  # with a user's name, the field that holds their own limit
STORED_SUMS = {"gpu": "gpu_s", "mem": "mib_s", "cores": "core_s", "ram": "ram_mib_s"}
OFF = "none"  # stored for a limit that has been lifted, if it has a default
WITH_DEFAULT = ("preempt_after",)


def parse_limits(stored: Mapping[str, str]) -> Limits:
    """Return the limits from the fields of `gq:limits`."""
    preempt_after = stored.get("preempt_after", PREEMPT_AFTER_S)
    is_own_default = "time_limit" in stored and stored["time_limit"] != stored.get("implied")
    return Limits(
        max_gpus=int(stored["max_gpus"]) if "max_gpus" in stored else None,
        time_limit_s=float(stored["time_limit"]) if is_own_default else None,
        preempt_after_s=None if preempt_after == OFF else float(preempt_after),
        max_time_s=float(stored["max_time"]) if "max_time" in stored else None,
        user_gpus={name.removeprefix(OWN): int(gpus) for name, gpus in stored.items() if name.startswith(OWN)},
        admins=tuple(filter(None, stored.get("admins", "").split(","))),
    )


def limits(store: Store) -> Limits:
    return parse_limits(pairs(store.command("HGETALL", "gq:limits")))


def set_limits(store: Store, user_gpus: Mapping[str, int | None] | None = None, /, **changes: object) -> None:
    """Set fields of `Limits` in one step, so that no job starts under half of the change. None lifts a limit."""
    fields = {name.removesuffix("_s"): value for name, value in changes.items()}
    fields |= {name: OFF for name in WITH_DEFAULT if fields.get(name, OFF) is None}
    fields |= {OWN + user: gpus for user, gpus in (user_gpus or {}).items()}
    commands = [
        ["HDEL", "gq:limits", name]
        if value is None
        else ["HSET", "gq:limits", name, ",".join(value) if isinstance(value, tuple) else value]
        for name, value in fields.items()
    ]
    store.script("limits", commands=commands)


def by_day(attempt: Attempt) -> list[dict[str, float]]:
    """Return what an attempt took on each day. Host memory that was not reserved counts at its peak."""
    gpus = sum(len(placement.devices) for placement in attempt.placements)
    rates = {
        "gpu_s": gpus,
        "mib_s": gpus * (attempt.mem_mib or attempt.peak_mib or 0),
        "core_s": sum(placement.cpus for placement in attempt.placements),
        "ram_mib_s": sum(placement.ram_mib or attempt.peak_ram_mib or 0 for placement in attempt.placements),
    }
    start, end = attempt.started_at, attempt.started_at + attempt.seconds
    days = []
    for day in range(int(start // DAY_S), int(end // DAY_S) + 1) if any(rates.values()) else ():
        seconds = min(end, (day + 1) * DAY_S) - max(start, day * DAY_S)
        days.append({"day": day, **{name: rate * seconds for name, rate in rates.items()}})
    return days


def usage(store: Store, days: range) -> dict[str, Counter[str]]:
    """Return each user's sums over ended attempts, under the names that `by_day` gives them."""
    sums: dict[str, Counter[str]] = defaultdict(Counter)
    for fields in store.commands([("HGETALL", f"gq:{key}:{day}") for day in days for key in ("usage", "host_usage")]):
        for name, value in pairs(fields).items():
            what, _, user = name.partition(":")
            sums[user][STORED_SUMS.get(what, what)] += round(float(value))
    return sums
