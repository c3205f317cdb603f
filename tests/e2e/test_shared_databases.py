"""Rounds that keep their results in one SQLite file, as MLflow and Optuna do."""

import sqlite3
from contextlib import closing

import pytest

from tests.turns import Project

pytestmark = pytest.mark.slow
# Each round writes before and after the other has.
ADD_ROWS = """import sqlite3
db = sqlite3.connect('runs.db', timeout=60)
db.execute('pragma journal_mode = {mode}')
for step in 'abc':
    with db:
        db.execute('insert into runs values (?)', [n])
    say(step + n); hear(step + '1', step + '2')
db.close()
"""


@pytest.fixture
def project(lab):
    lab.add("a", "24G,24G")
    return Project(lab)


def rows(lab):
    with closing(sqlite3.connect(lab.work / "runs.db")) as db:
        return sorted(n for (n,) in db.execute("select n from runs"))


@pytest.mark.parametrize("mode", ["delete", "wal"])
def test_its_journal_causes_no_rerun(lab, project, mode):
    with closing(sqlite3.connect(lab.work / "runs.db")) as db:
        db.executescript(f"pragma journal_mode = {mode}; create table runs (n)")
    ids = project.rounds(ADD_ROWS.format(mode=mode), 2)
    lab.run("wait")
    assert project.attempts(ids) == [1, 1]
    assert rows(lab) == list("111222")


def test_a_round_that_fails_in_the_race_to_set_it_up_runs_again_and_the_next_sweep_is_side_by_side(lab, project):
    text = """import sqlite3
db = sqlite3.connect('runs.db', timeout=60)
is_empty = not db.execute('select * from sqlite_master').fetchall()
say(n); hear('1', '2')
if is_empty:
    hear('made' if n == '2' else '1')
    db.execute('create table runs (n)')
    say('made')
with db:
    db.execute('insert into runs values (?)', [n])
db.close()
"""
    project.rounds(text, 2)
    lab.run("wait")
    assert rows(lab) == ["1", "2"]
    assert not lab.client.job(project.rounds(text, 2)[1]).after
