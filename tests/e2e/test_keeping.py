"""How long jobs and their logs are kept."""

import os
import shutil

import pytest

from tests.lab import until

LONG_AGO = (1, 1)


@pytest.mark.parametrize("age", ["7", "0", " 1.5 "])
def test_an_age_without_a_unit_deletes_nothing(lab, age):
    job = lab.client.submit(["true"])
    lab.client.cancel(job)
    assert "needs a unit" in lab.run("clean", "--older-than", age, code=2).stderr
    lab.config.write_text(f"[worker]\nkeep = {age}\n")
    for words in (["clean"], ["worker", "--simulate", "24G"], ["run", "--simulate", "24G", "--", "true"]):
        assert "keep under [worker]" in lab.run(*words, code=2).stderr
    assert lab.client.job(job).state == "cancelled"


def test_old_logs_stay_for_as_long_as_their_batch_does(lab):
    lab.add("a")
    lab.run("drain", "a:0")
    early, _ = lab.submit("echo early # gpuqueue: --gpus 0\npython train.py\n", "--lines")
    (gone,) = lab.client.wait(lab.client.submit(["true"], gpus=0))
    lab.client.wait(early)
    lab.end_worker("a")
    logs = lab.state("a") / "workers/a/logs"
    shutil.rmtree(logs.with_name("runs"))  # the latest outcomes, which are long gone after 30 days
    for folder in logs.glob("*/*"):
        os.utime(folder, LONG_AGO)
    lab.redis.zadd("gq:batches:ended", {gone.batch: 1})
    lab.add("a")
    until(lambda: not list(logs.glob(f"*/{gone.id}.1")))
    lab.end_worker("a")
    assert [path.read_text() for path in logs.glob(f"*/{early}.1/*.log")] == ["early\n"]


def test_the_logs_of_a_run_stay_for_as_long_as_its_batch_does(lab):
    run = ("run", "--simulate", "24G", "--gpus", 0, "--", "echo", "early")
    lab.run(*run)
    (folder,) = lab.state("login").glob("runs/*")
    for path in (folder, *folder.glob("logs/*/*")):
        os.utime(path, LONG_AGO)
    lab.run(*run)
    lab.run("clean", "--older-than", "0s")  # in the lab's Redis
    assert list(folder.glob("logs/*/1.1/*.log"))
    lab.run("clean", "--url", "private", "--older-than", "0s")
    assert not folder.exists()
