"""Decides who may look at the page, who may act, and what the browser may load."""

import hmac
from urllib.parse import urlsplit

from flask import Flask, Response, jsonify, make_response, redirect, render_template, request

OPEN_ENDPOINTS = ("static", "health")
COOKIE_S = 30 * 86400
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def problem(message: str, status: int, **more: object) -> Response:
    return make_response(jsonify(error=message, **more), status)


def _same(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), secret.encode())


def _cookie_name() -> str:
    """Return a cookie name with the port in it, since browsers share cookies between the dashboards on one host."""
    port = request.host.rpartition(":")[2]
    return f"gpuqueue-{port}" if port.isascii() and port.isdigit() else "gpuqueue"


def _offered_tokens() -> list[str]:
    """Return what the form and the address give as the token. The address may hold an old one.

    A token has no spaces, so one in the address is either a `+` or was pasted along with it.
    """
    typed, linked = request.form.getlist("token"), request.args.getlist("token")
    return [*(text.strip() for text in typed + linked), *(text.replace(" ", "+") for text in linked)]


def _from_own_page() -> bool:
    """Return whether the request comes from this very page. To SameSite, another port of the host is the same site."""
    if site := request.headers.get("Sec-Fetch-Site"):
        return site == "same-origin"
    try:
        return urlsplit(request.headers.get("Origin", "")).netloc == request.host
    except ValueError:
        return False


class Guard:
    def __init__(self, token: str) -> None:
        self._token = token
        self._cookie = hmac.new(token.encode(), b"gpuqueue dashboard cookie", "sha256").hexdigest()

    def protect(self, app: Flask) -> None:
        app.before_request(self._check)
        app.after_request(_add_headers)

    def _check(self) -> Response | None:
        if request.endpoint in OPEN_ENDPOINTS:
            return None
        if request.method not in ("GET", "HEAD") and not _from_own_page():
            return problem("this request did not come from the dashboard's own page.", 403)
        offered = _offered_tokens()
        knows_token = any(_same(token, self._token) for token in offered)
        has_cookie = _same(request.cookies.get(_cookie_name(), ""), self._cookie)
        if request.endpoint == "page" and (knows_token or (has_cookie and offered)):
            return self._sign_in()
        scheme, _, bearer = request.headers.get("Authorization", "").partition(" ")
        if knows_token or has_cookie or (scheme.lower() == "bearer" and _same(bearer.strip(), self._token)):
            return None
        if request.endpoint == "page":
            refusal = make_response(render_template("sign_in.html", wrong=bool(offered)), 401)
        else:
            refusal = problem("the token is missing or wrong.\nSend it as `Authorization: Bearer TOKEN`.", 401)
        refusal.headers["WWW-Authenticate"] = "Bearer"
        return refusal

    def _sign_in(self) -> Response:
        """Swap the token for a cookie, so that it does not stay in the address bar."""
        reply = make_response(redirect("./", 303))
        secure = request.headers.get("X-Forwarded-Proto") == "https"
        reply.set_cookie(_cookie_name(), self._cookie, COOKIE_S, httponly=True, samesite="Lax", secure=secure)
        return reply


def _add_headers(response: Response) -> Response:
    response.headers.update(HEADERS)
    response.headers.setdefault("Cache-Control", "no-store")
    return response
