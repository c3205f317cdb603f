"""What a release stored opens whole in every later one."""

from tests.frozen import restore


def test_format_1_opens_and_its_jobs_run_on(bare_lab):
    lab = bare_lab
    lab.config.write_text('[worker]\nkeep = "3650d"\n')
    lab.start_redis()
    restore(lab, "format1.json")
    jobs = lab.client.jobs()
    assert [job.state for job in jobs] == ["succeeded", "failed", "cancelled", "unknown", "queued", "queued", "held"]
    assert (jobs[0].name, jobs[1].exit_code, jobs[2].failure, jobs[5].after) == ("done", 3, "dependency", [5])
    assert (jobs[4].mem_mib, jobs[6].mem_mib, jobs[6].priority) == (2048, 4200, 2)
    assert lab.json("limit")["max_gpus"] == 4

    lab.add("a")
    assert [(job.state, job.attempts) for job in lab.client.wait("4-6")] == [("succeeded", 1)] * 3
    assert [lab.client.logs(job) for job in (1, 4, 6)] == ["first output\n", "unreported\n", "kept\n"]
    assert lab.client.submit(["true"]).id == 8
