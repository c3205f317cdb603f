"""A job runs the code that was submitted, through real workers."""

import json
import os
import shutil
import subprocess
import sys
import time

import pytest

from gpuqueue.config import save
from tests.checkouts import commit, git, stored_snapshots, write
from tests.lab import until

PROJECT = {"fit.py": "import net, sys\nprint(net.NAME, open(sys.argv[1]).read())\n", "net.py": "NAME = 'old'\n"}
PROJECT |= {"conf.yaml": "layers: 1", ".gitignore": "jobs.sh\n__pycache__\n"}
EDITS = {"net.py": "NAME = 'new'\n", "conf.yaml": "layers: 2"}
FIT = "python fit.py conf.yaml"
OLD, NEW = "old layers: 1\n", "new layers: 2\n"


def submit(lab, command=FIT, **options):
    return lab.client.submit(["bash", "-c", command], gpus=0, **options)


def outputs(lab, *jobs):
    if not lab.workers:
        lab.add("a")
    return [lab.client.logs(job) for job in lab.client.wait(list(jobs), timeout=60)]


def cached(lab):
    return list(lab.state("a").glob("workers/a/watch/snapshots/*"))


def test_only_a_job_that_asks_for_live_code_sees_a_later_edit(lab):
    head = git(commit(lab.work, PROJECT), "rev-parse", "HEAD")[:7]
    script = f"{FIT} 1\n{FIT} 2 # gpuqueue: --no-snapshot\n{FIT} 3 # gpuqueue: --no-watch\n"
    plain, by_comment, unwatched = lab.submit(script, "--gpus", 0)
    by_client = submit(lab, snapshot=False)
    write(lab.work, EDITS)
    assert outputs(lab, plain, by_comment, unwatched, by_client) == [OLD, NEW, NEW, NEW]
    assert until(lambda: lab.client.job(by_comment).code).startswith(f"{head}+")
    assert (lab.client.job(plain).command, lab.client.attempts(plain)[0].code) == (f"{FIT} 1", head)
    assert f"{head}\nSnapshot   {lab.work}\n" in lab.run("show", plain).stdout
    assert "--no-watch\n" in lab.run("show", unwatched).stdout and lab.client.job(unwatched).snapshot is None


def test_an_edit_while_a_job_runs_reaches_neither_it_nor_its_next_attempt(lab):
    write(lab.work, PROJECT)
    lab.add("a")
    job = submit(lab, f"touch began; until [ -e go ]; do sleep 0.05; done; {FIT}; [ $GPUQUEUE_ATTEMPT = 2 ]", retries=1)
    until((lab.work / "began").exists)
    write(lab.work, EDITS | {"go": ""})
    assert outputs(lab, job) == [OLD] == [lab.client.logs(job, attempt=1)]


def test_a_run_by_hand_gets_the_live_code_whatever_bytecode_a_job_has_left(lab):
    write(lab.work, PROJECT)
    before, job = (lab.work / "net.py").stat(), submit(lab)
    write(lab.work, EDITS)
    os.utime(lab.work / "net.py", ns=(before.st_atime_ns, before.st_mtime_ns))  # the same size and second

    def by_hand():
        return subprocess.run([sys.executable, *FIT.split()[1:]], capture_output=True, text=True).stdout

    assert (outputs(lab, job), by_hand()) == ([OLD], NEW)
    lab.client.retry(job, same_code=True)
    assert outputs(lab, job) == [OLD]


def test_code_beside_a_named_program_is_frozen_outside_the_jobs_folder_too(lab):
    write(lab.root / "other project", PROJECT)
    job = lab.client.submit(["python", "../other project/fit.py", "../other project/conf.yaml"], gpus=0)
    write(lab.root / "other project", EDITS)
    assert outputs(lab, job) == [OLD]


def test_a_project_that_is_reached_through_a_link_is_frozen_under_both_names(lab):
    write(lab.work, PROJECT)
    (link := lab.root / "link").symlink_to(lab.work)
    job = submit(lab, f"{FIT}; cat {link}/conf.yaml {lab.work}/conf.yaml", cwd=link)
    write(lab.work, EDITS)
    assert outputs(lab, job) == [OLD + "layers: 1" * 2]


def test_what_a_job_rewrites_is_live_for_all_the_jobs_after_it_and_for_no_other(lab):
    write(lab.work, PROJECT)
    tune = submit(lab, "sed -i s/1/tuned/ conf.yaml; echo \"NAME = 'made'\" > extra.py")
    between = submit(lab, "true", after=tune.id)
    last = submit(lab, f"{FIT}; python -c 'import extra; print(extra.NAME)'", after=between.id)
    late, unrelated = submit(lab), submit(lab)
    lab.client.hold([late, unrelated])
    write(lab.work, {"net.py": EDITS["net.py"]})
    assert outputs(lab, last) == ["old layers: tuned\nmade\n"]
    lab.client.update(late, after=tune.id)
    lab.client.release([late, unrelated])
    assert outputs(lab, late, unrelated) == ["old layers: tuned\n", OLD]


def test_a_jobs_next_attempt_reads_the_config_as_the_last_one_left_it(lab):
    write(lab.work, PROJECT)
    job = submit(lab, "cat conf.yaml; echo more >> conf.yaml; [ $GPUQUEUE_ATTEMPT = 2 ]", retries=1)
    assert outputs(lab, job) == ["layers: 1more\n"]


def test_configs_are_live_after_a_job_whose_writes_were_not_watched(lab):
    write(lab.work, PROJECT)
    last = submit(lab, after=submit(lab, "sed -i s/1/tuned/ conf.yaml", no_watch=True).id)
    write(lab.work, {"net.py": EDITS["net.py"]})
    assert outputs(lab, last) == ["old layers: tuned\n"]


def test_an_edit_that_a_job_overwrites_is_kept_and_named(lab):
    commit(lab.work, PROJECT)
    job = submit(lab, "sed -i s/layers/depth/ conf.yaml")
    write(lab.work, EDITS)
    outputs(lab, job)
    kept = ".gpuqueue/edits/1.1/conf.yaml"
    assert [(lab.work / name).read_text() for name in ("conf.yaml", kept)] == ["depth: 1", "layers: 2"]
    assert kept in lab.run("wait", job.id).stdout and ".gpuqueue" not in git(lab.work, "status", "--short")


def test_git_stash_in_a_job_takes_the_live_edits_and_gives_them_back(lab):
    commit(lab.work, PROJECT)
    job = submit(lab, f"git -c user.name=t -c user.email=t@example.com stash -q; {FIT}; git stash pop -q")
    write(lab.work, EDITS)
    assert outputs(lab, job) == [OLD]
    assert {name: (lab.work / name).read_text() for name in EDITS} == EDITS


def test_a_notebook_has_no_snapshot(lab):
    assert lab.client.submit(["jupyter", "lab", "--no-browser"]).snapshot is None
    assert lab.client.submit(["jupyter", "nbconvert", "--execute", "a.ipynb"]).snapshot == str(lab.work)


def test_a_jobs_own_submit_keeps_its_snapshot_and_what_it_has_written(lab):
    head = git(commit(lab.work, PROJECT), "rev-parse", "HEAD")[:7]
    save({"url": lab.url}, lab.config)
    inner = f"{sys.executable} -m gpuqueue submit --gpus 0 -- {FIT}"
    job = submit(lab, f"echo -n 'layers: 3' > conf.yaml; {inner}")
    write(lab.work, {"net.py": EDITS["net.py"]})
    assert outputs(lab, job) == ["Queued job 2 as batch 2.\n"]
    assert outputs(lab, job.id + 1) == ["old layers: 3\n"] and lab.client.job(job.id + 1).code == head


def test_an_executors_calls_run_one_code_with_what_the_caller_and_earlier_calls_have_written(lab):
    caller = """import gpuqueue, os, pathlib
def read():
    import net
    return net.NAME + ' ' + open('conf.yaml').read()
def tune():
    pathlib.Path('conf.yaml').write_text('tuned')
with gpuqueue.Executor(gpus=0) as pool:
    print(pool.submit(read).result())
    os.system('sed -i s/old/new/ net.py')
    pathlib.Path('conf.yaml').write_text('written')
    print(pool.submit(read).result())
    pool.submit(tune).result()
    print(pool.submit(read).result())
"""
    write(lab.work, PROJECT | {"caller.py": caller})
    lab.add("a")
    done = subprocess.run([sys.executable, "caller.py"], capture_output=True, text=True)
    assert done.stdout == "old layers: 1\nold written\nold tuned\n" and done.stderr.count("net.py has changed") == 1


@pytest.mark.parametrize("batches", [1, 4])
def test_jobs_of_one_program_that_add_to_a_config_lose_none_of_each_others_rows(lab, batches):
    add_row = """import fcntl, json, os, sys
fcntl.flock(lock := open('lock', 'w'), fcntl.LOCK_EX)
json.dump(json.load(open('settings.json')) + [sys.argv[1]], open('new', 'w'))
os.rename('new', 'settings.json')
"""
    commit(lab.work, {"add.py": add_row, "settings.json": "[]"})
    for first in range(batches):
        lab.submit("".join(f"python add.py {n}\n" for n in range(first, 4, batches)), "--gpus", 0, "--parallel")
    outputs(lab, "1-4")
    assert sorted(json.loads((lab.work / "settings.json").read_text())) == ["0", "1", "2", "3"]
    assert not (lab.work / ".gpuqueue/edits").exists()


def test_an_edit_after_a_program_has_written_its_config_is_frozen_again(lab):
    write(lab.work, {"fit.sh": "cat conf.yaml; [ -z $1 ] || echo $1 > conf.yaml", "conf.yaml": "first"})
    outputs(lab, submit(lab, "bash fit.sh tuned"))
    lab.end_worker("a")
    write(lab.work, {"conf.yaml": "submitted"})
    os.utime(lab.work / "conf.yaml", (time.time() + 1,) * 2)  # later than the job's write on any clock
    job = submit(lab, "bash fit.sh")
    write(lab.work, {"conf.yaml": "edited"})
    lab.add("a")
    assert outputs(lab, job) == ["submitted"]


def test_a_rank_sees_what_another_has_written(lab):
    first = "sed -i s/1/tuned/ conf.yaml; echo \"NAME = 'made'\" > extra.py; touch ready"
    rest = "until [ -e ready ]; do sleep 0.05; done; cat conf.yaml; python -c 'import extra; print(extra.NAME)'"
    write(lab.work, PROJECT | {"go.sh": f"if [ $GPUQUEUE_NODE_RANK = 0 ]; then {first}; fi; {rest}"})
    for node in "ab":
        lab.add(node)
    (job,) = lab.client.wait(submit(lab, "bash go.sh", nodes=2), timeout=60)
    assert [lab.client.logs(job, rank=rank) for rank in (0, 1)] == ["layers: tunedmade\n"] * 2


def test_a_module_that_the_job_has_found_can_be_imported_whoever_made_it(lab):
    write(lab.work, PROJECT)
    job = submit(lab, "python -c 'import made' 2>/dev/null || echo hidden; test -e made.py && python -c 'import made'")
    write(lab.work, {"made.py": "print('found')"})
    assert outputs(lab, job) == ["hidden\nfound\n"]


def test_many_new_configs_leave_the_others_frozen(lab):
    write(lab.work, PROJECT)
    last = submit(lab, after=submit(lab, "touch eval{1..1500}.yaml; touch eval{1..1500}.yaml").id)
    write(lab.work, EDITS)
    assert outputs(lab, last) == [OLD]


def test_a_job_runs_though_a_change_of_branch_has_deleted_its_folder(lab):
    commit(lab.work, {"README": ""})
    git(lab.work, "checkout", "-qb", "idea")
    commit(lab.work, {f"idea/{name}": text for name, text in PROJECT.items()})
    job = submit(lab, cwd=lab.work / "idea")
    git(lab.work, "checkout", "-q", "-")
    assert not (lab.work / "idea").exists() and outputs(lab, job) == [OLD]


def test_run_leaves_no_copy_of_the_code_behind(bare_lab):
    write(bare_lab.work, PROJECT)
    bare_lab.run("run", "--simulate", "24G", "--gpus", 0, "--", *FIT.split())
    assert list(bare_lab.state("login").glob("runs/*/logs")) and not list(bare_lab.state("login").rglob("net.py"))


def test_a_retry_runs_the_fix_and_so_do_the_jobs_that_it_revives(lab):
    write(lab.work, PROJECT)
    first = submit(lab, f"{FIT} | grep new")
    third = submit(lab, after=submit(lab, after=first.id).id)
    outputs(lab, third)
    write(lab.work, EDITS)
    assert "jobs 1-3 take the code as it is now; conf.yaml, net.py changed" in lab.run("retry", "--failed").stderr
    write(lab.work, {"net.py": "broken again"})
    assert outputs(lab, "1-3") == [NEW] * 3


@pytest.mark.parametrize("harm", ["deleted", "changed"])
def test_a_job_whose_snapshot_is_lost_fails_and_a_retry_mends_it(lab, harm):
    write(lab.work, PROJECT)
    job = submit(lab)
    for pack in lab.redis.keys("gq:pack:*")[:1]:
        lab.redis.hdel(pack, "sealed") if harm == "deleted" else lab.redis.hset(pack, "sealed", "x" * 99)
    assert outputs(lab, job) == [""]
    assert lab.client.job(job).failure == "launch" and "its snapshot" in lab.client.job(job).reason
    lab.client.retry(job)
    assert outputs(lab, job) == [OLD]


def test_a_state_folder_with_a_space_still_serves_the_snapshot(lab):
    write(lab.work, PROJECT)
    job = submit(lab)
    write(lab.work, EDITS)
    lab.add("a", env={"GPUQUEUE_STATE_DIR": lab.root / "my state", "GPUQUEUE_LEDGER_DIR": lab.root / "ledger"})
    assert outputs(lab, job) == [OLD]


@pytest.mark.parametrize("snapshot", [True, False])
def test_each_attempt_has_the_code_that_it_started_with(lab, snapshot):
    commit(lab.work, PROJECT)
    lab.add("a")
    job = lab.client.submit(["true"], gpus=0, snapshot=snapshot).id
    outside = lab.client.submit(["true"], gpus=0, cwd=lab.home, snapshot=snapshot).id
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
    ids = lab.submit(f"{FIT} 1\n{FIT} 2\n", "--gpus", 0, "--sequential", "--no-snapshot")
    assert [(job.state, job.code) for job in lab.client.wait(ids, timeout=30)] == [("succeeded", None)] * 2
    (lab.root / "go").touch()
    until(lambda: [lab.client.job(job).code for job in ids] == [head, head])


def test_a_snapshot_leaves_redis_and_the_node_with_its_last_job(lab):
    write(lab.work, PROJECT)
    first, second = submit(lab), submit(lab)
    lab.client.hold(second)
    outputs(lab, first)
    lab.run("clean", "--older-than", "0s")
    lab.client.release(second)
    assert outputs(lab, second) == [OLD] and len(cached(lab)) == 1
    lab.run("clean", "--older-than", "0s")
    assert not stored_snapshots(lab)
    until(lambda: not cached(lab))
