"""Addresses are checked when they are given."""

import logging
import subprocess
import sys

import pytest

from gpuqueue.errors import InputError
from gpuqueue.messages import check_address


@pytest.mark.parametrize(
    "address",
    ["https://hooks.example/a/b?c=d", "HTTP://me:p@ss@[::1]:8080/", " https://hooks.example/x\n", "ntfy://topic"],
)
def test_a_good_address_is_taken(address):
    assert check_address(address) is None


@pytest.mark.parametrize(
    "address, cause",
    [
        ("s3cr3t@lab.example", "mailtos://"),
        ("hooks.example/s3cr3t", "starts with https://"),
        ("https:///s3cr3t", "host or port"),
        ("https://me:s3cr3t/x@hooks.example/", "%2F"),
        ("https://hooks..example/s3cr3t", "host or port"),
        ("https://hooks.example/s3cr3t\nx", "line break"),
        ("ntfy://s3cr3t, ntfy://other", "one address"),
        ("s3cr3t://x", "knows no service"),
        ("discord://s3cr3t", "for Discord is missing or wrong"),
        ("windows://s3cr3t", "lacks something on this machine"),
    ],
)
def test_a_bad_address_is_refused_with_the_cause_and_is_not_quoted(address, cause, caplog, capfd):
    caplog.set_level(logging.DEBUG)
    with pytest.raises(InputError, match=cause) as raised:
        check_address(address)
    assert len(str(raised.value).splitlines()) == 2
    assert "s3cr3t" not in f"{raised.value} {caplog.text} {capfd.readouterr()}"


def test_checking_an_address_loads_neither_apprise_nor_http():
    code = "import sys; from gpuqueue.messages import *; check_address('https://a.example'); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "gpuqueue.messages" in loaded and not {"apprise", "requests", "http.client"} & set(loaded)
