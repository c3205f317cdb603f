"""Which version of a file was there before several jobs changed it at the same moment."""

from itertools import permutations

from gpuqueue.files.records import Stamp
from gpuqueue.files.traces import FileUse, Span, first_change

OLD_NS, NEW_NS = 100, 200
LARGE = Stamp(1024**2, OLD_NS)
EMPTY = Stamp(0, OLD_NS)  # Linux shows a file like this while another process truncates it


def rewrite(at, old, old_bytes=None):
    return FileUse(rewrote=Span(at, at), old=old, old_bytes=old_bytes)


def append(at, old, old_bytes=None):
    return FileUse(added=Span(at, at), old=old, old_bytes=old_bytes)


def old_version(*uses):
    (version,) = {(first.old, first.old_bytes) for first in map(first_change, permutations(uses))}
    return version


def test_the_older_version_counts_even_if_its_jobs_clock_is_later():
    uses = rewrite(1, Stamp(1, NEW_NS), b"8"), rewrite(1.1, Stamp(1, OLD_NS), b"7")
    assert old_version(*uses) == (Stamp(1, OLD_NS), b"7")


def test_the_bytes_come_from_whichever_job_could_keep_them():
    assert old_version(rewrite(1, Stamp(1, OLD_NS)), rewrite(1.1, Stamp(1, OLD_NS), b"7")) == (Stamp(1, OLD_NS), b"7")


def test_a_large_file_that_is_being_truncated_does_not_pass_for_an_empty_one():
    assert old_version(rewrite(1, LARGE), rewrite(1.1, EMPTY, b"")) == (LARGE, None)


def test_a_small_file_that_is_being_truncated_keeps_its_bytes():
    assert old_version(rewrite(1, Stamp(1, OLD_NS), b"7"), rewrite(1.1, EMPTY, b"")) == (Stamp(1, OLD_NS), b"7")


def test_nothing_is_put_back_if_the_file_may_have_been_empty_or_not():
    assert old_version(rewrite(1, EMPTY, b""), rewrite(1.1, Stamp(1, OLD_NS), b"7")) == (Stamp(1, OLD_NS), None)


def test_an_empty_table_that_gets_rows_within_one_tick_of_the_clock_was_empty():
    assert old_version(append(1, EMPTY, b""), append(1.1, Stamp(9, OLD_NS))) == (EMPTY, b"")
