"""Order is still checked for jobs that use very many files."""

import os

import pytest

from tests.turns import Project

pytestmark = pytest.mark.slow


def test_rounds_that_have_read_many_images_each_score_their_own_model(lab):
    lab.add("a", "24G,24G")
    (lab.root / "image").touch()
    for label in range(3000):  # long names fill the records sooner
        (folder := lab.work / "data" / f"{label:0200}").mkdir(parents=True)
        for number in range(10):
            os.link(lab.root / "image", folder / f"{number}.jpg")
    project = Project(lab)
    text = """for number in range(10):
    for label in range(3000):
        open(f'data/{label:0200}/{number}.jpg').close()
hear('wrote1' if n == '2' else '')
Path('best.bin').write_text(n)
say('wrote' + n); hear('wrote1', 'wrote2')
Path(f'scored{n}').write_text(get('best.bin'))
"""
    ids = project.rounds(text, 2)
    lab.run("wait")
    assert project.texts("scored1", "scored2") == ["1", "2"]
    assert not any(attempt.unchecked for job in ids for attempt in lab.client.attempts(job))


def test_records_that_take_several_turns_to_read_are_read_to_their_end(lab):
    lab.add("a")
    text = """os.makedirs(folder := 'frames/' + 'x' * 200)
for number in range(20_000):
    open(f'{folder}/{number}.png', 'w').close()
Path('last.txt').write_text('done')
"""
    Project(lab).program(text)
    lab.run("wait", job := lab.submit("python fit.py", "--mem=1G")[0])
    assert "last.txt" in lab.client.job(job).outputs
