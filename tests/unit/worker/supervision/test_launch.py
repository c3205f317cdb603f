def test_a_missing_directory_starts_nothing_and_is_not_the_jobs_failure(job):
    job.start("true", cwd=str(job.work / "gone"))
    outcome = job.outcome()
    assert outcome["stopped"] == "unseen" and "pid" not in outcome


def test_a_job_whose_output_file_cannot_be_opened_fails_to_launch(job):
    (job.work / "file").touch()
    job.start("touch ran", output="file/out.log")
    assert job.outcome()["stopped"] == "launch" and not (job.work / "ran").exists()


def test_the_prelude_reaches_the_job_but_not_the_process_list(job):
    job.start("echo $TOKEN; tr '\\0' ' ' < /proc/$$/cmdline; true", prelude="TOKEN=s3cr3t")
    job.outcome()
    value, command_line = job.log().split("\n", 1)
    assert value == "s3cr3t" and command_line.startswith("bash") and "s3cr3t" not in command_line
