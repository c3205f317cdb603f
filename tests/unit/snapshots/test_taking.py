"""Which files a job's snapshots hold."""

import os
import subprocess
import tracemalloc

import pytest

from gpuqueue.planner.plan import Step
from gpuqueue.snapshots import choosing
from gpuqueue.snapshots.taking import SnapshotTaker
from tests.checkouts import commit, git, write

CODE = ["fit.py", "kit/net.py", "conf/base.yaml", "conf/data.json", "go.sh", "ds_config.json", "data/coco.yaml"]
DATA = [
    "table.csv",
    "results.json",
    "best_scores.yaml",
    "leaderboard.json",
    "hparam_search/results.json",
    "data/train.json",
    "model.pt",
]


def take(folder, command="true", prelude=""):
    """Return the paths in each of a job's snapshots, by their root, and the notes."""
    taker = SnapshotTaker()
    (code,) = taker.take([Step(command, str(folder), prelude=prelude)], os.environ)
    found = {one.root.spelled: {file.path for file in one.contents.files} for one in code.snapshots}
    return found, " ".join(taker.notes)


def frozen(folder, command="true", prelude=""):
    (paths,) = take(folder, command, prelude)[0].values()
    return paths


def empty(*names):
    return dict.fromkeys(names, "")


@pytest.mark.parametrize("make", [write, commit])
def test_code_and_configs_are_frozen_and_data_is_not(tmp_path, make):
    make(tmp_path, empty(*CODE, *DATA))
    assert frozen(tmp_path) == set(CODE)


@pytest.mark.parametrize("in_git", [True, False])
def test_what_runs_and_installs_have_left_is_not_frozen(tmp_path, in_git):
    (commit if in_git else write)(tmp_path, empty("fit.py"))
    write(tmp_path, empty("outputs/1/fit.py", "out/step-5/config.json", "out/step-5/model.safetensors"))
    write(tmp_path, empty("env/pyvenv.cfg", "env/bin/python", "env/lib/site-packages/six.py", ".venv/bin/tool.py"))
    assert frozen(tmp_path) - {"env/pyvenv.cfg"} == {"fit.py"}


def test_outside_git_hidden_folders_are_left_out_and_a_package_with_an_outputs_name_is_not(tmp_path):
    write(tmp_path, empty(".cache/tool.py", "outputs/__init__.py", "outputs/table.py"))
    assert frozen(tmp_path) == {"outputs/__init__.py", "outputs/table.py"}


def test_a_job_in_a_subfolder_has_the_whole_checkout_with_its_submodules(tmp_path):
    commit(tmp_path / "shared", empty("tool.py"))
    project = commit(tmp_path / "project", empty("fit.py", "jobs/go.sh"))
    git(project, "submodule", "add", "-q", "../shared", "third.party")
    commit(project / "cloned", empty("other.py"))
    assert take(project / "jobs")[0] == {
        str(project): {"fit.py", "jobs/go.sh", "third.party/tool.py", "cloned/other.py"}
    }


def test_a_worktree_is_its_own_project(tmp_path):
    git(commit(tmp_path / "main", empty("fit.py")), "worktree", "add", "-q", "../idea")
    write(tmp_path / "idea", empty("new.py"))
    assert take(tmp_path / "idea")[0] == {str(tmp_path / "idea"): {"fit.py", "new.py"}}


def test_a_project_in_an_ignored_folder_of_a_checkout_is_frozen(tmp_path):
    commit(tmp_path, {".gitignore": "/*\n!.gitignore\n"})
    write(tmp_path, empty("project/fit.py", "project/kit/net.py", "other/fit.py"))
    assert frozen(tmp_path / "project") == {"project/fit.py", "project/kit/net.py"}


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("python local/try.py --config=local/run.json", {"local/try.py", "local/run.json"}),
        ("bash -c 'cd local && python try.py'", {"local/try.py"}),
        ("python fit.py --config 'local/my run.yaml'", {"local/my run.yaml"}),
        ("python fit.py --data local/run.json --out local/my.yaml > local/log.ini", set()),
        ("bash local/go.sh", {"local/go.sh", "local/try.py", "local/keys.env"}),
    ],
)
def test_a_file_that_a_command_names_is_frozen_though_git_ignores_it(tmp_path, command, expected):
    commit(tmp_path, {".gitignore": "local\n"})
    write(tmp_path / "local", empty("try.py", "run.json", "my run.yaml", "my.yaml", "log.ini", "keys.env"))
    write(tmp_path, {"local/go.sh": 'source "local/keys.env"\npython local/try.py\n'})
    assert frozen(tmp_path, command) == expected


def test_a_script_with_no_suffix_is_frozen_and_a_binary_is_not(tmp_path):
    write(tmp_path, {"run": "#!/bin/sh\n", "tool": "\x7fELF", "LICENSE": "#!"})
    for name in ("run", "tool"):
        (tmp_path / name).chmod(0o755)
    assert frozen(tmp_path) == {"run"}


def test_a_program_elsewhere_brings_its_own_project_and_an_installed_one_does_not(tmp_path):
    commit(tmp_path / "project", empty("src/fit.py", "conf/base.yaml"))
    write(
        tmp_path,
        empty("scratch/notes.txt", "conda/conda-meta/history", "conda/bin/tool.py", "conda/conda.sh", ".bashrc"),
    )
    command = "python ../conda/bin/tool.py ../project/src/fit.py"
    assert take(tmp_path / "scratch", command, "source ../conda/conda.sh; source ../.bashrc")[0] == {
        str(tmp_path / "project"): {"src/fit.py", "conf/base.yaml"},
        str(tmp_path / "scratch"): set(),
    }


@pytest.mark.parametrize("command", ["PYTHONPATH=../lib python -m run", "cd ../lib && python -m run"])
def test_another_checkout_that_a_job_imports_from_is_frozen(tmp_path, command):
    commit(tmp_path / "lib", empty("run.py"))
    assert take(commit(tmp_path / "project", empty("a.py")), command)[0][str(tmp_path / "lib")] == {"run.py"}


def test_a_file_that_is_sourced_from_above_the_jobs_folder_is_frozen(tmp_path):
    write(tmp_path, empty("env.sh", "exp/fit.py", "other/fit.py"))
    assert take(tmp_path / "exp", prelude="source ../env.sh")[0][str(tmp_path)] == {"env.sh"}


@pytest.mark.parametrize("in_git", [True, False])
def test_a_home_as_the_project_gives_neither_hidden_folders_nor_a_cache(tmp_path, in_git):
    (commit if in_git else write)(tmp_path, empty("fit.py"))
    write(
        tmp_path, empty(".config/gh/hosts.yml", "state/CACHEDIR.TAG", "state/tree/fit.py") | {"state/.gitignore": "*"}
    )
    assert frozen(tmp_path) == {"fit.py"}


def test_a_link_is_frozen_only_if_what_it_leads_to_is(tmp_path):
    write(tmp_path, empty("project/v1.yaml", "shared.yaml"))
    for name, target in {"now.yaml": "v1.yaml", "far.yaml": "../shared.yaml", "gone.py": "none"}.items():
        (tmp_path / "project" / name).symlink_to(target)
    assert frozen(tmp_path / "project") == {"v1.yaml", "now.yaml"}


def test_files_of_git_lfs_are_data(tmp_path):
    commit(tmp_path, {".gitattributes": "big* filter=lfs\n"} | empty("big_config.json", "fit.py"))
    assert frozen(tmp_path, "python fit.py --config big_config.json") == {"fit.py"}


@pytest.mark.parametrize("in_git", [True, False])
def test_a_huge_script_is_left_out_unread_and_named(tmp_path, in_git):
    (commit if in_git else write)(tmp_path, empty("fit.py", "installer.sh"))
    os.truncate(tmp_path / "installer.sh", 3 * 1024**3)
    tracemalloc.start()
    found, notes = take(tmp_path, "bash installer.sh")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found == {str(tmp_path): {"fit.py"}} and "installer.sh" in notes and peak < 20 * 1024**2


@pytest.mark.parametrize(
    ("limit", "cause"), [("MAX_FILES", "the largest part is grid"), ("MAX_WALKED", "over 20 files")]
)
def test_past_a_limit_it_takes_the_named_files_and_the_code_beside_them(tmp_path, monkeypatch, limit, cause):
    monkeypatch.setattr(choosing, limit, 20)
    beside = ["fit.py", "net.py", "kit/__init__.py", "kit/layers.py"]
    write(tmp_path, empty(*beside, *(f"grid/{n}.yaml" for n in range(30))))
    found, notes = take(tmp_path, "python fit.py --config grid/7.yaml")
    assert found == {str(tmp_path): {*beside, "grid/7.yaml"}} and cause in notes


@pytest.mark.root
def test_someone_elses_checkout_is_read_without_running_its_settings(tmp_path):
    head = git(
        commit(tmp_path, {"fit.py": "", ".gitignore": "no.py", ".gitattributes": "*.py filter=x"}), "rev-parse", "HEAD"
    )
    for setting in ("filter.x.clean", "core.fsmonitor"):
        git(tmp_path, "config", setting, f"touch {tmp_path}/ran; cat")
    write(tmp_path, {"fit.py": "edited", "no.py": ""})
    subprocess.run(["chown", "-R", "12345", tmp_path], check=True)
    (code,) = SnapshotTaker().take([Step("true", str(tmp_path))], os.environ)
    assert [file.data for file in code.snapshots[0].contents.files] == [b"edited"]
    assert code.code == f"{head[:7]}+unknown" and not (tmp_path / "ran").exists()


def test_without_git_a_checkout_is_read_as_a_folder(tmp_path, monkeypatch):
    commit(tmp_path, empty("fit.py"))
    monkeypatch.setenv("PATH", "/nowhere")
    assert frozen(tmp_path) == {"fit.py"}


def test_a_name_that_is_not_utf8_is_kept(tmp_path):
    name = os.fsdecode(b"caf\xe9.py")
    commit(tmp_path, empty(name))
    assert frozen(tmp_path) == {name}
