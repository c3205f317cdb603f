"""Seals a user's stored jobs with their key: jobs that an earlier release left unsealed, or that an old key sealed."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from gpuqueue.errors import GpuqueueError
from gpuqueue.model import codec
from gpuqueue.model.jobs import Batch
from gpuqueue.security.envelope import Context, Envelopes
from gpuqueue.security.seal import Key, SealError
from gpuqueue.store import batches, health, updating
from gpuqueue.store.connection import Store, chunks
from gpuqueue.store.swapping import swap

PLAIN = "plain"  # the first word of a private line that has no seal


class _Unsealed(Envelopes):
    """Opens the envelopes that have no seal. Its key is not used."""

    def _unseal(self, form: str, data: bytes, label: str) -> bytes:
        if form != PLAIN:
            raise SealError("the job is sealed")
        return data


def unsealed_jobs(store: Store) -> Counter[str]:
    """Return how many jobs each user has stored without a seal."""
    stored, counts = batches.read(store, batches.all_numbers(store)), Counter[str]()
    forms = store.commands([("GETRANGE", f"gq:batch:{batch.id}:context", 0, len(PLAIN) - 1) for batch in stored])
    for batch, form in zip(stored, forms, strict=True):
        if form == PLAIN:
            counts[batch.user] += len(batch.ids)
    return counts


def resealable(store: Store, stored: Sequence[Batch], old_keys: Sequence[Key]) -> list[Batch]:
    """Return those of the batches that have no seal, or that of one of these keys."""
    return [
        batch
        for batch, token, text in _with_contexts(store, stored)
        if text.startswith(PLAIN) or any(_context(Envelopes(batch.user, token, key), text) for key in old_keys)
    ]


def _with_contexts(store: Store, stored: Sequence[Batch]) -> Iterator[tuple[Batch, str, str]]:
    """Yield each batch with its token and its stored context."""
    for some in chunks(stored):
        for batch, (token, text) in zip(some, batches.contexts(store, [batch.id for batch in some]), strict=True):
            yield batch, token, text


def _context(envelopes: Envelopes, text: str) -> Context | None:
    with suppress(SealError):
        return envelopes.open_context(text)
    return None


def reseal(store: Store, stored: Sequence[Batch], old_key: Key | None, key: Key) -> int:
    """Seal with `key` those of the batches that `old_key` has sealed or, with None, that have no seal.

    Return how many jobs they have. If it is broken off, another call does the rest.
    """
    count = sum(_reseal_batch(store, *found, old_key, key) for found in _with_contexts(store, stored))
    if count and health.info(store).get("aof_enabled") == "1":
        with suppress(GpuqueueError):  # where we may not ask, Redis does it once its file has doubled
            store.command("BGREWRITEAOF")  # the file holds every value that was ever written
    return count


def _reseal_batch(store: Store, batch: Batch, token: str, text: str, old_key: Key | None, key: Key) -> int:
    old = Envelopes(batch.user, token, old_key) if old_key else _Unsealed(batch.user, token, key)
    new = Envelopes(batch.user, token, key)
    if not (context := _context(old, text)):
        return 0
    for ids in chunks(batch.ids):
        while ids:
            ids = _reseal_jobs(store, ids, old, new)
    # The context goes last, since it tells the next call whether the batch is done.
    while context:
        sealed = new.pack_context(context if old_key else replace(context, sealed_late=True))
        if not swap(store, [(f"gq:batch:{batch.id}:context", text, sealed)], bulk=True):
            break
        text = batches.context(store, batch.id)[1]  # an update has given it another address meanwhile
        context = _context(old, text)
    return len(batch.ids)


def _reseal_jobs(store: Store, ids: Sequence[int], old: Envelopes, new: Envelopes) -> list[int]:
    """Reseal those of the jobs that `old` opens. Return the ids of those that were updated meanwhile, and so left."""
    rows = {}
    for job_id, text in updating.envelopes(store, ids).items():
        with suppress(SealError, *codec.ERRORS):
            rows[job_id] = (f"gq:spec:{job_id}", text, new.pack_job(job_id, *old.open_job(job_id, text)))
    changed = swap(store, list(rows.values()), bulk=True)
    return [job_id for job_id, (name, _, _) in rows.items() if name in changed]
