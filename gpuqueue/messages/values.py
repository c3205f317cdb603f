"""A message, and what became of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple


@dataclass(frozen=True)
class Message:
    """What is to be said, as plain text that nobody has escaped."""

    title: str
    lines: Sequence[str] = ()
    kind: Literal["info", "success", "failure"] = "info"
    fields: Mapping[str, Any] = field(default_factory=dict)  # what a webhook's JSON has beside `text`


class Delivery(NamedTuple):
    """The outcome of one try."""

    error: str | None = None  # why the message was not delivered
    may_repeat: bool = False  # True if it surely did not arrive, and a later try may work
