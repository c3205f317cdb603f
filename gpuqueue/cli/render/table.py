"""Lays out every table that gpuqueue prints, and colours text for the terminal.

rich measures, cuts and folds the text. Its `Table` is not used: that takes seconds for 10,000 rows, and can draw
neither a note across the columns nor a rule beside one column alone. rich is imported only where a text needs it.
"""

import os
import shutil
import sys
from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

import click

from gpuqueue.cli.render.cutting import MIN_CUT_WIDTH, cut, cut_names, width_of
from gpuqueue.model.states import STATE_INFO, JobState
from gpuqueue.model.text import printable

MAX_NOTE_LINES = 3
ASCII = str.maketrans({"█": "#", "▒": "+", "░": ".", "…": "~"})

Pieces = Sequence[tuple[str, str | None]]  # texts with their colours; "dim" counts as a colour
Cell = str | Pieces


class Column(NamedTuple):
    """How one column is laid out. Widths count terminal cells, of which a wide character takes two."""

    title: str
    align: str = "l"  # l, c or r
    width: int = 0  # by default, that of the widest text
    max_width: int = 0  # the width beyond which text is cut
    shrinks_to: int = 0  # if the terminal is too narrow, such columns give way first
    has_names: bool = False  # long texts lose the part that they share, so that they can still be told apart
    wraps: bool = False  # text that is too wide goes on in the next line, and is never cut
    rule_before: bool = False
    rule_after: bool = False  # only for the last column


def terminal_width() -> int:
    return shutil.get_terminal_size().columns


def state_colour(state: str) -> str | None:
    return STATE_INFO[JobState(state)].colour


def paint(text: str, colour: str | None) -> str:
    """Return the text in this colour. click.echo takes the colour out again where there is no terminal."""
    text = _encodable(text)
    if not colour or not text or "NO_COLOR" in os.environ:
        return text
    return click.style(text, dim=True) if colour == "dim" else click.style(text, fg=colour)


def line(cell: Cell, width: int) -> str:
    """Return a cell as one line of its own, cut to the width."""
    return _fill(_pieces(cell), width, Column("")).rstrip()


def table_lines(
    columns: Sequence[Column], rows: Sequence[Sequence[Cell]], width: int, heading: bool = True
) -> list[str]:
    """Return the lines of a table for a terminal of this width.

    A row's cells beyond the last column are notes, which stand on lines of their own below it.
    """
    titles: list[Cell] = [[(column.title, "dim")] for column in columns]
    cells = [[_pieces(cell) for cell in row] for row in (*[titles] * heading, *rows)]
    gaps = [" | " if column.rule_before else "  " for column in columns]
    template = "{}".join([*gaps, " |" * columns[-1].rule_after]).lstrip()
    widths = _widths(columns, cells, width - len(template.replace("{}", "")))
    for index in (index for index, column in enumerate(columns) if column.has_names):
        short = cut_names((row[index][0][0] for row in cells[heading:] if row[index]), widths[index])
        for row in cells[heading:]:
            row[index] = [(short.get(text, text), colour) for text, colour in row[index][:1]] + [*row[index][1:]]
    blocks, indent = [], widths[0] + len(gaps[0])
    for row in cells:
        stacks = [_cell_lines(*parts) for parts in zip(row, widths, columns, strict=False)]
        block = [template.format(*map(_fill, parts, widths, columns)) for parts in zip_longest(*stacks, fillvalue=())]
        for note in row[len(columns) :]:
            block += [" " * indent + text for text in _note_lines(note, max(MIN_CUT_WIDTH, width - indent))]
        blocks.append(block)
    if "|" in template:
        rule = [template.format(*("-" * n for n in widths)).replace(" ", "-").replace("|", "+")]
        blocks = [rule, *blocks[:heading], *[rule] * heading, *blocks[heading:], rule]
    return [text.rstrip() for block in blocks for text in block]


def _encodable(text: str) -> str:
    if text.isascii() or "utf" in (sys.stdout.encoding or "").lower():
        return text
    return text.translate(ASCII).encode("ascii", "replace").decode()


def _pieces(cell: Cell) -> Pieces:
    """Return a cell as printable pieces. Every text passes through here, so that none can steer the terminal."""
    pieces = [(cell, None)] if isinstance(cell, str) else cell
    return [(_encodable(printable(text)), colour) for text, colour in pieces]


def _widths(columns: Sequence[Column], cells: Sequence[Sequence[Pieces]], room: int) -> list[int]:
    """Narrow the widest column that may give way until the table fits, or until none may."""
    widths = []
    for index, column in enumerate(columns):
        widest = max(sum(width_of(text) for text, _ in row[index]) for row in cells)
        max_width = column.max_width or (widest if column.wraps else room)
        widths.append(column.width or max(1, min(widest, max_width)))
    for _ in range(sum(widths) - room):
        shrinkable = [i for i, column in enumerate(columns) if column.shrinks_to and widths[i] > column.shrinks_to]
        forced = [i for i, column in enumerate(columns) if not column.wraps and widths[i] > 1]
        if shrinkable or forced:
            widths[max(shrinkable or forced, key=widths.__getitem__)] -= 1
    return widths


def _cell_lines(pieces: Pieces, width: int, column: Column) -> list[Pieces]:
    return [[(part, colour)] for text, colour in pieces for part in _wrap(text, width)] if column.wraps else [pieces]


def _note_lines(note: Pieces, width: int) -> list[str]:
    lines = []
    for text, colour in note:
        parts = _wrap(text, width)
        if len(parts) > MAX_NOTE_LINES:  # the last line stays, because a note ends with what to do
            parts = [*parts[: MAX_NOTE_LINES - 2], " ".join(parts[MAX_NOTE_LINES - 2 :]), parts[-1]]
        lines += [paint(cut(part, width), colour) for part in parts]
    return lines


def _fill(pieces: Pieces, width: int, column: Column) -> str:
    """Return the pieces in colour, cut or padded to exactly the width."""
    painted = ""
    for text, colour in pieces:
        # A column that gives way holds names, and like names often differ only at their ends.
        keeps_end = column.shrinks_to and not painted and width >= 2 * MIN_CUT_WIDTH
        text = cut(text, width, width // 2 if keeps_end else 0)
        painted += paint(text, colour)
        width -= width_of(text)
    left = {"l": 0, "c": width // 2, "r": width}[column.align]
    return " " * left + painted + " " * (width - left)


def _wrap(text: str, width: int) -> list[str]:
    """Break a text between words. textwrap would count characters, and some take two cells."""
    from rich.cells import chop_cells

    lines: list[str] = []
    for word in text.split():
        if lines and width_of(f"{lines[-1]} {word}") <= width:
            lines[-1] += f" {word}"
        else:
            lines += chop_cells(word, width)
    return lines or [""]
