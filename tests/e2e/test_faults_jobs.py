"""Jobs that misbehave."""

import subprocess

import psutil

from tests.gated import Gated
from tests.lab import GPUQUEUE, alive

STUBBORN = "trap '' TERM; (setsid env -u GPUQUEUE_RUN_UID python train.py --stray --mib 20000 --seconds 600 &)"
HOLDS = 'until [ "$(ls $GPUQUEUE_SIMULATED_GPUS/held)" ]; do sleep 0.05; done'


def test_cancel_ends_a_child_that_detaches_and_ignores_term_before_its_memory_is_promised_again(lab):
    lab.add("a")
    job = lab.client.submit(["bash", "-c", f"{STUBBORN}; sleep 600"], mem="20G")
    stray = lab.started("--stray")["pid"]
    following = lab.client.submit(["python", "train.py", "--next", "--mib", "20000"], mem="20G")
    lab.client.cancel(job)
    lab.started("--next")
    assert not alive(stray)
    assert [one.state for one in lab.client.wait([job, following], timeout=30)] == ["cancelled", "succeeded"]


def test_what_a_failed_job_leaves_behind_is_ended_and_the_log_says_so(lab):
    lab.add("a")
    (job,) = lab.client.wait(lab.client.submit(["bash", "-c", f"{STUBBORN}; {HOLDS}; exit 3"], mem="20G"), timeout=30)
    assert job.state == "failed" and not alive(lab.started("--stray")["pid"])
    assert job.reason.endswith("it left processes behind, which were ended")
    assert "ending the processes that the job left behind" in lab.client.logs(job)


def test_a_job_waits_for_what_its_script_left_at_work_and_fails_with_it(lab):
    lab.add("a")
    (lab.work / "late.py").write_text("import time\ntime.sleep(3)\nraise SystemExit('diverged')\n")
    (lab.work / "all.sh").write_text("nohup python train.py --seconds 3 &\ntail -f /dev/null &\n$1 &\n")
    good, bad = (lab.client.submit(["bash", "all.sh", last], mem="4G") for last in ("true", "python late.py"))
    good, bad = lab.client.wait([good, bad], timeout=60)
    assert (good.state, bad.state, len(lab.events("end"))) == ("succeeded", "failed", 2)
    assert "python late.py failed in the background" in bad.reason and "diverged" in lab.client.logs(bad)


def test_binary_output_and_progress_bars_arrive_as_they_were_written(lab):
    lab.add("a")
    output = bytes(range(256)) * 4000 + b"".join(b"\r%3d%%|\xe2\x96\x88|" % n for n in range(101))
    (lab.work / "output").write_bytes(output)
    (job,) = lab.client.wait(lab.client.submit(["bash", "-c", "cat output; exit 1"], mem="1G"), timeout=30)
    assert subprocess.run([*GPUQUEUE, "logs", str(job.id)], capture_output=True).stdout == output
    assert job.reason.isprintable() and len(job.reason) < 400


def test_a_flood_of_output_swells_neither_worker_nor_redis(lab):
    worker = psutil.Process(lab.add("a").pid)
    job = Gated(lab).submit().started()
    before = worker.memory_info().rss, lab.redis.info()["used_memory"]
    job.end("yes 'one more line' | head -c 140M; echo; echo the end")
    job.reaches("succeeded")
    assert lab.client.logs(job.id, tail=1) == "the end\n"
    assert worker.memory_info().rss - before[0] < 20 * 2**20 and lab.redis.info()["used_memory"] - before[1] < 2**20


def test_the_end_of_a_log_can_be_read_after_its_node_is_gone(lab):
    lab.add("a")
    job = Gated(lab).submit().started()
    job.end("seq 100000")
    job.reaches("succeeded")
    lab.power_off("a")
    lab.state("a").rename(lab.root / "gone")
    done = lab.run("logs", job.id)
    assert done.stdout.endswith("99999\n100000\n") and "this is the end of it" in done.stderr
