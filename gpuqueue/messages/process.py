"""Starts the short-lived process that acts on an address.

Some of Apprise's addresses name a file to read or write, or a program to run, and each release adds services. So the
process has only the rights of the address's owner, and none of the caller's secrets. It can also be killed when its
time is up, and Apprise's logs, which quote addresses, never reach the caller's.
"""

import json
import os
import re
import subprocess
import sys
from collections.abc import Sequence
from typing import Any, Protocol

from gpuqueue.errors import GpuqueueError
from gpuqueue.messages.values import Delivery, Message

TIME_LIMIT_S = 45
# What Python needs to start, and to reach the network. The rest may hold secrets, such as the lab's URL.
INHERITED = re.compile(r"HOME|PATH|LANG|LC_\w+|TZ|LD_LIBRARY_PATH|PYTHON\w+|SSL_CERT_\w+|\w+_CA_BUNDLE|(?i:\w+_proxy)")


class _NoResult(Exception):
    """The process failed, or ran out of time."""


class Account(Protocol):
    """A user of this machine."""

    @property
    def uid(self) -> int: ...
    @property
    def gid(self) -> int: ...
    @property
    def groups(self) -> Sequence[int]: ...
    @property
    def home(self) -> str: ...


def send(address: str, message: Message, account: Account | None = None) -> Delivery:
    """Try once to deliver the message, and return how that went. This blocks for at most `TIME_LIMIT_S`.

    The message is sent with the rights of `account`, or with the caller's if that is None. A worker must pass
    `access.account(user)` for the user who gave the address, or that user could have root's files sent to them.
    """
    content = vars(message) | {"lines": list(message.lines), "fields": dict(message.fields)}
    user = account and {"uid": account.uid, "gid": account.gid, "groups": list(account.groups), "home": account.home}
    try:
        return Delivery(*_run({"address": address.strip(), "message": content, "account": user}))
    except _NoResult as failure:
        return Delivery(str(failure))
    except OSError as error:
        return Delivery(f"the worker cannot start a process to send it ({error.strerror})", may_repeat=True)


def ask_apprise(address: str) -> str | None:
    """Return what Apprise finds wrong with the address and what to do about it, or None if it takes it."""
    try:
        problem: str | None = _run({"address": address, "message": None, "account": None})
    except (_NoResult, OSError) as error:
        raise GpuqueueError(
            f"--notify: the address could not be checked: {error}.\nTry again, or else install gpuqueue again."
        ) from None
    return problem


def _run(order: dict[str, Any]) -> Any:
    """Return the result that `sender.py` gives for the order."""
    try:
        done = subprocess.run(
            [sys.executable, "-P", "-m", "gpuqueue.messages.sender"],
            input=json.dumps(order).encode(),  # anyone can read a process's arguments
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env={name: value for name, value in os.environ.items() if INHERITED.fullmatch(name)},
            start_new_session=True,
            timeout=TIME_LIMIT_S,
        )
    except subprocess.TimeoutExpired:
        raise _NoResult(f"there was no proper answer within {TIME_LIMIT_S} s") from None
    try:
        answer = json.loads(done.stdout.splitlines()[-1])  # a `sitecustomize` may have printed before it
    except (IndexError, ValueError):
        answer = {"crash": f"exit status {done.returncode}"}
    if "crash" in answer:
        raise _NoResult(f"the process that handles messages failed ({answer['crash']})")
    return answer["result"]
