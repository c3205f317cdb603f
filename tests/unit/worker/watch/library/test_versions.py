"""What the library notes of a file's versions, as the tracer reads it."""

import random

import pytest

from gpuqueue.files.premises import digest_of
from gpuqueue.files.tracer import Tracer
from gpuqueue.files.traces import OPEN, UNKNOWN
from gpuqueue.worker.watch import findings
from tests.unit.worker.watch.library.job import LIBC

STDIO = LIBC + "libc.fopen.restype = ctypes.c_void_p\nfile = ctypes.c_void_p(libc.fopen(b'{name}', b'w'))\n"
RENAMEAT2 = {"x86_64": 316, "aarch64": 276}


@pytest.fixture
def checked(job):
    job.submit(checks_order=True)
    return job


def uses(job):
    tracer = Tracer([str(job.root)])
    tracer.add(findings.records(job.folder / "kept"))
    both = [record for name in ("changes", "reads") for record in findings.records(job.folder / name)]
    tracer.add(sorted(both, key=lambda record: record.time_ns))
    return {path.removeprefix(f"{job.root}/"): use for path, use in tracer.uses().items()}


@pytest.mark.parametrize("size", [0, 7, 8, 4099])
def test_a_submit_can_work_out_the_digest_that_a_job_gives_the_same_bytes(checked, size):
    data = random.Random(size).randbytes(size)
    checked.python(f"with open('out', 'wb') as file: file.write({data!r})")
    assert uses(checked)["out"].digest == digest_of(data)


def test_the_same_bytes_have_one_digest_however_they_are_written(checked):
    checked.python(
        "import os\ndata = bytes(range(251)) * 1000\nopen('whole', 'wb').write(data)\n"
        "with open('pieces', 'wb', 0) as file:\n    for i in range(0, len(data), 777): file.write(data[i:i + 777])\n"
        "fd = os.open('vector', os.O_WRONLY | os.O_CREAT | os.O_TRUNC)\n"
        "os.writev(fd, [data[:9], data[9:]]); os.close(fd)\n"
        + STDIO.format(name="stdio")
        + "libc.fwrite(data, 1, len(data), file); libc.fclose(file)\n"
        "open('other', 'wb').write(data[:-1] + b'xx')\nopen('first', 'wb').write(b'x' + data[1:])"
    )
    found = uses(checked)
    assert len({found[name].digest for name in ("whole", "pieces", "vector", "stdio")}) == 1
    assert len({found[name].digest for name in ("whole", "other", "first")}) == 3
    assert all(found[name].has_own_digest and found[name].rewrote.last < OPEN for name in ("whole", "stdio"))


def test_a_digest_is_of_the_jobs_own_bytes_although_another_writes_over_them(checked):
    checked.python(
        "import os\nfile = open('a', 'wb', 0)\nfile.write(b'mine')\nos.pwrite(file.fileno(), b'hers', 0)\n"
        "file.close()\n"
        "open('b', 'wb').write(b'mine')"
    )
    assert uses(checked)["a"].digest == uses(checked)["b"].digest


def test_a_copy_is_read_back_for_its_digest(checked):
    checked.edit({"a": "one" * 50_000, "b": "one" * 49_999 + "two"})
    checked.python("import shutil\nfor pair in 'ax', 'ay', 'bz': shutil.copyfile(*pair)")
    x, y, z = (uses(checked)[name] for name in "xyz")
    assert x.digest == y.digest != z.digest and not x.has_own_digest


def test_a_redirection_stays_open_until_the_job_ends(checked):
    checked.bash("echo one > a")
    assert (uses(checked)["a"].rewrote.last, uses(checked)["a"].digest) == (OPEN, UNKNOWN)


def test_a_childs_closing_of_its_copy_does_not_end_a_write(checked):
    checked.python(
        "import os\nfile = open('a', 'w')\nif not os.fork(): file.close(); os._exit(0)\nos.wait(); os._exit(0)"
    )
    assert uses(checked)["a"].rewrote.last == OPEN


def test_appended_bytes_are_counted(job):
    job.submit()
    job.edit({"table": "12345"})
    job.python("for row in 'ab', 'c': open('table', 'a').write(row)")
    assert (uses(job)["table"].old.size, uses(job)["table"].added_bytes) == (5, 3)


@pytest.mark.parametrize("script", ["echo new > a", "rm a", "echo new > b; mv b a", "echo 1 > a; (echo 2 > a)"])
def test_a_small_file_is_kept_before_it_is_first_replaced(job, script):
    job.submit()
    job.edit({"a": "old\0R 1 2 3 /x\0"})
    job.bash(script)
    assert uses(job)["a"].old_bytes == b"old\0R 1 2 3 /x\0"


def test_a_large_file_is_not_kept(job):
    job.submit()
    job.edit({"a": "x" * 300_000})
    job.bash("echo new > a")
    assert uses(job)["a"].old_bytes is None


def test_a_rename_by_a_direct_call_is_seen_when_the_file_is_closed(checked):
    checked.python(
        f"{LIBC}file = open('.tmp1', 'xb', 0)\nfile.write(b'weights')\n"
        f"libc.syscall({RENAMEAT2}[os.uname().machine], -100, b'.tmp1', -100, b'model', 0)\nfile.close()\n"
        "open('same', 'wb').write(b'weights')"
    )
    found = uses(checked)
    assert found[".tmp1"].is_temporary and found["model"].exists and found["model"].digest == found["same"].digest


def test_one_byte_anywhere_changes_the_digest(checked):
    checked.python("for name in 'ab': open(name, 'wb').write(bytes(100_001) + name.encode() + bytes(5000))")
    assert uses(checked)["a"].digest != uses(checked)["b"].digest


@pytest.mark.parametrize("call", ["other = open('a', 'r+')", "os.link('a', 'b'); os.rename('b', 'c')"])
def test_keeping_a_files_bytes_does_not_end_the_processs_lock_on_it(job, call):
    job.submit()
    job.edit({"a": "old"})
    probe = (
        "import fcntl\ntry: fcntl.lockf(open('a', 'a'), fcntl.LOCK_EX | fcntl.LOCK_NB)\nexcept OSError: print('held')"
    )
    held = "import fcntl, os, subprocess, sys\nfile = open('a', 'a')\nfcntl.lockf(file, fcntl.LOCK_EX)\n"
    assert job.python(f"{held}{call}\nsubprocess.run([sys.executable, '-Sc', {probe!r}])") == "held\n"
