"""Keeps users' text from meaning anything to a chat service or a mail reader.

Services differ in their markup, most have no way to escape a mention, and a webhook's address does not say which
service is behind it. But all markup is made of ASCII punctuation. So a mark stays only where it is known to be
harmless, and any other becomes a character that looks like it.
"""

import re
from string import punctuation

from gpuqueue.model.text import printable

FULL_WIDTH = 0xFEE0  # the distance from an ASCII character to its twin in Unicode
LOOKALIKES = {mark: chr(ord(mark) + FULL_WIDTH) for mark in punctuation} | {
    "<": "\N{SINGLE LEFT-POINTING ANGLE QUOTATION MARK}",
    ">": "\N{SINGLE RIGHT-POINTING ANGLE QUOTATION MARK}",
    "*": "\N{ASTERISK OPERATOR}",
    "`": "'",
    # Some services take the wide sign for a mention too, so it is also parted from the name.
    "@": "\N{FULLWIDTH COMMERCIAL AT}\N{ZERO WIDTH SPACE}",
    "\N{FULLWIDTH COMMERCIAL AT}": "\N{FULLWIDTH COMMERCIAL AT}\N{ZERO WIDTH SPACE}",
}
SLACK_ESCAPES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}

HARMLESS = r"""
      (?<=\S) [-+=/!] | (?<=\S\ ) [-+=/!]   # first in a line, they start a list, a heading or a command
    | [,;?'"%(]
    | \) (?!\w)                             # Kook's mentions are (met)all(met)
    | : (?!//)                              # the start of a link
    | (?<!www) \. (?![a-z]{2,}[/?])         # a link without its scheme; a bare host looks just like train.py
    | (?<=[^\W_]) _ (?=[^\W_])              # inside a word, it is no emphasis
    | (?<=\w) \[ [\d,-]+ \] (?![(\[])       # an index, unless a link's target follows
"""
MARKS = re.compile(rf"(?P<harmless>{HARMLESS})|[{re.escape(''.join(LOOKALIKES))}]", re.VERBOSE | re.IGNORECASE)


def inert(text: str, escapes: dict[str, str] | None = None) -> str:
    """Return the text as one line with no mention, markup or link. `escapes` are used in place of lookalikes."""
    replacements = LOOKALIKES | (escapes or {})
    line = printable(" ".join(text.split()))
    return MARKS.sub(lambda match: match["harmless"] or replacements[match[0]], line)
