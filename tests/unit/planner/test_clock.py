"""Names that a script makes from the time."""

import time

import pytest


@pytest.mark.parametrize("stamp", ["date +%s", "date -u '+%F_%H-%M'", "date -Is", "date | tr ' ' _"])
def test_each_round_gets_a_time_of_its_own_and_so_does_the_next_submit(desk, stamp):
    script = f"for seed in 1 2 3; do python train.py --out runs/$({stamp}); done"
    assert len({*desk.commands(script), *desk.commands(script)}) == 6


def test_the_time_stands_still_between_launches(desk):
    script = "for seed in {1..40}; do a=$(date +%s); b=$(date +%s); python train.py $a $b; done"
    first, second = desk.commands(script)[-1].split()[-2:]
    assert first == second


def test_a_day_and_a_given_time_stay_as_they_are(desk, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 0)
    script = "for seed in 1 2; do python train.py $(date -d @5 +%s) $(date +%C); done"
    assert desk.commands(script) == ["python train.py 5 20"] * 2


def test_a_dry_run_uses_no_times_up(desk):
    script = "for seed in {1..30}; do python train.py $(date +%H%M); done"
    assert desk.commands(script, dry_run=True)[5] in desk.commands(script)
