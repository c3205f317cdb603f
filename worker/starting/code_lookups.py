"""Finds out which code each attempt runs. Git is asked beside the job, so no start or end waits for it."""

import os
import pwd
import time
from concurrent.futures import Future, wait
from functools import partial

from gpuqueue.attempts.live import LiveAttempt
from gpuqueue.config import as_user
from gpuqueue.devices.threads import in_background
from gpuqueue.errors import Unreachable
from gpuqueue.local.git import Git
from gpuqueue.model.environment import from_stored
from gpuqueue.store import attempts
from gpuqueue.store.connection import Store

MAX_UNDER_WAY = 256  # each holds a thread, for as long as its mount hangs
RETRY_S, MAX_TRIES = 5, 720  # while Redis is away
CLOSE_S = 2


class CodeLookups:
    def __init__(self, store: Store, multi_user: bool) -> None:
        self._store, self._multi_user = store, multi_user
        self._under_way: list[Future[None]] = []

    def start(self, attempt: LiveAttempt) -> None:
        self._under_way = [lookup for lookup in self._under_way if not lookup.done()]
        if not attempt.spec.snapshot_root and len(self._under_way) < MAX_UNDER_WAY:
            self._under_way.append(in_background(partial(self._look_up, attempt)))

    def close(self) -> None:
        wait(self._under_way, CLOSE_S)

    def _look_up(self, attempt: LiveAttempt) -> None:
        if not (code := self._git(attempt).code()):
            return
        for _ in range(MAX_TRIES):
            try:
                attempts.note_code(self._store, attempt.job_id, attempt.token, attempt.attempt, code)
                return
            except Unreachable:
                time.sleep(RETRY_S)

    def _git(self, attempt: LiveAttempt) -> Git:
        """Return git for the attempt's folder.

        It runs as the job's user, since a checkout's settings can name programs.
        """
        folder = from_stored(attempt.spec.cwd)
        env = {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ}
        if not self._multi_user:
            return Git(folder, env)
        account = pwd.getpwnam(attempt.claim.user)
        return Git(folder, env | {"HOME": account.pw_dir}, as_user(account))
