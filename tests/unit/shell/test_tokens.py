import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuqueue.shell.tokens import split_commands, split_words, unquote


def test_text_is_split_into_commands_with_their_redirections():
    first, second = split_commands("cd 'a; b' && fit $(date +%s) 2>> \"x y\" <in # not > this")
    assert first.words == ["cd", "'a; b'"]
    assert second.words == ["fit", "$(date +%s)"]
    assert second.redirections == [("2>>", '"x y"'), ("<", "in")]


def test_a_quote_that_is_never_closed_is_an_ordinary_character():
    assert [command.words for command in split_commands("say it's; done")] == [["say", "it's"], ["done"]]


@settings(derandomize=True, deadline=None)
@given(st.text(" '\"\\$()<>|&;#\na2"))
def test_each_words_span_holds_that_word(text):
    for command in split_commands(text):
        assert [text[start:end] for start, end in command.spans] == command.words


@settings(derandomize=True, deadline=None)
@given(st.lists(st.text(" '\"\\$;#\na")))
def test_quoted_words_are_read_back_as_they_were(words):
    assert split_words(shlex.join(words)) == words


@pytest.mark.parametrize(
    ("word", "value"),
    [(r'"a\"b\$c\n"', r'a"b$c\n'), (r"'a\'", "a\\"), (r"a\ b", "a b"), ("a\\\nb", "ab"), ('"a\\\nb"', "ab")],
)
def test_backslashes_are_removed_where_bash_removes_them(word, value):
    assert unquote(word) == value
