"""Decides what this worker may run for whom, by accounts, keys and directories."""

import os
import pwd
import subprocess
from collections import Counter
from collections.abc import Callable, Collection
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from gpuqueue.config import as_user
from gpuqueue.model.environment import from_stored
from gpuqueue.model.jobs import Queue
from gpuqueue.scheduling.fit import directory_key
from gpuqueue.security import seal
from gpuqueue.security.envelope import Context, Envelopes
from gpuqueue.security.seal import NoAnswer
from gpuqueue.store import batches
from gpuqueue.store.connection import Store
from gpuqueue.worker.node.lookups import Lookups

CHECK_AGAIN_S = 5
KEY_AGAIN_S = 2  # how long another user's key is kept, since reading it takes a process
MOST_HUNG = 128  # the most checks of one user's directories that may hang, as each holds a thread


class Account(NamedTuple):
    name: str
    uid: int
    gid: int
    groups: list[int]
    home: str


class _Credentials(NamedTuple):
    key: seal.Key | None
    account: Account | None = None


class Access:
    def __init__(self, user: str | None, wake: Callable[[], None]) -> None:
        """Prepare to run the jobs of `user`, or everyone's if that is None."""
        self.user = user
        self._checks = Lookups[str | None](CHECK_AGAIN_S, wake)
        self._credentials = Lookups[_Credentials](0 if user else KEY_AGAIN_S, wake)
        self._last_read: dict[str, Future[_Credentials]] = {}  # by user
        self._context: tuple[tuple[str, str, str], Context] | None = None

    def read_keys(self, users: Collection[str]) -> None:
        """Bring these users' keys and accounts up to date, for `envelopes` and `account`."""
        self._credentials.ask({user: partial(self._read_credentials, user) for user in users})
        self._last_read |= {user: answer for user in users if (answer := self._fresh(user))}

    def _fresh(self, user: str) -> Future[_Credentials] | None:
        answer = self._credentials.answer(user)
        return None if answer and isinstance(answer.exception(), NoAnswer) else answer

    def _read_credentials(self, user: str) -> _Credentials:
        if self.user:
            return _Credentials(seal.own_key())
        key, found = seal.key_of(user), pwd.getpwnam(user)
        groups = os.getgrouplist(user, found.pw_gid)
        return _Credentials(key, Account(user, found.pw_uid, found.pw_gid, groups, found.pw_dir))

    def _known(self, user: str) -> _Credentials:
        """Return the user's latest key and account.

        A job is taken only on a fresh answer. It must not then fail because the next one is late.
        """
        if not (answer := self._fresh(user) or self._last_read.get(user)):
            raise NoAnswer(_no_home(user))
        return answer.result()

    def account(self, user: str) -> Account | None:
        """Return the account that a job of this user runs under, or None if that is the worker's own."""
        return self._known(user).account

    def envelopes(self, user: str, token: str) -> Envelopes:
        return Envelopes(user, token, self._known(user).key)

    def context(self, store: Store, batch: int, envelopes: Envelopes) -> Context:
        name = (envelopes.user, envelopes.token, envelopes.key.fingerprint if envelopes.key else "")
        if not self._context or self._context[0] != name:
            self._context = (name, envelopes.open_context(batches.context(store, batch)[1]))
        return self._context[1]

    def refusals(self, queues: Collection[Queue]) -> dict[str, str]:
        """Return why this node leaves some of these queues to others, by `directory_key`."""
        wanted = {directory_key(queue): queue for queue in queues}
        hung = Counter(key.split(":")[1] for key in self._checks.unanswered())
        checked = {key: queue for key, queue in wanted.items() if hung[queue.request.user] < MOST_HUNG}
        self._checks.ask({key: partial(self._check, queue) for key, queue in checked.items()})
        self.read_keys({queue.request.user for queue in queues})
        return {key: why for key, queue in wanted.items() if (why := self._refusal(key, queue, key in checked))}

    def _refusal(self, key: str, queue: Queue, checked: bool) -> str | None:
        user = queue.request.user
        if not (check := self._checks.answer(key)):
            where = queue.hung_path or queue.cwd if checked else f"{MOST_HUNG} of {user}'s directories"
            return f"gets no answer from {where}"
        return check.result() or (None if self._fresh(user) else _no_home(user))

    def _check(self, queue: Queue) -> str | None:
        """Return why this node cannot use the queue's directory, or None if it can.

        A path that once hung only has to answer. Whether it exists is left to the job's launch.
        """
        unseen, inside = f"cannot see the directory {queue.cwd}", from_stored(os.path.join(queue.cwd, "."))
        hung_path = from_stored(queue.hung_path)
        with suppress(OSError, ValueError):
            if self.user:
                os.path.exists(hung_path)
                return None if os.path.isdir(inside) else unseen
            try:
                account = pwd.getpwnam(queue.request.user)
            except KeyError:
                return f"has no user {queue.request.user}"
            words = ["/bin/sh", "-c", 'test -e "$2"; test -d "$1"', "sh", inside, hung_path]
            return unseen if subprocess.run(words, env={}, **as_user(account)).returncode else None
        return unseen


def _no_home(user: str) -> str:
    return f"gets no answer from {user}'s home folder, where their key would be"
