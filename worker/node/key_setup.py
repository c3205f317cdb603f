"""What a worker does about keys when it meets a Redis, so that jobs from before its user had one still run."""

import json
import logging
from concurrent.futures import Future

from gpuqueue.client.keys import ensure
from gpuqueue.devices.threads import in_background
from gpuqueue.security.keyring import NoAnswer
from gpuqueue.security.seal import SealError
from gpuqueue.store import keys
from gpuqueue.store.connection import Store
from gpuqueue.worker.folder import WorkerFolder
from gpuqueue.worker.node.access import Access

log = logging.getLogger("gpuqueue.worker")


class KeySetup:
    def __init__(self, store: Store, folder: WorkerFolder, access: Access) -> None:
        self._store, self._folder, self._access = store, folder, access
        self._redis_run = ""
        self._ensuring: Future[None] | None = None

    def follow(self, redis_run: str) -> None:
        """Act after a heartbeat, once for each run of Redis, since a restored one may not know the key."""
        has_failed = self._ensuring and self._ensuring.done() and self._ensuring.exception()
        if redis_run == self._redis_run and not has_failed:
            return
        if self._access.user:
            self._ensuring = in_background(self._ensure_own_key)  # the home folder may hang
        else:
            self._note_earlier_users()
        self._redis_run = redis_run

    def _ensure_own_key(self) -> None:
        try:
            for note in ensure(self._store).notes:
                log.info("%s", note)
        except NoAnswer:
            raise  # so that the next heartbeat tries again
        except SealError as error:
            log.warning("no job can start here yet: %s", " ".join(str(error).splitlines()))

    def _note_earlier_users(self) -> None:
        """Remember who was in the lab at this worker's first start. On its own disk, no member can add to that."""
        if "earlier_users" not in self._folder.facts:
            self._folder.note(earlier_users=json.dumps(keys.users_with_jobs(self._store)))
        self._access.earlier_users = json.loads(self._folder.facts["earlier_users"])
