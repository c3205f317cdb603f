"""Reads batches, and deletes old ones."""

from collections.abc import Mapping, Sequence
from typing import Any

from gpuqueue.model import codec
from gpuqueue.model.jobs import Batch
from gpuqueue.model.options import DEFAULTS
from gpuqueue.model.premises import Premise
from gpuqueue.model.states import STATES
from gpuqueue.scheduling.run_times import BatchLoad
from gpuqueue.store.connection import Store, pairs

ABANDONED_AFTER_S = 3600  # a submit that has not been published by then never will be
MAX_FORECAST = 200  # the most batches that get a forecast


def redis_time(store: Store) -> float:
    seconds, micros = store.command("TIME")
    return int(seconds) + int(micros) / 1e6


def _batch(number: int, fields: Mapping[str, str], ended: str | None) -> Batch:
    counts = {state.value: int(fields.get(state, 0)) for state in STATES}
    return Batch(
        id=number,
        user=fields["user"],
        name=fields.get("name", ""),
        ids=range(int(fields["first"]), int(fields["last"]) + 1),
        counts=counts,
        submitted_at=float(fields["submitted"]),
        finished_at=float(ended) if ended else None,
        pool=fields.get("pool", ""),
        cwd=fields.get("cwd", ""),
        fail_fast=int(fields.get("fail_fast", 0)) or None,
        has_address="notify" in fields,
        notify_on=tuple(fields["notify_on"].split(",")) if "notify_on" in fields else DEFAULTS.notify_on,
        notify_error=fields.get("notify_error", ""),
        code_version=fields.get("code_version", ""),
    )


def read(store: Store, numbers: Sequence[int]) -> list[Batch]:
    """Return those of the batches that exist."""
    lines = [line for n in numbers for line in (("HGETALL", f"gq:batch:{n}"), ("ZSCORE", "gq:batches:ended", n))]
    replies = store.commands(lines)
    found = zip(numbers, map(pairs, replies[::2]), replies[1::2], strict=True)
    return [_batch(number, fields, ended) for number, fields, ended in found if "submitted" in fields]


def _field(store: Store, numbers: Sequence[int], name: str) -> list[Any]:
    """Return one stored field of each batch, or None where it has none."""
    return store.commands([("HGET", f"gq:batch:{number}", name) for number in numbers])


def loads(store: Store) -> dict[int, BatchLoad]:
    """Return what the oldest open batches have left to do."""
    numbers, now = store.command("ZRANGE", "gq:batches:open", 0, MAX_FORECAST - 1), redis_time(store)
    names = ("queued", "running", "starts_sum", "succeeded", "succeeded_s", "expected_s")
    found = {}
    for number, row in zip(numbers, store.commands([("HMGET", f"gq:batch:{n}", *names) for n in numbers]), strict=True):
        queued, running, starts_sum, succeeded, succeeded_s, expected_s = (float(value or 0) for value in row)
        job_s = succeeded_s / max(1, succeeded) or expected_s or None
        found[int(number)] = BatchLoad(int(queued), int(running), running * now - starts_sum, job_s)
    return found


def still_open(store: Store, most: int | None = None) -> list[Batch]:
    """Return the batches that have jobs yet to end, oldest first."""
    return read(store, [int(n) for n in store.command("ZRANGE", "gq:batches:open", 0, (most or 0) - 1)])


def reserved_after(store: Store, when: float) -> list[Batch]:
    """Return the open batches that were given their ids after this time."""
    found = still_open(store)
    times = _field(store, [batch.id for batch in found], "reserved")
    return [batch for batch, reserved in zip(found, times, strict=True) if float(reserved or 0) > when]


def unwaited(store: Store, user: str) -> list[Batch]:
    """Return the user's latest batch, and those whose end no `wait` without ids has reported."""
    numbers, latest = store.commands([("SMEMBERS", f"gq:unwaited:{user}"), ("HGET", "gq:latest", user)])
    return read(store, sorted({int(number) for number in (*numbers, latest or 0)}))


def mark_waited(store: Store, user: str, found: Sequence[Batch]) -> None:
    store.commands([("SREM", f"gq:unwaited:{user}", batch.id) for batch in found])


def page(store: Store, first: int, count: int) -> tuple[list[Batch], int]:
    """Return `count` batches from place `first`, and the total. Open ones come oldest first, then the latest to end."""
    open_count, ended_count = store.commands([("ZCARD", "gq:batches:open"), ("ZCARD", "gq:batches:ended")])
    numbers = store.command("ZRANGEBYSCORE", "gq:batches:open", "-inf", "+inf", "LIMIT", first, count)
    rest = ("LIMIT", max(0, first - open_count), count - len(numbers))
    numbers += store.command("ZREVRANGEBYSCORE", "gq:batches:ended", "+inf", "-inf", *rest)
    return read(store, list(dict.fromkeys(map(int, numbers)))), open_count + ended_count


def ended_before(store: Store, when: float) -> list[Batch]:
    return read(store, [int(n) for n in store.command("ZRANGEBYSCORE", "gq:batches:ended", "-inf", when)])


def context(store: Store, batch: int) -> tuple[str, str]:
    """Return the batch's token, and the environment that its jobs share, as stored."""
    return contexts(store, [batch])[0]


def contexts(store: Store, numbers: Sequence[int]) -> list[tuple[str, str]]:
    """Return the same for many batches at once."""
    lines = [line for n in numbers for line in (("HGET", f"gq:batch:{n}", "token"), ("GET", f"gq:batch:{n}:context"))]
    replies = [reply or "" for reply in store.commands(lines)]
    return list(zip(replies[::2], replies[1::2], strict=True))


def premises(store: Store, batch: int) -> tuple[list[Premise], int]:
    """Return what the batch's plan rests on, and the id of its job number 0."""
    text, first = store.commands([("GET", f"gq:batch:{batch}:premises"), ("HGET", f"gq:batch:{batch}", "first")])
    return codec.loads(list[Premise], text or "[]"), int(first or 0)


def option_fields(values: Mapping[str, Any]) -> dict[str, object]:
    """Return the fields of a batch's hash for these values of its options. One that is to be left out is False."""
    stored = dict(values)
    if "notify" in values:
        stored["notify"] = int(bool(values["notify"]))  # the address itself is in the sealed context
    if "notify_on" in values:
        stored["notify_on"] = values["notify_on"] != DEFAULTS.notify_on and ",".join(values["notify_on"])
    return {name: value or False for name, value in stored.items()}


def change_options(store: Store, batch: int, values: Mapping[str, Any], contexts: tuple[str, str] | None) -> bool:
    """Give the batch these options and, with `contexts`, the second of those. Return False unless it had the first."""
    old, new = contexts or (None, None)
    return store.script("batch_options", bool, batch=batch, fields=option_fields(values), old_context=old, context=new)


def all_numbers(store: Store) -> list[int]:
    """Return the numbers of all batches, open or ended."""
    return [int(number) for number in store.command("ZUNION", 2, "gq:batches:open", "gq:batches:ended")]


def of_user(store: Store, user: str) -> list[Batch]:
    return [batch for batch in read(store, all_numbers(store)) if batch.user == user]


def tokens(store: Store) -> set[str]:
    """Return the tokens of all batches. Their logs are in folders of these names."""
    return set(_field(store, all_numbers(store), "token"))


def delete(store: Store, batches: Sequence[Batch]) -> list[str]:
    """Delete those that are still ended, and what broken-off submits left. Return the tokens of the deleted ones."""
    store.catch_up()
    rows = zip(batches, _field(store, [batch.id for batch in batches], "token"), strict=True)
    deleted = [token for batch, token in rows if store.script("hide", bool, batch=batch.id)]
    for number in store.command("ZRANGEBYSCORE", "gq:batches:hidden", "-inf", redis_time(store) - ABANDONED_AFTER_S):
        erase(store, int(number))
    return deleted


def erase(store: Store, number: int) -> None:
    """Delete all that is stored of a hidden batch."""
    while store.script("erase", bool, batch=number, bulk=True):
        pass
