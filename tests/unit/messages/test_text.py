"""Users' text stays text."""

import re
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from gpuqueue.messages.text import SLACK_ESCAPES, inert

PIECES = [*"*_`~[]()<>#@&;:!|\\-+=/. \n\r\ta1", "http://", "x[1]", "&#64;", "**", "](", "\x85"]


@pytest.mark.parametrize(
    "line",
    [
        "gpuqueue: al's batch 3 (sweep.sh) has ended: 1 succeeded, 2 failed.",
        "Job 7 (train_big_model.py --lr=1e-3 --data /data/v1.2/a+b): exit code 1",
        'Job 8 (sweep[12]): KeyError: "loss" in f(x), at 50%; why?',
        "Job 9 (größe_实验): out of memory",
    ],
)
def test_ordinary_names_are_unchanged(line):
    assert inert(line) == line


@pytest.mark.parametrize(
    "name, live",
    [
        ("@everyone", "@everyone"),
        ("\N{FULLWIDTH COMMERCIAL AT}room", "@room"),
        ("@**all**", "@**"),
        ("#**general**", "**"),
        ("<!channel>", "<!"),
        ("<@123>", "<@"),
        ("<at>Al</at>", "<at>"),
    ],
)
def test_a_mention_stays_broken_when_a_service_normalises_the_text(name, live):
    assert live not in unicodedata.normalize("NFKC", inert(f"Job 1 ({name})"))


def test_a_mention_in_round_brackets_is_broken():
    assert "(met)all" not in inert("Job 1 ((met)all(met))")


@pytest.mark.parametrize("link", ["https://a.example", "www.a.example", "a.example/login", "al@a.example"])
def test_an_address_does_not_become_a_link(link):
    assert link not in inert(f"Job 1 ({link})")


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join), st.sampled_from([None, SLACK_ESCAPES]))
def test_a_markdown_parser_finds_nothing_but_text(name, escapes):
    line = inert(f"Job {name}", escapes)
    _, paragraph, _ = MarkdownIt("commonmark").enable(["strikethrough", "table"]).parse(line)
    assert [token.type for token in paragraph.children] == ["text"]
    assert not re.search(r"[@<>\n\r]|://", line + paragraph.children[0].content * (not escapes))


@pytest.mark.parametrize("line", ["/leave", "- item", "# heading", "> quote", "  !command", "---", "==="])
def test_a_line_cannot_start_with_markup_or_a_command(line):
    assert not inert(line)[0].isascii()
