"""Decides who may look at the page, who may act, and what the browser may load.

There is no cookie, since a browser sends those to every port of a host. The page swaps the token for a sign-in, keeps
that where only its own origin can read it, and sends it in a header.
"""

import hmac
from urllib.parse import urlsplit

from flask import Flask, Response, jsonify, make_response, request
from itsdangerous import TimestampSigner

from gpuqueue import config

OPEN_ENDPOINTS = ("static", "states_module", "health", "page")  # the page's files are the same for every lab
DOWNLOAD_ENDPOINTS = ("job_table", "usage_table", "whole_log")
SIGN_IN_S = 30 * 86400
TICKET_S = 600
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'none'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def problem(message: str, status: int, **more: object) -> Response:
    return make_response(jsonify(error=message, **more), status)


def _bearer() -> str:
    scheme, _, value = request.headers.get("Authorization", "").partition(" ")
    return value.strip() if scheme.lower() == "bearer" else ""


def _from_own_page() -> bool:
    """Return whether the request comes from this very page, and not from another site or port."""
    if site := request.headers.get("Sec-Fetch-Site"):
        return site == "same-origin"
    try:
        return urlsplit(request.headers.get("Origin", "")).netloc == request.host
    except ValueError:
        return False


class Guard:
    def __init__(self, token: str) -> None:
        self._token = token

    def protect(self, app: Flask) -> None:
        app.before_request(self._check)
        app.after_request(_add_headers)
        app.add_url_rule("/internal/sign-in", "sign_in", self._sign_in)
        app.add_url_rule("/internal/ticket", "ticket", self._ticket)

    def _check(self) -> Response | None:
        if request.endpoint in OPEN_ENDPOINTS:
            return None
        if request.method not in ("GET", "HEAD") and not _from_own_page():
            return problem("this request did not come from the dashboard's own page.", 403)
        if self._has_token() or self._is_signed(_bearer(), "sign-in", SIGN_IN_S):
            return None
        ticket = request.args.get("ticket", "")
        if request.endpoint in DOWNLOAD_ENDPOINTS and self._is_signed(ticket, f"ticket {request.path}", TICKET_S):
            return None
        refusal = problem("the token is missing or wrong.\nSend it as `Authorization: Bearer TOKEN`.", 401)
        refusal.headers["WWW-Authenticate"] = "Bearer"
        return refusal

    def _has_token(self) -> bool:
        # A token has no spaces, so one in the address was a `+`.
        offered = [_bearer(), *(text.replace(" ", "+") for text in request.args.getlist("token"))]
        return any(hmac.compare_digest(text.encode(errors="replace"), self._token.encode()) for text in offered)

    def _signer(self, purpose: str) -> TimestampSigner:
        return TimestampSigner(self._token, salt=purpose, key_derivation="hmac")

    def _is_signed(self, text: str, purpose: str, max_age_s: int) -> bool:
        return text.isascii() and self._signer(purpose).validate(text, max_age_s)

    def _sign_in(self) -> Response:
        """Exchange the token for a new sign-in. An existing sign-in comes back unchanged, so it cannot renew itself."""
        sign_in = self._signer("sign-in").sign("page").decode() if self._has_token() else _bearer()
        return jsonify(sign_in=sign_in, user=config.user_name())

    def _ticket(self) -> Response:
        """Return a short-lived ticket for one download, since a link cannot send the Authorization header."""
        return jsonify(ticket=self._signer(f"ticket /internal/{request.args['path']}").sign("link").decode())


def _add_headers(response: Response) -> Response:
    response.headers.update(HEADERS)
    response.headers.setdefault("Cache-Control", "no-store")
    return response
