"""No job succeeds on what its script saw at submit, once a job above has changed that."""

import pytest

from tests.turns import Project

pytestmark = pytest.mark.slow
SEARCH = "python search.py\nlr=$(cat lr.txt)\nfor n in 1 2; do python fit.py --lr $lr --n $n; done\n"


@pytest.fixture
def project(lab):
    lab.add("a", "24G,24G,24G")
    project = Project(lab)
    project.program("Path(f'model{n}').write_text(sys.argv[2])")
    return project


def test_jobs_planned_on_last_weeks_value_fail_unstarted_and_a_new_submit_succeeds(lab, project):
    (lab.work / "lr.txt").write_text("0.1")
    project.program("Path('lr.txt').write_text('0.2')", "search.py")
    ids = lab.submit(SEARCH, "--mem=1G")
    lab.run("wait", code=1)
    search, *fits = map(lab.client.job, ids)
    assert search.state == "succeeded"
    assert [(job.failure, job.attempts) for job in fits] == [("order", 0)] * 2
    assert f"job {search.id} changed lr.txt" in fits[0].reason and "line 2 had looked there" in fits[0].reason

    lab.submit(SEARCH, "--mem=1G")
    lab.run("wait")
    assert project.texts("model1", "model2") == ["0.2", "0.2"]


def test_a_retry_runs_such_jobs_as_they_were_planned(lab, project):
    (lab.work / "lr.txt").write_text("0.1")
    project.program("Path('lr.txt').write_text('0.2')", "search.py")
    ids = lab.submit(SEARCH, "--mem=1G")
    lab.run("wait", code=1)
    lab.run("retry", *ids[1:])
    lab.run("wait", *ids)
    assert project.texts("model1", "model2") == ["0.1", "0.1"]


def test_a_job_fails_itself_if_its_files_should_have_led_to_more_steps(lab, project):
    (job,) = lab.submit("python fit.py --n 1\nfor f in $(find . -name 'model*'); do cp $f $f.bak; done", "--mem=1G")
    lab.run("wait", code=1)
    assert lab.client.job(job).failure == "order"
    assert project.texts("model1") == ["1"]


def test_later_rounds_fail_whether_they_have_ended_or_still_run(lab, project):
    (lab.work / "flag").touch()
    project.program("say(n)\nif n == '1': hear('3', 'go'); os.remove('flag')\nif n == '3': hear('never')")
    ids = lab.submit("for n in 1 2 3; do [ -f flag ] || break; python fit.py --n $n; done", "--mem=1G")
    lab.run("wait", ids[1])
    project.say("go")
    lab.run("wait", *ids, code=1)
    jobs = [lab.client.job(job) for job in ids]
    assert [(job.state, job.attempts) for job in jobs] == [("succeeded", 1), ("failed", 1), ("failed", 1)]
