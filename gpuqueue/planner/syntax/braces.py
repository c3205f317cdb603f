"""Counts the words that a brace expansion makes, before bash spells them all out in memory."""

import re
from dataclasses import dataclass

from gpuqueue.planner.messages import MOST_ITEMS

# Braces in quotes, after a backslash or in a variable make no words.
INERT = re.compile(r"""\\.|'[^']*'|"(?:[^"\\]|\\.)*"|\$\{[^{}]*\}""", re.DOTALL)
TOKEN = re.compile(r"\{(-?\d+|[A-Za-z])\.\.(-?\d+|[A-Za-z])(?:\.\.(-?\d+))?\}|[{},]|\s+")


@dataclass
class OpenBrace:
    earlier: float = 0  # the words of the choices before the last comma
    current: float = 1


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
        if stack[-1].earlier + stack[-1].current > MOST_ITEMS:
            return stack[-1].earlier + stack[-1].current
    return stack[0].earlier + stack[0].current
