"""Says why a message was not delivered, in words that hold nothing of its address or of the server's answer."""

from gpuqueue.messages.values import Delivery

TRY_LATER = (429, 503)


def http_error(status: int) -> Delivery:
    """Return the outcome for an HTTP status of 300 or more."""
    if status < 400:
        return Delivery(f"it was redirected (HTTP {status}); give --notify the final address")
    return Delivery(f"the server refused it (HTTP {status}); check the address", may_repeat=status in TRY_LATER)


def unreachable(error: object) -> Delivery:
    """Return the outcome for an error of a socket or of TLS that came before the message was sent."""
    cause = getattr(error, "reason", None) or getattr(error, "strerror", None) or "no answer"
    return Delivery(f"the worker cannot reach the server ({str(cause).lower().replace('_', ' ')})", may_repeat=True)


def no_proper_answer(error: BaseException) -> Delivery:
    """Return the outcome for an error after which the message may have arrived."""
    return Delivery(f"the server gave no proper answer ({type(error).__name__})")
