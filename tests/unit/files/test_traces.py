"""A trace stays small, and says what a job has left."""

import random

import pytest

from gpuqueue.files import outputs, packing, paths
from gpuqueue.files.records import Record, Stamp, Use, parse
from gpuqueue.files.tracer import Tracer
from gpuqueue.files.traces import Trace
from gpuqueue.security.seal import Key, SealError
from tests.unit.files.uses import ROOT, records, run


def test_many_reads_become_a_few_patterns_and_a_file_that_stands_alone_stays_exact():
    images = ((n, "read", f"data/train/{n % 1000}/{n}.jpg") for n in range(20_000))
    found = run(1, (0, "read", "labels.txt"), *images, (30_000, "miss", "best.pt"), end=40_000)
    assert {f"{ROOT}/labels.txt", f"{ROOT}/best.pt", f"{ROOT}/data/train/*/*.jpg"} == set(found.uses)


def test_a_thousand_outputs_with_random_names_fit_in_a_trace():
    rng = random.Random(0)
    writes = [(n + rng.random(), "write", f"out/{rng.getrandbits(64):x}.pt", rng.getrandbits(62)) for n in range(1000)]
    found = run(1, *writes, end=2000)
    assert len(packing.pack(Trace(found.uses), Key.new(), "")) < packing.MAX_BYTES
    assert len(outputs.of(found, ROOT)) == 1000


def test_past_a_thousand_outputs_the_fullest_folder_stands_for_its_files():
    found = run(
        1, *((1, "write", f"frames/{n}.png") for n in range(1000)), (2, "write", "model.pt"), (3, "write", "/other/a")
    )
    assert outputs.of(found, ROOT) == ["/other/a", "frames", "model.pt"]


def test_outputs_leave_out_what_is_gone_and_what_programs_keep_for_themselves():
    steps = [(1, "write", name) for name in ("draft", "a.lock", ".cache/x", "/home/me/.triton/y", "a")]
    assert outputs.of(run(1, *steps, (2, "delete", "draft", 0, 5), (3, "mkdir", "empty")), ROOT) == ["a"]


def test_the_files_of_a_renamed_folder_are_known_by_their_new_names():
    tracer = Tracer([ROOT])
    tracer.add(records((1, "mkdir", "tmp"), (2, "write", "tmp/model", 7)))
    tracer.add(
        [
            Record(Use.MOVE_FROM, 3 * 10**9, Stamp(-2), f"{ROOT}/tmp"),
            Record(Use.MOVE_TO, 3 * 10**9, Stamp(-1), f"{ROOT}/last"),
        ]
    )
    uses = tracer.uses()
    assert uses[f"{ROOT}/tmp/model"].is_temporary and uses[f"{ROOT}/last/model"].digest == 15


def test_records_of_any_bytes_give_a_trace_that_can_be_stored():
    rng, tracer = random.Random(0), Tracer([ROOT])
    names = [
        b"/project/a",
        b"/project/a/b",
        b"/project/*",
        b"/*/**",
        b"/",
        b"\xff",
        b"/project/\xff",
        b"5 99",
        b"5 " + b"9" * 20,
    ]
    numbers = [0, 5, 10**15 - 1, 10**20 - 1]
    data = b"".join(
        b"%c %d %d %d %s\0"
        % (
            rng.choice(b"SRLMCKYWPAXGHJZFwq"),
            rng.choice(numbers),
            rng.choice([-3, -2, -1, *numbers]),
            rng.choice(numbers),
            rng.choice(names),
        )
        for _ in range(5000)
    )
    tracer.add(parse(rng.randbytes(1000) + data))
    trace = Trace(tracer.uses())
    assert packing.unpack(packing.pack(trace, None, "")).uses.keys() == trace.uses.keys() != set()


def test_kept_bytes_open_only_with_the_owners_key_and_for_their_own_attempt():
    key, found = Key.new(), run(1, (1, "write", "a\udcff", 1, 6))
    found.uses[f"{ROOT}/a\udcff"].old_bytes = b"secret"
    packed = packing.pack(Trace(found.uses), key, "1.1")
    assert packing.unpack(packed, key, "1.1").uses == found.uses
    assert packing.unpack(packed).uses[f"{ROOT}/a\udcff"].old_bytes is None
    for other, label in ((Key.new(), "1.1"), (key, "2.1")):
        with pytest.raises(SealError):
            packing.unpack(packed, other, label)


@pytest.mark.parametrize(
    "command, named",
    [
        (
            "/opt/env/bin/python fit.py --out=/scratch/a data=[/sets/b,/sets/c] > /dev/null",
            ["/scratch/a", "/sets/b", "/sets/c"],
        ),
        (
            "fit --out ../runs/x --in ~/sets $HOME/b > '/logs/a.txt'",
            ["/home/me/runs/x", "/home/me/sets", "/home/me/b", "/logs/a.txt"],
        ),
        ("fit --out /scratch/run-$GPUQUEUE_JOB_ID/a --url https://host/a/b org/model", ["/scratch"]),
        ("fit --out /home/me/project/runs", []),
    ],
)
def test_the_paths_that_a_command_names_outside_its_folder(command, named):
    assert paths.named_by(command, "/home/me/project", "/home/me") == named


def test_too_many_named_paths_give_way_to_their_folders():
    assert paths.at_most(2, ["/a/b/1", "/a/b/2", "/c"]) == ["/a/b", "/c"]
