"""Holds what the planner tells the submitter: refusals, notes, and the limits behind them."""

from typing import NamedTuple

from gpuqueue.errors import InputError
from gpuqueue.model.text import printable

MOST_JOBS = 100_000
MOST_ITEMS = 1_000_000  # the most words from {1..N} or `seq`, which bash spells out in memory
MOST_COMMAND_BYTES = 120_000  # Linux allows one argument of `bash -c` 128 KiB


class FileFault(InputError):
    """A refusal that may only be for want of a file, which a dry run has not made."""


class Location(NamedTuple):
    source: str
    line: int

    def __str__(self) -> str:
        return f"{printable(self.source)}, line {self.line}" if self.line else printable(self.source)

    def refusal(self, cause: str, cure: str, kind: type[InputError] = InputError) -> InputError:
        return kind(f"{self}: {printable(cause)}\n{cure}")


def too_many(place: Location) -> InputError:
    return place.refusal(f"this makes more than {MOST_JOBS:,} jobs.", "Submit it in parts.")


def check_items(place: Location, count: float) -> None:
    if count > MOST_ITEMS:
        raise place.refusal(f"this list has more than {MOST_ITEMS:,} items.", "Shorten it, or submit it in parts.")


class Notes:
    """Collects one note of each kind, about the first place where it applies."""

    def __init__(self) -> None:
        self.texts: dict[str, str] = {}
        self.ignored: dict[str, None] = {}

    def ignore(self, option: str) -> None:
        """Add a Slurm option to the one note that names all those that have no effect."""
        self.ignored[printable(option)] = None
        names = ", ".join(self.ignored)
        self.texts["slurm"] = (
            f"these Slurm options are ignored: {names}. See `gpuqueue submit --help` for the queue's own."
        )

    def add(self, kind: str, place: Location | None, text: str) -> None:
        if kind not in self.texts:
            self.texts[kind] = printable(f"{place}: {text}" if place and place.line else text)
