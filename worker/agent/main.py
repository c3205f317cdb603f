"""An agent's process. It takes calls, checks that each caller has the owner's key, and hands the channel on."""

import os
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import closing, suppress

from gpuqueue.model import codec
from gpuqueue.remote import file_server
from gpuqueue.remote.calls import JOBS_PATIENCE_S, Address, Declined
from gpuqueue.remote.channel import Channel, Message
from gpuqueue.remote.relay import Relay
from gpuqueue.remote.relayed_link import RelayedLink
from gpuqueue.remote.threads import start_thread
from gpuqueue.store.connection import Store
from gpuqueue.worker.agent.attempt import AttemptAgent
from gpuqueue.worker.agent.order import Order
from gpuqueue.worker.node.user_processes import become, present_key

IDLE_S = 300  # an agent ends after this long with nothing to do
POLL_S = 1

# A handler sends `{}` to accept the request, or raises `Declined` first.
Handler = Callable[[Channel, Message], None]


def main() -> None:
    order = codec.loads(Order, sys.stdin.buffer.read())
    store, address = Store(order.url), Address(*order.address)
    if order.user:
        become(order.user)
    attempt = order.surroundings and AttemptAgent(order.surroundings, address.name, order.status_fd)
    handlers = attempt.handlers if attempt else {"files": _serve_files}

    def accept(link: RelayedLink) -> None:
        start_thread(_answer, link, address, handlers)

    with closing(Relay(store, JOBS_PATIENCE_S, address.mailbox, accept)) as relay:
        busy_at = time.monotonic()
        while order.stays or time.monotonic() - busy_at < IDLE_S:
            if not attempt:
                time.sleep(POLL_S)
            elif attempt.wait_for_end(POLL_S):
                attempt.end_commands()
                return
            if not relay.is_idle or (attempt and attempt.has_processes()):
                busy_at = time.monotonic()


def _answer(link: RelayedLink, address: Address, handlers: Mapping[str, Handler]) -> None:
    with closing(link), suppress(OSError):
        channel = Channel(link, address.secret(present_key()), is_caller=False)
        request, _ = channel.receive()
        link.patience_s = request["patience_s"]
        try:
            if not (handler := handlers.get(request.get("do", ""))):
                raise Declined("its agent is of another version of gpuqueue")
            handler(channel, request)
        except Declined as error:
            channel.send({"error": str(error)})


def _serve_files(channel: Channel, _: Message) -> None:
    channel.send({})
    file_server.serve(channel)


if __name__ == "__main__":
    main()
    os._exit(0)  # a thread may hang on one of the user's paths
