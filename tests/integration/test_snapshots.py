"""What snapshots put into Redis, and how jobs take new code."""

import os
import shutil

import pytest

from gpuqueue import GpuqueueError
from gpuqueue.store import jobs
from tests.checkouts import commit, stored_snapshots, write

PROJECT = {f"kit/part{n}.py": f"SECRET = 'recipe number {n}'\n" for n in range(400)} | {"fit.py": "old"}
FIT = ["python", "fit.py"]


def snapshots_of(lab, job):
    return jobs.read(lab.client.connection, [getattr(job, "id", job)])[0].spec.snapshots


def cancelled(lab):
    job = lab.client.submit(FIT)
    lab.client.cancel(job)
    return job


def test_an_unchanged_project_is_stored_once_and_an_edit_stores_little(lab):
    write(lab.work, PROJECT)
    lab.client.submit(FIT)
    first = stored_snapshots(lab)
    lab.client.submit(FIT)
    assert stored_snapshots(lab) == first and len(first) > 5
    write(lab.work, {"kit/part7.py": "edited"})
    lab.client.submit(FIT)
    second = stored_snapshots(lab)
    assert len(second - first) == 3  # the snapshot, its manifest and one pack
    shutil.copytree(lab.work, lab.root / "clone", copy_function=shutil.copy)
    lab.client.submit(FIT, cwd=lab.root / "clone")
    assert len(stored_snapshots(lab) - second) == 2


def test_redis_holds_neither_the_code_nor_its_files_names(lab):
    write(lab.work, {"secret_method.py": "recipe"})
    lab.client.submit(["true"])
    written = b"".join(path.read_bytes() for path in (lab.root / "redis").rglob("*.aof"))
    assert b"gq:pack:" in written and b"secret_method" not in written and b"recipe" not in written


def test_a_dry_run_stores_nothing_and_the_default_can_be_changed_and_overruled(lab):
    commit(lab.work, PROJECT)
    assert lab.json("submit", "--dry-run", "--", "true")["jobs"][0]["code"] and not stored_snapshots(lab)
    with open(lab.config, "a") as file:
        file.write("\n[defaults]\nsnapshot = false\n")
    assert [lab.json("submit", *flags, "--", "true")["jobs"][0]["snapshot"] for flags in ([], ["--snapshot"])] == [
        None,
        str(lab.work),
    ]


def test_new_code_is_no_new_kind_of_job(lab):
    first = lab.client.submit(FIT, snapshot=False)
    write(lab.work, PROJECT)
    second = lab.client.submit(FIT)
    assert len({record.spec.kind for record in jobs.read(lab.client.connection, [first.id, second.id])}) == 1


def test_a_snapshot_goes_when_the_last_of_its_jobs_takes_new_code(lab):
    write(lab.work, PROJECT)
    first, second = lab.submit("python fit.py 1\npython fit.py 2\n")
    ((_, old),) = snapshots_of(lab, first)
    write(lab.work, {"fit.py": "new"})
    assert "job 1 takes the code as it is now; fit.py changed" in lab.run("update", "--new-code", first).stderr
    assert lab.redis.exists(f"gq:snapshot:{old}")
    lab.client.update(second, new_code=True)
    assert not lab.redis.exists(f"gq:snapshot:{old}") and snapshots_of(lab, first) == snapshots_of(lab, second)
    lab.client.cancel([first, second])
    lab.run("clean", "--older-than", "0s")
    assert not stored_snapshots(lab)


def test_a_retry_says_nothing_if_only_a_files_time_has_changed(lab):
    write(lab.work, PROJECT)
    job = cancelled(lab)
    os.utime(lab.work / "fit.py", (1, 1))
    assert lab.run("retry", job.id).stderr == ""


def test_a_copy_takes_new_code_and_says_so_unless_it_is_to_run_the_same(lab):
    write(lab.work, PROJECT)
    job = lab.client.submit(FIT)
    write(lab.work, {"fit.py": "new"})
    lab.client.update(job, retries=2)
    lab.client.cancel(job)
    assert "fit.py changed" in lab.run("submit", "--like", job.id).stderr
    assert "changed" not in lab.run("submit", "--like", job.id, "--same-code").stderr
    assert snapshots_of(lab, 3) == snapshots_of(lab, 1) != snapshots_of(lab, 2)
    lab.run("clean", "--older-than", "0s")
    assert lab.redis.exists(f"gq:snapshot:{snapshots_of(lab, 3)[0][1]}")


def test_a_copy_of_a_job_on_live_code_runs_live_code(lab):
    job = lab.client.submit(FIT, snapshot=False)
    assert lab.client.submit(like=job).snapshot is None
    with pytest.raises(GpuqueueError, match="no snapshot"):
        lab.client.submit(like=job, same_code=True)


def test_a_job_keeps_its_code_where_its_folder_cannot_be_seen(lab):
    write(lab.root / "project", PROJECT)
    job = lab.client.submit(FIT, cwd=lab.root / "project")
    lab.client.cancel(job)
    before = snapshots_of(lab, job)
    shutil.rmtree(lab.root / "project")
    assert "cannot be seen from here" in lab.run("submit", "--like", job.id).stderr
    assert "cannot be seen from here" in lab.run("retry", job.id).stderr
    assert snapshots_of(lab, 1) == snapshots_of(lab, 2) == before


def test_a_job_that_has_ended_is_sent_from_update_to_retry(lab):
    assert "`gpuqueue retry 1` takes the code" in lab.run("update", "--new-code", cancelled(lab).id, code=2).stderr


def test_a_new_key_keeps_a_jobs_snapshot(lab):
    write(lab.work, {"fit.py": "print('old')"})
    job = lab.client.submit(FIT, gpus=0)
    write(lab.work, {"fit.py": "print('new')"})
    lab.client.key(new=True)
    lab.add("a")
    lab.client.wait(job, timeout=60)
    assert lab.client.logs(job) == "old\n"


def test_a_redis_with_no_room_for_the_project_takes_the_named_files(lab):
    write(lab.work, {f"other/part{n}.py": os.urandom(450_000).hex() for n in range(20)} | {"fit.py": "old"})
    lab.client.submit(["true"], snapshot=False)
    lab.redis.config_set("maxmemory", lab.redis.info("memory")["used_memory"] + 4 * 1024**2)
    assert "Redis has no room for more" in lab.run("submit", "--", *FIT).stderr
    assert len(stored_snapshots(lab)) == 3 and [job.snapshot for job in lab.client.jobs()] == [None, str(lab.work)]


def test_a_retry_in_a_redis_with_no_room_takes_the_named_files_and_leaves_nothing_behind(lab):
    write(lab.work, {"fit.py": "old"})
    job = cancelled(lab)
    write(lab.work, {f"other/part{n}.py": os.urandom(450_000).hex() for n in range(20)} | {"fit.py": "new"})
    lab.redis.config_set("maxmemory", lab.redis.info("memory")["used_memory"] + 4 * 1024**2)
    assert "Redis has no room for more" in lab.run("retry", job.id).stderr
    assert len(stored_snapshots(lab)) == 3 and lab.client.job(job).state == "queued"
