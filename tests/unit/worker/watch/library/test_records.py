"""What the library notes of a job's use of files."""

import os
import time

import pytest

from gpuqueue.files.records import A_FOLDER, NO_FILE, RECORD, Use
from gpuqueue.worker.watch import findings
from tests.unit.worker.watch.library.job import LIBC

MIB = 1024**2


@pytest.fixture
def data_job(job):
    job.submit({"a.yaml": "old"})
    job.edit({"data/rows.csv": "12345"})
    return job


@pytest.mark.parametrize(
    "call, use, path",
    [
        ("open('data/rows.csv')", Use.READ, "data/rows.csv"),
        ("libc.fopen(b'./data/../data/rows.csv', b'r')", Use.READ, "data/rows.csv"),
        ("os.stat('data/rows.csv')", Use.LOOK, "data/rows.csv"),
        ("os.path.exists('data/none')", Use.MISS, "data/none"),
        ("libc.unlink(b'data/none')", Use.MISS, "data/none"),
        ("libc.creat(b'none/new', 0o600)", Use.MISS, "none"),
        ("libc.mkdir(b'data', 0o700)", Use.LOOK, "data"),
        ("open('a.yaml')", Use.READ, "a.yaml"),
        ("os.symlink('data', 'link'); open('link/rows.csv')", Use.READ, "link/rows.csv"),
        ("os.symlink('data', 'link'); open('link/rows.csv')", Use.READ, "data/rows.csv"),
        ("os.listdir('data')", Use.LIST, "data"),
        ("os.listdir(os.open('data', os.O_RDONLY))", Use.LIST, "data"),
        ("os.open('rows.csv', 0, dir_fd=os.open('data', 0))", Use.READ, "data/rows.csv"),
    ],
)
def test_a_read_is_recorded(data_job, call, use, path):
    data_job.python(LIBC + call)
    assert (use, path) in [record[:2] for record in data_job.records("reads")]


@pytest.mark.parametrize(
    "call, expected",
    [
        ("open('new', 'w')", [(Use.WRITE, "new", NO_FILE)]),
        ("open('new', 'a')", [(Use.APPEND, "new", NO_FILE)]),
        ("open('data/rows.csv', 'w')", [(Use.WRITE, "data/rows.csv", 5)]),
        ("open('data/rows.csv', 'r+')", [(Use.UPDATE, "data/rows.csv", 5)]),
        ("open('data/rows.csv', 'a')", [(Use.APPEND, "data/rows.csv", 5)]),
        ("libc.fopen(b'data/rows.csv', b'ab')", [(Use.APPEND, "data/rows.csv", 5)]),
        ("libc.creat(b'a.yaml', 0o600)", [(Use.WRITE, "a.yaml", 3)]),
        ("os.mkdir('new/'); os.rmdir('new')", [(Use.MAKE_FOLDER, "new", NO_FILE), (Use.DELETE, "new", A_FOLDER)]),
        ("os.symlink('data', 'new')", [(Use.MAKE_LINK, "new", NO_FILE)]),
        ("os.link('data/rows.csv', 'new')", [(Use.MAKE, "new", NO_FILE)]),
        ("libc.linkat(-100, b'data/rows.csv', os.open('data', 0), b'new', 0)", [(Use.MAKE, "data/new", NO_FILE)]),
        ("libc.remove(b'data/rows.csv')", [(Use.DELETE, "data/rows.csv", 5)]),
        ("os.rename('data', 'new')", [(Use.MOVE_FROM, "data", A_FOLDER), (Use.MOVE_TO, "new", NO_FILE)]),
        ("open('a b\\n\\udcff', 'x')", [(Use.MAKE, "a b\n\udcff", NO_FILE)]),
        ("os.mkfifo('pipe'); os.open('pipe', os.O_RDWR)", []),
        ("libc.unlink(b'none'); libc.mkdir(b'data', 0); open('/dev/stdout', 'w'); open('/dev/null', 'w')", []),
    ],
)
def test_a_change_is_recorded_with_the_old_size(data_job, call, expected):
    data_job.python(LIBC + call)
    assert data_job.records("changes") == expected


@pytest.mark.parametrize("call", ["mkstemp(name)", "mkostemp64(name, os.O_APPEND)", "mkstemps(name, 1)"])
def test_a_temporary_file_is_recorded_under_the_name_that_it_gets(job, call):
    job.submit()
    job.python(f"{LIBC}name = ctypes.create_string_buffer(b'new-XXXXXXX')\nlibc.{call}")
    assert job.records("changes") == [(Use.MAKE, *os.listdir(job.root), NO_FILE)]


def test_a_record_has_the_time(data_job):
    before = time.time_ns()
    data_job.bash("echo > new")
    (record,) = findings.records(data_job.folder / "changes")
    assert before <= record.time_ns <= time.time_ns()


def test_reads_of_frozen_modules_and_of_other_folders_are_not_recorded(job):
    job.submit({"a.py": "old"})
    job.run("cat", "a.py", __file__)
    assert job.records("reads") == []


@pytest.mark.parametrize(
    ("path", "is_watched"),
    [("../out", True), ("./data/../../out", True), ("$PWD/../out", True), ("${PWD%/*}/out", False)],
)
def test_a_file_outside_the_root_is_watched_if_the_job_climbs_to_it_from_there(data_job, path, is_watched):
    data_job.bash(f"echo > {path}; read < {path}; [ -d ../ ]")
    out = str(data_job.root.with_name("out"))
    change, *_ = findings.records(data_job.folder / "changes")
    assert (change.path, change.is_watched) == (out, is_watched)
    reads = [record.path for record in findings.records(data_job.folder / "reads")]
    assert [one for one in reads if not one.startswith(str(data_job.root))] == [out] * is_watched


def test_a_job_without_a_snapshot_has_records(job):
    job.submit()
    job.bash("echo > new; read < new")
    assert (Use.READ, "new", 1) in job.records("reads")


def test_a_process_records_a_repeated_read_only_once_the_file_has_changed(data_job):
    data_job.bash(
        "for turn in 1 2 3; do read < data/rows.csv || true; done; echo > data/rows.csv; read < data/rows.csv"
    )
    assert [size for use, _, size in data_job.records("reads") if use == Use.READ] == [5, 1]


def test_the_records_of_parallel_processes_are_whole(job):
    job.submit()
    job.bash("for rank in 1 2 3 4; do touch $rank-{1..100} & done; wait")
    assert sorted(job.records("changes")) == [(Use.UPDATE, name, NO_FILE) for name in sorted(os.listdir(job.root))]


def test_after_many_reads_ever_wider_patterns_stand_for_alike_files_and_others_stay_exact(job):
    images = [f"data/train/{label}/a.jpg" for label in range(100)]
    job.submit()
    job.edit(dict.fromkeys([*images, "data/b.jpg", "best.bin", "out/sample.jpg"], ""))
    os.truncate(job.folder / "reads", 3 * MIB)
    job.run("cat", *images, "data/b.jpg", "best.bin", "out/sample.jpg")
    assert [path for _, path, _ in job.records("reads")] == [
        *images[:9],
        *(f"data/train/{label}/*.jpg" for label in range(9, 17)),
        "data/train/*/*.jpg",
        "data/*.jpg",
        "best.bin",
        "out/sample.jpg",
    ]


@pytest.mark.parametrize(
    "file, bound_mib, script",
    [("reads", 5, "ls . data"), ("changes", 64, "touch b c d"), ("events", 1, "rm a.yaml b.yaml")],
)
def test_records_stop_at_their_bound_and_say_so(job, file, bound_mib, script):
    job.submit({"a.yaml": "old", "b.yaml": "old"})
    job.edit({"a.yaml": "edit", "b.yaml": "edit", "data/rows.csv": ""})
    os.truncate(job.folder / file, bound_mib * MIB)
    job.bash(script)
    with open(job.folder / file, "rb") as records:
        records.seek(bound_mib * MIB)
        assert len(RECORD.findall(records.read())) == 1
    assert f"lost_{file}" in job.flags
