"""A node's own files are damaged, deleted or copied. No job is harmed or run twice, and no memory is promised twice."""

import shutil
import signal
from pathlib import Path

import pytest

from tests.fake_nvml.box import Box
from tests.gated import Gated
from tests.lab import alive, signal_together, until

pytestmark = pytest.mark.slow

HIDER = """import os, sys, time
if os.fork():
    time.sleep(600)
os.setsid()
os.closerange(3, 1000)
if os.fork():
    os._exit(0)
os.execve('/bin/sh', ['sh', '-c', f'echo $$ >> pids.log; exec /bin/sleep 600'], {})
"""


def add_on_driver(lab, node):
    """Start a worker whose GPUs and ledger are not in its state folder."""
    lab.workers[node] = lab.start("worker", "--name", node, node=node)
    until(lambda: " offers " in lab.log(node).rpartition("stopped")[2])


def delete(folder):
    """In one step, so that a worker cannot write there meanwhile."""
    shutil.rmtree(folder.rename(folder.with_name("deleted")))


def test_a_process_that_sheds_its_environment_session_and_parent_is_ended_before_its_job_runs_again(lab):
    lab.add("a")
    (lab.work / "hider.py").write_text(HIDER)
    (pids := lab.work / "pids.log").touch()
    lab.client.submit(["python", "hider.py"], mem="2G")
    first = int(until(pids.read_text))
    signal_together(lab.supervisors(first), signal.SIGKILL)
    until(lambda: len(pids.read_text().split()) == 2)
    assert not alive(first)


@pytest.mark.parametrize("harm", ["record cut", "record deleted", "folder deleted", "folder deleted in use"])
@pytest.mark.parametrize("then", ["exit", "cancel"])
def test_a_job_whose_record_is_lost_runs_on_and_is_reported(lab, harm, then):
    Box(lab, [24576])
    add_on_driver(lab, "a")
    job = Gated(lab).submit(mem="20G", restart="never").started()
    (record,) = lab.state("a").glob("workers/a/runs/*/run.json")
    if harm == "folder deleted in use":
        delete(lab.state("a"))
        until(record.exists)
    lab.end_worker("a")
    if harm == "record cut":
        record.write_bytes(record.read_bytes()[:50])
    elif harm == "record deleted":
        record.unlink()
    elif harm == "folder deleted":
        shutil.rmtree(record.parent)
    add_on_driver(lab, "a")
    following = Gated(lab, "following").submit(mem="20G")
    until(lambda: "most room" in following.job.reason)
    if then == "exit":
        job.end("exit 6")
        assert job.reaches("failed").exit_code == 6
    else:
        lab.client.cancel(job.id)
        job.reaches("cancelled")
    assert following.started() and job.attempts == [1] and not alive(job.pid)


def test_a_deleted_ledger_is_restored_and_then_outlasts_the_worker(lab):
    Box(lab, [24576])
    add_on_driver(lab, "a")
    add_on_driver(lab, "a2")
    first = Gated(lab, "first").submit(mem="20G", node="a").started()
    second = Gated(lab, "second").submit(mem="20G", node="a2")
    until(lambda: "most room" in second.job.reason)
    delete(ledger := Path(lab.env["GPUQUEUE_LEDGER_DIR"]))
    (entry,) = until(lambda: list(ledger.glob("*/*")))
    inner = lab.supervisors(first.pid)[0]
    until(lambda: entry in map(Path.resolve, Path(f"/proc/{inner}/fd").iterdir()))
    lab.end_worker("a")
    assert lab.json("gpus")["gpus"][0]["reserved_mib"] == 20480 and not second.attempts
    first.end()
    second.started()


def test_a_machine_made_from_anothers_disk_image_joins_as_a_new_node_and_leaves_its_jobs_alone(lab):
    lab.add("a")
    job = Gated(lab).submit(mem="20G").started()
    pipes = ("wake", "stop", "container_output")
    left_out = shutil.ignore_patterns(*pipes, "gpus", ".*")  # the worker's drafts come and go
    shutil.copytree(lab.state("a"), lab.state("b"), ignore=left_out)
    lab.start("worker", "--name", "a", "--simulate", "24G", node="b")
    Gated(lab, "other").submit(mem="20G").started()
    assert "from another machine" in lab.log("b") and lab.redis.zcard("gq:beats") == 2
    job.end()
    assert job.reaches("succeeded").attempts == 1


def test_an_error_in_the_periodic_clean_up_is_logged(lab):
    (logs := lab.state("a") / "workers/a/logs").mkdir(parents=True)
    (logs / "a-file").touch()
    lab.add("a")
    until(lambda: "could not delete old logs: [Errno 20] Not a directory" in lab.log("a"))
