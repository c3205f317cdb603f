"""The webhook that says a batch has ended."""

import json
import logging
import threading
import time
from collections.abc import Mapping
from itertools import islice
from typing import Any

from gpuqueue.model import ENDED_STATES
from gpuqueue.seal import SealError
from gpuqueue.store import batches, jobs
from gpuqueue.store.connection import Store
from gpuqueue.worker.access import Access

TIMEOUT_S = 10
PAUSES_S = (0, 2, 20)  # before each try
FAILURES_SHOWN = 3
SLACK_ESCAPES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})  # or a job's name could page a channel

log = logging.getLogger("gpuqueue.worker")


class Notifier:
    def __init__(self, store: Store, access: Access) -> None:
        self._store, self._access = store, access
        self._senders: list[threading.Thread] = []

    def send_due(self, notices: Mapping[int, str]) -> None:
        """The address is sealed with the batch, so only a worker that may run its jobs can send to it."""
        for number, user in notices.items():
            if self._access.user not in (None, user):
                continue
            try:
                token, text = batches.context(self._store, number)
                url = self._access.envelopes(user, token).open_context(text).notify
            except SealError:
                continue
            if (body := self._body(number)) and batches.take_notice(self._store, number):
                self._senders = [sender for sender in self._senders if sender.is_alive()]
                self._senders.append(threading.Thread(target=_post, args=(url, body), daemon=True))
                self._senders[-1].start()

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


def _post(url: str, body: dict[str, Any]) -> None:
    """Tries again only where the message surely did not arrive. The address is a secret, so it is never logged."""
    from http.client import HTTPException
    from urllib.error import HTTPError, URLError
    from urllib.request import Request, urlopen

    for pause_s in PAUSES_S if url.lower().startswith(("http://", "https://")) else ():
        time.sleep(pause_s)
        try:
            urlopen(
                Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"}), timeout=TIMEOUT_S
            ).close()
            return
        except (OSError, HTTPException, ValueError) as error:
            refused = isinstance(error, HTTPError)
            log.warning("batch %d: its webhook failed (%s)", body["batch"], error if refused else type(error).__name__)
            if not (error.code in (429, 503) if isinstance(error, HTTPError) else isinstance(error, URLError)):
                return
