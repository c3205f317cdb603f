"""Rounds that all download one file, since each has found it missing."""

import pytest

from tests.lab import until
from tests.turns import Project

pytestmark = pytest.mark.slow
DOWNLOAD = """is_missing = not os.path.exists('digits.npz')
say(n); hear('1', '2')
if is_missing:
    hear('wrote1' if n == '2' else '1')
    Path('digits.npz').write_text('digits')
say('wrote' + n); hear('wrote1', 'wrote2')
data = get('digits.npz')
"""
# The first round reads the file when the second has written half of it anew.
HALF_READ = """is_missing = not os.path.exists('digits.npz')
say(n); hear('1', '2')
if is_missing:
    hear('wrote1' if n == '2' else '1')
    with open('digits.npz', 'w', buffering=1) as file:
        file.write('first half\\n')
        if n == '2':
            say('half'); hear('read1')
        file.write('second half\\n')
say('wrote' + n); hear('half')
rows = len(get('digits.npz').splitlines())
say('read' + n)
"""


@pytest.fixture
def project(lab):
    lab.add("a", "24G,24G")
    return Project(lab)


def test_rounds_that_fail_by_a_bug_of_their_own_run_once_and_say_so(lab, project):
    ids = project.rounds(DOWNLOAD + "raise ValueError('a bug')", 2)
    lab.run("wait", code=1)
    assert project.attempts(ids) == [1, 1]
    assert all("a bug" in lab.client.job(job).reason for job in ids)


def test_a_round_that_reads_its_download_while_another_writes_it_anew_runs_again(lab, project):
    ids = project.rounds(HALF_READ + "Path(f'rows{n}').write_text(str(rows))", 2)
    lab.run("wait")
    assert project.texts("rows1", "rows2") == ["2", "2"]
    assert project.attempts(ids) == [2, 1]


def test_the_download_stays_a_cache_when_its_writers_are_undone_one_by_one(lab, project):
    chain = """assert rows == 2
before = get(f'pool{int(n) - 1}')
Path(f'pool{n}').write_text(before + n)
say('pool' + n); hear('go')
"""
    after_the_second = "while not first and not (signals / 'pool2').exists(): time.sleep(0.02)\n"
    ids = project.rounds(after_the_second + HALF_READ + chain, 2)
    until(lambda: lab.client.job(ids[0]).state == "succeeded")
    project.say("go")
    lab.run("wait")
    assert project.texts("pool2") == ["12"]
    assert project.attempts(ids) == [2, 2]
