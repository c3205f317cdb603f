"""The library never harms a job. Where it cannot do its work, it steps aside."""

import re
import shutil
import sys

import pytest

from gpuqueue.files.records import NO_FILE, Use
from gpuqueue.model.environment import WATCH_LIBRARY
from tests.unit.worker.watch.library.job import LIBC

KIB = 1024
WORK = "echo made > new; mv new moved; cat moved a.yaml; rm moved; ls"


@pytest.fixture
def edited_job(job):
    job.submit({"a.yaml": "old\n"})
    job.edit({"a.yaml": "edit\n"})
    return job


def test_threads_handlers_fork_and_vfork_may_all_use_files_at_once(job, compiled):
    job.submit({"conf/a.yaml": "old", "go": "#!/bin/sh\necho $CUDA_VISIBLE_DEVICES\n"})
    job.by_hand("rm conf/a.yaml go")
    assert job.run(compiled("threads")) == "1,2\n" * 32
    assert len(set(job.records("changes"))) == 800


def test_calls_fit_on_small_stacks(plain_job, compiled):
    """The smallest thread has about 12 KiB free, and so has a signal stack of the size that glibc advises."""
    job = plain_job
    job.submit({"a.py": "", "b.py": "", "go": "#!/bin/sh\n"})
    job.edit({"a.py": "edit", "b.py": "edit", "go": "edit"})
    used = dict(map(str.split, job.run(compiled("stack", "-Wl,-z,now")).splitlines()))
    assert max(int(used[call]) for call in ("read_file", "list", "write_file", "set_cards")) < 6 * KIB
    assert max(map(int, used.values())) < 11.5 * KIB, used


def test_a_job_goes_on_when_the_disk_of_its_records_is_full(job, small_disk):
    fill = small_disk(job.folder)
    job.submit({"a.yaml": "old\n"})
    fill()
    assert job.bash(f"{WORK}; echo mine > a.yaml; cat a.yaml") == "made\nold\na.yaml\nmine\n"
    assert {"lost_reads", "lost_changes"} <= job.flags


def test_a_job_on_a_full_disk_reads_its_code_and_gets_its_own_errors(job, small_disk):
    fill = small_disk(job.root)
    job.submit({"fit.py": "import net", "net.py": "print('old')"})
    job.edit({"net.py": "print('new')"})
    fill()
    assert re.fullmatch("old\n.*No space left on device\n", job.bash("python fit.py; cp fit.py new 2>&1 || true"))


def test_a_limit_on_the_size_of_files_does_not_kill_the_job(job):
    job.submit({"a.yaml": "old\n"})
    assert job.bash("ulimit -f 0; cat a.yaml; rm a.yaml; touch new; ls") == "old\nnew\n"
    assert "lost_changes" in job.flags


def test_a_process_without_a_spare_descriptor_still_sees_the_snapshot(edited_job):
    program = """
import os, resource
resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3))
os.mkdir("new")
print(os.stat("a.yaml").st_size)
"""
    assert edited_job.python(program) == "4\n"
    assert "lost_changes" in edited_job.flags


def test_a_frozen_file_with_a_very_long_path_is_served_and_its_edit_kept(job):
    name = "/".join(["d" * 250] * 15 + ["a.yaml"])
    job.submit({name: "old"})
    job.edit({name: "edit"})
    assert (job.bash(f"cat {name}; rm {name}"), job.edits) == ("old", {name: "edit"})


def test_paths_around_the_longest_give_the_same_results(job):
    job.submit({"a.py": ""})
    program = """
shapes = [("", "./", "/a.py"), ("", "x" * 99 + "/", "/__pycache__/a.pyc"), ("/", "x", ""), ("", "x", ".pyc")]
for length in (*range(3950, 4110, 7), *range(4085, 4098), 70000):
    for start, filler, end in shapes:
        path = ((start + filler * length)[: length - len(end)] + end).encode()
        for call in (libc.access, libc.open, libc.mkdir, libc.rmdir, libc.chdir, libc.execv, libc.execvp):
            print(call(path, None) >= 0 or ctypes.get_errno())
"""
    assert job.python(LIBC + program) == job.python(LIBC + program, env=job.plain_env)


def test_a_job_works_in_a_folder_that_is_deeper_than_any_path(job):
    job.submit({"a.yaml": "old"})
    program = """
import os, shutil
top = os.getcwd()
for _ in range(20):
    os.mkdir("d" * 250)
    os.chdir("d" * 250)
    print("mine", file=open("new", "w"))
    os.rename("new", "a.yaml")
print(os.listdir(), open("a.yaml").read())
os.chdir(top)
shutil.rmtree("d" * 250)
"""
    assert (job.python(program), job.flags) == ("['a.yaml'] mine\n\n", {"lost_changes"})


def test_null_and_empty_paths_give_the_same_errors(plain_job):
    job = plain_job
    job.submit({"a.yaml": ""})
    program = """
out = ctypes.create_string_buffer(512)
for path in (None, b""):
    calls = {
        "open access chdir mkdir unlink rmdir truncate chmod execv execve": (path, None, None),
        "stat lstat readlink listxattr": (path, out, 9),
        "openat fstatat faccessat unlinkat mkdirat statx": (-100, path, None, None, None),
        "rename link symlink": (path, path),
        "fopen": (path, b"r"),
        "setenv unsetenv": (path, b"", 1),
    }
    for names, words in calls.items():
        for name in names.split():
            print(name, getattr(libc, name)(*words), ctypes.get_errno())
"""
    assert job.python(LIBC + program) == job.python(LIBC + program, env=job.plain_env)


def test_a_call_that_succeeds_leaves_errno_alone(edited_job):
    program = """
out = ctypes.create_string_buffer(512)
libc.opendir.restype = ctypes.c_void_p
folder = ctypes.c_void_p(libc.opendir(b"."))
calls = [
    ("open", b"a.yaml", 0), ("stat", b"a.yaml", out), ("creat", b"new", 0o600), ("chmod", b"a.yaml", 0o600),
    ("rename", b"new", b"a.yaml"), ("unlink", b"a.yaml"), ("mkdir", b"new", 0o700), ("opendir", b"."),
    *[("readdir", folder)] * 9, ("chdir", b"new"), ("setenv", b"LD_PRELOAD", b"/none/libgpuqueue-watch.so", 1),
    ("signal", 15, 1), ("kill", os.getpid(), 15),
]
for name, *words in calls:
    ctypes.set_errno(77)
    if getattr(libc, name)(*words) == -1 or ctypes.get_errno() != 77:
        print(name, ctypes.get_errno())
"""
    assert edited_job.python(LIBC + program) == ""


def test_no_descriptor_is_left_open(edited_job):
    program = """
import os, subprocess
before = os.listdir("/proc/self/fd")
open("a.yaml").close(), os.path.exists("none/a.yaml"), os.listdir(), open("new", "w").close()
os.rename("new", "a.yaml"), os.waitpid(os.posix_spawnp("true", ["true"], os.environ), 0), subprocess.run("true")
print(before, os.listdir("/proc/self/fd"))
"""
    assert edited_job.python(program) == "['0', '1', '2', '3'] ['0', '1', '2', '3']\n"


def test_a_lock_outlasts_the_librarys_look_at_its_file(job):
    """Closing any descriptor of a file drops the process's locks on it, and SQLite relies on those."""
    job.submit({"conf/a.yaml": ""})
    program = """
import fcntl, os
first = open("a.yaml", "w")
fcntl.lockf(first, fcntl.LOCK_EX)
second = open("a.yaml", "a")
print("POSIX" in open(f"/proc/self/fdinfo/{first.fileno()}").read())
"""
    assert job.python(program) == "True\n"


def test_a_job_goes_on_when_its_attempts_folder_is_deleted(edited_job):
    job = edited_job
    program = f"""
import os, sys
print(flush=True)
sys.stdin.read()
print(open("a.yaml").read(), flush=True)
os.system({WORK!r})
os.execvp("sh", ["sh", "-c", "echo $CUDA_VISIBLE_DEVICES"])
"""
    process = job.start(sys.executable, "-Sc", program)
    process.stdout.readline()
    shutil.rmtree(job.folder)
    assert job.finish(process).split() == ["edit", "made", "edit", "a.yaml", "1,2"]


@pytest.mark.parametrize("table", [None, b"", b"\0", b"F0/a.yaml", b"0=cards=1\0", b"\0\0\0\xff\0"])
def test_without_a_sound_table_the_library_steps_aside(edited_job, table):
    job = edited_job
    (job.folder / "table").unlink() if table is None else (job.folder / "table").write_bytes(table)
    assert job.bash(WORK) == "made\nedit\na.yaml\n"


def test_a_users_own_preload_is_kept_and_comes_first(edited_job, compiled):
    job, own = edited_job, compiled("own_preload", "-shared", "-fPIC")
    output = job.bash("export LD_PRELOAD=$1; printenv LD_PRELOAD; cat alias", job.preload(own))
    assert output == f"{job.preload(own, job.library)}\nold\n"


def test_a_preload_that_uses_files_before_the_library_has_started_works(edited_job, compiled):
    job, own = edited_job, compiled("own_preload", "-shared", "-fPIC")
    assert job.run("cat", "a.yaml", env=job.env | {"LD_PRELOAD": job.preload(job.library, own)}) == "old\n"


def test_a_program_that_sets_its_own_preload_keeps_the_library(job):
    job.submit()
    program = "import os; os.environ['LD_PRELOAD'] = os.sys.argv[1]; os.system('echo $LD_PRELOAD')"
    assert job.python(program, job.preload("libm.so.6")) == f"{job.preload('libm.so.6', job.library)}\n"


def test_a_job_of_a_queue_inside_a_job_gets_only_its_own_library(job, tmp_path):
    job.submit()
    inner = tmp_path / WATCH_LIBRARY
    inner.symlink_to(job.library)
    assert job.bash("LD_PRELOAD=$1 printenv LD_PRELOAD", job.preload(inner)) == f"{job.preload(inner)}\n"


def test_the_library_is_preloaded_once_however_deep_programs_nest(job):
    job.submit()
    output = job.bash('LD_PRELOAD=" $LD_PRELOAD :$1 /none/$2" env env printenv LD_PRELOAD', job.library, WATCH_LIBRARY)
    assert output == f"{job.preload(job.library)}\n"


def test_a_static_program_runs_on_the_jobs_cards_and_is_noted(job, compiled):
    job.submit()
    program = compiled("show", "-static")
    assert job.bash("CUDA_VISIBLE_DEVICES=0 $1 CUDA_VISIBLE_DEVICES", program) == "2\n"
    assert job.records("events") == [(Use.UNSEEN, str(program), NO_FILE)]


def test_a_program_with_address_sanitizer_runs(plain_job, compiled, sanitizer_runtime):
    plain_job.submit()
    assert (
        plain_job.bash("CUDA_VISIBLE_DEVICES=0 $1 CUDA_VISIBLE_DEVICES", compiled("show", "-fsanitize=address"))
        == "2\n"
    )


def test_a_program_for_another_c_library_does_not_get_the_library(job, compiled, tmp_path):
    """The stand-in for musl's loader is glibc's, under that name."""
    loader = re.search(rb"/[\w/-]+/ld-linux[\w.-]+", compiled("show").read_bytes())[0].decode()
    (tmp_path / "ld-musl.so").symlink_to(loader)
    job.submit()
    program = compiled("show", f"-Wl,--dynamic-linker={tmp_path}/ld-musl.so")
    assert WATCH_LIBRARY not in job.run("env", program, "LD_PRELOAD")
    assert job.records("events") == [(Use.UNSEEN, str(program), NO_FILE)]


def test_a_container_engine_gets_the_cards_but_not_the_library(job):
    job.submit()
    job.edit({"bin/apptainer": "#!/bin/sh\necho $CUDA_VISIBLE_DEVICES $LD_PRELOAD\n"})
    output = job.bash("PATH=$PWD/bin:$PATH; CUDA_VISIBLE_DEVICES=0 apptainer; env -i bin/apptainer")
    assert output.split() == ["2", *job.preload().split(), "1,2"]
    assert (Use.UNSEEN, "bin/apptainer", NO_FILE) in job.records("events")


def test_the_library_needs_no_glibc_newer_than_2_17(plain_library):
    versions = re.findall(rb"GLIBC_2\.(\d+)", plain_library.read_bytes())
    assert max(map(int, versions)) <= 17
