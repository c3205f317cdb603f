"""The steps of docs/deploy.md for backing the queue up, and restoring it on another machine."""

import shutil
import subprocess

import pytest

from tests.gated import Gated
from tests.lab import alive


def serve(lab, machine, port):
    """Start `gpuqueue server` on this machine's data folder, and have the lab's commands use it."""
    lab.serve("--dir", lab.root / machine, port=port, node=machine)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("redis-cli"), reason="needs redis-cli")
def test_a_backup_taken_while_jobs_run_is_restored_elsewhere_and_no_job_runs_twice(bare_lab):
    lab, backup = bare_lab, bare_lab.root / "queue.rdb"
    serve(lab, "head", lab.port)
    lab.run("limit", "--gpus", 3)
    lab.add("a")
    long, first = Gated(lab, "long").submit().started(), Gated(lab, "first").submit().started()
    second = Gated(lab, "second").submit(after=first.id)
    last = Gated(lab, "last").submit(after=long.id)

    password = (lab.root / "head" / "password").read_text().strip()
    command = ["redis-cli", "-p", str(lab.port), "--tls", "--insecure", "--rdb", backup]
    subprocess.run(command, env=lab.env | {"REDISCLI_AUTH": password}, check=True, capture_output=True)

    first.end()
    second.started()
    lab.power_off("head")
    shutil.rmtree(lab.root / "head")
    second.end("exit 4")

    (lab.root / "spare").mkdir(mode=0o700)
    shutil.copy(backup, lab.root / "spare" / "appendonly.aof")
    serve(lab, "spare", lab.free_port())
    assert lab.json("hold", "--force", "1-999999999")["ids"] == [second.id, last.id]
    lab.end_worker("a")
    lab.start_worker("a")

    assert second.reaches("failed").exit_code == 4 and first.reaches("succeeded")
    assert alive(long.pid) and long.job.state == "running" and lab.json("limit")["max_gpus"] == 3
    assert lab.json("release", "--force", "1-999999999")["ids"] == [last.id]
    long.end()
    last.started().end()
    last.reaches("succeeded")
    assert [job.attempts for job in (long, first, second, last)] == [[1]] * 4
    assert "first ends" in lab.client.logs(first.id)

    lab.power_off("spare")  # the restored data is as durable as any
    serve(lab, "spare", lab.free_port())
    assert last.job.state == "succeeded"


def back_up(lab):
    """Copy the data of the lab's plain Redis, and return the function that restarts Redis on the copy."""
    data, copy = lab.root / "redis", lab.root / "copy"
    shutil.copytree(data, copy)

    def restore():
        lab.kill_redis(wipe=True)
        copy.rename(data)
        lab.start_redis()

    return restore


def write_result(lab, text):
    return lab.client.submit(["echo", text], gpus=0, output="run-{id}.txt")


def test_a_submit_right_after_a_restore_gets_no_id_that_a_worker_has_seen(lab):
    lab.add("a")
    restore = back_up(lab)
    (first,) = lab.client.wait(write_result(lab, "first"))
    restore()
    (second,) = lab.client.wait(write_result(lab, "second"), timeout=60)
    assert (second.id, second.batch) == (first.id + 1, first.batch + 1)
    assert (lab.work / f"run-{first.id}.txt").read_text() == "first\n"


def test_a_job_that_got_an_old_id_while_the_worker_was_away_is_held_once(lab):
    lab.add("a")
    lab.end_worker("a")
    restore = back_up(lab)
    lab.add("a")
    lab.client.wait([write_result(lab, "first"), write_result(lab, "first")])
    lab.end_worker("a")
    restore()
    reused = write_result(lab, "second")
    lab.add("a")
    (later,) = lab.client.wait(write_result(lab, "third"), timeout=60)
    assert (reused.id, later.id) == (1, 3) and (lab.work / "run-1.txt").read_text() == "first\n"
    assert lab.client.job(reused).reason.startswith("held: its id was in use before Redis was restored")
    lab.end_worker("a")
    lab.client.release(reused)
    lab.add("a")
    assert lab.client.wait(reused, timeout=60)[0].state == "succeeded"
