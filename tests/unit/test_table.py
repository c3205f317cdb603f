import io
import re

import pytest
from click import unstyle
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.cells import cell_len

from gpuqueue.cli.render.table import Column, table_lines

JOBS = [Column("ID", align="r"), Column("NAME", shrinks_to=8), Column("STATE")]
COLOUR = re.compile(r"\x1b\[\d+m")


def plain(rows, width, columns=JOBS):
    return [unstyle(text) for text in table_lines(columns, rows, width)]


def test_wide_and_combining_characters_keep_the_columns_aligned():
    assert plain([["1", "学习", "held"], ["20", "cafe\u0301", "held"], ["3", "🚀", "held"]], 80) == [
        "ID  NAME  STATE",
        " 1  学习  held",
        "20  cafe\u0301  held",
        " 3  🚀    held",
    ]


@pytest.mark.parametrize("name", ["[bold red]x[/]", "[/]", ":rocket:", "{0} {}", "[link=file:///]x[/link]"])
def test_markup_in_a_name_is_printed_as_typed(name):
    assert table_lines(JOBS, [["1", name, "held"]], 80)[1] == f" 1  {name:4}  held"


def test_an_escape_sequence_is_spelled_out_in_cells_and_notes():
    assert table_lines(JOBS, [["1", "\x1b[31m\n", "held", "\x1b]0;x\a"]], 80)[1:] == [
        r" 1  \x1b[31m\n  held",
        r"    \x1b]0;x\x07",
    ]


def test_a_long_name_loses_its_middle_before_any_other_column_is_cut():
    assert plain([["1", "train model=resnet50 lr=0.1 seed=7", "succeeded"]], 31)[1] == " 1  train m…1 seed=7  succeeded"


def test_a_note_in_wide_characters_wraps_and_loses_nothing():
    assert plain([["1", "a", "held", "学" * 12]], 20)[2:] == ["    " + "学" * 8, "    " + "学" * 4]


def test_a_long_note_keeps_its_first_and_last_lines():
    lines = plain([["1", "a", "held", "cause " + "detail " * 30 + "then-do-this"]], 20)
    assert lines[2:] == ["    cause detail", "    detail detail d…", "    then-do-this"]


def test_a_terminal_without_unicode_gets_aligned_ascii(monkeypatch):
    monkeypatch.setattr("sys.stdout", io.TextIOWrapper(io.BytesIO(), "latin-1"))
    assert plain([["1", "学█░", "held"], ["2", "x" * 9, "held"]], 19)[1:] == [
        " 1  ?#.       held",
        " 2  xxxxxxx~  held",
    ]


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    st.lists(st.lists(st.text("ab 学🚀\u0301\x1b\n[]{}", max_size=40), min_size=3, max_size=4), max_size=4),
    st.integers(16, 90),
)
def test_no_line_is_wider_than_the_terminal_or_holds_a_control_character(rows, width):
    rows = [["1", *row[1:]] for row in rows]
    for text in table_lines(JOBS, rows, width):
        shown = COLOUR.sub("", text)
        assert cell_len(shown) <= width and shown.isprintable()
