"""The times that `--begin` and Slurm's commands take."""

import time
from datetime import datetime, timedelta

import pytest

from gpuqueue.errors import InputError
from gpuqueue.model.begin import AT_ONCE, Begin
from gpuqueue.model.options import parse_settings
from gpuqueue.shell import slurm_times

NOW = datetime(2031, 5, 17, 14, 30).timestamp()


@pytest.fixture(autouse=True)
def fixed_clock(monkeypatch):
    monkeypatch.setattr(time, "time", lambda: NOW)


def at(text):
    return Begin(datetime.fromisoformat(text).timestamp())


@pytest.mark.parametrize(
    "given, begin",
    [
        ("2h", Begin(delay_s=7200)),
        (timedelta(hours=2), Begin(delay_s=7200)),
        ("18:00", at("2031-05-17 18:00")),
        ("9:00", at("2031-05-18 09:00")),
        (datetime(2031, 6, 1, 8), at("2031-06-01 08:00")),
        ("2031-06-01T08:00+02:00", at("2031-06-01T06:00Z")),
        ("now", AT_ONCE),
    ],
)
def test_begin_is_a_delay_a_time_of_day_or_a_date(given, begin):
    assert parse_settings({"begin": given}) == {"begin": begin}


@pytest.mark.parametrize("text", ["2031-05-17", "2020-01-01 10:00", "25:00", "-2h", "soon", "", "22", "18.00", 1080])
def test_a_time_that_has_passed_or_is_none_is_refused(text):
    with pytest.raises(InputError, match=r"--begin: .* is (not|in the past)"):
        parse_settings({"begin": text})


@pytest.mark.parametrize(
    "text, begin",
    [
        ("now", AT_ONCE),
        ("2031-05-17T14:29:30", AT_ONCE),
        ("now+60", Begin(delay_s=60)),
        ("NOW + 2 Hours", Begin(delay_s=7200)),
        ("now+1week", Begin(delay_s=604800)),
        ("16:00", at("2031-05-17 16:00")),
        ("14:00:30", at("2031-05-18 14:00:30")),
        ("4:30PM", at("2031-05-17 16:30")),
        ("12:15 am", at("2031-05-18 00:15")),
        ("midnight", at("2031-05-18")),
        ("noon", at("2031-05-18 12:00")),
        ("teatime", at("2031-05-17 16:00")),
        ("tomorrow", at("2031-05-18")),
        ("tomorrowT18:00", at("2031-05-18 18:00")),
        ("noon tomorrow", at("2031-05-18 12:00")),
        ("2031-06-01", at("2031-06-01")),
        ("2031-06-01T08:05:09", at("2031-06-01 08:05:09")),
        ("2031-06-01 08:05", at("2031-06-01 08:05")),
        ("060132", at("2032-06-01")),
        ("06/01/32-08:00", at("2032-06-01 08:00")),
        ("05/17-15:00", at("2031-05-17 15:00")),
        ("05.01", at("2032-05-01")),
    ],
)
def test_slurms_forms_mean_the_next_such_time(text, begin):
    assert slurm_times.parse_begin(text) == begin


@pytest.mark.parametrize("text", ["2020-01-01", "now-1hour", "today", "now+1month", "2h", "24:00", "13:00pm", "02/30"])
def test_slurms_begin_refuses_the_past_and_what_is_no_time(text):
    with pytest.raises(InputError, match=r"is (not|in the past)"):
        slurm_times.parse_begin(text)


def test_for_sacct_a_time_of_day_is_todays():
    found = [slurm_times.parse_moment(text, NOW) for text in ("midnight", "9:00", "yesterday", "now-2days")]
    assert found == [at("2031-05-17").at, at("2031-05-17 09:00").at, at("2031-05-16").at, NOW - 2 * 86400]
