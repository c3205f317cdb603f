"""Makes the invitation that `invite` prints, and joins a lab with it for `connect`."""

import re
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from gpuqueue import config
from gpuqueue.client import keys
from gpuqueue.errors import GpuqueueError, InputError, OlderWorkers, Unreachable
from gpuqueue.model.units import plural
from gpuqueue.security import keyring
from gpuqueue.security.lab_url import DAMAGED, MEMBER_ACCOUNT, LabUrl
from gpuqueue.security.seal import Key, SealError
from gpuqueue.store.connection import Store

# Chat and mail put quotes or brackets around a URL, and people copy the command in front of it too.
URL_IN_LINE = re.compile(r"(?:rediss?|unix)://.*[^\s\"'`<>\u2019\u201d]")


class Joined(NamedTuple):
    saved_in: Path
    key: Key | None  # None if this machine lacks the right one
    notes: list[str]


def invitation(store: Store, with_key: bool) -> str:
    """Return the line for `connect`. With the user's key, it is for their own machines only."""
    if store.private:
        raise GpuqueueError(
            "this machine is in no lab, so there is nothing to invite to.\n"
            "Start one with `gpuqueue server`, or join one with `gpuqueue connect`."
        )
    store.command("PING")
    return str(replace(store.url, key=keys.ensure(store).key.export() if with_key else ""))


def reach(line: str) -> LabUrl:
    """Return the URL in a pasted line, with a host at which its Redis answers. It changes no file."""
    text = found[0] if (found := URL_IN_LINE.search(line)) else line.strip()
    if "#" not in text and re.match(rf"\w+://{MEMBER_ACCOUNT}(:|$)", text):
        raise InputError(DAMAGED)
    url = LabUrl.parse(text)
    try:
        return _answering(url)
    except Unreachable as error:
        for host in url.hosts:
            with suppress(Unreachable):
                return _answering(url.at(host))
        doubt = "Its host or port may be mistyped." if "#" in text else "It may also be cut off or mistyped."
        raise type(error)(f"{error}\nThe line was not saved. {doubt}") from None


def _answering(url: LabUrl) -> LabUrl:
    with closing(Store(str(url))) as store:
        store.ping()
    return url


def join(url: LabUrl, local_url: LabUrl | None = None) -> Joined:
    """Save the lab's URL, and set up this user's key: take the one in the URL, or else make one if they have none.

    `local_url` is for the lab's own server, which reaches Redis by it.
    """
    has_run_a_worker = any(config.state_dir().glob("workers/*/worker.json"))
    is_newcomer = not (config.redis_url() or has_run_a_worker or local_url)
    with closing(Store(str(local_url or url))) as store:
        notes = _take_key(store, Key(url.key.encode())) if url.key else []
        try:
            in_use = keys.ensure(store, is_newcomer)
            key, notes = in_use.key, notes + in_use.notes
            if count := sum(len(batch.ids) for batch in keys.stranded_batches(store)):
                notes.append(
                    f"the lab holds {plural(count, 'job')} in your name with no seal, or that of a replaced key. "
                    "No worker runs those. If they are yours, run `gpuqueue key --reseal`."
                )
        except (SealError, Unreachable, OlderWorkers) as error:  # the URL is of use without a key
            key, notes = None, [*notes, str(error)]
    return Joined(config.save({"url": str(url.without_key())}), key, notes)


def _take_key(store: Store, key: Key) -> list[str]:
    keys.check_is_mine(store, key)
    old = keyring.own_key()
    if old and old.fingerprint == key.fingerprint:
        return []
    keyring.end_resealing()  # the machine that made the key has seen to the stored jobs
    keyring.replace_key(key)
    kept = f" The one before it, {old.fingerprint}, is kept in {keyring.old_keys_dir()}." if old else ""
    warning = "If you did not print that line yourself, run `gpuqueue key --new`: whoever did can act as you."
    return [f"this machine now has your key, {key.fingerprint}.{kept} {warning}"]
