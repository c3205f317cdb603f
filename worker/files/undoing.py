"""Sees to the undos that this worker answers for, each in a thread of its own."""

import logging
import threading
from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from itertools import count
from subprocess import CalledProcessError

from gpuqueue.devices.threads import in_background
from gpuqueue.errors import GpuqueueError
from gpuqueue.security.keyring import NoAnswer
from gpuqueue.security.seal import SealError
from gpuqueue.store import jobs, queues, reruns
from gpuqueue.store.connection import Store
from gpuqueue.worker.files.group import GroupUndo
from gpuqueue.worker.folder import WorkerFolder
from gpuqueue.worker.node.access import Access

FIRST_POLL_S, SLOWEST_POLL_S = 0.02, 2
MAX_ERRORS = 3

log = logging.getLogger("gpuqueue.worker")


class Undoing:
    def __init__(self, store: Store, folder: WorkerFolder, access: Access, pool: str) -> None:
        self._store, self._folder, self._access, self._pool = store, folder, access, pool
        self._under_way: dict[int, Future[None]] = {}
        self._closed = threading.Event()

    def start_due(self, groups: Mapping[int, str]) -> None:
        """Begin on these groups. Each comes with its worker's id, which is this one's or that of one that is down."""
        self._under_way = {group: work for group, work in self._under_way.items() if not work.done()}
        for group, worker_id in groups.items():
            if group not in self._under_way and (undo := self._take(group, worker_id == self._folder.id)):
                self._under_way[group] = in_background(partial(self._carry_through, undo))

    def close(self) -> None:
        self._closed.set()

    def _take(self, group: int, is_own: bool) -> GroupUndo | None:
        records = jobs.read(self._store, sorted(reruns.read_group(self._store, group).causes)[:1])
        if not records:
            if reruns.take_group(self._store, group, self._folder.id):
                reruns.settle(self._store, group, reruns.read_group(self._store, group), {})
            return None
        user, queue = records[0].user, queues.by_name(self._store, [records[0].queue_name])[records[0].queue_name].queue
        if self._access.user not in (None, user):
            return None
        if not is_own and (queue.request.pool != self._pool or self._access.refusals([queue])):
            return None
        self._access.read_keys([user])
        try:
            key, account = self._access.envelopes(user, "").key, self._access.account(user)
        except NoAnswer:
            return None
        except (SealError, LookupError):
            reruns.take_group(self._store, group, self._folder.id, gives_up=True)
            return None
        if not reruns.take_group(self._store, group, self._folder.id):
            return None
        return GroupUndo(self._store, self._folder, group, user, key, account)

    def _carry_through(self, undo: GroupUndo) -> None:
        with suppress(GpuqueueError):  # Redis is away, and the next heartbeat begins again
            for errors in count(1):
                try:
                    self._take_steps(undo)
                    return
                except GpuqueueError:
                    raise
                except Exception as error:
                    if isinstance(error, CalledProcessError) and error.returncode < 0:  # as at a shutdown
                        log.warning("the undo for batch %d was interrupted by a signal", undo.number)
                    else:
                        log.exception("the undo for batch %d went wrong", undo.number)
                    if errors == MAX_ERRORS:
                        undo.give_up(error)
                        return
                    self._closed.wait(SLOWEST_POLL_S)

    def _take_steps(self, undo: GroupUndo) -> None:
        pause_s = FIRST_POLL_S
        while not self._closed.is_set() and not undo.step() and not self._closed.wait(pause_s):
            pause_s = min(SLOWEST_POLL_S, pause_s * 1.3)
