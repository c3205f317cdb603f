"""Notes how Apprise's exchanges with servers went.

Apprise only returns that a message failed, and logs the cause in words that may quote the address. So the cause, and
whether the message may have arrived, are taken from the two libraries through which it sends.
"""

import ssl
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from smtplib import SMTP, SMTPAuthenticationError, SMTPException, SMTPRecipientsRefused, SMTPResponseException
from typing import Any

from requests import Response, Session
from urllib3.exceptions import ConnectTimeoutError

from gpuqueue.messages import failures
from gpuqueue.messages.values import Delivery


@contextmanager
def watch() -> Iterator[list[Delivery]]:
    """Yield a list that gains the outcome of each HTTP request and each mail, in this whole process."""
    outcomes: list[Delivery] = []
    with ExitStack() as stack:
        stack.enter_context(_noting(outcomes, Session, "send", _http_failure, _http_answer))
        stack.enter_context(_noting(outcomes, SMTP, "sendmail", _mail_failure, lambda _: Delivery()))
        for step in ("connect", "starttls", "login"):
            stack.enter_context(_noting(outcomes, SMTP, step, _failure_before_mail))
        yield outcomes


@contextmanager
def _noting(
    outcomes: list[Delivery],
    owner: type,
    name: str,
    of_error: Callable[[OSError], Delivery],
    of_result: Callable[[Any], Delivery] | None = None,
) -> Iterator[None]:
    """Have a method add to `outcomes` whenever it raises and, if `of_result` is given, whenever it returns."""
    method = getattr(owner, name)

    def noted(*args: Any, **kwargs: Any) -> Any:
        try:
            result = method(*args, **kwargs)
        except OSError as error:  # the errors of requests and smtplib are of this class too
            outcomes.append(of_error(error))
            raise
        if of_result:
            outcomes.append(of_result(result))
        return result

    setattr(owner, name, noted)
    try:
        yield
    finally:
        setattr(owner, name, method)


def _http_answer(response: Response) -> Delivery:
    return failures.http_error(response.status_code) if response.status_code >= 300 else Delivery()


def _http_failure(error: OSError) -> Delivery:
    causes: list[BaseException] = [error]
    while cause := causes[-1].__cause__ or causes[-1].__context__:
        causes.append(cause)
    # urllib3 counts a refused connection and an unknown host among its time-outs.
    if any(isinstance(cause, ConnectTimeoutError | ssl.SSLCertVerificationError) for cause in causes):
        return failures.unreachable(causes[-1])
    return failures.no_proper_answer(causes[-1])


def _failure_before_mail(error: OSError) -> Delivery:
    if isinstance(error, SMTPAuthenticationError) and error.smtp_code >= 500:
        return Delivery(f"the mail server refused the user or the password (SMTP {error.smtp_code}); check them")
    if isinstance(error, SMTPResponseException):
        return _mail_refusal(error.smtp_code)
    if isinstance(error, SMTPException):
        return Delivery("the mail server did not go along with the encryption or login; check the port and `mode`")
    return failures.unreachable(error)


def _mail_failure(error: OSError) -> Delivery:
    if isinstance(error, SMTPRecipientsRefused):
        return _mail_refusal(max(code for code, _ in error.recipients.values()))
    if isinstance(error, SMTPResponseException):
        return _mail_refusal(error.smtp_code)
    return failures.no_proper_answer(error)


def _mail_refusal(code: int) -> Delivery:
    return Delivery(f"the mail server refused it (SMTP {code}); check the address", may_repeat=400 <= code < 500)
