"""The steps of docs/deploy.md for backing the queue up, and restoring it on another machine."""

import shutil
import subprocess
import tomllib

import pytest

from gpuqueue import Client
from tests.gated import Gated
from tests.lab import alive, until


def serve(lab, machine, port):
    """Start `gpuqueue server` on this machine's data folder, and have the lab's commands use it."""
    lab.config.write_text("")
    lab.start("server", "--bind", "127.0.0.1", "--port", port, "--dir", lab.root / machine, node=machine)
    lab.url = lab.env["GPUQUEUE_URL"] = until(lambda: tomllib.loads(lab.config.read_text()).get("url"))
    lab.client = Client(lab.url)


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
    command = ["redis-cli", "-p", str(lab.port), "--rdb", backup]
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

    assert second.reaches("failed").exit_code == 4 and first.job.state == "succeeded"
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
