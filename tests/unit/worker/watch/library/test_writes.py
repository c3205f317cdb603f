"""A job's writes go to the live files, which it then reads. An edit that it would destroy is kept."""

import pytest

from tests.unit.worker.watch.library.job import ATTEMPT, LIBC

GIT = "git -c user.name=me -c user.email=me@example.org"
WRITES = {
    "redirection": "echo mine > conf/a.yaml",
    "sed": "sed -i s/old/mine/ conf/a.yaml",
    "cp": "echo mine > ../b; cp ../b conf/a.yaml",
    "mv": "echo mine > b; mv b conf/a.yaml",
    "tee": "echo mine | tee conf/a.yaml > /dev/null",
    "tar": "echo mine > ../a.yaml; tar -C .. -c a.yaml | tar -C conf -x",
    "through a link": "ln -s conf/a.yaml link; echo mine > link",
    "rm": "rm conf/a.yaml; echo mine > conf/a.yaml",
    "rm -r": "rm -r conf; mkdir conf; echo mine > conf/a.yaml",
    "find -delete": "find conf -delete; mkdir conf; echo mine > conf/a.yaml",
    "by a backup": "mv conf/a.yaml b; echo mine > conf/a.yaml; rm b",
    "by a folder's backup": "mv conf b; mkdir conf; echo mine > conf/a.yaml; rm -r b",
    "os.replace": """python -c 'import os; print("mine", file=open("b", "w")); os.replace("b", "conf/a.yaml")'""",
    "os.truncate": """python -c 'import os; os.truncate("conf/a.yaml", 0)'; echo mine >> conf/a.yaml""",
}


@pytest.fixture
def edited_job(job):
    job.submit({"conf/a.yaml": "old\n"})
    job.edit({"conf/a.yaml": "edit\n"})
    return job


@pytest.mark.parametrize("how", WRITES)
def test_a_write_replaces_the_live_file_and_keeps_the_edit(edited_job, how):
    job = edited_job
    assert job.bash(f"{WRITES[how]}; cat conf/a.yaml") == job.live("conf/a.yaml") == "mine\n"
    assert job.edits == {"conf/a.yaml": "edit\n"}
    assert job.records("events") == [("E", f".gpuqueue/edits/{ATTEMPT}/conf/a.yaml", -1)]
    assert (job.copy / "conf/a.yaml").read_text() == "old\n"


@pytest.mark.parametrize("how", WRITES)
def test_a_write_works_where_the_live_folder_is_gone(job, how):
    job.submit({"conf/a.yaml": "old\n"})
    job.by_hand("rm -r conf")
    assert job.bash(f"{WRITES[how]}; cat conf/a.yaml") == job.live("conf/a.yaml") == "mine\n"
    assert (job.edits, (job.copy / "conf/a.yaml").read_text()) == ({}, "old\n")


def test_nothing_is_set_aside_if_there_is_no_edit(job):
    job.submit({"a.yaml": "old"})
    job.bash("touch a.yaml; echo 1 > a.yaml; echo 2 > a.yaml")
    assert not (job.root / ".gpuqueue/edits").exists()


def test_ranks_that_write_one_file_do_not_take_each_others_work_for_an_edit(job):
    job.submit({f"{number}.yaml": "old" for number in range(100)})
    program = """
import os
for number in range(100):
    child = os.fork()
    open(f"{number}.yaml", "w").close()
    os.wait() if child else os._exit(0)
"""
    job.python(program)
    assert job.edits == {}


def test_a_process_that_already_runs_reads_what_another_has_written(edited_job):
    script = "read first < conf/a.yaml; sh -c 'echo mine > conf/a.yaml'; read second < conf/a.yaml; echo $first $second"
    assert edited_job.bash(script) == "old mine\n"


def test_a_write_that_fails_leaves_the_file_frozen(edited_job):
    program = """
print(libc.open(b"conf/a.yaml", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0), libc.rename(b"none", b"conf/a.yaml"))
print(libc.rmdir(b"conf/a.yaml"), open("conf/a.yaml").read())
"""
    assert edited_job.python(LIBC + program) == "-1 -1\n-1 old\n\n"


def test_an_append_adds_to_the_edit(edited_job):
    assert edited_job.bash("echo row >> conf/a.yaml; cat conf/a.yaml") == "edit\nrow\n"


def test_an_append_to_a_deleted_file_adds_to_the_submitted_one(job):
    job.submit({"a.yaml": "old\n"})
    job.by_hand("rm a.yaml")
    assert job.bash("echo row >> a.yaml; cat a.yaml") == "old\nrow\n"


@pytest.mark.parametrize("change", ["true", "rm conf/a.yaml", "rm -r conf"])
def test_a_file_that_the_job_deletes_is_gone(job, change):
    job.submit({"conf/a.yaml": "old", "conf/b.yaml": "old"})
    job.by_hand(change)
    assert job.bash("rm conf/a.yaml; [[ ! -e conf/a.yaml ]]; ls conf") == "b.yaml\n"


@pytest.mark.parametrize("change", ["true", "rm -r kit"])
def test_python_deletes_a_package_that_it_has_imported(job, change):
    job.submit({"kit/__init__.py": "", "kit/deep/net.py": ""})
    job.by_hand(change)
    assert job.python("import kit.deep.net, os, shutil; shutil.rmtree('kit'); print(os.listdir())") == "[]\n"


@pytest.mark.parametrize("change", ["rm conf/a.yaml", "rm -r conf"])
def test_a_folder_with_frozen_files_is_not_empty(job, change):
    job.submit({"conf/a.yaml": "old"})
    job.by_hand(change)
    assert job.bash("rmdir conf 2>&1 || cat conf/a.yaml").endswith("Directory not empty\nold")


@pytest.mark.parametrize("change", ["true", "rm -r conf"])
def test_a_folder_that_the_job_moves_is_only_at_its_new_place(job, change):
    job.submit({"conf/deep/a.yaml": "old", "conf.yaml": ""})
    job.by_hand(change)
    assert job.bash("mv conf moved; [[ ! -e conf/deep/a.yaml ]]; ls; cat moved/deep/a.yaml") == "conf.yaml\nmoved\nold"


def test_a_folder_that_the_job_moves_into_place_is_live(job):
    job.submit({"conf/a.yaml": "old"})
    job.by_hand("rm -r conf")
    assert job.bash("mkdir new; echo mine > new/a.yaml; mv -T new conf; cat conf/a.yaml") == "mine\n"


@pytest.mark.parametrize("path", ["made.py", "made/__init__.py"])
def test_a_module_that_the_job_makes_can_be_imported(job, path):
    job.submit({"fit.py": "import made"})
    assert job.bash(f"mkdir -p $(dirname {path}); echo 'print(1)' > {path}; python fit.py") == "1\n"


def test_a_cache_can_be_written_beside_the_bytecode(job):
    job.submit({"net.py": ""})
    job.bash("[[ -d __pycache__ ]] || mkdir __pycache__; echo kept > __pycache__/net.nbi")
    assert job.live("__pycache__/net.nbi") == "kept\n"


def test_a_job_can_make_a_frozen_script_executable(job):
    job.submit({"go.sh": "echo ran"})
    assert job.bash("chmod +x go.sh; ./go.sh") == "ran\n"


def test_a_name_that_ends_like_that_of_a_deleted_file_is_another_file(edited_job):
    job = edited_job
    job.edit({"conf/a.yaml (deleted)": ""})
    assert job.bash("echo other > 'conf/a.yaml (deleted)'; cat conf/a.yaml") == "old\n"


@pytest.mark.parametrize("command", ["checkout -q -- .", "reset -q --hard", "stash -q"])
def test_git_in_a_job_loses_no_edit(job, command):
    job.submit({"a.yaml": "old\n"})
    job.by_hand(f"git init -q; git add .; {GIT} commit -qm first; echo edit > a.yaml")
    assert job.bash(f"{GIT} {command}; git status -s; cat a.yaml") == "old\n"
    assert job.edits == {"a.yaml": "edit\n"}


def test_a_job_reads_the_branch_that_it_checks_out(job):
    job.submit({"a.yaml": "main\n"})
    job.by_hand(f"git init -q; git add .; {GIT} commit -qm first; git checkout -qb idea; echo idea > a.yaml")
    job.by_hand(f"{GIT} commit -qam second; git checkout -q -")
    assert job.bash("git checkout -q idea; cat a.yaml") == "idea\n"


@pytest.mark.parametrize("command", ["echo > conf/a.yaml", "rm conf/a.yaml", "mv b conf/a.yaml", "mv conf moved"])
def test_a_change_is_refused_if_the_edit_cannot_be_kept(edited_job, command):
    job = edited_job
    job.edit({".gpuqueue": "a file is in the way", "b": ""})
    assert job.bash(f"({command}) 2>&1 || cat conf/a.yaml").endswith("Not a directory\nold\n")
    assert job.live("conf/a.yaml") == "edit\n"


def test_a_change_is_refused_if_the_disk_has_no_room_for_the_edit(job, small_disk):
    fill = small_disk(job.root)
    job.submit({"a.yaml": "old"})
    job.edit({"a.yaml": "edit"})
    fill()
    assert "No space left" in job.bash("rm a.yaml 2>&1 || true")
    assert (job.live("a.yaml"), job.edits) == ("edit", {})


def test_a_process_without_a_spare_descriptor_loses_no_edit(edited_job):
    program = """
import resource
resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3))
print(libc.unlink(b"conf/a.yaml"))
"""
    assert (edited_job.python(LIBC + program), edited_job.live("conf/a.yaml")) == ("-1\n", "edit\n")


@pytest.mark.parametrize("removal", ['rm -r "$1"', 'mv "$1" "$1.old"'])
def test_a_job_can_remove_a_whole_root_that_it_has_written_in(job, removal):
    job.submit({"a.yaml": "old", "kit/net.py": "old"})
    job.bash(f"echo new > a.yaml; cd /; {removal}", job.root)
    assert not job.root.exists()


def test_a_write_is_live_at_once_for_another_job_of_its_batch(job):
    job.submit({"a.yaml": "old", "b.yaml": "old"})
    table = (job.folder / "table").read_bytes()
    job.bash("echo -n written > a.yaml")
    job.edit({"b.yaml": "edited"})
    (job.folder / "table").write_bytes(table)  # as that job's still is
    assert job.bash("cat a.yaml b.yaml") == "writtenold"
