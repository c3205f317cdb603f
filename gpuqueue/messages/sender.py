"""The program that `process.py` starts. It sends one message, or only checks an address."""

import encodings.idna  # noqa: F401  (sockets load it on first use, when Python's files may be closed to the user)
import json
import os
import resource
import signal
import sys
from contextlib import redirect_stdout
from typing import Any

from gpuqueue.messages.addresses import is_webhook
from gpuqueue.messages.process import TIME_LIMIT_S
from gpuqueue.messages.values import Delivery, Message

MAX_MEMORY_BYTES = 512 * 2**20  # an address may lead to a file or an answer without an end


def main() -> None:
    signal.alarm(TIME_LIMIT_S + 5)  # in case the caller has ended, and cannot kill it
    hard_limit = resource.getrlimit(resource.RLIMIT_DATA)[1]
    if hard_limit == resource.RLIM_INFINITY or hard_limit > MAX_MEMORY_BYTES:
        resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    try:
        with redirect_stdout(sys.stderr):
            answer = {"result": _carry_out(json.load(sys.stdin))}
    except Exception as error:  # its text may quote the address
        answer = {"crash": f"no module {error.name}" if isinstance(error, ImportError) else type(error).__name__}
    print(json.dumps(answer), flush=True)


def _carry_out(order: dict[str, Any]) -> Delivery | str | None:
    """Load the code, which the user may have no right to read, and become the user before acting on the address."""
    address = order["address"]
    if is_webhook(address):
        from gpuqueue.messages.webhook import send
    else:
        from gpuqueue.messages.services import problem_with, send

        if not order["message"]:
            return problem_with(address)
    if order["account"]:
        _become(**order["account"])
    return send(address, Message(**order["message"]))


def _become(uid: int, gid: int, groups: list[int], home: str) -> None:
    os.setgroups(groups)
    os.setgid(gid)
    os.setuid(uid)
    os.environ["HOME"] = home  # no sooner, since Python runs code from the home folder when it starts


if __name__ == "__main__":
    main()
