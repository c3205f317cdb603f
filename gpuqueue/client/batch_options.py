"""Changes the options that belong to a whole batch, for `update` and `retry`."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from gpuqueue import config
from gpuqueue.client import keys
from gpuqueue.errors import InputError
from gpuqueue.model.jobs import Batch
from gpuqueue.model.options import BATCH_KEYS, MESSAGE_KEYS
from gpuqueue.security.envelope import Envelopes
from gpuqueue.store import batches
from gpuqueue.store.connection import Store


def split(changes: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the changes to jobs, and those to their batches."""
    of_batch = {key: value for key, value in changes.items() if key in BATCH_KEYS}
    return {key: value for key, value in changes.items() if key not in of_batch}, of_batch


def check(store: Store, numbers: Collection[int], changes: Mapping[str, Any]) -> None:
    """Raise unless these batches can take the changes."""
    if not changes.keys() & MESSAGE_KEYS:
        return
    for batch in batches.read(store, sorted(numbers)):
        if batch.user != config.user_name():
            raise InputError(
                f"batch {batch.id} belongs to {batch.user}, whose key seals its address; nothing was changed.\n"
                f"Only {batch.user} can change its messages."
            )
        if "notify" in changes:
            _with_address(store, batch, changes["notify"])
        elif not batch.has_address:
            raise InputError(f"batch {batch.id} has no address for messages; nothing was changed.\nGive --notify too.")
    if changes.get("notify"):
        from gpuqueue.messages import check_address

        check_address(changes["notify"])


def apply(store: Store, numbers: Collection[int], changes: Mapping[str, Any]) -> None:
    """Make the changes, which `check` has passed."""
    for batch in batches.read(store, sorted(numbers)) if changes else ():
        is_stored = False
        while not is_stored:  # another update, or a change of key, may have sealed the context anew
            contexts = _with_address(store, batch, changes["notify"]) if "notify" in changes else None
            is_stored = batches.change_options(store, batch.id, changes, contexts)


def _with_address(store: Store, batch: Batch, address: str) -> tuple[str, str]:
    """Return the batch's sealed context as it is stored, and with this address in it."""
    key = keys.ensure(store).key  # first, since it may reseal the context
    token, text = batches.context(store, batch.id)
    envelopes = Envelopes(batch.user, token, key)
    return text, envelopes.pack_context(replace(envelopes.open_context(text), notify=address))
