"""What the planner tells the submitter: errors, notes, and the limits behind them."""

from gpuqueue.errors import InputError
from gpuqueue.model.text import printable
from gpuqueue.shell.location import Location

MAX_JOBS = 100_000
MAX_COMMAND_BYTES = 120_000  # Linux allows one argument of `bash -c` 128 KiB


class MissingFileError(InputError):
    """An error that may be caused by a missing file, which only a dry run has failed to make."""


def too_many_jobs(place: Location) -> InputError:
    return place.error(f"this makes more than {MAX_JOBS:,} jobs.", "Submit it in parts.")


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
