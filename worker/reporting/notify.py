"""Sends the messages that Redis has due for batches, off the worker's loop."""

import logging
import threading
import time
from collections.abc import Mapping
from contextlib import suppress

from gpuqueue import messages
from gpuqueue.errors import GpuqueueError, Unreachable
from gpuqueue.security.envelope import Envelopes
from gpuqueue.security.seal import SealError
from gpuqueue.store import batches, notices
from gpuqueue.store.connection import Store
from gpuqueue.store.notices import Notice
from gpuqueue.worker.node.access import Access, Account
from gpuqueue.worker.reporting.notice_texts import message_for

PAUSES_S = (2, 20, 60, 300, 900)  # after each try that surely did not arrive
MAX_SENDERS = 8  # for each user, since each starts a process; the other batches get their turn at a later heartbeat
CLOSE_S = 15
RECONNECT_S = 0.5

log = logging.getLogger("gpuqueue.worker")


class Notifier:
    """Has a thread for each batch whose messages it is sending."""

    def __init__(self, store: Store, access: Access) -> None:
        self._store, self._access = store, access
        self._senders: dict[str, dict[int, threading.Thread]] = {}  # by user and batch

    def send_due(self, due: Mapping[int, str]) -> None:
        """Begin to send the messages of these batches, given with their users.

        The address is sealed, so only a worker that may run a batch can send them.
        """
        ours = {batch: user for batch, user in sorted(due.items()) if self._access.user in (None, user)}
        self._access.read_keys(set(ours.values()))  # not for each batch: a key that cannot be read is tried every time
        for batch, user in ours.items():
            busy = self._senders[user] = {n: one for n, one in self._senders.get(user, {}).items() if one.is_alive()}
            if batch in busy or len(busy) >= MAX_SENDERS:
                continue
            with suppress(SealError):
                account = self._access.account(user)
                envelopes = self._access.envelopes(user, batches.context(self._store, batch)[0])
                self._address(batch, envelopes)
                busy[batch] = threading.Thread(target=self._send_all, args=(batch, envelopes, account), daemon=True)
                busy[batch].start()

    def close(self) -> None:
        deadline = time.monotonic() + CLOSE_S
        for senders in self._senders.values():
            for sender in senders.values():
                sender.join(max(0, deadline - time.monotonic()))

    def _address(self, batch: int, envelopes: Envelopes) -> str:
        """Return the batch's address as it is now. Raise `SealError` unless it surely comes from the batch's user."""
        context = envelopes.open_context(batches.context(self._store, batch)[1])
        if context.sealed_late and envelopes.user not in self._access.earlier_users:
            raise SealError("the batch was submitted without a seal")
        return context.notify

    def _send_all(self, batch: int, envelopes: Envelopes, account: Account | None) -> None:
        """Send the batch's messages in order, for as long as one is due."""
        with suppress(GpuqueueError):  # Redis keeps what is left, for a later heartbeat
            while (address := self._address(batch, envelopes)) and (notice := notices.take(self._store, batch)):
                if not (found := batches.read(self._store, [batch])):
                    return
                delivery = messages.send(address, message_for(self._store, found[0], notice), account)
                if delivery.error:
                    log.warning("batch %d: its message was not delivered (%s)", batch, delivery.error)
                self._report(batch, notice, delivery)
                if delivery.may_repeat and not notice.tries:  # the worker of a `gpuqueue run` has no later heartbeat
                    time.sleep(PAUSES_S[0])

    def _report(self, batch: int, notice: Notice, delivery: messages.Delivery) -> None:
        """Tell Redis how it went, and wait for one that is away: it would have the message sent again."""
        pause_s = PAUSES_S[notice.tries] if delivery.may_repeat and notice.tries < len(PAUSES_S) else None
        while True:
            with suppress(Unreachable):
                return notices.settle(self._store, batch, notice, delivery.error, pause_s)
            time.sleep(RECONNECT_S)
