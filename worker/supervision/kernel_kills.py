"""Tells whether the kernel has lately killed a process for lack of memory. It does not say which one it killed."""

from contextlib import suppress


def _count() -> int | None:
    with suppress(OSError, IndexError), open("/proc/vmstat", "rb") as file:
        return int(file.read().partition(b"\noom_kill ")[2].split()[0])
    return None


class KernelKills:
    def __init__(self) -> None:
        self._older = self._newer = _count()

    def mark(self) -> None:
        """Forget the kills from before the previous mark."""
        self._older, self._newer = self._newer, _count()

    def any(self) -> bool:
        return _count() != self._older
