"""A line of a script, for error messages that point at it."""

from typing import NamedTuple

from gpuqueue.errors import InputError
from gpuqueue.model.text import printable


class Location(NamedTuple):
    source: str
    line: int  # 0 for the source as a whole

    def __str__(self) -> str:
        return f"{printable(self.source)}, line {self.line}" if self.line else printable(self.source)

    def error(self, cause: str, advice: str, error_type: type[InputError] = InputError) -> InputError:
        """Return an error that gives this location and the cause, and on its second line the next step."""
        return error_type(f"{self}: {printable(cause)}\n{advice}")
