"""Stores the lab's limits."""

from collections.abc import Mapping

from gpuqueue.model.resources import RESOURCES, Resources
from gpuqueue.model.rules import PREEMPT_AFTER_S, SHORT_TIME_S, Limits
from gpuqueue.store.connection import Store

OFF = "none"  # stored for a limit that has been lifted, if it has a default
WITH_DEFAULT = ("preempt_after",)


def parse(stored: Mapping[str, str]) -> Limits:
    """Return the limits from the fields of `gq:limits`."""
    preempt_after = stored.get("preempt_after", PREEMPT_AFTER_S)
    own = [(*name.partition(":")[::2], int(amount)) for name, amount in stored.items() if ":" in name]
    with_resources = {user for name, user, _ in own if name != "max_gpus"}
    return Limits(
        max_gpus=int(stored["max_gpus"]) if "max_gpus" in stored else None,
        time_limit_s=float(stored["time_limit"]) if "time_limit" in stored else None,
        preempt_after_s=None if preempt_after == OFF else float(preempt_after),
        max_time_s=float(stored["max_time"]) if "max_time" in stored else None,
        user_gpus={user: gpus for name, user, gpus in own if name == "max_gpus"},
        admins=tuple(filter(None, stored.get("admins", "").split(","))),
        max_resources=_resources(stored, ""),
        user_resources={user: _resources(stored, f":{user}") for user in with_resources},
        short_gpus=int(stored.get("short_gpus", 0)),
        short_time_s=float(stored.get("short_time", SHORT_TIME_S)),
    )


def _resources(stored: Mapping[str, str], suffix: str) -> Resources:
    return Resources({one.key: int(stored.get(f"max_{one.key}{suffix}", 0)) for one in RESOURCES})


def read(store: Store) -> Limits:
    return parse(store.read_hash("gq:limits"))


def change(store: Store, user: str | None = None, /, **changes: object) -> None:
    """Set the lab's limits, or one user's own, in one step, so that no job starts under half of the change.

    Each is named as its field of `Limits`, or as `max_` and the key of a resource. None lifts a limit.
    """
    fields = {name.removesuffix("_s"): value for name, value in changes.items()}
    fields |= {name: OFF for name in WITH_DEFAULT if fields.get(name, OFF) is None}
    if user is not None:
        fields = {f"{name}:{user}": value for name, value in fields.items()}
    commands = [
        ["HDEL", "gq:limits", name]
        if value is None
        else ["HSET", "gq:limits", name, ",".join(value) if isinstance(value, tuple) else value]
        for name, value in fields.items()
    ]
    store.script("setting", bool, commands=commands)
