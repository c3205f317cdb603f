import re

import pytest

from gpuqueue.worker.supervision.hiding import SecretFilter, without_tokens
from gpuqueue.worker.supervision.status import TAIL_BYTES


def test_a_long_log_keeps_its_start_and_its_end_and_says_what_is_missing(job):
    job.start("seq 300000", segment_bytes=100_000)
    job.outcome()
    text = job.log()
    assert len(list(job.log_dir.iterdir())) == 4 and text.count("bytes of output were not kept") == 1
    assert text.startswith("1\n2\n") and text.endswith("\n300000\n")


def test_an_output_file_that_cannot_be_written_costs_neither_the_job_nor_its_log(job):
    job.start("echo kept", output="/dev/full")
    outcome = job.outcome()
    assert (outcome["exit_code"], outcome["output_error"], job.log()) == (0, "No space left on device", "kept\n")


def test_the_end_of_a_failed_jobs_own_error_file_is_added_to_its_log(job):
    job.start("echo KeyError > errors; exit 3", error_files=[("errors", False)])
    assert job.outcome()["exit_code"] == 3
    assert job.log() == "[gpuqueue: the end of errors follows]\nKeyError\n"


def test_a_links_token_is_in_the_users_own_file_but_not_in_the_log(job, tmp_path):
    lines = (
        f"http://localhost:8888/lab?token={'ab12' * 12}&x=1\nhttp://host/?access_token={'A-b_' * 6}\neos_token=abc\n"
    )
    job.start(f"printf '{lines}'", output=str(tmp_path / "own"))
    job.outcome()
    assert job.log() == lines.replace("ab12" * 12, "[hidden-from-the-log]").replace("A-b_" * 6, "[hidden-from-the-log]")
    assert (tmp_path / "own").read_text() == lines


@pytest.mark.parametrize("piece_bytes", [1, 2, 7, 30])
def test_a_token_is_hidden_however_its_link_is_cut_up(piece_bytes):
    line, written = b"open http://host/lab?token=0123456789abcdef0123 now\n" * 3, b""
    for start in range(0, len(line), piece_bytes):
        written += without_tokens(line[start : start + piece_bytes], written)
    assert written == b"open http://host/lab?token=[hidden-from-the-log] now\n" * 3


@pytest.mark.parametrize("piece_bytes", [1, 2, 5, 17, 1000])
def test_a_secret_is_hidden_however_it_is_cut_up_and_all_else_arrives(piece_bytes):
    secrets, line = SecretFilter([("", "made-made-up-key"), ("PW=", "admin")]), b"made-made-made-up-key PW=admin admin "
    stream = line * 3 + b"made-made"
    pieces = [secrets.pass_on(stream[start : start + piece_bytes]) for start in range(0, len(stream), piece_bytes)]
    shown = re.sub(rb"m?a?d?\[hidden-from-the-log]", b"*", b"".join(pieces) + secrets.rest())
    assert shown == b"made-* PW=* admin " * 3 + b"made-made"


def test_a_prompt_that_ends_as_a_secret_begins_is_not_held_back():
    assert SecretFilter([("", "sk-made-up-key")]).pass_on(b"\r12 it/s") == b"\r12 it/s"


def test_the_copied_end_of_an_error_file_has_no_half_of_a_secret(job):
    command = f"(echo made-up-secret-value; yes | head -c {TAIL_BYTES - 14}) > errors; exit 3"
    job.start(command, error_files=[("errors", False)], secrets=[("", "made-up-secret-value")])
    job.outcome()
    assert job.log().endswith("y\n") and "value" not in job.log()
