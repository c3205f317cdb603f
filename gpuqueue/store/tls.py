"""TLS to Redis: a connection that accepts one certificate, and plain words for OpenSSL's errors."""

import hashlib
import socket
import ssl
from typing import Any

import redis

from gpuqueue.errors import Refused

NOT_PINNED = "not the pinned certificate"
ASK = "Ask whoever runs `gpuqueue server`"
# The cause and the next step, by words in OpenSSL's message. The first that fits is used.
CAUSES = {
    NOT_PINNED: (
        "has another certificate than the one whose fingerprint is in the URL, so nothing was sent to it",
        f"{ASK} whether it has been set up anew. If so, give its new line to `gpuqueue connect`.",
    ),
    "mismatch": ("has a certificate for another name", "Put the name that the certificate is for in the URL."),
    "certificate has expired": ("has a certificate that has expired", f"{ASK} to renew it."),
    "not yet valid": ("has a certificate that is not valid yet", "Check the clocks of both machines."),
    "certificate verify failed": (
        "has a certificate that this machine does not trust",
        "Use the whole line from `gpuqueue invite`. For someone else's Redis, add ?ssl_ca_certs=FILE to the URL.",
    ),
    "wrong version number": ("does not speak TLS", "Write the URL with redis://, not rediss://."),
    "certificate required": (
        "wants a certificate from this machine",
        "Add ssl_certfile=FILE and ssl_keyfile=FILE to the URL.",
    ),
    "no certificate or crl found": (
        "cannot be checked: the file in ssl_ca_certs holds no certificate",
        "Name a PEM file there.",
    ),
    "no such file": (
        "cannot be checked: a certificate file that the URL names is not there",
        "Copy the file to this machine, or correct its path in the URL.",
    ),
}


class PinnedConnection(redis.Connection):
    """A TLS connection to the server whose certificate has this SHA-256 fingerprint, whatever its name or issuer."""

    def __init__(self, pin: str, **options: Any) -> None:
        super().__init__(**options)  # type: ignore[no-untyped-call]
        self._pin = pin

    def _connect(self) -> socket.socket:
        # No authority is asked, so the system's are not loaded. That would take longer than the handshake.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        secured = context.wrap_socket(super()._connect())  # type: ignore[no-untyped-call]
        if hashlib.sha256(secured.getpeercert(binary_form=True) or b"").hexdigest() != self._pin:
            secured.close()
            raise redis.ConnectionError(NOT_PINNED)
        return secured


def explain(address: str, message: str) -> Refused | None:
    """Return the error for a TLS connection that failed with this message, if waiting would not mend it."""
    for words, (cause, cure) in CAUSES.items():
        if words in message.lower():
            return Refused(f"Redis at {address} {cause}.\n{cure}")
    return None
