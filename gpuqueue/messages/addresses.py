"""Checks an address when it is given, so that a mistake does not show only when the message is missed."""

import re
from functools import lru_cache
from urllib.parse import urlsplit

from gpuqueue.errors import InputError
from gpuqueue.messages import process

SCHEME = re.compile(r"[a-z0-9]+://", re.IGNORECASE)
SECOND_ADDRESS = re.compile(r"[\s,][a-z0-9]+://", re.IGNORECASE)


def is_webhook(address: str) -> bool:
    """Return True for a plain http or https address, which is sent to without Apprise."""
    return address.lower().startswith(("http://", "https://"))


@lru_cache(maxsize=16)  # an Executor checks its address at every call
def check_address(address: str) -> None:
    """Raise InputError unless messages can be sent to such an address. This sends nothing."""
    if problem := _problem(address.strip()):
        raise InputError(f"--notify: {problem}")


def _problem(address: str) -> str | None:
    if not SCHEME.match(address):
        return (
            "that is not an address for messages.\n"
            "Give a webhook's, which starts with https://, or one of Apprise's, such as ntfy://TOPIC or, for mail, "
            "mailtos://USER:PASSWORD@SERVER?from=SENDER&to=RECIPIENT."
        )
    if SECOND_ADDRESS.search(address):
        return "it takes one address, and that looks like several.\nGive only one."
    if not address.isprintable():
        return "the address has a line break or an invisible character in it.\nCopy it again, as one line."
    if not is_webhook(address):
        return process.ask_apprise(address)
    if not _has_host_and_port(address):
        return (
            "that is not a web address: its host or port is missing or wrong.\n"
            "Check them. In a password, write / as %2F, ? as %3F and # as %23."
        )
    return None


def _has_host_and_port(address: str) -> bool:
    try:
        parts = urlsplit(address)
        host = (parts.hostname or "").encode("idna")
        return bool(host) and b" " not in host and parts.port != 0
    except ValueError:
        return False
