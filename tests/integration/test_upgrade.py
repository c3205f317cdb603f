"""What a release has stored and started is still there, and still runs, after an upgrade.

Each test installs the release from git, lets its own commands and workers do the work, and then replaces its workers.
"""

import json
import shutil
import subprocess

import pytest

from gpuqueue import config
from tests.checkouts import commit, write
from tests.gated import Gated
from tests.lab import until
from tests.release import RELEASES, Release, install_todays_code
from tests.slurm import Slurm

pytestmark = pytest.mark.slow
UNTIL_GO = "echo before; touch began; until [ -e go ]; do sleep 0.05; done; echo after"
RANK = ["bash", "-c", "exec bash gated.sh rank$GPUQUEUE_NODE_RANK"]


@pytest.fixture(params=RELEASES)
def release(lab, request):
    return Release(lab, request.param)


@pytest.fixture
def first(lab):
    return Release(lab, RELEASES[0])


@pytest.fixture
def second(lab):
    """The release that brought snapshots, jobs across nodes, Slurm's commands and a lab's rules."""
    return Release(lab, RELEASES[1])


def upgrade(lab, *flags):
    """Stop the workers, install today's code in the release's place, and start them again."""
    for node in lab.workers:
        lab.end_worker(node)
    install_todays_code(lab)
    for node in list(lab.workers):
        lab.start_worker(node, None, *flags)
    for node in lab.workers:
        until(lambda node=node: "offers" in lab.log(node).partition("stopped;")[2], what=f"{node} to join")


def running_job(release, *flags):
    """Submit a job with the release, and return it once it has started."""
    job = Gated(release.lab)
    release.run("submit", *flags, "--", *job.command)
    return job.started()


def outcomes(lab, ids):
    return [(job.state, job.attempts) for job in lab.client.wait(ids, timeout=60)]


def test_the_release_is_what_runs(release):
    assert release.python("import gpuqueue.store.jobs as j; print(j.__file__)").startswith(str(release.site))


@pytest.mark.parametrize("sealed", [False, True], ids=["plain", "sealed"])
def test_ended_running_and_waiting_jobs_are_kept(lab, release, sealed):
    if sealed:
        release.run("key")
    release.add("a")
    release.python(f"""
import os, gpuqueue
client = gpuqueue.Client()
client.wait([client.submit(words, mem="1G") for words in (["echo", "done"], ["bash", "-c", "exit 3"])])
client.submit(["bash", "-c", {UNTIL_GO!r}], mem="1G")
client.submit(["bash", "-c", "echo $EXP_KEPT \\udcff | cat -v"], after=3, env=os.environ | {{"EXP_KEPT": "yes"}})
client.hold(client.submit(["true"], gpus=0, after=3))
""")
    until((lab.work / "began").exists)
    before = release.json("ls", "--all")["jobs"]
    assert [job["state"] for job in before] == ["succeeded", "failed", "running", "queued", "held"]
    assert (b"\nsealed " in lab.redis.get("gq:spec:4")) == sealed
    upgrade(lab)
    after = lab.json("ls", "--all")["jobs"]
    assert all(before[n].items() <= after[n].items() for n in (0, 1, 3, 4))
    lab.client.release(5)
    (lab.work / "go").touch()
    assert outcomes(lab, "3-5") == [("succeeded", 1)] * 3
    assert [lab.client.logs(job) for job in (1, 3, 4)] == ["done\n", "before\nafter\n", "yes M-^?\n"]


def test_attempts_samples_and_estimates_are_kept(lab, release):
    train = ["python", "train.py", "--mib", 3000, "--seconds", 2.5]
    release.add("a")
    release.run("submit", "-t", 1, "--", *train)
    release.run("submit", "--gpus", 0, "--retries", 1, "--", "bash", "-c", "test $GPUQUEUE_ATTEMPT = 2")
    release.run("wait", "1-2")
    samples = json.loads(lab.redis.get("gq:samples:1"))
    upgrade(lab)
    assert samples and list(map(list, lab.client.attempts(1)[0].samples)) == samples
    assert [attempt.outcome for attempt in lab.client.attempts(2)] == ["failed", "succeeded"]
    assert lab.json("submit", "--", *train, env=release.env)["jobs"][0]["mem_source"] == "history"


def test_a_cancel_that_no_worker_has_seen_is_carried_out(lab, release):
    release.add("a")
    running_job(release, "--mem", "1G")
    lab.end_worker("a")
    release.run("cancel", 1)
    upgrade(lab)
    assert outcomes(lab, 1) == [("cancelled", 1)]


def test_a_supervisor_of_the_first_release_is_sent_no_message(lab, first):
    """It would take one for a stop. Both an update and a deleted ledger entry call for a message."""
    first.add("a")
    job = running_job(first, "--mem", "1G", "--time-limit", "1h")
    upgrade(lab)
    assert "older gpuqueue" in lab.run("update", 1, "--time-limit", "2h", code=None).stderr
    (entry,) = lab.state("a").glob("workers/a/gpus/**/GPU-*/*")
    entry.unlink()
    until(lambda: list(entry.parent.iterdir()), what="the ledger entry to be written again")
    job.end()
    assert outcomes(lab, 1) == [("succeeded", 1)]


def test_a_running_jobs_time_limit_gives_the_next_ones_start(lab, release):
    release.add("a")
    running_job(release, "--mem", "20G", "--time-limit", "1h")
    upgrade(lab)
    waiting = Gated(lab, "next").submit(mem="20G")
    assert until(lambda: waiting.job.expected_start_at) == pytest.approx(lab.client.job(1).started_at + 3600, abs=30)


def test_a_snapshot_job_runs_its_code_with_its_options(lab, second):
    commit(lab.work, {"fit.py": "import os\nprint('as submitted', os.environ['OMP_NUM_THREADS'])\n"})
    options = ["--snapshot", "--cpus", 2, "--ram", "64M", "--max-running", 1, "--grace", 5, "--mem", "1G"]
    second.run("submit", *options, "--sweep", "n=1,2", "--", "python", "fit.py", "{n}", env={"OMP_NUM_THREADS": None})
    write(lab.work, {"fit.py": "print('edited')\n"})
    lab.add("a", None, "--cpus=8")
    one, other = lab.client.wait("1-2", timeout=60)
    assert [lab.client.logs(job.id) for job in (one, other)] == ["as submitted 2\n"] * 2
    assert (one.cpus, one.ram_mib) == (2, 64) and one.finished_at <= other.started_at


def test_a_snapshot_job_of_the_release_can_take_new_code(lab, second):
    files = {"go.sh": "python fit.py\n", "fit.py": "print('old')\n"}
    commit(lab.work, files)
    second.run(
        "submit", "--snapshot", "--gpus", 0, "--sweep", "n=1,2", "--", "env", "PYTHONPATH=.", "bash", "go.sh", "{n}"
    )
    write(lab.work, {"go.sh": "echo new; python fit.py\n", "fit.py": "print('new')\n"})
    lab.client.update(1, new_code=True)
    copy = lab.client.submit(like=2)
    write(lab.work, dict.fromkeys(files, "exit 1"))
    lab.add("a")
    jobs = lab.client.wait([1, 2, copy], timeout=60)
    assert [lab.client.logs(job) for job in jobs] == ["new\nnew\n", "old\n", "new\nnew\n"]


def test_a_running_job_keeps_its_cores_and_host_memory(lab, second):
    second.add("a", None, "--cpus=4")
    job = running_job(second, "--gpus", 0, "--cpus", 3, "--ram", "64M")
    second.run("submit", "--gpus", 0, "--cpus", 2, "--", "true")
    upgrade(lab, "--cpus=4")
    until(lambda: "cores" in lab.client.job(2).reason)
    assert lab.node("a")["free_cpus"] == 1
    assert (lab.client.job(1).cpus, lab.client.job(1).ram_mib) == (3, 64)
    assert lab.client.connection.read_hash(f"gq:reserved:{config.user_name()}") == {"cpus": "3", "ram_mib": "64"}
    job.end()
    assert outcomes(lab, "1-2") == [("succeeded", 1)] * 2


@pytest.mark.parametrize("ended_before", [0, 1], ids=["all ranks run", "one rank has ended"])
def test_jobs_across_nodes_run_on_and_start(lab, second, ended_before):
    for node in "ab":
        second.add(node)
    ranks = [Gated(lab, f"rank{number}") for number in range(2)]
    second.run("submit", "--nodes", 2, "--mem", "1G", "--cpus", 1, "--", *RANK)
    second.run("submit", "--nodes", 2, "--mem", "1G", "--after", 1, "--", "printenv", "GPUQUEUE_NODES")
    for rank in ranks:
        rank.started()
    for rank in ranks[:ended_before]:
        rank.end()
        until(lambda: lab.redis.exists("gq:ended_ranks:1"))
    upgrade(lab)
    for rank in ranks[ended_before:]:
        rank.end()
    assert outcomes(lab, "1-2") == [("succeeded", 1)] * 2
    assert [place.node for place in lab.client.attempts(1)[0].placements] in (["a", "b"], ["b", "a"])
    assert "rank0 ends" in lab.client.logs(1) and "2\n" in lab.client.logs(2)


def test_slurm_jobs_run_on_and_start(lab, second):
    second.add("a", None, "--cpus=4")
    second.run("slurm", "old")
    write(lab.work, {"one.sh": f"#!/bin/bash\n{UNTIL_GO}\nsrun -n 2 echo step\n", "two.sh": "#!/bin/bash\necho two\n"})
    lines = "old/sbatch -J one -n 2 one.sh && old/sbatch -J two -c 2 --mem 64M -d afterok:1 --array 1-2%1 two.sh"
    assert lab.spawn("login", "bash", "-c", lines, env=second.env).wait() == 0, lab.log("login")
    until((lab.work / "began").exists)
    upgrade(lab, "--cpus=4")
    slurm = Slurm(lab)
    assert sorted(slurm("squeue -h -r -o '%j %T %C'").splitlines()) == ["one RUNNING 2", *["two PENDING 2"] * 2]
    (lab.work / "go").touch()
    assert outcomes(lab, "1-3") == [("succeeded", 1)] * 3
    outputs = [path.read_text() for path in sorted(lab.work.glob("slurm-*.out"))]
    assert outputs == ["before\nafter\nstep\nstep\n", "two\n", "two\n"]


def test_limits_drains_and_usage_are_kept(lab, second):
    second.add("a", "24G,24G")
    second.run("submit", "--wait", "--mem", "1G", "--cpus", 1, "--ram", "1G", "--", "sleep", 1)
    second.run("limit", "--max-time", "3d")
    second.run("limit", "--user", config.user_name(), "--gpus", 2)
    second.run("drain", "a", "--reason", "new driver")
    second.run("drain", "a:1", "--reason", "fan", "--at", "2d")
    rules, usage = second.json("limit"), second.json("usage")
    upgrade(lab)
    assert rules.items() <= lab.json("limit").items()
    (before,), (after,) = usage["users"], lab.json("usage")["users"]
    assert before.items() <= after.items()
    assert (lab.node("a")["state"], lab.node("a")["reason"]) == ("draining", "new driver")
    lab.run("limit", "--max-time", "none")
    assert lab.json("limit")["time_limit_s"] is None


def test_a_copy_of_a_releases_state_folder_joins_as_a_new_node(lab, release):
    """A disk image copies the folder. The first release's does not say which machine it is from."""
    release.add("a")
    job = running_job(release, "--mem", "20G")
    lab.end_worker("a")
    lab.state("b").mkdir()
    subprocess.run(["cp", "-a", lab.state("a") / "workers", lab.state("b")], check=True)
    shutil.rmtree(lab.state("b") / "workers/a/gpus")
    lab.start("worker", "--name", "a", "--simulate", "24G", node="b")
    until(lambda: "offers" in lab.log("b"))
    assert "from another machine" in lab.log("b")
    upgrade(lab)
    job.end()
    assert outcomes(lab, 1) == [("succeeded", 1)]


def test_a_client_leaves_the_data_alone_while_an_older_worker_is_up(lab, release):
    release.add("a")
    assert "still runs an older gpuqueue, on a" in lab.run("ls", code=1).stderr
    release.run("submit", "--wait", "--gpus", 0, "--", "true")
    lab.end_worker("a")
    assert [job["state"] for job in lab.json("ls", "--all")["jobs"]] == ["succeeded"]


def test_a_worker_of_today_locks_older_programs_out_and_their_jobs_go_on(lab, release):
    old_worker = release.add("old")
    job = running_job(release, "--mem", "1G")
    lab.start_worker("new")
    assert old_worker.wait(30) == 1 and "newer gpuqueue" in lab.log("old")
    assert "newer gpuqueue" in release.run("submit", "--", "true", code=1).stderr
    until(lambda: lab.client.job(1).state == "unknown")
    lab.add("old")
    job.end()
    assert outcomes(lab, 1) == [("succeeded", 1)]


@pytest.mark.parametrize("commit", RELEASES)
def test_the_server_can_be_upgraded_first_while_older_workers_run(bare_lab, commit):
    lab, release = bare_lab, Release(bare_lab, commit)
    old_server = lab.serve(env=release.env)
    release.add("a")
    job = running_job(release, "--mem", "1G")
    old_server.terminate()
    old_server.wait()
    server = lab.serve()
    until(lambda: "still runs an older gpuqueue, on a" in lab.log("head"))
    upgrade(lab)
    job.end()
    assert outcomes(lab, 1) == [("succeeded", 1)] and server.poll() is None
