"""Posts a message as JSON to a plain http or https address."""

import json
import re
from base64 import b64encode
from http.client import HTTPException
from string import punctuation
from typing import Any
from urllib.error import HTTPError, URLError
from urllib.parse import quote, unquote_to_bytes, urlsplit, urlunsplit
from urllib.request import HTTPRedirectHandler, Request, build_opener

from gpuqueue.messages import failures
from gpuqueue.messages.text import SLACK_ESCAPES, inert
from gpuqueue.messages.values import Delivery, Message
from gpuqueue.model.text import shorten
from gpuqueue.version import __version__

TIMEOUT_S = 10
# Discord is known by its path, since it has several hosts and may stand behind a relay.
DISCORD_PATH = re.compile(r"/api(/v\d+)?/webhooks/\d+/[\w-]+(?P<slack>/slack)?/?$")
DISCORD_MAX_CHARACTERS = 2000


class _NoRedirects(HTTPRedirectHandler):
    """Refuses redirects. urllib would follow one without the message, and take the page that it finds for a success."""

    def redirect_request(self, *_: object, **__: object) -> None:
        return None


def send(address: str, message: Message) -> Delivery:
    """Post the message once, and return how that went."""
    try:
        build_opener(_NoRedirects).open(_request(address, message), timeout=TIMEOUT_S).close()
    except HTTPError as error:
        return failures.http_error(error.code)
    except URLError as error:
        return failures.unreachable(error.reason)
    except (OSError, HTTPException, ValueError) as error:
        return failures.no_proper_answer(error)
    return Delivery()


def _request(address: str, message: Message) -> Request:
    parts = urlsplit(address)
    # Discord, among others, refuses urllib's own user agent.
    headers = {"Content-Type": "application/json", "User-Agent": f"gpuqueue/{__version__}"}
    login, _, host = parts.netloc.rpartition("@")
    if login:
        user, _, password = login.partition(":")
        headers["Authorization"] = "Basic " + b64encode(unquote_to_bytes(f"{user}:{password}")).decode()
    path, query = quote(parts.path, safe=punctuation), quote(parts.query, safe=punctuation)
    url = urlunsplit((parts.scheme, host, path, query, ""))
    return Request(url, json.dumps(_body(path, message)).encode(), headers)


def _body(path: str, message: Message) -> dict[str, Any]:
    lines = [message.title, *message.lines]
    text = "\n".join(inert(line, SLACK_ESCAPES) for line in lines)
    body = {"text": text, **message.fields}
    if discord := DISCORD_PATH.search(path):
        if discord["slack"]:
            body["text"] = shorten(text, DISCORD_MAX_CHARACTERS)
        else:
            body["content"] = shorten("\n".join(map(inert, lines)), DISCORD_MAX_CHARACTERS)
            body["allowed_mentions"] = {"parse": []}
    return body
