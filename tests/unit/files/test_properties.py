"""Random programs that use files, run side by side in random turns, against the same programs in bash's order."""

import random

import pytest

from tests.unit.files.simulation import ROOT, Disk, Queue, in_order

SEEDS = 500
NAMES, TABLE = ["a", "b", "c", "d/e"], "t"
VERBS = {
    "reads and writes": ["read", "write"],
    "looks and deletions": ["read", "write", "look", "delete"],
    "every call": ["read", "read", "write", "write", "look", "delete", "rename", "append", "list"],
}


def random_programs(rng, verbs):
    names = NAMES[: rng.choice([1, 2, 4])]

    def step():
        verb = rng.choice(verbs)
        choices = {"list": ["d"], "append": [TABLE], "read": [*names, TABLE]}.get(verb, names)
        return (verb, rng.choice(choices), *([rng.choice(names)] if verb == "rename" else []))

    programs = [[step() for _ in range(rng.randint(1, 4))] for _ in range(rng.randint(2, 4))]
    return programs, {name: f"old {name}\n" for name in (*names, TABLE) if rng.random() < 0.3}


def rows(text):
    """Rows may be appended in any order."""
    return sorted(text.split("\n")) if isinstance(text, str) else text


def first_difference(queue, expected):
    for job, saw in expected.items():
        for (path, got), (_, wanted) in zip(queue.processes[job].saw, saw, strict=False):
            if got != wanted:
                return job, path, got, wanted
        if len(saw) != len(queue.processes[job].saw):
            return job, max(saw, queue.processes[job].saw, key=len)[-1][0], None, None
    return None


def is_excepted(queue, files, job, path, got, wanted):
    """The manual's exceptions. Each changes what that job writes, so nothing after it can be compared."""
    name, program = path.removeprefix(f"{ROOT}/"), queue.programs[job - 1]
    changes = {target for verb, *names in program if verb not in ("read", "look", "list") for target in names}

    def is_written_once(name):
        writers = queue.history.rewriters(f"{ROOT}/{name}")
        return (
            name not in files
            and len(writers) == 1
            and queue.history.runs[writers[0]].uses[f"{ROOT}/{name}"].versions == 1
        )

    is_seen_whole = any(
        seen == path and (what is True or str(what).endswith((">", "\n"))) for seen, what in queue.processes[job].saw
    )
    if name == TABLE:
        return name in changes or rows(got) == rows(wanted)
    if name == "d":
        return "d/e" in changes or (is_written_once("d/e") and got)
    has_deleted_it_for_good = not queue.disk.keeps_old_bytes and name in files and name in changes and got is False
    return (is_written_once(name) and is_seen_whole) or has_deleted_it_for_good


@pytest.mark.parametrize("keeps_old_bytes", [True, False], ids=["small files", "large files"])
@pytest.mark.parametrize("verbs", VERBS)
def test_jobs_that_succeed_have_seen_and_left_what_they_would_have_in_order(verbs, keeps_old_bytes):
    compared = reran = 0
    for seed in range(SEEDS):
        rng = random.Random(seed)
        programs, files = random_programs(rng, VERBS[verbs])
        expected, left = in_order(programs, files)
        queue = Queue(programs, Disk(files, keeps_old_bytes, tick_s=rng.choice([2, 0.01])))
        if not queue.run(rng.choice):
            continue
        if difference := first_difference(queue, expected):
            assert is_excepted(queue, files, *difference), (seed, programs, files, difference)
            continue
        assert {name: rows(text) for name, text in queue.disk.texts.items()} == {
            name: rows(text) for name, text in left.items()
        }, (seed, programs, files)
        compared, reran = compared + 1, reran + bool(queue.reruns)
    assert compared > SEEDS * 0.7 and reran > compared / 3


def test_jobs_that_share_only_a_download_and_a_table_run_again_only_if_they_have_read_half_of_it():
    clean = 0
    for seed in range(300):
        programs = [[("download", "data"), ("read", "data"), ("write", f"own{n}"), ("append", TABLE)] for n in range(4)]
        queue = Queue(programs, Disk({}, tick_s=2))
        assert queue.run(random.Random(seed).choice), seed
        assert not any(conflict.needs_order for conflict in queue.conflicts), (seed, queue.conflicts)
        assert sorted(queue.disk.texts[TABLE].split("\n")[:-1]) == [f"row {job}" for job in (1, 2, 3, 4)]
        clean += not queue.reruns
    assert clean


def test_jobs_that_happen_to_run_in_order_never_run_again():
    for seed in range(300):
        programs, files = random_programs(random.Random(seed), VERBS["every call"])
        queue = Queue(programs, Disk(files))
        assert queue.run(lambda ready: ready[0]) and not queue.reruns, seed
