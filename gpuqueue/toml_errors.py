"""Says why a config file is not TOML, in the terms of whoever typed or pasted it.

No message quotes a value, since the file holds the lab's password.
"""

import re
import unicodedata

PLACE = re.compile(r" \(at line (\d+), column (\d+)\)$")
CURLY_QUOTES = "\u2018\u2019\u201c\u201d\u201e"
SLIPS = {
    r"\s*(```|~~~)": "is a Markdown fence.\nDelete it, and the one that closes it",
    r"\s*[\w-]+:(\s|$)": 'has a colon after its key, as in YAML.\nWrite key = "value", and a table as [name]',
    r"\s*(;|//)": "is not a comment in TOML.\nBegin it with #",
    r"\s*[\w.-]+\s*=\s*(#|$)": "has no value.\nGive one, or delete the line",
    r"\s*[\w.-]+\s*=\s*(True|False)\s*(#|$)": "has a capital in true or false.\nWrite it in lower case",
}
UNQUOTED = re.compile(r"""\s*[\w.-]+\s*=\s*[^\s"'\[{]""")
REPEATED = ("Cannot overwrite", "Cannot declare")  # how tomllib's messages begin


def explain(text: str, message: str) -> str:
    """Return the cause and, on a line of its own, the cure. `message` is that of tomllib's error."""
    lines = text.split("\n")
    place = PLACE.search(message)
    number = int(place[1]) if place else len(lines)
    line = lines[number - 1]
    column = int(place[2]) if place else len(line)
    # A wrong quote is noticed only at the end of its line.
    if odd := next(filter(_is_odd, line[:column]), ""):
        name = unicodedata.name(odd, "control character").lower()
        cure = 'Use straight quotes, as in "4G"' if odd in CURLY_QUOTES else "Type that line again"
        return f"line {number} has a {name} (U+{ord(odd):04X}) in column {line.index(odd) + 1}.\n{cure}."
    if message.startswith(REPEATED):
        return f"line {number} repeats a key or a table.\nKeep one of the two."
    if slip := next((slip for pattern, slip in SLIPS.items() if re.match(pattern, line)), ""):
        return f"line {number} {slip}."
    if UNQUOTED.match(line):
        return f'line {number} has a value without quotes.\nPut all but plain numbers in quotes, as in mem = "4G".'
    return f"{message}.\nFix the file, which must be TOML, or remove it."


def _is_odd(character: str) -> bool:
    """Return whether it is invisible, or looks like a quote and is none."""
    return character in CURLY_QUOTES or not (character.isprintable() or character == "\t")
