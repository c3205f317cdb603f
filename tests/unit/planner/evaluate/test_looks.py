"""What a script sees of files at submit is checked against what the jobs above that line then do."""

from dataclasses import replace

import pytest

from gpuqueue.files.premises import Premises, digest_of
from gpuqueue.files.traces import FileUse, Span
from tests.unit.files.uses import ROOT, run

FILES = {"lr.txt": "0.1\n", "flag": "", "ckpt/1.pt": "", "out/deep/a.txt": "", "env.sh": "x=1\n"}
MAKE, REPLACE, APPEND, DELETE = ("write", 1), ("write", 1, 4), ("append", 1, 4), ("delete", 1, 4)


def uses_of(desk, name, change):
    verb, *more = change
    uses = run(0, (1, verb, name, *more)).uses
    return {path.replace(ROOT, str(desk.work.resolve())): use for path, use in uses.items()}


def broken_by(desk, text, name, change, number=0, **options):
    """Return the numbers of the jobs that rest on what this job has changed, or None if its change does no harm."""
    desk.reset(FILES)
    broken = Premises(desk.plan(text, **options).premises).broken_by(number, uses_of(desk, name, change))
    return broken and list(broken.jobs)


@pytest.mark.parametrize(
    ("lines", "name", "harmful", "harmless"),
    [
        ("python b.py $(cat lr.txt)", "lr.txt", REPLACE, None),
        ("lr=$(tail -1 lr.txt); python b.py $lr", "lr.txt", APPEND, None),
        ("read lr < lr.txt; python b.py $lr", "lr.txt", DELETE, None),
        ("source env.sh; python b.py $x", "env.sh", REPLACE, None),
        ("acc=$(grep acc train.txt); echo $acc >> table", "train.txt", MAKE, None),
        ("for f in ckpt/*.pt; do python b.py $f; done", "ckpt/2.pt", MAKE, REPLACE),
        ("for f in $(ls ckpt); do python b.py $f; done", "ckpt/1.pt", DELETE, REPLACE),
        ("for f in $(find out -name '*.txt'); do python b.py $f; done", "out/deep/b.txt", MAKE, APPEND),
        ("if [ -f flag ]; then lr=1; fi; python b.py $lr", "flag", DELETE, REPLACE),
        ("if grep -q 0.1 lr.txt; then lr=1; fi; python b.py $lr", "lr.txt", REPLACE, None),
    ],
)
def test_a_look_below_a_job_rests_on_that_job_leaving_the_answer_alone(desk, lines, name, harmful, harmless):
    text = f"python a.py\n{lines}"
    assert broken_by(desk, text, name, harmful) == [1]
    assert broken_by(desk, text, name, harmful, number=1) is None
    assert broken_by(desk, text, "other.bin", MAKE) is None
    assert not harmless or broken_by(desk, text, name, harmless) is None


@pytest.mark.parametrize("name", ["ckpt/2.json", "ckpt/.2.pt", "ckpt/deep/2.pt"])
def test_a_new_file_that_a_pattern_does_not_match_does_no_harm(desk, name):
    assert broken_by(desk, "python a.py\nfor f in ckpt/*.pt; do python b.py $f; done", name, MAKE) is None


def test_a_word_of_a_query_that_comes_to_name_a_folder_does_no_harm(desk):
    text = "python a.py\npython b.py $(echo a | sed -e p runs)"
    assert broken_by(desk, text, "runs", MAKE) == [1]
    assert broken_by(desk, text, "runs", ("mkdir",)) is None


def test_steps_that_were_left_out_are_noticed_though_no_job_follows(desk):
    text = "python a.py\nfor f in $(find out -name '*.pt'); do python b.py $f; done"
    assert broken_by(desk, text, "out/best.pt", MAKE) == []


def test_a_round_that_does_a_later_rounds_work_spoils_the_rounds_from_that_one_on(desk):
    text = "for s in 1 2 3 4; do [ -f out/$s ] && continue; python a.py $s; done"
    assert broken_by(desk, text, "out/3", MAKE) == [2, 3]
    assert broken_by(desk, text, "out/3", MAKE, number=2) is None
    assert broken_by(desk, text, "out/3", MAKE, options={"parallel": True}) is None


def test_a_job_that_has_the_look_between_its_own_commands_is_spoilt_itself(desk):
    text = "python a.py && python b.py $(cat lr.txt)\npython c.py"
    assert broken_by(desk, text, "lr.txt", REPLACE) == [0, 1]


def test_the_tasks_of_an_array_do_not_answer_for_each_other(desk):
    text = "#!/bin/bash\n#SBATCH --array=1-2\npython a.py\npython b.py $(cat lr.txt)"
    assert [broken_by(desk, text, "lr.txt", REPLACE, number) for number in range(4)] == [[1], None, [3], None]


def test_a_file_that_is_written_again_with_the_same_bytes_does_no_harm(desk):
    desk.reset(FILES)
    premises = Premises(desk.plan("python a.py\npython b.py $(cat lr.txt)").premises)
    ((path, use),) = uses_of(desk, "lr.txt", REPLACE).items()
    assert premises.broken_by(0, {path: replace(use, digest=digest_of(b"0.1\n"))}) is None
    assert premises.broken_by(0, {path: replace(use, digest=digest_of(b"0.2\n"))})


def test_a_folder_that_is_moved_away_takes_its_files_with_it(desk):
    desk.reset(FILES)
    premises = Premises(desk.plan("python a.py\npython b.py $(cat out/deep/a.txt)").premises)
    assert premises.broken_by(0, {f"{desk.work.resolve()}/out/**": FileUse(rewrote=Span(1, 1), exists=False)})


@pytest.mark.parametrize(
    "text",
    [
        "python a.py $(cat lr.txt)",
        'python a.py\necho "$(cat lr.txt)" ckpt/*.pt',
        "python a.py\n[ -f flag ] && [ -f new ] && python b.py",
        "python a.py\n[ -d logs ] || mkdir logs",
    ],
    ids=["above all jobs", "only shown", "put off", "only for a folder"],
)
def test_a_look_that_no_job_rests_on_is_not_checked(desk, text):
    desk.reset(FILES)
    assert not desk.plan(text).premises
