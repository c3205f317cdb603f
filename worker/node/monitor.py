"""Reads the GPUs off the main loop, a thread for each, because a call to the driver can hang for good."""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from gpuqueue.devices.source import Source
from gpuqueue.model.gpus import Gpu

IDLE_POLL_S = 1
HUNG_AFTER_S = 5
REFRESH_S = 0.25  # the longest that the main loop waits for a fresh reading


@dataclass
class _Slot:
    gpu: Gpu
    read_at: float = float("-inf")  # when the last finished reading began
    reading_since: float | None = None


class Monitor:
    def __init__(self, source: Source, indexes: Sequence[int], on_change: Callable[[], None]) -> None:
        self._source, self._on_change = source, on_change
        self._slots = {index: _Slot(Gpu(index, f"unread-{index}", problem="not read yet")) for index in indexes}
        self._pokes = {index: threading.Event() for index in indexes}
        self._read = threading.Condition()
        self._closed = False
        self.poll_s: float = IDLE_POLL_S
        for index in indexes:
            threading.Thread(target=self._follow, args=(index,), daemon=True).start()
        self.refresh(patience_s=HUNG_AFTER_S)

    def _follow(self, index: int) -> None:
        slot, poke = self._slots[index], self._pokes[index]
        while not self._closed:
            poke.clear()
            slot.reading_since = began = time.monotonic()
            gpu = self._source.read(index)
            with self._read:
                changed = gpu != slot.gpu
                slot.gpu, slot.read_at, slot.reading_since = gpu, began, None
                self._read.notify_all()
            if changed:
                self._on_change()
            poke.wait(self.poll_s)

    def refresh(self, max_age_s: float = 0, patience_s: float = REFRESH_S) -> None:
        """Have the GPUs read again now, unless they just were. One that is stuck is not waited for."""
        now = time.monotonic()
        stale = [
            index
            for index, slot in self._slots.items()
            if slot.read_at < now - max_age_s and now - (slot.reading_since or now) < patience_s
        ]
        for index in stale:
            self._pokes[index].set()
        with self._read:
            self._read.wait_for(lambda: all(self._slots[i].read_at >= now - max_age_s for i in stale), patience_s)

    def read_every(self, seconds: float) -> None:
        sooner, self.poll_s = seconds < self.poll_s, seconds
        for poke in self._pokes.values() if sooner else ():
            poke.set()

    def readings(self) -> list[Gpu]:
        now, hung = time.monotonic(), "the driver does not answer"
        return [
            replace(slot.gpu, problem=hung) if now - (slot.reading_since or now) > HUNG_AFTER_S else slot.gpu
            for slot in self._slots.values()
        ]

    def close(self) -> None:
        self._closed = True
