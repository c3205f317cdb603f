from datetime import datetime

import pytest

from gpuqueue import InputError
from gpuqueue.model.since import parse_since

NOW = datetime(2026, 6, 10, 9, 0)


@pytest.mark.parametrize(
    "text, meant",
    [
        ("12h", "2026-06-09 21:00"),
        (" 8:30 ", "2026-06-10 08:30"),
        ("18:00", "2026-06-09 18:00"),
        ("18:00:30", "2026-06-09 18:00:30"),
        ("Yesterday", "2026-06-09"),
        ("2026-06-01", "2026-06-01"),
        ("2026-06-01t07:15", "2026-06-01 07:15"),
        ("2026-06-01 07:15Z", "2026-06-01 07:15+00:00"),
    ],
)
def test_a_time_of_day_is_the_last_time_that_it_was(text, meant):
    assert parse_since(text, NOW.timestamp()) == datetime.fromisoformat(meant).timestamp()


@pytest.mark.parametrize("text", ["", "soon", "25:00", "2026-13-01", "06/01/2026", "2027-01-01", "-1h"])
def test_what_is_no_time_in_the_past_is_refused(text):
    with pytest.raises(InputError, match="--since"):
        parse_since(text, NOW.timestamp())
