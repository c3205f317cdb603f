"""`--snapshot` and a job's `code`, through real workers."""

import os
import shutil

from tests.checkouts import commit, git, snapshots_in, write
from tests.lab import until

PROJECT = {"fit.py": "import net, sys\nprint(net.NAME, open(sys.argv[1]).read())\n", "net.py": "NAME = 'old'\n"}
PROJECT |= {"conf.yaml": "layers: 1", ".gitignore": "jobs.sh\n__pycache__\n"}
FIT = "python fit.py conf.yaml"


def test_only_the_jobs_that_ask_for_a_snapshot_miss_a_later_edit(lab):
    head = git(commit(lab.work, PROJECT), "rev-parse", "HEAD")[:7]
    by_comment, plain = lab.submit(f"{FIT} 1 # gpuqueue: --snapshot\n{FIT} 2\n", "--gpus", 0)
    by_client = lab.client.submit(FIT.split(), snapshot=True, gpus=0).id
    write(lab.work, {"net.py": "NAME = 'edited'\n", "conf.yaml": "layers: 2"})
    lab.add("a")
    lab.client.wait([by_comment, plain, by_client], timeout=60)
    logs = [lab.client.logs(job) for job in (by_comment, by_client, plain)]
    assert logs == ["old layers: 1\n", "old layers: 1\n", "edited layers: 2\n"]
    assert until(lambda: lab.client.job(plain).code).startswith(f"{head}+")
    job = lab.json("show", by_comment)
    assert (job["code"], job["command"], lab.client.attempts(by_comment)[0].code) == (head, f"{FIT} 1", head)
    assert f"{head}\nSnapshot   {job['snapshot']}\n" in lab.run("show", by_comment).stdout


def test_each_attempt_has_the_code_that_it_started_with(lab):
    commit(lab.work, PROJECT)
    lab.add("a")
    job = lab.client.submit(["true"], gpus=0).id
    outside = lab.client.submit(["true"], gpus=0, cwd=lab.root).id
    lab.client.wait([job, outside], timeout=60)
    first = until(lambda: lab.client.job(job).code)
    commit(lab.work, {"net.py": ""})
    lab.client.retry(job)
    lab.client.wait(job, timeout=60)
    second = until(lambda: lab.client.job(job).code)
    assert [attempt.code for attempt in lab.client.attempts(job)] == [first, second] and first != second
    assert f"code {first}" in lab.run("show", job).stdout
    assert lab.client.job(outside).code is None


def test_jobs_start_and_end_while_git_gives_no_answer(lab):
    head = git(commit(lab.work, PROJECT), "rev-parse", "HEAD")[:7]
    slow = f'#!/bin/sh\nuntil [ -e {lab.root}/go ]; do sleep 0.1; done\nexec {shutil.which("git")} "$@"\n'
    write(lab.root, {"slow/git": slow})
    (lab.root / "slow/git").chmod(0o755)
    lab.add("a", env={"PATH": f"{lab.root}/slow:{os.environ['PATH']}"})
    ids = lab.submit(f"{FIT} 1\n{FIT} 2\n", "--gpus", 0, "--sequential")
    assert [(job.state, job.code) for job in lab.client.wait(ids, timeout=30)] == [("succeeded", None)] * 2
    (lab.root / "go").touch()
    until(lambda: [lab.client.job(job).code for job in ids] == [head, head])


def test_a_dry_run_stores_nothing_and_a_default_can_be_overruled(lab):
    with open(lab.home / ".config/gpuqueue/config.toml", "a") as file:
        file.write("\n[defaults]\nsnapshot = true\n")
    assert "git init" in lab.run("submit", "--", "true", code=2).stderr
    assert lab.json("submit", "--no-snapshot", "--", "true")["jobs"][0]["snapshot"] is None
    commit(lab.work, PROJECT)
    assert lab.json("submit", "--dry-run", "--", "true")["jobs"][0]["code"]
    assert not list(lab.work.glob(".git/gpuqueue*"))
    assert lab.json("run", "--simulate", "24G", "--gpus", 0, "--", *FIT.split())["jobs"][0]["snapshot"]


def test_a_new_snapshot_is_no_new_kind_of_job(lab):
    commit(lab.work, PROJECT | {"run.sh": FIT})
    script = f"{FIT}\nPYTHONPATH=. bash run.sh\n"
    ids = lab.submit(script) + lab.submit(script, "--snapshot")
    write(lab.work, {"net.py": "NAME = 'edited'\n"})
    ids += lab.submit(script, "--snapshot")
    specs = [lab.redis.get(f"gq:spec:{job}").decode() for job in ids]
    assert len({spec.partition('"kind":"')[2][:16] for spec in specs}) == 2
    assert len(snapshots_in(lab.work)) == 2


def test_clean_and_the_workers_delete_a_snapshot_with_its_last_job(lab):
    commit(lab.work, PROJECT)
    first, second = (lab.client.submit(FIT.split(), snapshot=True).id for _ in range(2))
    lab.client.cancel(first)
    lab.run("clean", "--older-than", "0s")
    assert len(snapshots_in(lab.work)) == 1
    lab.client.cancel(second)
    lab.run("clean", "--older-than", "0s")
    assert snapshots_in(lab.work) == []
    third = lab.client.submit(FIT.split(), snapshot=True)
    lab.client.cancel(third.id)
    lab.redis.zadd("gq:batches:ended", {third.batch: 1})
    lab.add("a")
    until(lambda: not snapshots_in(lab.work))
