"""Sees to it that a user has one key, on all their machines, and that their stored jobs are sealed with it."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from gpuqueue import config
from gpuqueue.client.part import Part
from gpuqueue.errors import InputError, Unreachable
from gpuqueue.model.units import plural
from gpuqueue.security import keyring
from gpuqueue.security.seal import Key, SealError
from gpuqueue.store import keys, resealing
from gpuqueue.store.connection import Store
from gpuqueue.store.keys import KnownKey


class WrongKey(SealError):
    """This machine lacks the key that the lab knows for its user."""

    def __init__(self, own: Key | None, known: KnownKey | None) -> None:
        has = f"has another key ({own.fingerprint}) than the one" if own else "lacks the key"
        which, where = (f" ({known.fingerprint})", known.host) if known else ("", "a machine that has it")
        super().__init__(
            f"this machine {has} that the lab knows for {config.user_name()}{which}.\n"
            f"Run `gpuqueue invite --me` on {where}, and paste its line into `gpuqueue connect` here. "
            "If that key is lost, run `gpuqueue key --new`."
        )


class KeyInUse(NamedTuple):
    key: Key
    resealed: int = 0  # how many stored jobs have just been sealed with it

    @property
    def notes(self) -> list[str]:
        text = f"sealed {plural(self.resealed, 'stored job')} of yours with key {self.key.fingerprint}"
        return [text] if self.resealed else []


def ensure(store: Store, is_newcomer: bool = False) -> KeyInUse:
    """Return this user's key. Make it if they have none, and finish sealing their stored jobs if that is due.

    Raise `WrongKey` if the lab knows another. A newcomer has had no lab so far, so an unsealed job in their name is
    someone else's work, and gets no seal.
    """
    if store.private:
        return _ensure_private(store)
    if is_newcomer and keyring.resealing_source() == keyring.UNSEALED:
        keyring.end_resealing()
    if not check(store):
        keyring.make_key(may_have_jobs=not is_newcomer)
    user, key, source = config.user_name(), _own_key(), keyring.resealing_source()
    mine = KnownKey(key.fingerprint, config.host_name(), resealing=bool(source))
    known = _known(store) or keys.write_if_first(store, user, mine)
    if known.fingerprint != key.fingerprint:
        raise WrongKey(key, known)
    resealed = 0
    if source:
        old_key = next((old for old in keyring.old_keys() if old.fingerprint == source), None)
        if old_key or source == keyring.UNSEALED:
            resealed = resealing.reseal(store, user, old_key, key)
        keyring.end_resealing()
    if known.resealing and (source or known.host == config.host_name()):
        keys.write(store, user, replace(known, resealing=False))
    return KeyInUse(key, resealed)


def check(store: Store) -> Key | None:
    """Return this user's key, or None if they are yet to make one. Raise `WrongKey` if the lab knows another."""
    if store.private:
        return keyring.own_key()
    # Redis is read first. Another command in this home may be making the key, and it tells Redis last.
    known = _known(store)
    has_key_elsewhere = known or keys.has_sealed_jobs(store, config.user_name())
    key = keyring.own_key()
    if (has_key_elsewhere and not key) or (known and key and known.fingerprint != key.fingerprint):
        raise WrongKey(key, known)
    return key


def _ensure_private(store: Store) -> KeyInUse:
    """Return the user's key, with all the jobs of their private Redis sealed. Nobody else can have written those."""
    keyring.make_key()
    user, key, known = config.user_name(), _own_key(), _known(store)
    if known and known.fingerprint == key.fingerprint:
        return KeyInUse(key)
    resealed = sum(resealing.reseal(store, user, old_key, key) for old_key in (None, *keyring.old_keys()))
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
    if user in known and not owners:
        raise InputError(
            f"that line holds key {key.fingerprint}, but the lab knows {known[user].fingerprint} for {user}. "
            f"Nothing was saved.\nRun `gpuqueue invite --me` again, on {known[user].host}."
        )


def _known(store: Store) -> KnownKey | None:
    user = config.user_name()
    return keys.read(store, [user]).get(user)


def _own_key() -> Key:
    if not (key := keyring.own_key()):
        raise SealError(f"{keyring.key_path(Path.home())} leads to no file.\nRemove it, and run `gpuqueue key`.")
    return key


class Keys(Part):
    """What the commands do with their user's key."""

    def check(self) -> Key | None:
        """Return the key, or None if it is yet to be made. Raise unless Redis answers, and knows no other."""
        self._store.command("PING")
        return check(self._store)

    def current(self) -> KeyInUse:
        """Return the key, and make it if there is none. Only a first key in a lab needs Redis."""
        if self._store.private:
            keyring.make_key()
            return KeyInUse(_own_key())
        try:
            return ensure(self._store)
        except Unreachable:
            if key := keyring.own_key():
                return KeyInUse(key)
            raise

    def renew(self) -> KeyInUse:
        """Replace the key with a new one, and seal with that the stored jobs which the old one opens."""
        store, new = self._store, Key.new()
        if not store.private:
            try:
                ensure(store)  # so that a change which was broken off is finished first
            except WrongKey:
                keyring.end_resealing()
            replaced = (*known.replaced, known.fingerprint) if (known := _known(store)) else ()
            # Redis hears first, so that no worker takes a job while the key changes under it.
            keys.write(store, config.user_name(), KnownKey(new.fingerprint, config.host_name(), replaced, True))
            if old := keyring.own_key():
                keyring.begin_resealing(old.fingerprint)
        keyring.replace_key(new)
        return ensure(store)

    def unsealed_jobs(self) -> Mapping[str, int]:
        """Return how many jobs each user has stored without a seal."""
        return resealing.unsealed_jobs(self._store)
