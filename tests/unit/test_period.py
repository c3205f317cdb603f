"""The period of the usage report, as people type it."""

from datetime import date

import pytest

from gpuqueue.errors import InputError
from gpuqueue.model.period import parse_period
from gpuqueue.model.usage import EPOCH, date_of

TODAY = (date(2028, 3, 10) - EPOCH).days


def period(month=None, since=None, until=None):
    days = parse_period(month, since, until, TODAY)
    return f"{date_of(days[0])} {date_of(days[-1])}"


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, "2028-02-10 2028-03-10"),
        ({"month": "2027-12"}, "2027-12-01 2027-12-31"),
        ({"month": " 2028-2 "}, "2028-02-01 2028-02-29"),
        ({"month": "Last"}, "2028-02-01 2028-02-29"),
        ({"month": "this"}, "2028-03-01 2028-03-10"),
        ({"since": "7d"}, "2028-03-04 2028-03-10"),
        ({"since": "14d", "until": "7d"}, "2028-02-26 2028-03-03"),
        ({"since": "1h"}, "2028-03-10 2028-03-10"),
        ({"since": "400d"}, "2027-02-05 2028-03-10"),
        ({"since": "yesterday", "until": "yesterday"}, "2028-03-09 2028-03-09"),
        ({"since": "2027-10", "until": "2027-12"}, "2027-10-01 2027-12-31"),
        ({"since": "2028-03-01", "until": "2028-12-31"}, "2028-03-01 2028-03-10"),
        ({"until": "2028-01-30"}, "2028-01-01 2028-01-30"),
        ({"until": "2027-02-06"}, "2027-02-05 2027-02-06"),
    ],
)
def test_a_period_is_whole_days_with_both_ends(given, expected):
    assert period(**given) == expected


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"month": "2027-13"}, "is not a month"),
        ({"month": ""}, "is not a month"),
        ({"month": "2028-04"}, "in the future"),
        ({"month": "2027-02"}, "--since 2027-02-05"),
        ({"month": "last", "since": "3d"}, "either --month"),
        ({"month": "last", "until": "3d"}, "either --month"),
        ({"since": "401d"}, "kept for 400 days"),
        ({"until": "2020-01-01"}, "kept for 400 days"),
        ({"since": "2028-03-11"}, "in the future"),
        ({"since": "2028-03-02", "until": "2028-03-01"}, "is before --since"),
        ({"since": "2028-02-30"}, "is not a day"),
        ({"since": "2028"}, "is not a day"),
        ({"until": "7"}, "is not a day"),
        ({"until": "2028-03-01 18:00"}, "whole days"),
    ],
)
def test_a_bad_period_is_refused_with_its_cause(given, words):
    with pytest.raises(InputError, match=words):
        period(**given)
