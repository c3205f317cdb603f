import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuqueue.local.last_lines import LastLines


def last(count, *pieces):
    screen = LastLines()
    for piece in pieces:
        screen.feed(piece)
    return screen.last(count)


@pytest.mark.parametrize(
    "written, count, shown",
    [
        (b"a\nb\nc\n", 2, b"b\nc\n"),
        (b"a\r\nb\r\nc", 2, b"b\r\nc"),
        (b"a\n\r 1%\r 2%\r 3%", 1, b" 3%"),
        (b"a\n 1%\r 2%\r", 2, b"a\n 2%\r"),
        (b"a\n\r 1%\r100%\nend\n", 2, b"100%\nend\n"),
        (b"a\n\router 1\n\rinner 1\x1b[A\n\rinner 2\x1b[A\router 2", 3, b"a\nouter 2\ninner 2\x1b[1A"),
        (b"", 1, b""),
    ],
)
def test_a_bar_is_one_line_wherever_the_output_is_split(written, count, shown):
    for at in range(len(written) + 1):
        assert last(count, written[:at], written[at:]) == shown


@settings(derandomize=True, max_examples=100)
@given(st.lists(st.sampled_from([b"x", b"\xff", b"\n", b"\r\n", b"\x1b[31m"])), st.integers(1, 5))
def test_lines_that_were_never_drawn_over_are_those_that_tail_gives(parts, count):
    assert last(count, *parts) == b"".join(b"".join(parts).splitlines(keepends=True)[-count:])
