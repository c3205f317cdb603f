"""Tables in the style that `gpus --style` describes, where any one column may have a rule, which rich cannot draw."""

import re
import shutil
from collections.abc import Sequence
from typing import NamedTuple

from rich.cells import cell_len, chop_cells

from gpuqueue.errors import InputError
from gpuqueue.text import printable

MOST_WIDTH = 1000
LEAST_SQUEEZED_WIDTH = 10
COLUMN = re.compile(r"(\|?)([lcr])(?::([0-9]{1,9}))?")


class Slot(NamedTuple):
    align: str
    width: int | None = None  # text wraps at this; None takes what the text needs and the terminal has
    rule_before: bool = False


class Style(NamedTuple):
    slots: tuple[Slot, ...]
    rule_after: bool = False


def parse_style(text: str) -> Style:
    plain = text.replace(" ", "").lower()
    slots = tuple(
        Slot(align, int(width) if width else None, bool(rule)) for rule, align, width in COLUMN.findall(plain)
    )
    if not re.fullmatch(rf"(?:{COLUMN.pattern})+\|?", plain):
        raise InputError(
            f"the style {text!r} is not understood.\n"
            "Give each column l, c or r, with :WIDTH if it should wrap, and | for a rule: '|c|l:15|r|'."
        )
    if not all(slot.width is None or 0 < slot.width <= MOST_WIDTH for slot in slots):
        raise InputError(f"a width in the style {text!r} is out of range. Give 1 to {MOST_WIDTH}.")
    return Style(slots, plain.endswith("|"))


def grid(rows: Sequence[Sequence[str]], style: Style, header: bool = True) -> str:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [slot.width or max(1, *(cell_len(row[n]) for row in cells)) for n, slot in enumerate(style.slots)]
    # Only text is squeezed: a figure that wraps is misread.
    loose = [n for n, slot in enumerate(style.slots) if slot.width is None and slot.align == "l"]
    for _ in range(len(_line([" " * width for width in widths], style)) - shutil.get_terminal_size().columns):
        widest = max(loose, key=widths.__getitem__, default=None)
        if widest is None or widths[widest] <= LEAST_SQUEEZED_WIDTH:
            break
        widths[widest] -= 1
    blocks = [_row(row, widths, style) for row in cells]
    if style.rule_after or any(slot.rule_before for slot in style.slots):
        rule = _line(["-" * width for width in widths], style).replace(" ", "-").replace("|", "+")
        blocks = [rule, *blocks[:header], *[rule] * header, *blocks[header:], rule]
    return "\n".join(blocks)


def _row(cells: Sequence[str], widths: Sequence[int], style: Style) -> str:
    wrapped = [_wrap(cell, width) for cell, width in zip(cells, widths, strict=True)]
    lines = []
    for depth in range(max(map(len, wrapped))):
        parts = [
            _pad(pieces[depth] if depth < len(pieces) else "", width, slot.align)
            for pieces, width, slot in zip(wrapped, widths, style.slots, strict=True)
        ]
        lines.append(_line(parts, style).rstrip())
    return "\n".join(lines)


def _line(parts: Sequence[str], style: Style) -> str:
    gaps = [" | " if slot.rule_before else "  " for slot in style.slots]
    gaps[0] = gaps[0].lstrip()
    return "".join(gap + part for gap, part in zip(gaps, parts, strict=True)) + " |" * style.rule_after


def _pad(text: str, width: int, align: str) -> str:
    spare = max(0, width - cell_len(text))
    left = {"l": 0, "c": spare // 2, "r": spare}[align]
    return " " * left + text + " " * (spare - left)


def _wrap(text: str, width: int) -> list[str]:
    """textwrap counts characters, and some take two cells."""
    lines: list[str] = []
    for word in text.split():
        if lines and cell_len(f"{lines[-1]} {word}") <= width:
            lines[-1] += f" {word}"
        else:
            lines += chop_cells(word, width)
    return lines or [""]
