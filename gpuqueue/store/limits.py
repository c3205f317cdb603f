"""Stores the lab's limits."""

from collections.abc import Mapping

from gpuqueue.model.rules import PREEMPT_AFTER_S, Limits
from gpuqueue.store.connection import Store

USER_GPUS = "max_gpus:"  # with a user's name, the field that holds their own limit
OFF = "none"  # stored for a limit that has been lifted, if it has a default
WITH_DEFAULT = ("preempt_after",)


def parse(stored: Mapping[str, str]) -> Limits:
    """Return the limits from the fields of `gq:limits`."""
    preempt_after = stored.get("preempt_after", PREEMPT_AFTER_S)
    return Limits(
        max_gpus=int(stored["max_gpus"]) if "max_gpus" in stored else None,
        time_limit_s=float(stored["time_limit"]) if "time_limit" in stored else None,
        preempt_after_s=None if preempt_after == OFF else float(preempt_after),
        max_time_s=float(stored["max_time"]) if "max_time" in stored else None,
        user_gpus={
            name.removeprefix(USER_GPUS): int(gpus) for name, gpus in stored.items() if name.startswith(USER_GPUS)
        },
        admins=tuple(filter(None, stored.get("admins", "").split(","))),
    )


def read(store: Store) -> Limits:
    return parse(store.read_hash("gq:limits"))


def change(store: Store, user_gpus: Mapping[str, int | None] | None = None, /, **changes: object) -> None:
    """Set fields of `Limits` in one step, so that no job starts under half of the change. None lifts a limit."""
    fields = {name.removesuffix("_s"): value for name, value in changes.items()}
    fields |= {name: OFF for name in WITH_DEFAULT if fields.get(name, OFF) is None}
    fields |= {USER_GPUS + user: gpus for user, gpus in (user_gpus or {}).items()}
    commands = [
        ["HDEL", "gq:limits", name]
        if value is None
        else ["HSET", "gq:limits", name, ",".join(value) if isinstance(value, tuple) else value]
        for name, value in fields.items()
    ]
    store.script("setting", bool, commands=commands)
