"""Rounds that start side by side still give bash's files."""

import fcntl
import signal
import sqlite3
import time
from contextlib import closing

import psutil
import pytest

from gpuqueue.files.tracer import SMALL_READ_S
from tests.lab import until
from tests.turns import Project

pytestmark = pytest.mark.slow
# Every round has looked for the one before it by the time that the first writes.
CHAIN = """before = get(f'pool{int(n) - 1}')
say(n); hear('1', '2', '3')
Path(f'pool{n}').write_text(before + n)
"""
BEST = """Path('best.bin').write_text(n)
say(n); hear('1', '2', '3')
Path(f'scored{n}').write_text(get('best.bin'))
print(n, get('best.bin'), file=open('table.txt', 'a'))
"""


@pytest.fixture
def project(lab):
    lab.add("a", "24G,24G,24G")
    return Project(lab)


def test_a_chain_of_files_is_run_again_in_order_and_wait_and_show_say_why(lab, project):
    ids = project.rounds(CHAIN, 3)
    summary = lab.run("wait").stdout
    assert project.texts("pool3") == ["123"]
    assert project.attempts(ids) == [1, 2, 2]
    assert "ran again for order: it used pool1 before job 1 had written it" in " ".join(summary.split())
    shown = " ".join(lab.run("show", ids[1]).stdout.split())
    assert "attempt 1, for order: it used pool1" in shown and "Outputs pool2" in shown


def test_a_chain_is_run_again_over_last_weeks_files_that_are_too_large_to_put_back(lab, project):
    for n in "123":
        (lab.work / f"pool{n}").write_text("old".ljust(300_000))
    project.rounds(CHAIN.replace("before + n", "(before.strip() + n).ljust(300_000)"), 3)
    lab.run("wait")
    assert project.texts("pool3")[0].strip() == "123"


def test_rounds_that_share_a_model_each_score_their_own_and_the_table_has_each_row_once(lab, project):
    project.rounds(BEST, 3)
    lab.run("wait")
    assert project.texts("scored1", "scored2", "scored3", "best.bin") == ["1", "2", "3", "3"]
    assert sorted(project.texts("table.txt")[0].splitlines()) == ["1 1", "2 2", "3 3"]


def test_order_is_checked_across_nodes(lab):
    for node in "abc":
        lab.add(node)
    project = Project(lab)
    ids = project.rounds(CHAIN, 3, "--exclusive")
    lab.run("wait")
    assert project.texts("pool3") == ["123"]
    assert len({lab.client.attempts(job)[0].placements[0].node for job in ids}) == 3


def test_a_job_that_has_seen_the_wrong_file_is_stopped_while_it_runs(lab, project):
    text = "before = get(f'pool{int(n) - 1}')\nsay(n); hear('2' if n == '1' else 'never')\n"
    ids = project.rounds(text + "Path(f'pool{n}').write_text(before + n)", 2)
    lab.run("wait")
    assert project.texts("pool2") == ["12"]
    assert "stopped to run again" in lab.client.attempts(ids[1])[0].reason


def test_the_next_submit_is_in_order_from_the_start_until_the_program_shares_nothing(lab, project):
    project.rounds(CHAIN, 3)
    lab.run("wait")
    again = project.rounds(CHAIN, 3)
    assert [lab.client.job(job).after for job in again] == [[], again[:1], again[1:2]]
    lab.run("wait")
    assert project.attempts(again) == [1, 1, 1]
    assert [lab.client.job(job).after for job in project.rounds(CHAIN, 2, "--parallel")] == [[], []]
    lab.run("wait")
    assert lab.client.job(project.rounds("Path(f'own{n}').write_text(n)", 2)[1]).after
    lab.run("wait")
    assert not lab.client.job(project.rounds("pass", 2)[1]).after


def test_a_download_a_log_a_link_and_a_table_cause_no_rerun(lab, project):
    text = """is_missing = not os.path.exists('data/digits.npz')
say(n); hear('1', '2', '3')
os.makedirs('data', exist_ok=True)
if is_missing:
    with open('data/digits.npz', 'w') as file:
        say('open' + n); hear('open1', 'open2', 'open3')
        file.write('digits')
get('data/digits.npz')
Path('train.log').write_text(n)
os.symlink(f'run{n}', f'link{n}'); os.rename(f'link{n}', 'latest')
print(n, file=open('table.txt', 'a'))
"""
    ids = project.rounds(text, 3)
    lab.run("wait")
    assert project.attempts(ids) == [1, 1, 1]


def test_only_the_last_round_runs_again_if_an_earlier_one_has_written_after_it(lab, project):
    text = "if n != '3': hear('3')\nPath('last.txt').write_text(n)\nsay(n)"
    ids = project.rounds(text, 3)
    lab.run("wait")
    assert (project.texts("last.txt"), project.attempts(ids)) == (["3"], [1, 1, 2])
    assert not lab.client.job(project.rounds(text, 3)[1]).after


def test_rounds_that_pick_one_folder_by_the_clock_each_get_their_own(lab, project):
    text = """folder = Path('runs', '20260101_120000' if first else f'20260101_12000{n}')
say(n); hear('1', '2')
folder.mkdir(parents=True, exist_ok=True)
(folder / 'model').write_text(n)
"""
    project.rounds(text, 2)
    lab.run("wait")
    assert sorted(path.read_text() for path in lab.work.glob("runs/*/model")) == ["1", "2"]


@pytest.mark.parametrize("name", ["count.json", "count.txt"], ids=["frozen", "live"])
def test_a_file_that_each_round_reads_and_replaces_is_put_back_first(lab, project, name):
    (lab.work / name).write_text("7")
    project.rounds(
        f"count = int(get({name!r}))\nsay(n); hear('1', '2', '3')\nPath({name!r}).write_text(str(count + 1))", 3
    )
    lab.run("wait")
    assert project.texts(name) == ["10"]


def test_rounds_fail_and_name_the_file_if_a_large_input_has_been_replaced(lab, project):
    (lab.work / "model.bin").write_bytes(bytes(1024**2))
    ids = project.rounds("old = get('model.bin')\nsay(n); hear('1', '2')\nPath('model.bin').write_text(old + n)", 2)
    lab.run("wait", code=1)
    job = lab.client.job(ids[1])
    assert (job.state, job.failure) == ("failed", "order") and "model.bin" in job.reason


def test_under_restart_never_they_fail_and_a_retry_runs_them_in_order(lab, project):
    ids = project.rounds(CHAIN, 3, "--restart=never")
    lab.run("wait", code=1)
    assert [lab.client.job(job).failure for job in ids] == [None, "order", "order"]
    lab.run("retry", "--batch", 1)
    lab.run("wait")
    assert project.texts("pool3") == ["123"]


def test_a_job_that_has_failed_for_want_of_an_earlier_ones_file_runs_again(lab, project):
    train = "if n == '1':\n    hear('go')\n    Path('model').write_text('new')\n"
    ids = project.rounds(train + "else:\n    Path('score').write_text(open('model').read())", 2)
    until(lambda: lab.client.job(ids[1]).state == "failed")
    project.say("go")
    lab.run("wait")
    assert project.texts("score") == ["new"]


def test_a_job_of_another_batch_that_came_after_a_wrong_one_runs_again(lab, project):
    ids = project.rounds(
        "before = get(f'pool{int(n) - 1}')\nif n == '1': hear('go')\nPath(f'pool{n}').write_text(before + n)", 2
    )
    (copy,) = lab.submit("cp pool2 copy", "--lines", "--after", ids[1], "--gpus=0")
    lab.run("wait", copy)
    project.say("go")
    lab.run("wait", "--batch", 1)
    lab.run("wait", copy)
    assert project.texts("copy") == ["12"]


def test_a_folder_behind_a_link_and_one_that_the_command_names_are_checked(lab, project):
    for name in ("linked", "named"):
        (lab.root / name).mkdir()
    (lab.work / "out").symlink_to(lab.root / "linked")
    project.program(
        "folder = 'out' if sys.argv[2] == 'link' else sys.argv[2]\nbefore = get(f'{folder}/pool{int(n) - 1}')\n"
        "name = os.path.basename(folder)\nsay(name + n); hear(name + '1', name + '2')\n"
        "Path(f'{folder}/pool{n}').write_text(before + n)"
    )
    for place in ("link", lab.root / "named"):
        lab.run("wait", *lab.submit(f"for n in 1 2; do python fit.py --place {place} --n $n; done", "--mem=1G"))
        lab.redis.delete(*lab.redis.keys("gq:ordered:*"))
    assert project.texts("../linked/pool2", "../named/pool2") == ["12", "12"]


def test_files_beside_the_jobs_folder_are_checked_if_the_program_climbs_to_them(lab, project):
    project.rounds("os.makedirs('../models', exist_ok=True)\n" + CHAIN.replace("'pool", "'../models/pool"), 3)
    lab.run("wait")
    assert project.texts("../models/pool3") == ["123"]


def test_each_task_of_a_sweep_is_checked_against_its_own_lines(lab, project):
    project.program(
        "lr = sys.argv[2]\nbefore = get(f'{lr}-{int(n) - 1}')\nsay(lr + n); hear(lr + '2')\n"
        "Path(f'{lr}-{n}').write_text(before + n)"
    )
    lab.run(
        "wait",
        *lab.submit("python fit.py --lr {lr} --n 1\npython fit.py --lr {lr} --n 2", "--sweep=lr=a,b", "--mem=1G"),
    )
    assert project.texts("a-2", "b-2") == ["12", "12"]


@pytest.mark.parametrize("victim", ["worker", "redis"])
def test_a_conflict_is_found_although_the_jobs_ended_while_a_part_was_down(lab, project, victim):
    ids = project.rounds(CHAIN.replace("'3')", "'3', 'go')") + "say('end' + n)", 3)
    for name in "123":
        project.hear(name)
    lab.end_worker("a", signal.SIGKILL) if victim == "worker" else lab.kill_redis()
    project.say("go")
    for name in "123":
        project.hear("end" + name)
    lab.add("a") if victim == "worker" else lab.start_redis()
    lab.run("wait", *ids)
    assert project.texts("pool3") == ["123"]


def test_rounds_that_load_and_save_a_file_through_one_handle_lose_no_entry(lab, project):
    (lab.work / "results.txt").write_text("0")
    text = "with open('results.txt', 'r+') as file:\n    old = file.read()\n    say(n); hear('1', '2')\n"
    project.rounds(text + "    file.seek(0)\n    file.write(old + n)", 2)
    lab.run("wait")
    assert project.texts("results.txt") == ["012"]


def test_rounds_that_share_a_database_run_side_by_side(lab, project):
    text = "import sqlite3\nwith sqlite3.connect('runs.db', timeout=60) as db:\n"
    text += "    db.execute('insert into runs values (?)', [n])\n"
    with closing(sqlite3.connect(lab.work / "runs.db")) as db:
        db.execute("create table runs (n)")
    ids = project.rounds(f"say(n); hear('1', '2', '3')\n{text}", 3)
    lab.run("wait")
    assert project.attempts(ids) == [1, 1, 1]


def test_no_round_runs_a_third_time_for_a_last_file_and_a_table(lab, project):
    text = "if n != '3': hear(str(int(n) + 1))\nPath('last.txt').write_text(n)\n"
    ids = project.rounds(text + "print(n, file=open('table.txt', 'a'))\nsay(n)", 3)
    lab.run("wait")
    assert (project.texts("last.txt", "table.txt"), project.attempts(ids)) == (["3", "1\n2\n3\n"], [2, 2, 2])


def test_rounds_that_had_a_table_open_at_the_same_time_are_undone_together(lab, project):
    text = """before = get(f'pool{int(n) - 1}')
with open('table.txt', 'a') as table:
    say('open' + n); hear('open1', 'open2')
    print(n, file=table, flush=True)
    say('row' + n); hear('row1', 'row2')
Path(f'pool{n}').write_text(before + n)
"""
    project.rounds(text, 2)
    lab.run("wait")
    assert project.texts("pool2", "table.txt") == ["12", "1\n2\n"]


def test_a_round_that_adds_its_row_while_an_undo_begins_is_undone_with_the_others(lab, project):
    text = """if n == '1':
    hear('2'); Path('model').write_text('new')
if n == '2':
    print(n, get('model'), file=open('table.txt', 'a')); say(n)
if n == '3':
    hear('go'); print(n, file=open('table.txt', 'a'))
"""
    path = lab.state("a") / "workers" / "a" / "undo-1.lock"
    with open(path, "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # the undo stops here, once it is planned
        ids = project.rounds(text, 3)
        until(lambda: str(path) in {file.path for file in psutil.Process(lab.workers["a"].pid).open_files()})
        project.say("go")
        until(lambda: lab.client.job(ids[2]).state == "succeeded")
    lab.run("wait")
    assert project.texts("table.txt") == ["2 new\n3\n"]


def test_a_running_round_that_read_a_counter_just_before_it_was_replaced_is_undone_with_the_others(lab, project):
    (lab.work / "count.txt").write_text("7")
    text = """say('up' + n); hear('up1', 'up2', 'up3')
count = int(get('count.txt'))
say(n); hear('go' if n == '1' else '1', '2', '3')
Path('count.txt').write_text(str(count + 1))
"""
    ids = project.rounds(text, 3)
    until(lambda: lab.client.job(ids[0]).attempts == 2 or lab.client.job(ids[2]).state == "failed")
    project.say("go")
    lab.run("wait")
    assert project.texts("count.txt") == ["10"]


def test_rounds_that_run_again_take_turns_although_one_between_them_stands(lab, project):
    text = """if n == '2': sys.exit()
Path('best.bin').write_text(n)
say(n); hear('1', '3', 'go')
Path(f'scored{n}').write_text(get('best.bin'))
"""
    ids = project.rounds(text, 3)
    until(lambda: lab.client.job(ids[1]).state == "succeeded")
    project.say("go")
    lab.run("wait")
    assert (project.texts("scored1", "scored3", "best.bin"), project.attempts(ids)) == (["1", "3", "3"], [2, 1, 2])
    assert lab.client.job(ids[2]).started_at >= lab.client.job(ids[0]).finished_at


def test_a_round_does_not_run_again_in_vain_if_one_in_its_way_has_failed_for_order(lab, project):
    (counter := lab.work / "count.txt").write_text("7")
    text = """if n == '1': hear('go')
count = int(get('count.txt'))
say(n); hear('2', '3')
Path('count.txt').write_text(str(count + 1))
"""
    path = lab.state("a") / "workers" / "a" / "undo-1.lock"
    with open(path, "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        ids = project.rounds(text, 3)
        until(lambda: str(path) in {file.path for file in psutil.Process(lab.workers["a"].pid).open_files()})
        counter.write_text("100")  # a person's change, which no undo takes back
    until(lambda: lab.client.job(ids[2]).failure == "order")
    until(lambda: time.time() > lab.client.job(ids[2]).finished_at + SMALL_READ_S)  # their reads count as over
    project.say("go")
    lab.run("wait", code=1)
    job = lab.client.job(ids[0])
    assert (job.failure, job.attempts) == ("order", 1) and "count.txt" in job.reason
