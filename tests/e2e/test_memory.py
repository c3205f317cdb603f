"""Memory with nothing declared."""

import pytest

from gpuqueue.store import queues
from tests import fake_nvml
from tests.lab import until


def seeds(count, flags=""):
    return "".join(f"python train.py {flags} --seed {seed}\n" for seed in range(count))


def submit(lab, script, **options):
    return lab.client.submit_script(script, **{"probe_time": 0.5} | options)


def run(lab, script, **options):
    return lab.client.wait(submit(lab, script, **options), timeout=90)


def measured(lab, job):
    until(lambda: (now := lab.client.job(job)).mem_source == "probe" and now.peak_mib)


def estimates(lab):
    kinds = {key.decode().removeprefix("gq:kind:") for key in lab.redis.keys("gq:kind:*")}
    return list(queues.estimates(lab.client.connection, kinds).values())


def finish(lab, jobs):
    """End the jobs that run `--until done`."""
    (lab.work / "done").touch()
    return lab.client.wait(jobs, timeout=90)


def test_one_probe_serves_its_kind_now_and_later(lab):
    lab.add("a")
    flags = "--mib 4000 --until done"
    first = submit(lab, seeds(3, flags))
    until(lambda: [job.peak_mib for job in lab.client.jobs()] == [4000] * 3)
    assert [(job.mem_mib, job.mem_source, job.peak_mib) for job in finish(lab, first)] == [(5000, "probe", 4000)] * 3
    lab.run("drain", "a")
    known, changed = submit(lab, seeds(1, flags) + seeds(1, "--mib 4001 --until done"))
    until(lambda: lab.client.job(known).mem_mib == 4200)
    assert (lab.client.job(known).mem_source, changed.mem_source) == ("history", None)
    assert submit(lab, seeds(1, flags), remeasure=True)[0].mem_mib is None


def test_history_gives_a_batch_an_expected_finish(lab):
    lab.add("a", "24G", "-n", 1)
    (first,) = submit(lab, seeds(1, "--seconds 1.5 --until done"))
    measured(lab, first)
    finish(lab, first)
    until(lambda: any(known.seconds for known in estimates(lab)))
    submit(lab, seeds(20, "--seconds 1.5 --until done"))
    (batch,) = until(lambda: [batch for batch in lab.client.cluster().batches if batch.expected_finish_at])
    assert batch.expected_finish_at - batch.submitted_at > 25


@pytest.mark.parametrize("start", ["--delay 2", "--plateau 2"])
def test_a_slow_or_flat_start_is_not_taken_for_the_peak(lab, start):
    lab.add("a")
    assert {job.state for job in run(lab, seeds(2, f"--mib 15000 {start} --seconds 1"))} == {"succeeded"}
    assert not lab.events("oom")


def test_memory_not_yet_taken_is_not_promised_twice(lab):
    lab.add("a")
    run(lab, seeds(2, "--mib 14000 --delay 1"), mem="14G")
    assert lab.most_at_once() == 1


def test_late_growth_ends_in_success_and_is_remembered(lab):
    lab.add("a")
    script = seeds(3, "--mib 6000 --late-mib 8000 --seconds 3 --until done")
    jobs = submit(lab, script)
    until(lambda: any(known.peak_mib == 14000 for known in estimates(lab)))
    assert {job.state for job in finish(lab, jobs)} == {"succeeded"}
    lab.run("drain", "a")
    assert lab.client.submit_script(script)[0].mem_mib >= 14000


def test_a_job_moves_up_to_a_larger_card_and_fails_for_good_on_the_largest(lab):
    lab.add("a", "12G,24G")
    (fits,) = run(lab, seeds(1, "--mib 16000"), mem="4G", retries=0)
    assert (fits.state, fits.devices, fits.attempts, fits.mem_source) == ("succeeded", [1], 2, "oom")
    (never,) = run(lab, seeds(1, "--mib 30000"), retries=5)
    assert (never.failure, never.attempts) == ("oom", 1) and "largest GPU" in never.reason


def test_restart_never_fails_at_once_and_retry_gets_more(lab):
    lab.add("a")
    lab.outsider("a", 0, 10000)
    (job,) = run(lab, seeds(1, "--mib 20000"), mem="4G", restart="never")
    assert (job.failure, job.attempts) == ("oom", 1) and f"gpuqueue retry {job.id}" in job.reason
    lab.run("drain", "a")
    lab.client.retry(job)
    assert (lab.client.job(job).mem_mib >= 8192, lab.client.job(job).mem_source) == (True, "oom")


def test_a_trial_is_stopped_and_the_job_then_runs_whole(lab):
    lab.add("a")
    jobs = submit(lab, seeds(1, "--until done"), probe="trial")
    lab.started(times=2)
    (job,) = finish(lab, jobs)
    assert (job.state, job.mem_source, len(lab.events("start")), len(lab.events("end"))) == ("succeeded", "probe", 2, 1)


def test_probe_off_takes_a_whole_gpu(lab):
    lab.add("a")
    run(lab, seeds(2, "--seconds 1.5"), probe="off")
    assert lab.most_at_once() == 1


@pytest.mark.parametrize("fault", ["", "host-pids", "no-usage", "no-processes"])
def test_gpus_are_shared_through_nvml_even_where_it_says_less(lab, fault):
    env = fake_nvml.environment(lab.root / "gpus", [24576])
    fake_nvml.set_faults(lab.root / "gpus", *fault.split())
    lab.start("worker", node="a", env=env)
    jobs = lab.client.submit_script(seeds(3, "--mib 9000 --seconds 600"), probe_time=0.5, env=lab.env | env)
    lab.started(times=2)
    until(lambda: "needs 11.0 GiB; most room is" in lab.client.job(jobs[2]).reason)
    assert len(lab.events()) == 2


def test_outsiders_count_and_can_be_avoided(lab):
    lab.add("a", "24G", "--avoid-outsiders")
    outsider = lab.outsider("a", 0, 700)
    job = lab.client.submit(["python", "train.py"], mem="1G")
    until(lambda: "in use by hand" in lab.client.job(job).reason)
    assert "outside" in lab.run("ls").stdout
    outsider.kill()
    assert lab.client.wait(job, timeout=30)[0].state == "succeeded"


def test_an_unwatched_job_on_a_gpu_that_it_was_not_given_is_flagged(lab):
    lab.add("a", "24G,24G")
    lab.client.submit(["sh", "-c", "CUDA_VISIBLE_DEVICES=1 python train.py --seconds 600"], devices=[0], watch=False)
    until(lambda: "GPU 1, which it was not given" in lab.client.job(1).reason)
    assert "not given" in lab.run("ls").stdout


@pytest.mark.parametrize("redirection", ["> run.log 2>&1", "2>> run.log"])
def test_out_of_memory_is_seen_in_a_jobs_own_log_file(lab, redirection):
    lab.add("a", "12G,24G")
    (job,) = run(lab, f"python train.py --mib 15000 {redirection}\n", mem="4G")
    assert (job.state, job.attempts) == ("succeeded", 2) and "CUDA out of memory" in lab.client.logs(job, attempt=1)
    assert "run.log" in lab.run("logs", job.id).stderr


def test_a_job_waits_for_a_larger_gpu_that_is_only_away(lab):
    lab.add("b", "24G")
    lab.end_worker("b")
    lab.add("a", "12G")
    job = lab.client.submit(["python", "train.py", "--mib", "16000"])
    until(lambda: "b, which is offline" in lab.client.job(job).reason)
    lab.start_worker("b")
    assert lab.client.wait(job, timeout=60)[0].state == "succeeded"


def test_a_config_that_changes_after_the_submit_spreads_no_wrong_estimate(lab):
    (lab.work / "net.yaml").write_text("batch_size: 16\n")
    line = "python train.py --config net.yaml --until done\n"
    lab.add("a")
    first, _, second = submit(lab, f"{line}sed -i s/16/256/ net.yaml && rm done\n{line}")
    for job in (first, second):
        measured(lab, job)
        assert finish(lab, job)[0].state == "succeeded"
    assert len(estimates(lab)) == 1 and lab.client.attempts(second)[0].peak_mib


def test_a_run_that_ended_unwatched_confirms_no_estimate(lab):
    lab.add("a")
    script = seeds(1, "--mib 4000 --until done")
    (job,) = submit(lab, script)
    measured(lab, job)
    lab.end_worker("a")
    (lab.work / "done").touch()
    until(lambda: not lab.pids("a"))
    lab.start_worker("a")
    lab.client.wait(job)
    assert lab.client.submit_script(script)[0].mem_mib == 5000
