import pytest

from gpuqueue.errors import InputError
from gpuqueue.security.lab_url import LabUrl

URL = LabUrl(f"rediss://gq-lab:{'5e' * 24}@head:6379/0", "ab" * 32, ("10.0.0.1", "10.0.1.1"), "cd" * 32)
LINE = str(URL)


def test_a_line_is_read_as_it_was_written():
    assert LabUrl.parse(LINE) == URL and "cd" * 32 not in str(URL.without_key())


@pytest.mark.parametrize("text", ["redis://:a%23b@host:7000/2", "rediss://u:p@h?ssl_ca_certs=/x", "unix:///run/r"])
def test_someone_elses_url_is_left_as_it_is(text):
    assert str(LabUrl.parse(text)) == text


def test_a_line_that_is_cut_anywhere_after_its_redis_url_is_refused():
    for end in range(LINE.index("#") + 1, len(LINE)):
        with pytest.raises(InputError, match="cut off or mistyped"):
            LabUrl.parse(LINE[:end])


def test_a_wrong_or_missing_character_is_refused_without_being_quoted():
    host_and_port = range(LINE.index("@") + 1, LINE.index("/0#"))
    for at in {*range(len(LINE))} - {*host_and_port, LINE.index("#")}:
        for typo in ("", "x", " " + LINE[at]):
            if at or typo != " r":
                with pytest.raises(InputError, match="cut off or mistyped") as refusal:
                    LabUrl.parse(LINE[:at] + typo + LINE[at + 1 :])
                assert "5e5e" not in str(refusal.value)


def test_the_host_and_port_may_be_changed():
    assert LabUrl.parse(LINE.replace("head:6379", "localhost:7000")).address == "localhost:7000"
    assert LabUrl.parse(str(URL.at("fd00::1"))).host == "fd00::1"
