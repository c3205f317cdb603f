"""Shortens texts to a number of terminal cells, so that those that differ still look different."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable

MIN_CUT_WIDTH = 8  # fewer cells of a name or a note say nothing


def width_of(text: str) -> int:
    """Return the number of terminal cells that a text takes."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def cut(text: str, width: int, end_width: int = 0) -> str:
    """Shorten a text to the width with an ellipsis. Its last `end_width` cells are kept, after the ellipsis."""
    if width_of(text) <= width:
        return text
    from rich.cells import set_cell_size

    end = text[len(set_cell_size(text, width_of(text) - end_width)) :]
    return set_cell_size(text, width - end_width - 1) + "…" + end if width > 0 else ""


def cut_names(names: Iterable[str], width: int) -> dict[str, str]:
    """Return a short form of each name that is too wide. It keeps both ends, unless it would then equal another's."""
    return _cut_distinctly({name: name for name in names if width_of(name) > width}, width)


def _cut_distinctly(rests: dict[str, str], width: int) -> dict[str, str]:
    """Return a short form of each name, given what is left of it. Names that look alike lose their common start."""
    short = {name: cut(rest, width, width // 2 if width >= MIN_CUT_WIDTH else 0) for name, rest in rests.items()}
    alike = defaultdict(list)
    for name, form in short.items():
        alike[form].append(name)
    for names in (names for names in alike.values() if len(names) > 1):
        shared = os.path.commonprefix([rests[name] for name in names])  # noqa: RUF071  # these are no paths
        word = re.search(r"[^\s/]*\Z", shared[-width:])  # the word in which they differ stays whole, if it is short
        dropped = len(shared) - (len(word[0]) if word and len(word[0]) < width // 2 - 2 else 0)
        if dropped > 1:
            short |= _cut_distinctly({name: "…" + rests[name][dropped:] for name in names}, width)
    return short
