"""Says what went wrong with TLS and how to cure it. OpenSSL's own messages do neither."""

from gpuqueue.errors import Refused

ASK = "Ask whoever runs `gpuqueue server`"
# The cause and the next step, by words in OpenSSL's message. The first that fits is used.
CAUSES = {
    "mismatch": ("has a certificate for another name", "Put the name that the certificate is for in the URL."),
    "certificate has expired": ("has a certificate that has expired", f"{ASK} to renew it."),
    "not yet valid": ("has a certificate that is not valid yet", "Check the clocks of both machines."),
    "certificate verify failed": (
        "has a certificate that this machine does not trust",
        f"{ASK} for the certificate or its authority's, and add ?ssl_ca_certs=FILE to the URL.",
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


def explain(address: str, message: str) -> Refused | None:
    """Return the error for a TLS connection that failed with this message, if waiting would not mend it."""
    for words, (cause, cure) in CAUSES.items():
        if words in message.lower():
            return Refused(f"Redis at {address} {cause}.\n{cure}")
    return None
