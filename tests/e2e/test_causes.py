"""The cause of a failure, and whether the job runs again, through a real worker."""

from fnmatch import fnmatchcase

from tests.failing_programs import LOG_LEVELS, SIGNALS, SPOILED_CUDA, SURVIVED_ERRORS, SURVIVED_OOMS, TRUE_OOMS

RUN_ONCE = [
    SURVIVED_ERRORS["exit long after"],
    SIGNALS["crash"],
    LOG_LEVELS["info after an error"],
    SURVIVED_OOMS["then an exit"],
    SPOILED_CUDA["assertion first"],
]


def submit(lab, program, name):
    return lab.client.submit(["bash", "-c", program.write(lab.work / name)], mem="2G").id


def test_a_job_runs_once_and_is_shown_with_what_ended_it(lab):
    lab.add("a", "24G,48G")
    ids = [submit(lab, program, f"fit{number}.py") for number, program in enumerate(RUN_ONCE)]
    jobs = lab.client.wait(ids, timeout=60)
    listed = " ".join(lab.run("ls", "--all").stdout.split())
    for job, program in zip(jobs, RUN_ONCE, strict=True):
        assert (job.attempts, job.failure) == (1, "exit") and fnmatchcase(job.reason, program.reason)
        assert job.reason in listed and job.reason in " ".join(lab.run("show", job.id).stdout.split())


def test_a_job_that_ran_out_of_memory_under_a_wrapper_runs_again(lab):
    lab.add("a", "24G")
    lab.outsider("a", 0, 6000)
    program = TRUE_OOMS["under a wrapper"]
    first_time_only = program._replace(code=f"if os.environ['GPUQUEUE_ATTEMPT'] == '1': {program.code}")
    (job,) = lab.client.wait([submit(lab, first_time_only, "fit.py")], timeout=60)
    assert (job.state, job.attempts) == ("succeeded", 2) and job.mem_mib > 2048
