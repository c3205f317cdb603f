"""What this worker may run for whom: accounts, keys and directories."""

import os
import pwd
import subprocess
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from functools import partial

from gpuqueue import seal
from gpuqueue.config import as_user
from gpuqueue.devices.threads import in_background
from gpuqueue.envelope import Context, Envelopes
from gpuqueue.model import Queue
from gpuqueue.scheduling.fit import directory_key
from gpuqueue.seal import SealError
from gpuqueue.store import batches
from gpuqueue.store.connection import Store

CHECK_WAIT_S = 0.25  # a mount that hangs must not hang the worker
CHECK_AGAIN_S = 5
KEY_AGAIN_S = 2


class Access:
    def __init__(self, user: str | None, wake: Callable[[], None]) -> None:
        """`user` is None for a multi-user worker."""
        self.user, self._wake = user, wake
        self._checks: dict[str, tuple[Future[str | None], float]] = {}
        self._keys: dict[str, tuple[seal.Key, float]] = {}
        self._context: tuple[tuple[str, str, str], Context] | None = None

    def account(self, user: str) -> pwd.struct_passwd | None:
        """Who to become; None to stay as we are."""
        return None if self.user else pwd.getpwnam(user)

    def envelopes(self, user: str, token: str) -> Envelopes:
        if self.user is None:
            if user not in self._keys or time.monotonic() - self._keys[user][1] > KEY_AGAIN_S:
                self._keys[user] = (seal.key_of(user), time.monotonic())
            return Envelopes(user, token, self._keys[user][0])
        if user != self.user:
            raise SealError(f"the job is {user}'s, but stood in {self.user}'s queue.\nSubmit it again.")
        return Envelopes(user, token, seal.own_key())

    def context(self, store: Store, batch: int, envelopes: Envelopes) -> Context:
        name = (envelopes.user, envelopes.token, envelopes.key.fingerprint if envelopes.key else "")
        if not self._context or self._context[0] != name:
            self._context = (name, envelopes.open_context(batches.context(store, batch)[1]))
        return self._context[1]

    def refusals(self, queues: Iterable[Queue]) -> dict[str, str]:
        """Why this node leaves these queues' directories to others."""
        now, wanted = time.monotonic(), {directory_key(queue): queue for queue in queues}
        self._checks = {
            key: (check, at)
            for key, (check, at) in self._checks.items()
            if not check.done() or (key in wanted and now - at < CHECK_AGAIN_S)
        }
        new = {key: in_background(partial(self._check, wanted[key])) for key in wanted.keys() - self._checks.keys()}
        self._checks |= {key: (check, now) for key, check in new.items()}
        for late in wait(new.values(), CHECK_WAIT_S).not_done:
            late.add_done_callback(lambda _: self._wake())
        found = {}
        for key, queue in wanted.items():
            check = self._checks[key][0]
            if why := check.result() if check.done() else f"gets no answer from {queue.cwd}":
                found[key] = why
        return found

    def _check(self, queue: Queue) -> str | None:
        unseen, inside = f"cannot see the directory {queue.cwd}", os.path.join(queue.cwd, ".")
        try:
            if not (account := self.account(queue.request.user)):
                return None if os.path.isdir(inside) else unseen
            done = subprocess.run(["/bin/sh", "-c", 'test -d "$1"', "sh", inside], env={}, **as_user(account))
        except KeyError:
            return f"has no user {queue.request.user}"
        except (OSError, ValueError):
            return unseen
        return unseen if done.returncode else None
