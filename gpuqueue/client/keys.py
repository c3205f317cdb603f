"""Keeps one key for each user, on all their machines, and keeps their stored jobs sealed with it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from gpuqueue import config
from gpuqueue.errors import InputError, Unreachable
from gpuqueue.model.jobs import Batch
from gpuqueue.model.units import plural
from gpuqueue.security import keyring
from gpuqueue.security.seal import Key, SealError
from gpuqueue.store import batches, keys, resealing
from gpuqueue.store.connection import Store
from gpuqueue.store.keys import KnownKey


class WrongKey(SealError):
    """This machine lacks the key that the lab knows for its user."""

    def __init__(self, own: Key | None, known: KnownKey | None) -> None:
        has = f"has another key ({own.fingerprint}) than the one" if own else "lacks the key"
        which, where = (f" ({known.fingerprint})", known.host) if known else ("", "a machine that has it")
        cure = (
            f"Run `gpuqueue invite --me` on {where}, and paste its line into `gpuqueue connect` here. "
            "Only if that key is lost, run `gpuqueue key --new`."
        )
        if own and known and _old_key(known.fingerprint):
            cure = "You have replaced that key. To have the lab use the new one, run `gpuqueue key --reseal`."
        super().__init__(f"this machine {has} that the lab knows for {config.user_name()}{which}.\n{cure}")


class KeyInUse(NamedTuple):
    """The user's key, and what had to be done before it could be used."""

    key: Key
    resealed: int = 0  # how many stored jobs have just been sealed with it

    @property
    def notes(self) -> list[str]:
        text = f"sealed {plural(self.resealed, 'stored job')} of yours with key {self.key.fingerprint}"
        return [text] if self.resealed else []


def ensure(store: Store, is_newcomer: bool = False) -> KeyInUse:
    """Return this user's key. Make it if they have none, and finish sealing their stored jobs if that is due.

    Raise `WrongKey` if the lab knows another. Unsealed jobs get a seal only if they can be this user's own: not if the
    user is new to the lab, and not if the lab has always sealed its jobs. Someone else must have written those.
    """
    if store.private:
        return _ensure_private(store)
    may_have_jobs = store.url.may_have_unsealed_jobs and not is_newcomer
    if not check(store):
        keyring.make_key(may_have_jobs)
    if not may_have_jobs and keyring.resealing_source() == keyring.UNSEALED:
        keyring.end_resealing()
    user, key, source = config.user_name(), _own_key(), keyring.resealing_source()
    mine = KnownKey(key.fingerprint, config.host_name(), resealing=bool(source))
    # Read Redis after the keyring: a resealing that a running `key --new` has begun is then left to that command.
    known = _known(store) or keys.write_if_first(store, user, mine)
    if known.fingerprint != key.fingerprint:
        raise WrongKey(key, known)
    resealed = 0
    if source:
        old_key = _old_key(source)
        if old_key or source == keyring.UNSEALED:
            resealed = resealing.reseal(store, batches.of_user(store, user), old_key, key)
        keyring.end_resealing()
    if known.resealing and (source or known.host == config.host_name()):
        keys.write(store, user, replace(known, resealing=False))
    return KeyInUse(key, resealed)


def check(store: Store) -> Key | None:
    """Return this user's key, or None if they are yet to make one. Raise unless Redis answers and knows no other."""
    if store.private:
        store.command("PING")
        return keyring.own_key()
    # Redis is read first. Another command in this home may be making the key, and it tells Redis last.
    known = _known(store)
    has_key_elsewhere = known or keys.has_sealed_jobs(store, config.user_name())
    key = keyring.own_key()
    if (has_key_elsewhere and not key) or (known and key and known.fingerprint != key.fingerprint):
        raise WrongKey(key, known)
    return key


def current(store: Store) -> KeyInUse:
    """Return the key, and make it if there is none. Only a first key in a lab needs Redis."""
    if store.private:
        keyring.make_key()
        return KeyInUse(_own_key())
    try:
        return ensure(store)
    except Unreachable:
        if key := keyring.own_key():
            return KeyInUse(key)
        raise


def renew(store: Store) -> KeyInUse:
    """Replace the key with a new one, and seal with that the stored jobs which the old one opens."""
    new = Key.new()
    if not store.private:
        try:
            ensure(store)  # so that a change which was broken off is finished first
        except WrongKey:
            keyring.end_resealing()
        _announce_change(store, new)
        if old := keyring.own_key():
            keyring.begin_resealing(old.fingerprint)
    keyring.replace_key(new)
    return ensure(store)


def reseal(store: Store, stranded: Sequence[Batch]) -> KeyInUse:
    """Seal these batches with the key. The user has confirmed that they are theirs.

    A lab that still knows a replaced key, as after a restore, is told of this one.
    """
    known = _known(store)
    is_lab_behind = known and keyring.own_key() and _old_key(known.fingerprint)
    key = _own_key() if is_lab_behind else ensure(store).key
    _announce_change(store, key)
    resealed = _reseal_from_any(store, stranded, key)
    return ensure(store)._replace(resealed=resealed)


def unsealed_jobs(store: Store) -> Mapping[str, int]:
    """Return how many jobs each user has stored without a seal."""
    return resealing.unsealed_jobs(store)


def _ensure_private(store: Store) -> KeyInUse:
    """Return the user's key, with all the jobs of their private Redis sealed. Nobody else can have written those."""
    keyring.make_key()
    user, key, known = config.user_name(), _own_key(), _known(store)
    if known and known.fingerprint == key.fingerprint and not known.resealing:
        return KeyInUse(key)
    resealed = _reseal_from_any(store, batches.of_user(store, user), key)
    keys.write(store, user, KnownKey(key.fingerprint, config.host_name()))
    return KeyInUse(key, resealed)


def check_is_mine(store: Store, key: Key) -> None:
    """Raise unless the key from a pasted line can be this user's."""
    user, known = config.user_name(), keys.read(store)
    owners = [name for name, one in known.items() if one.fingerprint == key.fingerprint]
    if owners and user not in owners:
        raise InputError(
            f"that line holds the key of {owners[0]}, and you are {user} here. Nothing was saved.\n"
            "Paste the line of `gpuqueue invite`, without --me."
        )
    if not owners:  # `invite --me` has told the lab of any key that it prints
        raise InputError(
            f"that line holds key {key.fingerprint}, which is not the one that the lab knows for {user}. "
            "Nothing was saved.\nRun `gpuqueue invite --me` again, on a machine that has your key."
        )


def _reseal_from_any(store: Store, stored: Sequence[Batch], key: Key) -> int:
    return sum(resealing.reseal(store, stored, old_key, key) for old_key in (None, *keyring.old_keys()))


def stranded_batches(store: Store) -> list[Batch]:
    """Return the user's batches that no worker would run, since they have no seal or that of a replaced key."""
    return resealing.resealable(store, batches.of_user(store, config.user_name()), keyring.old_keys())


def _old_key(fingerprint: str) -> Key | None:
    return next((old for old in keyring.old_keys() if old.fingerprint == fingerprint), None)


def _announce_change(store: Store, key: Key) -> None:
    """Tell the lab that the user's jobs are about to get this key's seal, so that no worker takes one meanwhile."""
    earlier = (*known.replaced, known.fingerprint) if (known := _known(store)) else ()
    replaced = tuple(fingerprint for fingerprint in earlier if fingerprint != key.fingerprint)
    keys.write(store, config.user_name(), KnownKey(key.fingerprint, config.host_name(), replaced, resealing=True))


def _known(store: Store) -> KnownKey | None:
    user = config.user_name()
    return keys.read(store, [user]).get(user)


def _own_key() -> Key:
    if not (key := keyring.own_key()):
        raise SealError(f"{keyring.key_path(Path.home())} leads to no file.\nRemove it, and run `gpuqueue key`.")
    return key
