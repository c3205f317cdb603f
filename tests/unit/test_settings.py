"""Sizes, durations, ids, options and config files."""

import socket
from pathlib import Path

import pytest

from gpuqueue import InputError, config
from gpuqueue.model.environment import portable
from gpuqueue.model.options import parse_flags
from gpuqueue.model.units import format_duration, format_ids, parse_duration, parse_ranges, parse_size


@pytest.mark.parametrize("text", ["8G", "8GB", "8GiB", "8192M", "8g", " 8 gib ", "8.0G"])
def test_sizes_are_binary(text):
    assert parse_size(text) == 8192


@pytest.mark.parametrize("text", ["8", "", "0G", "-1G", "lots", "1e9G", "nanG", "8GG", "9" * 400 + "G"])
def test_a_bare_number_or_nonsense_is_no_size(text):
    with pytest.raises(InputError, match="8G"):
        parse_size(text)


def test_durations_are_read_and_written():
    assert [parse_duration(text) for text in ("90", "1.5m", "1h30m", "01:30:00", "2d")] == [90, 90, 5400, 5400, 172800]
    assert [format_duration(seconds) for seconds in (9, 840, 7500, 273600)] == ["9s", "14m", "2h05m", "3d04h"]


def test_ranges_merge_without_being_spelled_out():
    assert parse_ranges(["3,1", "2-900000000000"]) == [range(1, 900000000001)]
    assert format_ids([7, 1, 2, 3, 9], most=2) == "1-3,7,…"
    with pytest.raises(InputError):
        parse_ranges(["5-2"])


def test_flags_are_read_in_every_spelling_and_typos_get_a_hint():
    assert parse_flags(["--mem=2G", "-d", "0,2-3", "--exclusive"]) == {
        "mem": 2048,
        "devices": (0, 2, 3),
        "exclusive": True,
    }
    with pytest.raises(InputError, match="Did you mean --retries"):
        parse_flags(["--retrys", "1"])
    with pytest.raises(InputError, match="no value"):
        parse_flags(["--mem"])


def test_the_url_comes_from_the_flag_the_variable_my_file_then_the_labs(tmp_path, monkeypatch):
    assert config.redis_url() is None
    monkeypatch.setattr(config, "SYSTEM_CONFIG", tmp_path / "lab.toml")
    config.SYSTEM_CONFIG.write_text('url = "redis://lab"')
    assert config.redis_url() == "redis://lab"
    assert config.save({"url": "redis://mine"}).stat().st_mode & 0o077 == 0 and config.redis_url() == "redis://mine"
    monkeypatch.setenv("GPUQUEUE_URL", "redis://variable")
    assert [config.redis_url(given) for given in (None, "redis://flag", "private")] == [
        "redis://variable",
        "redis://flag",
        None,
    ]


@pytest.mark.parametrize(
    "text", ["[worker", "worker = 3", "[worker]\nkeeep = 1", "[worker]\nkeep = 'long'", "[worker]\noffline_after = 0"]
)
def test_a_bad_config_file_is_named(text):
    config.write_private(config.config_file(), text.encode())
    with pytest.raises(InputError, match="config"):
        config.timings()


def test_a_home_in_an_output_pattern_is_expanded():
    assert parse_flags(["--output=~/logs/{id}"]) == {"output": str(Path.home() / "logs/{id}")}


def test_only_what_belongs_to_the_host_or_terminal_is_left_behind():
    mine = {"HOST": "db", "WINDOW": "512", "PATH": "/bin"}
    assert portable(mine | {"SSH_TTY": "x"}) == mine
    assert portable({"HOST": socket.gethostname(), "WINDOW": "0", "STY": "1.pts"}) == {}
