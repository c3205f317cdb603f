"""Carries messages to workers, and their replies. None is stored: the next heartbeat makes up for a lost one."""

import json
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from gpuqueue.errors import Unreachable
from gpuqueue.store.connection import NoChannels, Store, to_bytes

PING_S = 10
REPLY_S = 5

Ask = Callable[[dict[str, Any]], bytes | None]


def tell(store: Store, worker: str, message: str) -> bool:
    """Send a worker a message, and return whether it arrived."""
    try:
        return bool(store.command("PUBLISH", f"gq:inbox:{worker}", message))
    except NoChannels:
        return False


def check_rights(store: Store) -> None:
    """Raise `NoChannels` unless this Redis user may send and receive messages."""
    with conversation(store, "nobody"):
        store.command("PUBLISH", "gq:inbox:nobody", "")


def listen(store: Store, worker: str, stopped: Callable[[], bool]) -> Iterator[str]:
    """Yield a `sync` for what the worker has missed, and then its messages. Raises when the connection ends."""
    with store.session() as client, client.pubsub() as inbox:
        inbox.subscribe(f"gq:inbox:{worker}")
        pinged = False
        while not stopped():
            message = inbox.get_message(timeout=PING_S)
            if message is None and pinged:
                raise Unreachable(f"Redis at {store.address} has gone silent")
            if pinged := message is None:
                inbox.ping()
            elif message["type"] != "pong":
                yield "sync" if message["type"] == "subscribe" else message["data"]


def reply(store: Store, question: dict[str, Any], answer: bytes) -> None:
    store.command("PUBLISH", f"gq:reply:{question['reply']}", f"{question['number']} ".encode() + answer)


@contextmanager
def conversation(store: Store, worker: str) -> Iterator[Ask]:
    """Provide a function that asks the worker a question. It returns None if the worker does not answer."""
    channel, number = os.urandom(8).hex(), 0
    with store.session() as client, client.pubsub() as replies:
        replies.subscribe(f"gq:reply:{channel}")
        replies.get_message(timeout=REPLY_S)

        def ask(question: dict[str, Any]) -> bytes | None:
            nonlocal number
            number += 1
            if not tell(store, worker, json.dumps(question | {"reply": channel, "number": number})):
                return None
            deadline = time.monotonic() + REPLY_S
            while (left_s := deadline - time.monotonic()) > 0:
                if (message := replies.get_message(timeout=left_s)) and message["type"] == "message":
                    answers, _, answer = to_bytes(message["data"]).partition(b" ")
                    if answers == b"%d" % number:
                        return answer
            return None

        yield ask
