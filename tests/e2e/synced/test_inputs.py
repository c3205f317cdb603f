"""What a job with `--sync` gets of other jobs, and of its own earlier attempts."""

import os

import pytest

from tests.lab import until


@pytest.fixture
def two_nodes(lab):
    lab.add("a")
    lab.add("b")


def test_a_job_gets_what_all_before_it_have_left_on_any_node(lab, project, two_nodes):
    project.write({"stale": "", "table": "0\n"})
    first = project.job(
        "mkdir -p out empty; echo 1 | tee out/a out/b >> table; rm stale; ln -s $PWD/out last", "--node=a"
    )
    second = project.job("echo 2 | tee out/b >> table", "--node=b", "--after", first)
    beside = project.job("echo 3 >> table", "--node=b")
    last = project.job("ls; cat last/* table", "--node=a", "--after", f"{second},{beside}")
    assert project.output(last).split() == ["empty", "last", "out", "table", "train.py", "1", "2", "0", "1", "2", "3"]


def test_an_output_that_was_fetched_and_edited_is_not_laid_over_the_edit(lab, project):
    lab.add("a")
    first = project.job("echo job > notes; echo row >> table")
    lab.run("wait", first)
    lab.run("fetch", first)
    project.write({"notes": "mine\n"})
    assert project.output(project.job("cat notes table", "--after", first)) == "mine\nrow\n"


@pytest.mark.slow
def test_a_retry_gets_what_a_retried_job_before_it_has_made_anew(lab, project):
    lab.add("a")
    first = project.job("echo $GPUQUEUE_ATTEMPT | tee edited used")
    second = project.job("sed -i s/$/+/ edited; cat edited used; rm used", "--after", first)
    assert project.output(second) == "1+\n1\n"
    lab.run("retry", first)
    assert project.output(second) == "2+\n2\n"


@pytest.mark.slow
def test_a_job_gets_the_earlier_outputs_of_one_that_runs_again(lab, project):
    lab.add("a")
    first = project.job("[[ $GPUQUEUE_ATTEMPT == 1 ]] || sleep 600; echo 1 > one")
    lab.run("wait", second := project.job("true", "--after", first))
    lab.run("retry", "--only", first)
    until(lambda: lab.client.job(first).state == "running")
    assert project.output(project.job("cat one", "--after", second)) == "1\n"


@pytest.mark.slow
def test_a_table_that_was_fetched_in_part_gets_each_row_once(lab, project):
    project.write({"table": "0\n"})
    lab.add("a")
    lab.run("wait", *(ids := [project.job(f"echo {name}$GPUQUEUE_ATTEMPT >> table") for name in "ab"]))
    lab.run("fetch", ids[0])
    after = ("--after", ",".join(map(str, ids)))
    assert project.output(project.job("cat table", *after)).split() == ["0", "a1", "b1"]
    lab.run("retry", "--only", ids[0])
    assert project.output(project.job("cat table", *after)).split() == ["0", "a1", "a2", "b1"]


@pytest.mark.slow
def test_rows_are_joined_in_more_tables_than_a_trace_can_name(lab, project):
    project.write({"add.py": "import sys\nfor n in range(1300): open(f't{n}', 'a').write(sys.argv[1])\n"})
    lab.add("a")
    ids = ",".join(str(project.job(f"python add.py {name}")) for name in "ab")
    assert project.output(project.job("cat t[0-9]*", "--after", ids)) == "ab" * 1300


@pytest.mark.slow
def test_an_output_with_an_old_time_replaces_the_file_that_its_job_was_sent(lab, project):
    project.write({"older": "1", "newer": "2", "twin": "3", "other_twin": "4"})
    for name in ("older", "twin", "other_twin"):
        os.utime(project.path / name, (10**9, 10**9))
    lab.add("a")
    first = project.job("mv older newer; mv twin other_twin")
    project.write({"edit": ""})
    assert project.output(project.job("cat newer other_twin", "--after", first)) == "13"


@pytest.mark.slow
def test_a_deleted_folder_keeps_the_files_that_were_sent_to_it_later(lab, project):
    project.write({"data/old": ""})
    lab.add("a")
    first = project.job("rm -r data")
    project.write({"data/new": ""})
    assert project.output(project.job("ls data", "--after", first)) == "new\n"


@pytest.mark.slow
def test_another_project_of_the_same_name_gets_no_outputs_and_is_told(lab, project):
    lab.add("a")
    (one := lab.work / "one/code").mkdir(parents=True)
    (other := lab.work / "other/code").mkdir(parents=True)
    lab.work = one
    first = project.job("touch last.ckpt")
    lab.work = other
    said = lab.run("submit", "--sync", "--gpus=0", "--after", first, "--", "ls").stderr
    assert "sent with another project" in said and project.output(first + 1) == ""


@pytest.mark.slow
def test_a_job_fails_if_redis_has_lost_where_its_inputs_are(lab, project):
    lab.add("a")
    lab.run("wait", first := project.job("touch one"))
    lab.redis.delete(f"gq:files:{first}")
    lab.run("wait", second := project.job("ls", "--after", first), code=1)
    assert f"`gpuqueue retry {first}`" in lab.client.job(second).reason


@pytest.mark.slow
def test_what_an_attempt_had_deleted_when_its_node_lost_power_stays_deleted(lab, project):
    project.write({"todo/1": "", "todo/2": ""})
    lab.add("a")
    job = project.job("ls todo; rm -f todo/1; echo begun; [[ $GPUQUEUE_ATTEMPT == 2 ]] || sleep 600", "--resumable")
    until(lambda: "begun" in lab.run("logs", job, code=None).stdout)
    lab.power_off("a")
    lab.add("a")
    assert project.output(job) == "2\nbegun\n"


@pytest.mark.slow
def test_a_job_waits_for_a_node_that_has_its_inputs_and_is_down(lab, project, two_nodes):
    first = project.job("echo weights > best.pt", "--node=a")
    lab.run("wait", first)
    lab.end_worker("a")
    second = project.job("cat best.pt", "--after", first)
    project.reason(second, f"the files of job {first} from a, which is offline")
    lab.add("a")
    assert project.output(second) == "weights\n" and lab.client.job(second).attempts == 1


@pytest.mark.slow
def test_a_job_fails_if_its_inputs_are_gone_with_their_node(lab, project, two_nodes):
    first = project.job("echo weights > best.pt", "--node=a")
    lab.run("wait", first)
    lab.end_worker("a")
    lab.run("forget", "a")
    second = project.job("true", "--after", first)
    lab.run("wait", second, code=1)
    assert f"`gpuqueue retry {first}`" in lab.client.job(second).reason


@pytest.mark.slow
def test_a_checkpoint_reaches_the_next_attempt_on_another_node(lab, project, two_nodes):
    code = "echo $GPUQUEUE_NODE_NAME >> steps; cat steps; [[ $GPUQUEUE_ATTEMPT == 3 ]] || sleep 600"
    lab.run("drain", "b")
    job = project.job(code, "--resumable")
    for steps, closed, opened in (("a\n", "a", "b"), ("a\nb\n", "b", "a")):
        until(lambda steps=steps: lab.run("logs", job, code=None).stdout == steps)
        lab.run("drain", closed)
        lab.run("resume", opened)
        lab.run("requeue", job)
    lab.run("wait", job)
    lab.run("fetch", job)
    assert project.read("steps") == "a\nb\na\n"


@pytest.mark.slow
def test_a_restart_begins_in_a_clean_copy(lab, project):
    lab.add("a")
    job = project.job("echo $GPUQUEUE_ATTEMPT >> table; echo begun; [[ $GPUQUEUE_ATTEMPT == 2 ]] || sleep 600")
    until(lambda: lab.json("show", job)["outputs"])
    lab.power_off("a")
    lab.add("a")
    lab.run("wait", job)
    lab.run("fetch", job)
    assert project.read("table") == "2\n"


GROW = """
import os, sys
n = int(sys.argv[-1])
before = open(f"pool{n - 1}").read() if os.path.exists(f"pool{n - 1}") else ""
open(f"pool{n}", "w").write(before + str(n))
"""
NUMBERED = """
import os, sys
os.makedirs("runs", exist_ok=True)
os.mkdir(folder := f"runs/version_{len(os.listdir('runs'))}")
open(f"{folder}/score", "w").write(sys.argv[-1])
"""
INDEPENDENT = """
import os, sys
if not os.path.exists("download"):
    open("download", "w").write("data")
open("scratch", "w").write(open("download").read() + sys.argv[-1])
os.rename("scratch", f"out{sys.argv[-1]}")
open("table", "a").write(sys.argv[-1])
"""
UNSEEN_ROW = """import ctypes, os, sys
for name, text in ((b"table", sys.argv[-1]), (b"same-download", "data")):
    flags = os.O_WRONLY | os.O_CREAT | (os.O_APPEND if name == b"table" else 0)
    openat = {"x86_64": 257, "aarch64": 56}[os.uname().machine]
    os.write(ctypes.CDLL("libc.so.6").syscall(openat, -100, name, flags, 0o644), f"{text}\\n".encode())
"""
UNSEEN_APPEND = """
import ctypes, os, platform, sys
openat = {"x86_64": 257, "aarch64": 56}[platform.machine()]
os.write(ctypes.CDLL(None).syscall(openat, -100, b"rows", os.O_APPEND | os.O_WRONLY), sys.argv[-1].encode())
"""
ROUNDS = "for n in 1 2 3; do python fit.py --n $n; done\n"


@pytest.mark.parametrize(
    ("program", "files"),
    [
        (GROW, {"pool3": "123"}),
        (NUMBERED, {f"runs/version_{n}/score": str(n + 1) for n in range(3)}),
        pytest.param(UNSEEN_APPEND, {"rows": "0123"}, marks=pytest.mark.slow),
    ],
    ids=["chain", "numbered", "appended unseen"],
)
def test_rounds_that_need_each_other_give_what_bash_would(lab, project, program, files):
    """One runs at a time, so on a shared disk they would have been in order."""
    project.write({"fit.py": program, "rows": "0"})
    lab.add("a")
    ids = project.script(ROUNDS, "--max-running=1")
    lab.run("wait", "--batch", 1)
    lab.run("fetch", *ids)
    assert {name: project.read(name) for name in files} == files


@pytest.mark.slow
def test_the_rows_of_a_table_that_each_round_begins_unseen_are_all_kept(lab, project):
    project.write({"fit.py": UNSEEN_ROW})
    lab.add("a")
    ids = project.script(ROUNDS)
    lab.run("wait", "--batch", 1)
    lab.run("fetch", *ids)
    assert project.read("table") == "1\n2\n3\n"


@pytest.mark.slow
def test_a_table_that_jobs_side_by_side_begin_unseen_is_named_to_a_later_job_and_by_fetch(lab, project):
    project.write({"fit.py": UNSEEN_ROW})
    lab.add("a")
    ids = project.script("python fit.py 1 &\npython fit.py 2 &\nwait\ncat table > all\n")
    lab.run("wait", "--batch", 1, code=1)
    assert "jobs 1 and 2 have each made a table" in lab.client.job(ids[-1]).reason
    fetched = lab.run("fetch", 1, 2, code=1)
    assert "table" in fetched.stdout + fetched.stderr


def test_rounds_that_share_only_a_download_and_a_table_run_once(lab, project, two_nodes):
    project.write({"fit.py": INDEPENDENT})
    ids = project.script(ROUNDS + "cat out* table > all\n")
    lab.run("wait", "--batch", 1)
    lab.run("fetch", *ids)
    assert project.read("all") == "data1data2data3123" and [lab.client.job(n).attempts for n in ids] == [1] * 4


@pytest.mark.slow
def test_a_job_fails_rather_than_get_one_of_two_runs_that_took_the_same_name(lab, project):
    project.write({"fit.py": NUMBERED})
    lab.add("a")
    ids = project.script("python fit.py 1 &\npython fit.py 2 &\nwait\ncat runs/*/score > all\n")
    lab.run("wait", "--batch", 1, code=1)
    assert "jobs 1 and 2 have each made a runs/version_0/score" in lab.client.job(ids[-1]).reason


@pytest.mark.slow
def test_each_rank_gets_all_the_shards_of_a_job_across_nodes(lab, project, two_nodes):
    code = "cat shard*; echo $GPUQUEUE_ATTEMPT > shard$NODE_RANK"
    job = project.job(code, "--nodes=2")
    lab.run("wait", job)
    lab.run("retry", job)
    assert project.output(job) == "1\n1\n"
    assert project.output(project.job("cat shard*", "--after", job)) == "2\n2\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sent", "first", "left"),
    [
        ({}, "os.system('rm -rf out')", ["b"]),
        ({"out/old": ""}, "shutil.rmtree('out')", ["b"]),
        ({}, "os.system('mkdir -p out; rm out/[a-z]*')", ["b"]),
        ({}, "os.system('rm -rf ou*')", ["b"]),
        ({}, "os.system('rm -f out/*.pt')", ["a", "b"]),
        ({}, "os.path.exists('out')", ["a", "b"]),
    ],
)
def test_a_job_that_deletes_a_folder_deletes_an_earlier_lines_files_in_it(lab, project, sent, first, left):
    code = (
        f"import os, shutil, sys\n{first}\nos.makedirs('out', exist_ok=True)\nopen('out/' + sys.argv[1], 'w').close()"
    )
    project.write({"write.py": code, **sent})
    lab.add("a")
    project.script("python write.py a\npython write.py b\nls out\n")
    assert project.output(3).split() == left
    assert lab.client.job(2).attempts == (2 if left == ["b"] else 1)
