"""A job reads its code as it was submitted, under the live paths."""

import os
import sys

import pytest

from tests.unit.worker.watch.library.job import LIBC, write

CHANGES = {
    "edited": "echo 'a new text' > conf/a.yaml",
    "deleted": "rm conf/a.yaml",
    "replaced by a folder": "rm conf/a.yaml; mkdir conf/a.yaml",
    "folder deleted": "rm -r conf",
    "folder replaced by a file": "rm -r conf; echo text > conf",
}
GIT = "git -c user.name=me -c user.email=me@example.org"


@pytest.fixture(params=CHANGES)
def changed_job(job, request):
    """A job whose conf/a.yaml said `old`, and has since been changed in one way or another."""
    job.submit({"conf/a.yaml": "old\n"})
    job.by_hand(CHANGES[request.param])
    return job


def test_every_spelling_of_a_path_reads_the_submitted_file(changed_job):
    script = 'cat conf/a.yaml ./conf//a.yaml "$PWD/conf/a.yaml" ../project/conf/a.yaml conf/../conf/a.yaml'
    assert changed_job.bash(script) == "old\n" * 5


def test_common_tools_read_the_submitted_file(changed_job):
    script = """
        [[ -f conf/a.yaml && -d conf ]]; read -r line < conf/a.yaml; echo $line
        sed -n p conf/a.yaml; grep -rh . conf; stat -c %s conf/a.yaml; echo conf/*; find . -type f
        cp -a conf ../copied; cat ../copied/a.yaml; tar -c conf | tar -xO
    """
    expected = ["old", "old", "old", "4", "conf/a.yaml", "./conf/a.yaml", "old", "old"]
    assert changed_job.bash(script).split() == expected


def test_python_walks_and_copies_the_submitted_files(changed_job):
    program = """
import os, shutil
shutil.copytree("conf", "../copied")
print(list(os.walk(".")), open("../copied/a.yaml").read())
"""
    assert changed_job.python(program) == "[('.', ['conf'], []), ('./conf', [], ['a.yaml'])] old\n\n"


def test_a_path_from_a_folders_descriptor_is_served(changed_job):
    program = """
import os
for folder, path in ((".", "conf/a.yaml"), ("conf", "a.yaml")):
    fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    print(os.read(os.open(path, os.O_RDONLY, dir_fd=fd), 99), os.stat(path, dir_fd=fd).st_size, os.listdir(fd))
"""
    assert changed_job.python(program) == "b'old\\n' 4 ['conf']\nb'old\\n' 4 ['a.yaml']\n"


def test_every_name_for_opening_and_looking_finds_a_deleted_file(job):
    job.submit({"a.yaml": "old"})
    job.by_hand("rm a.yaml")
    program = """
path, here, out = b"a.yaml", -100, ctypes.create_string_buffer(512)
calls = {
    "open open64 __open_2 __open64_2 access eaccess euidaccess": (path, 0),
    "openat openat64 __openat_2 __openat64_2 faccessat": (here, path, 0, 0),
    "stat stat64 lstat lstat64": (path, out),
    "__xstat __xstat64 __lxstat __lxstat64": (1, path, out),
    "fstatat fstatat64": (here, path, out, 0),
    "__fxstatat __fxstatat64": (1, here, path, out, 0),
    "statx": (here, path, 0, 0, out),
    "fopen fopen64": (path, b"r"),
    "freopen freopen64": (path, b"r", ctypes.c_void_p.in_dll(libc, "stdin")),
}
libc.fopen.restype = libc.fopen64.restype = libc.freopen.restype = libc.freopen64.restype = ctypes.c_void_p
print([name for names, words in calls.items() for name in names.split() if getattr(libc, name)(*words) in (-1, None)])
"""
    assert job.python(LIBC + program) == "[]\n"


def test_data_is_live(job):
    job.submit({"fit.py": ""})
    job.edit({"rows.csv": "new", "more/fit.py": "er"})
    assert job.bash("cat rows.csv more/fit.py") == "newer"


def test_a_file_of_the_same_name_outside_the_root_is_live(job):
    job.submit({"a.yaml": "old"})
    write(job.root.with_name("project2"), {"a.yaml": "other"})
    assert job.bash("cat ../project2/a.yaml") == "other"


@pytest.mark.parametrize("path", ["a.yaml/", "a.yaml/."])
def test_a_frozen_file_is_no_folder(job, path):
    job.submit({"a.yaml": "old"})
    assert job.bash(f"cat {path} 2>&1 || true") == f"cat: {path}: Not a directory\n"


def test_a_folder_that_is_listed_twice_shows_its_deleted_file_twice(job):
    job.submit({"a.yaml": "old"})
    job.by_hand("rm a.yaml")
    program = """
libc.opendir.restype = libc.readdir.restype = ctypes.c_void_p
folder = ctypes.c_void_p(libc.opendir(b"."))
for _ in range(2):
    print(len(list(iter(lambda: libc.readdir(folder), None))))
    libc.rewinddir(folder)
"""
    assert job.python(LIBC + program) == "3\n3\n"


def test_a_job_may_enter_a_deleted_folder(job):
    job.submit({"conf/a.yaml": "old"})
    job.by_hand("rm -r conf")
    assert job.bash("cd conf; cat a.yaml; pwd -P") == f"old{job.root}/conf\n"


def test_a_job_reads_on_in_a_folder_that_is_deleted_under_it(job):
    job.submit({"conf/a.yaml": "old"})
    process = job.start("bash", "-c", "echo; read; cat a.yaml", cwd=job.root / "conf")
    process.stdout.readline()
    job.by_hand("rm -r conf")
    assert job.finish(process) == "old"


def test_a_modules_file_is_its_live_path(job):
    job.submit({"kit/__init__.py": "", "kit/net.py": "print(__file__)"})
    job.by_hand("rm -r kit")
    assert job.python("import kit.net") == f"{job.root}/kit/net.py\n"
    assert not any(job.root.iterdir())


def test_a_module_that_became_a_package_is_imported_as_submitted(job):
    job.submit({"net.py": "print('old')"})
    job.by_hand("rm net.py; mkdir net; echo 'print(1)' > net/__init__.py")
    assert job.python("import net") == "old\n"


def test_a_package_that_became_a_module_is_imported_as_submitted(job):
    job.submit({"net/__init__.py": "print('old')"})
    job.by_hand("rm -r net; echo 'print(1)' > net.py")
    assert job.python("import net") == "old\n"


def test_a_new_module_does_not_shadow_an_installed_one(job):
    job.submit({"fit.py": "import colorsys; print(colorsys.ONE_THIRD > 0)"})
    job.edit({"colorsys.py": "ONE_THIRD = 0"})
    assert job.bash("python fit.py") == "True\n"


def test_a_module_that_was_left_out_of_the_snapshot_is_imported_live(job):
    job.submit({"fit.py": "import local"}, live=["local.py"])
    job.edit({"local.py": "print('live')"})
    assert job.bash("python fit.py") == "live\n"


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("link, target, path", [("a.yaml", "conf/a.yaml", "a.yaml"), ("to", "conf", "to/a.yaml")])
def test_a_link_leads_to_the_submitted_file(job, link, target, path, change):
    job.submit({"conf/a.yaml": "old"})
    job.by_hand(f"ln -s {target} {link}; {CHANGES[change]}")
    assert job.bash(f"cat {path}; readlink {link}") == f"old{target}\n"


def test_a_frozen_link_keeps_what_it_led_to(job):
    (job.root / "best.yaml").symlink_to("a.yaml")
    job.submit({"a.yaml": "a", "best.yaml": "a", "b.yaml": "b"})
    job.by_hand("ln -sf b.yaml best.yaml")
    assert job.bash("cat best.yaml") == "a"


def test_a_link_that_leads_to_itself_is_an_error(job):
    job.submit({"conf/a.yaml": "old"})
    assert "Too many levels" in job.bash("ln -s a.yaml a.yaml; cat a.yaml a.yaml/a.yaml 2>&1 || true")


def test_a_root_that_is_reached_through_a_link_is_served_under_both_names(job):
    real = job.root.rename(job.root.with_name("disk"))
    job.root.symlink_to(real)
    job.submit({"a.yaml": "old"})
    job.edit({"a.yaml": "new"})
    assert job.bash(f"cat a.yaml {job.root}/a.yaml {real}/a.yaml") == "old" * 3


@pytest.mark.parametrize("change", ["echo '#!/bin/false' > bin/go", "rm -r bin", "chmod -x bin/go"])
@pytest.mark.parametrize("first_line", ["#!/bin/sh", "#! /usr/bin/env  bash ", ""])
def test_a_script_runs_as_submitted(job, first_line, change):
    job.by_hand("mkdir bin; touch bin/go; chmod +x bin/go")
    job.submit({"bin/go": f'{first_line}\necho "$0" "$@"\n'})
    job.by_hand(change)
    assert job.bash("./bin/go 1; env bin/go 2; PATH=bin:$PATH; go 3; env go 4") == (
        "./bin/go 1\nbin/go 2\nbin/go 3\nbin/go 4\n"
    )


def test_python_starts_a_deleted_script(job):
    job.submit({"go": "#!/bin/sh\necho $1\n"})
    job.by_hand("rm go")
    program = """
import os, subprocess
subprocess.run(["./go", "run"])
os.waitpid(os.posix_spawn("./go", ["go", "spawn"], os.environ), 0)
"""
    assert job.python(program) == "run\nspawn\n"


def edit_within_the_second(job, name, text):
    """Change a module so that Python would take its old bytecode for the new text's."""
    before = (job.root / name).stat()
    job.edit({name: text})
    os.utime(job.root / name, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_a_job_does_not_take_the_bytecode_of_an_edit(job):
    job.submit({"net.py": "print('old')"})
    edit_within_the_second(job, "net.py", "print('new')")
    assert job.by_hand("python -c 'import net'; ls __pycache__ | wc -l") == "new\n1\n"
    assert job.python("import net") == "old\n"


def test_a_run_by_hand_does_not_take_the_bytecode_of_a_job(job):
    job.submit({"net.py": "print('old')"})
    edit_within_the_second(job, "net.py", "print('new')")
    assert job.python("import net") == "old\n"
    assert job.by_hand("python -c 'import net'") == "new\n"


def test_a_frozen_module_is_compiled_only_once(job):
    job.submit({"net.py": ""})
    assert job.bash("for run in 1 2; do python -vc 'import net' 2>&1 | grep -c 'created.*/net\\.' || true; done") == (
        "1\n0\n"
    )


def test_git_sees_the_live_files(job):
    job.submit({"a.yaml": "old\n"})
    job.by_hand(f"git init -q; git add .; {GIT} commit -qm first; echo newer > a.yaml; touch new.py")
    assert job.bash("git status -s; cat a.yaml; git rev-parse --show-toplevel") == (
        f" M a.yaml\n?? new.py\nold\n{job.root}\n"
    )


@pytest.mark.parametrize(
    "command", ["bin/jupyter-lab", '"$PWD"/bin/marimo', "python bin/marimo", "cd bin; python -m notebook; cd .."]
)
def test_a_notebook_makes_the_whole_job_live(job, command):
    job.submit({"a.yaml": "old"})
    job.edit({"a.yaml": "new", "bin/notebook.py": ""})
    job.edit({"bin/jupyter-lab": "#!/usr/bin/env bash\n", "bin/marimo": f"#!{sys.executable} -S\n"})
    assert job.bash(f"cat a.yaml; {command}; cat a.yaml") == "oldnew"


def test_a_folder_that_is_named_like_a_notebook_program_leaves_the_job_frozen(job):
    job.submit({"a.yaml": "old"})
    job.edit({"a.yaml": "new"})
    assert job.bash('mkdir "$PWD/notebook"; ls -m notebook; cat a.yaml') == "old"


def test_a_lost_copy_is_noted_and_the_live_file_read(job):
    job.submit({"a.yaml": "old"})
    job.edit({"a.yaml": "new"})
    (job.copy / "a.yaml").unlink()
    assert (job.bash("cat a.yaml"), job.flags) == ("new", {"lost_copy"})
