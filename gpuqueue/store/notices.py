"""Hands out the messages that batches have to send, each to one worker. lua/lib/notices.lua decides which are due."""

import os
from typing import Literal

from msgspec import field

from gpuqueue.store.connection import Store
from gpuqueue.store.scripts import Reply

LEASE_S = 120  # longer than any try takes; after that, the worker is taken to have died before it sent the message


class Notice(Reply):
    """A message that a worker has taken, and has to report on."""

    event: Literal["start", "failure", "held", "summary", "end"]
    tries: int  # how many have failed
    covers: dict[str, int] = field(default_factory=dict)  # how many starts and failures it tells of
    job: int = 0  # the first to start or to fail
    why_held: str = ""
    ended_at: str | None = None  # tells this end of the batch from a later one, after a retry
    sender: str = ""  # tells this taking of the message from any other


class _TakeReply(Reply):
    notice: Notice | None = None


def take(store: Store, batch: int) -> Notice | None:
    """Return the batch's next message, if one is due and no other worker is sending one."""
    sender = os.urandom(8).hex()
    if notice := store.script("take_notice", _TakeReply, batch=batch, sender=sender, lease_s=LEASE_S).notice:
        notice.sender = sender
    return notice


def settle(store: Store, batch: int, notice: Notice, error: str | None, again_in_s: float | None = None) -> None:
    """Store why the message was not delivered or, with None, that it was. Without `again_in_s`, it is done with."""
    store.script(
        "settle_notice",
        bool,
        batch=batch,
        sender=notice.sender,
        event=notice.event,
        covers=notice.covers,
        ended_at=notice.ended_at,
        tries=notice.tries + 1,
        error=error,
        again_in_s=again_in_s,
    )
