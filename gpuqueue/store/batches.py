"""Reading batches, and deleting old ones."""

from collections.abc import Mapping, Sequence

from gpuqueue.model import STATES, Batch
from gpuqueue.scheduling.forecast import seconds_left
from gpuqueue.store.connection import CHUNK, Store, pairs

ABANDONED_AFTER_S = 3600  # a submit that has not been published by then never will be


def redis_time(store: Store) -> float:
    seconds, micros = store.command("TIME")
    return int(seconds) + int(micros) / 1e6


def _batch(number: int, fields: Mapping[str, str], ended: str | None, now: float) -> Batch:
    counts = {state: int(fields.get(state, 0)) for state in STATES}
    job_s = float(fields.get("succeeded_s", 0)) / max(1, counts["succeeded"]) or float(fields.get("expected_s", 0))
    running_for_s = counts["running"] * now - float(fields.get("starts_sum", 0))
    left_s = seconds_left(job_s, counts["queued"], counts["running"], running_for_s)
    return Batch(
        id=number,
        user=fields["user"],
        name=fields.get("name", ""),
        ids=range(int(fields["first"]), int(fields["last"]) + 1),
        counts=counts,
        submitted_at=float(fields["submitted"]),
        finished_at=float(ended) if ended else None,
        expected_finish_at=None if left_s is None else now + left_s,
        pool=fields.get("pool", ""),
        cwd=fields.get("cwd", ""),
        code_version=fields.get("code_version", ""),
    )


def read(store: Store, numbers: Sequence[int]) -> list[Batch]:
    """Those of the batches that exist."""
    lines = [line for n in numbers for line in (("HGETALL", f"gq:batch:{n}"), ("ZSCORE", "gq:batches:ended", n))]
    replies, now = store.commands(lines), redis_time(store)
    found = zip(numbers, map(pairs, replies[::2]), replies[1::2], strict=True)
    return [_batch(number, fields, ended, now) for number, fields, ended in found if "submitted" in fields]


def still_open(store: Store, most: int | None = None) -> list[Batch]:
    """Oldest first."""
    return read(store, [int(n) for n in store.command("ZRANGE", "gq:batches:open", 0, (most or 0) - 1)])


def unwaited(store: Store, user: str) -> list[Batch]:
    """That user's batches whose end no plain `wait` has reported, and their last one."""
    numbers, latest = store.commands([("SMEMBERS", f"gq:unwaited:{user}"), ("HGET", "gq:latest", user)])
    return read(store, sorted({int(number) for number in (*numbers, latest or 0)}))


def mark_waited(store: Store, user: str, found: Sequence[Batch]) -> None:
    store.commands([("SREM", f"gq:unwaited:{user}", batch.id) for batch in found])


def lately_ended(store: Store, most: int) -> list[Batch]:
    return read(store, [int(n) for n in store.command("ZREVRANGE", "gq:batches:ended", 0, most - 1)])


def ended_before(store: Store, when: float) -> list[Batch]:
    return read(store, [int(n) for n in store.command("ZRANGEBYSCORE", "gq:batches:ended", "-inf", when)])


def context(store: Store, batch: int) -> tuple[str, str]:
    """The batch's token, and the environment that its jobs share, as stored."""
    token, text = store.commands([("HGET", f"gq:batch:{batch}", "token"), ("GET", f"gq:batch:{batch}:context")])
    return token or "", text or ""


def take_notice(store: Store, batch: int) -> bool:
    """True for the one caller that should send the batch's webhook."""
    return bool(store.command("HDEL", "gq:notices", batch))


def delete(store: Store, batches: Sequence[Batch]) -> list[str]:
    """Delete those that are still ended, and what broken-off submits left. Returns the deleted ones' tokens."""
    tokens = store.commands([("HGET", f"gq:batch:{batch.id}", "token") for batch in batches])
    deleted = [token for batch, token in zip(batches, tokens, strict=True) if store.script("hide", batch=batch.id)]
    for number in store.command("ZRANGEBYSCORE", "gq:batches:hidden", "-inf", redis_time(store) - ABANDONED_AFTER_S):
        while store.script("erase", batch=number, step=CHUNK, bulk=True):
            pass
    return deleted
