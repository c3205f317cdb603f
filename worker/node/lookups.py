"""Makes the calls that touch a user's path or home folder. Any may hang, so none is made on the worker's loop."""

import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from dataclasses import dataclass
from typing import Generic, TypeVar

from gpuqueue.devices.threads import in_background

WAIT_S = 0.25
KEEP_LATE_S = 5  # the least time that a late answer is used, or a slow path's would always be out of date

T = TypeVar("T")


@dataclass
class _PendingLookup(Generic[T]):
    future: Future[T]
    stale_at: float = float("inf")


class Lookups(Generic[T]):
    """Makes calls in threads, at most one for each name. An answer is used for `keep_s`, and an error once."""

    def __init__(self, keep_s: float, on_late_answer: Callable[[], None]) -> None:
        self._keep_s, self._on_late_answer = keep_s, on_late_answer
        self._lookups: dict[str, _PendingLookup[T]] = {}

    def ask(self, calls: Mapping[str, Callable[[], T]]) -> None:
        """Make those of the calls whose answers are out of date, and wait a moment for them."""
        now = time.monotonic()
        self._lookups = {name: lookup for name, lookup in self._lookups.items() if lookup.stale_at > now}
        new = {name: _PendingLookup(in_background(call)) for name, call in calls.items() if name not in self._lookups}
        self._lookups |= new
        wait([lookup.future for lookup in new.values()], WAIT_S)
        for lookup in new.values():
            if lookup.future.done():
                lookup.stale_at = now + (0 if lookup.future.exception() else self._keep_s)
            else:
                self._await(lookup)

    def _await(self, lookup: _PendingLookup[T]) -> None:
        def answered(_: Future[T]) -> None:
            lookup.stale_at = time.monotonic() + KEEP_LATE_S
            self._on_late_answer()

        lookup.future.add_done_callback(answered)

    def answer(self, name: str) -> Future[T] | None:
        """Return the finished call, or None if there is none."""
        lookup = self._lookups.get(name)
        return lookup.future if lookup and lookup.future.done() else None

    def unanswered(self) -> list[str]:
        return [name for name, lookup in self._lookups.items() if not lookup.future.done()]
