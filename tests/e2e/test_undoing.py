"""A restart by the queue is one clean run, and a retry reaches the jobs that used the old results."""

import os
import subprocess

import pytest

from gpuqueue.client.files import dependents
from gpuqueue.store import jobs
from tests.lab import until
from tests.turns import Project

pytestmark = pytest.mark.slow
SKIPS_WHAT_EXISTS = """if not os.path.exists('out'):
    os.mkdir('out')
    Path('out/train.log').write_text('epoch 1')
    Path('out/model').write_text('half')
    say('half'); hear('go'); out_of_memory()
    Path('out/model').write_text('whole')
"""
ROW = "print('mine', file=open('table.txt', 'a'))\nsay('row'); hear('go'); out_of_memory()"
COPY = "Path(sys.argv[2]).write_text(get(sys.argv[1]))"


@pytest.fixture
def project(lab):
    """Its card is shared, so a job that runs out of memory there is started again."""
    lab.add("a")
    lab.outsider("a", 0, 2000)
    return Project(lab)


def succeed_with_another_job_between(lab, project, signal_name, command):
    """Run the program, and the command as a job of its own between that signal and `go`."""
    (job,) = lab.submit("python fit.py", "--mem=1G")
    project.hear(signal_name)
    lab.run("wait", *lab.submit(command, "--lines", "--gpus=0"))
    project.say("go")
    lab.run("wait", job)


def test_a_restart_sets_the_half_made_result_aside_and_show_says_where(lab, project):
    project.program(SKIPS_WHAT_EXISTS + "print('a row', file=open('rows.txt', 'a'))")
    project.say("go")
    lab.run("wait", job := lab.submit("python fit.py", "--mem=1G", "--output=fit.txt")[0])
    assert project.texts("out/model", f".gpuqueue/undone/{job}.1/out/model") == ["whole", "half"]
    assert f"attempt 1; set aside in .gpuqueue/undone/{job}.1: out/model" in " ".join(
        lab.run("show", job).stdout.split()
    )
    assert lab.client.job(job).outputs == ["out/model", "out/train.log", "rows.txt"]
    assert project.texts(".gpuqueue/.gitignore") == ["*\n"]


def test_only_the_attempts_own_rows_are_cut_off_an_older_table(lab, project):
    (lab.work / "table.txt").write_text("last week\n")
    project.program(ROW)
    project.say("go")
    lab.run("wait", job := lab.submit("python fit.py", "--mem=1G")[0])
    assert project.texts("table.txt", f".gpuqueue/undone/{job}.1/table.txt") == ["last week\nmine\n", "mine\n"]


@pytest.mark.parametrize("neighbour", ["job", "person"])
def test_a_job_fails_and_names_a_table_that_another_has_added_to(lab, project, neighbour):
    project.program(ROW)
    (job,) = lab.submit("python fit.py", "--mem=1G")
    project.hear("row")
    if neighbour == "job":
        lab.run("wait", *lab.submit("echo theirs >> table.txt", "--lines", "--gpus=0"))
    else:
        with open(lab.work / "table.txt", "a") as table:
            table.write("theirs\n")
    project.say("go")
    lab.run("wait", job, code=1)
    found = lab.client.job(job)
    assert (found.failure, found.attempts, project.texts("table.txt")) == ("oom", 1, ["mine\ntheirs\n"])
    assert "not restarted: others have also written to table.txt" in found.reason


def test_a_download_that_another_job_has_read_is_left(lab, project):
    project.program(
        "if not os.path.exists('data.bin'):\n    Path('data.bin').write_text(str(first))\n"
        "say('data'); hear('go'); out_of_memory()"
    )
    succeed_with_another_job_between(lab, project, "data", "cat data.bin")
    assert project.texts("data.bin") == ["True"]


@pytest.mark.parametrize("flag", ["--restart=always", "--resumable", "--retries=1", "--no-watch"])
def test_a_job_that_may_go_on_from_a_checkpoint_is_not_undone(lab, project, flag):
    project.program(SKIPS_WHAT_EXISTS)
    project.say("go")
    lab.run("wait", *lab.submit("python fit.py", "--mem=1G", flag))
    assert project.texts("out/model") == ["half"]


def test_a_job_that_a_person_requeues_is_not_undone(lab, project):
    project.program(SKIPS_WHAT_EXISTS)
    (job,) = lab.submit("python fit.py", "--mem=1G")
    project.hear("half")
    lab.run("requeue", job)
    lab.run("wait", job)
    assert project.texts("out/model") == ["half"]


def test_an_attempt_on_a_forgotten_node_is_undone_by_another_from_what_redis_has(lab, project):
    project.program(SKIPS_WHAT_EXISTS)
    (job,) = lab.submit("python fit.py", "--mem=1G")
    until(lambda: "out/model" in lab.client.job(job).outputs)
    lab.power_off("a")
    lab.add("b")
    until(lambda: lab.node("a")["state"] == "offline")
    lab.run("forget", "a", "--yes")
    assert "after its node's last heartbeat" in " ".join(lab.run("wait", job).stdout.split())
    assert project.texts("out/model", f".gpuqueue/undone/{job}.1/out/model") == ["whole", "half"]


def test_a_job_fails_and_names_what_it_wrote_after_a_forgotten_nodes_last_heartbeat(lab, project):
    (lab.work / "table.txt").write_text("last week\n")
    project.program("say('up'); hear('go'); print('mine', file=open('table.txt', 'a')); say('row'); hear('never')")
    (job,) = lab.submit("python fit.py", "--mem=1G")
    project.hear("up")
    lab.end_worker("a")
    project.say("go")
    project.hear("row")
    lab.power_off("a")
    lab.add("b")
    lab.run("forget", "a", "--yes")
    lab.run("wait", job, code=1)
    assert "not restarted: it may have written table.txt after" in lab.client.job(job).reason
    assert project.texts("table.txt") == ["last week\nmine\n"]


def test_thousands_of_files_are_set_aside_and_a_folder_stands_for_them(lab, project):
    project.program(
        "os.makedirs('frames')\nfor i in range(3000):\n    Path(f'frames/{i}.png').write_text('x')\nout_of_memory()"
    )
    lab.run("wait", job := lab.submit("python fit.py", "--mem=1G")[0])
    assert len(list(lab.work.glob(f".gpuqueue/undone/{job}.1/frames/*.png"))) == 3000
    assert lab.client.job(job).outputs == ["frames"]


def test_a_trace_that_the_owners_key_has_not_sealed_moves_nothing(lab, project):
    project.program(SKIPS_WHAT_EXISTS)
    (job,) = lab.submit("python fit.py", "--mem=1G")
    until(lambda: "out/model" in lab.client.job(job).outputs)
    trace = lab.client.connection.command("HGET", f"gq:files:{job}", "trace:1.0").encode(errors="surrogateescape")
    lab.redis.hset(f"gq:files:{job}", mapping={"trace:1.0": trace[:-1] + bytes([trace[-1] ^ 1]), "records:1.0": 10**9})
    project.say("go")
    lab.run("wait", job, code=1)
    assert "the record of its files is damaged" in lab.client.job(job).reason
    assert project.texts("out/model") == ["half"]


def train_and_score(lab, project):
    """Two submits with nothing but a file between them."""
    project.program(COPY, "fit.py")
    project.program(COPY + "\n", "score.py")
    (lab.work / "value.txt").write_text("first")
    ids = []
    for line in (
        "python fit.py value.txt model.pt",
        "python score.py model.pt score.txt",
        "python score.py value.txt other.txt",
    ):
        ids += lab.submit(line, "--mem=1G")
        lab.run("wait", ids[-1])
    (lab.work / "value.txt").write_text("second")
    return ids


def retried(lab, job):
    """Retry a job. Return the ids that it applied to, and its effect on other jobs, which a dry run must foresee."""
    foreseen, done = lab.json("retry", job, "--dry-run"), lab.json("retry", job)
    before, after = ({one["id"]: one["effect"] for one in document["others"]} for document in (foreseen, done))
    assert before == after
    return done["ids"], after


def test_a_retry_runs_the_jobs_again_that_have_read_its_files(lab, project):
    train, score, _ = train_and_score(lab, project)
    assert retried(lab, train) == ([train, score], {score: "queued"})
    lab.run("wait", score)
    assert project.texts("score.txt", "other.txt") == ["second", "first"]


def test_with_only_those_jobs_stay_and_are_marked_as_stale(lab, project):
    train, score, _ = train_and_score(lab, project)
    assert lab.json("retry", train, "--only")["ids"] == [train]
    assert f"it is stale: job {train} ran again after it" in lab.run("wait", train, score).stdout
    assert project.texts("model.pt", "score.txt") == ["second", "first"]


def test_a_retry_stops_a_job_that_is_running_on_the_old_results(lab, project):
    project.program(COPY)
    project.program("old = get('model.pt')\nsay('read'); hear('never')\nPath('score.txt').write_text(old)", "score.py")
    (lab.work / "value.txt").write_text("first")
    train, score = lab.submit("set -e\npython fit.py value.txt model.pt\npython score.py", "--mem=1G")
    project.hear("read")
    (lab.work / "value.txt").write_text("second")
    assert retried(lab, train) == ([train, score], {score: "restarted"})
    lab.run("wait", score)
    assert project.texts("score.txt") == ["second"]


def test_a_retry_of_one_run_of_a_sweep_leaves_those_that_shared_its_download(lab, project):
    project.program("if not os.path.exists('data.bin'):\n    Path('data.bin').write_text('digits')\nget('data.bin')")
    ids = lab.submit("python fit.py --n 1\nwait\npython fit.py --n 2", "--mem=1G")
    lab.run("wait", *ids)
    assert lab.json("retry", ids[0])["ids"] == ids[:1]


def test_a_retry_leaves_the_jobs_that_read_another_jobs_version_of_its_file(lab, project):
    project.program("Path('best.bin').write_text(n)")
    project.program("Path(f'score{n}').write_text(get('best.bin'))", "score.py")
    ids = lab.submit("for n in 1 2; do python fit.py $n; wait; python score.py $n; done", "--mem=1G")
    lab.run("wait", *ids)
    assert lab.json("retry", ids[0])["ids"] == ids[:2]
    lab.run("wait", *ids)
    assert project.texts("score1", "score2") == ["1", "2"]


def test_a_retry_does_not_stop_a_running_job_that_has_only_read_its_files(lab, project):
    train, *_ = train_and_score(lab, project)
    project.program("get('model.pt'); say('read'); hear('go')", "notebook.py")
    (viewer,) = lab.submit("python notebook.py", "--mem=1G")
    project.hear("read")
    until(lambda: viewer in dependents(lab.client.connection, jobs.read(lab.client.connection, [train]), bool))
    ids, effects = retried(lab, train)
    assert viewer not in ids and effects[viewer] == "stale"
    project.say("go")
    assert "it is stale" in lab.run("wait", viewer).stdout


def test_what_an_attempt_has_renamed_is_moved_back(lab, project):
    (lab.work / "out").mkdir()
    (lab.work / "out/model").write_bytes(b"x" * 10**6)
    project.program("os.rename('out', 'old')\nos.mkdir('out')\nPath('out/model').write_text('new')\nout_of_memory()")
    lab.run("wait", *lab.submit("python fit.py", "--mem=1G"))
    assert project.texts("out/model", "old/model") == ["new", "x" * 10**6]


def test_a_deleted_file_comes_back_with_its_mode(lab, project):
    (lab.work / "token").write_text("secret")
    (lab.work / "token").chmod(0o600)
    project.program("if first:\n    os.remove('token')\nout_of_memory()")
    lab.run("wait", *lab.submit("python fit.py", "--mem=1G"))
    assert (project.texts("token"), (lab.work / "token").stat().st_mode & 0o777) == (["secret"], 0o600)


def test_a_persons_files_and_edits_stay_where_they_are(lab, project):
    (lab.work / "figures").mkdir()
    project.program(
        "for i in range(1300 * first):\n    Path(f'figures/{i}.png').write_text('x')\n"
        "say('made'); hear('go'); out_of_memory()"
    )
    project.program(
        "if first:\n    Path('notes.md').write_text('job')\nsay('noted'); hear('go'); out_of_memory()", "note.py"
    )
    ids = lab.submit("python fit.py\npython note.py", "--mem=1G", "--lines")
    project.hear("made")
    project.hear("noted")
    (lab.work / "figures/paper.png").write_text("mine")
    (lab.work / "notes.md").write_text("my own notes")
    project.say("go")
    lab.run("wait", *ids)
    assert os.listdir(lab.work / "figures") == ["paper.png"]
    assert project.texts("notes.md") == ["my own notes"]


def test_a_job_that_has_only_opened_a_shared_table_is_restarted(lab, project):
    (lab.work / "table.txt").touch()
    project.program(
        "with open('table.txt', 'a') as table:\n    say('open'); hear('go'); out_of_memory()\n"
        "    print('mine', file=table)"
    )
    succeed_with_another_job_between(lab, project, "open", "echo theirs >> table.txt")
    assert project.texts("table.txt") == ["theirs\nmine\n"]


def test_a_folder_that_a_running_job_has_found_is_left(lab, project):
    project.program("os.makedirs('results', exist_ok=True)\nsay('made'); hear('found'); out_of_memory()")
    project.program("hear('made')\nos.makedirs('results', exist_ok=True)\nsay('found'); hear('go')", "other.py")
    job, _ = lab.submit("python fit.py\npython other.py", "--mem=1G", "--lines")
    project.hear("made")
    made = (lab.work / "results").stat()
    lab.run("wait", job)
    assert (lab.work / "results").stat().st_ctime_ns == made.st_ctime_ns


def test_a_checkout_and_an_environment_are_left_whole(lab, project):
    script = "(git init -q lib; cd lib; echo 1 > a; git add a; git -c user.name=a -c user.email=a@b commit -qm a)"
    subprocess.run(
        f"{script} && rm lib/a && mkdir -p env/bin && touch env/pyvenv.cfg", shell=True, cwd=lab.work, check=True
    )
    project.program("if first:\n    os.system('git -C lib checkout -q a; touch env/bin/tool')\nout_of_memory()")
    lab.run("wait", *lab.submit("python fit.py", "--mem=1G"))
    assert project.texts("lib/a", "env/bin/tool") == ["1\n", ""]
