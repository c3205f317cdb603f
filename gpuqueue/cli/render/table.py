"""Plain tables that fit a terminal. `ls` is run all day, and importing rich would add a third to its time."""

import os
import shutil
import sys
import textwrap
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import click

from gpuqueue.text import printable

GAP = "  "
LEAST_FLEXIBLE = 8
MOST_NOTE_LINES = 3
STATE_COLOURS = {"running": "cyan", "succeeded": "green", "failed": "red", "unknown": "magenta", "held": "yellow"}
ASCII = str.maketrans({"█": "#", "▒": "+", "░": ".", "…": "~"})

# Text, or pieces of text with their colours. "dim" counts as a colour.
Cell = str | Sequence[tuple[str, str | None]]


class Column(NamedTuple):
    title: str
    right: bool = False
    most: int | None = None  # width
    flexible: bool = False  # gives way when the terminal is narrow


def terminal_width() -> int:
    return shutil.get_terminal_size().columns


def width_of(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(0 if unicodedata.combining(c) else 2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text)


def cut(text: str, width: int) -> str:
    if width_of(text) <= width:
        return text
    text = text[: max(0, width)]
    while text and width_of(text) > width - 1:
        text = text[:-1]
    return text + "…" * (width > 0)


def cut_middle(text: str, width: int) -> str:
    """Like names often differ only at their ends."""
    if width_of(text) <= width or width < 2 * LEAST_FLEXIBLE:
        return cut(text, width)
    return cut(text, width - width // 2) + cut(text[::-1], width // 2 + 1)[-2::-1]


def paint(text: str, colour: str | None) -> str:
    """click.echo takes the colour out again where there is no terminal."""
    if "utf" not in (sys.stdout.encoding or "").lower():
        text = text.translate(ASCII).encode("ascii", "replace").decode()
    if not colour or not text or "NO_COLOR" in os.environ:
        return text
    return click.style(text, dim=True) if colour == "dim" else click.style(text, fg=colour)


def _pieces(cell: Cell) -> list[tuple[str, str | None]]:
    return [(printable(text), colour) for text, colour in ([(cell, None)] if isinstance(cell, str) else cell)]


def _fill(pieces: Sequence[tuple[str, str | None]], width: int, column: Column) -> str:
    painted = ""
    for text, colour in pieces:
        text = cut_middle(text, width) if column.flexible and not painted else cut(text, width)
        painted += paint(text, colour)
        width -= width_of(text)
    return " " * width + painted if column.right else painted + " " * width


def line(cell: Cell, width: int) -> str:
    return _fill(_pieces(cell), width, Column("")).rstrip()


def table_lines(columns: Sequence[Column], rows: Sequence[Sequence[Cell]], width: int) -> list[str]:
    """A heading and the rows. A row with one cell too many has a note, which gets a line of its own."""
    heading: list[Cell] = [[(column.title, "dim")] for column in columns]
    cells = [[_pieces(cell) for cell in row] for row in (heading, *rows)]
    widths = [
        min(column.most or width, max(sum(width_of(text) for text, _ in row[index]) for row in cells))
        for index, column in enumerate(columns)
    ]
    while sum(widths) + len(GAP) * (len(columns) - 1) > width and max(widths) > 1:
        flexible = [i for i, column in enumerate(columns) if column.flexible and widths[i] > LEAST_FLEXIBLE]
        widths[max(flexible or range(len(columns)), key=widths.__getitem__)] -= 1
    lines, indent = [], " " * (widths[0] + len(GAP))
    for row in cells:
        lines.append(GAP.join(_fill(*parts) for parts in zip(row, widths, columns, strict=False)).rstrip())
        room = max(LEAST_FLEXIBLE, width - len(indent))
        for text, colour in (piece for note in row[len(columns) :] for piece in note):
            parts = textwrap.wrap(text, room, break_on_hyphens=False)
            if len(parts) > MOST_NOTE_LINES:  # the next step stands last
                parts = [*parts[: MOST_NOTE_LINES - 2], cut(" ".join(parts[MOST_NOTE_LINES - 2 :]), room), parts[-1]]
            lines += [indent + line([(part, colour)], room) for part in parts]
    return lines
