"""Sends the webhook that says a batch has ended."""

import json
import logging
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from itertools import islice
from typing import Any

from gpuqueue.errors import GpuqueueError
from gpuqueue.model.states import ENDED_STATES
from gpuqueue.security.seal import SealError
from gpuqueue.store import batches, jobs
from gpuqueue.store.connection import Store
from gpuqueue.worker.node.access import Access

TIMEOUT_S = 10
PAUSES_S = (0, 2, 20)  # the pause before each try
FAILURES_SHOWN = 3
TRY_LATER = (429, 503)
SLACK_ESCAPES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})  # or a job's name could page a channel

log = logging.getLogger("gpuqueue.worker")


class Notifier:
    def __init__(self, store: Store, access: Access) -> None:
        self._store, self._access = store, access
        self._senders: list[threading.Thread] = []

    def send_due(self, notices: Mapping[int, str]) -> None:
        """Send the webhooks of these batches.

        The address is sealed, so only a worker that may run a batch can send it.
        """
        for number, user in notices.items():
            if self._access.user not in (None, user):
                continue
            self._access.read_keys([user])
            try:
                token, text = batches.context(self._store, number)
                url = self._access.envelopes(user, token).open_context(text).notify
            except SealError:
                continue
            if (body := self._body(number)) and batches.take_notice(self._store, number):
                self._senders = [sender for sender in self._senders if sender.is_alive()]
                self._senders.append(threading.Thread(target=self._send, args=(url, body), daemon=True))
                self._senders[-1].start()

    def _send(self, url: str, body: dict[str, Any]) -> None:
        """Post the message, and store how that went. It is sent again only if it surely did not arrive."""
        for pause_s in PAUSES_S if url.lower().startswith(("http://", "https://")) else ():
            time.sleep(pause_s)
            error, may_repeat = _post(url, body)
            if error:
                log.warning("batch %d: its webhook failed (%s)", body["batch"], error)
            with suppress(GpuqueueError):
                batches.note_delivery(self._store, body["batch"], error)
            if not may_repeat:
                return

    def _body(self, number: int) -> dict[str, Any] | None:
        for batch in batches.read(self._store, [number]):
            failed = jobs.read(self._store, list(islice(jobs.find(self._store, "failed", batch.ids), FAILURES_SHOWN)))
            counts = {state: batch.counts[state] for state in ENDED_STATES}
            summary = ", ".join(f"{count} {state}" for state, count in counts.items() if count)
            lines = [f"gpuqueue: {batch.user}'s batch {number} ({batch.name}) has ended: {summary}."]
            lines += [f"Job {record.id} ({record.spec.name}): {record.reason}" for record in failed]
            failures = [{"id": record.id, "name": record.spec.name, "reason": record.reason} for record in failed]
            text = "\n".join(lines).translate(SLACK_ESCAPES)
            return {"text": text, "batch": number, "user": batch.user, "counts": counts, "failures": failures}
        return None

    def close(self) -> None:
        deadline = time.monotonic() + TIMEOUT_S / 2
        for sender in self._senders:
            sender.join(max(0, deadline - time.monotonic()))


def _post(url: str, body: dict[str, Any]) -> tuple[str | None, bool]:
    """Return why the message was not delivered, and whether to try again. It never names the secret address."""
    from http.client import HTTPException
    from urllib.error import HTTPError, URLError
    from urllib.request import HTTPRedirectHandler, Request, build_opener

    class NoRedirects(HTTPRedirectHandler):
        """Refuses redirects.

        urllib would follow one without the message, and take the page that it finds for a success.
        """

        def redirect_request(self, *_: object, **__: object) -> None:
            return None

    try:
        request = Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})
        build_opener(NoRedirects).open(request, timeout=TIMEOUT_S).close()
    except HTTPError as error:
        if 300 <= error.code < 400:
            return f"it was redirected (HTTP {error.code}); give --notify the final address", False
        return f"the server refused it (HTTP {error.code}); check the address", error.code in TRY_LATER
    except URLError as error:
        cause = getattr(error.reason, "reason", None) or getattr(error.reason, "strerror", None) or "no answer"
        return f"the worker cannot reach the server ({str(cause).lower().replace('_', ' ')})", True
    except (OSError, HTTPException, ValueError) as error:
        return f"the server gave no proper answer ({type(error).__name__})", False
    return None, False
