"""Counts the words that a brace expansion makes, before bash spells them all out in memory."""

import re
from dataclasses import dataclass

from gpuqueue.shell.location import Location
from gpuqueue.shell.tokens import QUOTED_OR_ESCAPED

MAX_ITEMS = 1_000_000  # the most words from {1..N} or `seq`
# Braces in quotes, after a backslash or in a variable make no words.
INERT = re.compile(rf"{QUOTED_OR_ESCAPED}|\$\{{[^{{}}]*\}}", re.DOTALL)
TOKEN = re.compile(r"\{(-?\d+|[A-Za-z])\.\.(-?\d+|[A-Za-z])(?:\.\.(-?\d+))?\}|[{},]|\s+")


@dataclass
class OpenBrace:
    earlier: float = 0  # the words of the choices before the last comma
    current: float = 1


def check_items(place: Location, count: float) -> None:
    """Refuse a list that is too long for bash to hold."""
    if count > MAX_ITEMS:
        raise place.error(f"this list has more than {MAX_ITEMS:,} items.", "Shorten it, or submit it in parts.")


def count_words(text: str) -> float:
    """Return how many words the text's braces expand to. It stops counting once they are past the limit."""
    stack = [OpenBrace()]
    for match in TOKEN.finditer(INERT.sub("_", text)):
        top = stack[-1]
        if match[1]:
            first, last = (ord(end) if end.isalpha() else float(end[:30]) for end in match.group(1, 2))
            top.current *= abs(last - first) // (abs(float((match[3] or "1")[:30])) or 1) + 1
        elif match[0] == "{":
            stack.append(OpenBrace())
        elif match[0] == "}" and len(stack) > 1:
            stack.pop()
            stack[-1].current *= top.earlier + top.current
        elif match[0].isspace() or (match[0] == "," and len(stack) > 1):
            top.earlier, top.current = top.earlier + top.current, 1
        if stack[-1].earlier + stack[-1].current > MAX_ITEMS:
            return stack[-1].earlier + stack[-1].current
    return stack[0].earlier + stack[0].current
