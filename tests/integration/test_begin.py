"""`--begin`, and `sbatch --begin` and `--hold`, against Redis with no worker."""

import time
from dataclasses import replace

import pytest

from gpuqueue.errors import InputError
from gpuqueue.scheduling.placement import decide
from gpuqueue.store import batches, queues
from tests.by_hand import ByHand, lines, submit
from tests.lab import until
from tests.slurm import Slurm


@pytest.fixture
def worker(lab):
    return ByHand(lab.client)


def planned(worker, later_s=0):
    snapshot = queues.snapshot(worker.store, worker.node)
    return [place.need.waiting.head for place in decide(replace(snapshot, now=snapshot.now + later_s)).starts]


def test_a_job_is_neither_planned_nor_given_out_before_its_time_and_the_rest_of_its_batch_is(lab, worker):
    late, other = submit(lab, "python a.py &  # gpuqueue: --begin 2h\npython b.py &\n")
    assert (planned(worker), planned(worker, 7200)) == ([other], [late, other])
    assert worker.claim(worker.ready()[late]) == "paused" and worker.ready()[late].waited_s == 0
    job = lab.client.job(late)
    assert job.reason.startswith("not before ") and job.expected_start_at == pytest.approx(time.time() + 7200, abs=60)


def test_its_waiting_time_counts_from_its_time(lab, worker):
    (job,) = submit(lab, lines(1), begin="0.3s")
    until(lambda: planned(worker))
    snapshot = queues.snapshot(worker.store)
    (waiting,) = snapshot.waiting
    assert waiting.waited_s <= snapshot.now - waiting.queue.request.begin_at + 0.001 and worker.start_next() == job


def test_a_delay_counts_by_the_clock_of_redis_and_is_one_for_all_lines(lab, worker, monkeypatch):
    real = time.time
    monkeypatch.setattr(time, "time", lambda: real() - 5000)
    submit(lab, "python train.py &  # gpuqueue: --begin 1h\n" * 3)
    (waiting,) = worker.ready().values()
    assert waiting.queue.request.begin_at == pytest.approx(batches.redis_time(worker.store) + 3600, abs=60)


def test_many_submits_with_one_delay_do_not_each_add_a_lane(lab):
    for _ in range(5):
        submit(lab, lines(1), begin="2h")
    assert lab.redis.scard("gq:lanes") <= 2


def test_update_moves_it_a_retry_keeps_it_and_a_copy_has_none(lab, worker):
    client, (job,) = lab.client, submit(lab, lines(1))
    client.update(job, begin="1h")
    client.update(job, retries=1)
    client.cancel(job)
    client.retry(job)
    copy = client.submit(like=job).id
    assert planned(worker) == [copy] and "--begin 20" in lab.run("show", job).stdout
    with pytest.raises(InputError, match="still to come"):
        client.update(job, begin="2020-01-01", priority=5)
    assert client.job(job).priority == 0
    client.update(job, begin="none")
    assert worker.start_next() == job
    with pytest.raises(InputError, match="is running, so its --begin cannot change"):
        client.update(job, begin="1h")


def test_a_script_takes_it_from_an_sbatch_line(lab, worker):
    (job,) = submit(lab, "#!/bin/bash\n#SBATCH --begin=now+1hour\npython train.py\n")
    assert (planned(worker), planned(worker, 3600)) == ([], [job])


def test_sbatch_begin_shows_in_squeue_and_scontrol_changes_it(lab, worker):
    slurm, year = Slurm(lab), time.localtime().tm_year + 2
    job = slurm.sbatch(f"#SBATCH --begin={year}-03-01T18:00\ntrue")
    assert slurm("squeue -h -o '%t %r %S'") == f"PD BeginTime {year}-03-01T18:00:00\n" and not planned(worker)
    assert "Invalid --begin" in slurm.run("sbatch -b 2020-01-01 --wrap true", 255).stderr
    slurm(f"scontrol update JobId={job} StartTime=now")
    assert planned(worker) == [job]


def test_sbatch_hold_stores_its_jobs_as_held(lab, worker):
    slurm = Slurm(lab)
    array = slurm.sbatch("true", "--hold --array=1-2")
    assert slurm("squeue -h -o '%i %r'") == f"{array}_[1-2] JobHeldUser\n" and not worker.ready()
    assert lab.client.cluster().batches[0].counts["held"] == 2
    slurm(f"scontrol release {array}")
    assert [worker.start_next(), worker.start_next()] == [1, 2]
