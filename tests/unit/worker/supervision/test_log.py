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
