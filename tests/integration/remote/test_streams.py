"""The pipes of tasks."""

import os
import threading

from gpuqueue.remote.streams import line_buffered, read_chunks


def test_lines_of_two_writers_do_not_run_into_each_other(tmp_path):
    lock = threading.Lock()
    with (
        open(tmp_path / "out", "ab") as target,
        line_buffered(target.fileno(), b"0: ", lock) as first,
        line_buffered(target.fileno(), b"1: ", lock) as second,
    ):
        os.write(first, b"a")
        os.write(second, b"b\n")
        os.write(first, b"c\n")
    assert sorted((tmp_path / "out").read_text().splitlines()) == ["0: ac", "1: b"]


def test_a_last_line_without_a_newline_is_passed_on(tmp_path):
    with open(tmp_path / "out", "ab") as target, line_buffered(target.fileno(), b"0: ", threading.Lock()) as fd:
        os.write(fd, b"a\nb")
    assert (tmp_path / "out").read_text() == "0: a\n0: b"


def test_reading_ends_with_the_task_though_its_pipe_is_still_open():
    read_end, write_end = os.pipe()
    os.write(write_end, b"last words")
    exited = threading.Event()
    exited.set()
    assert list(read_chunks(read_end, exited)) == [b"last words"]
    os.close(read_end)
    os.close(write_end)
