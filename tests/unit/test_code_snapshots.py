"""Snapshots without a queue: each job's text is run by bash, as a supervisor would run it."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from gpuqueue import config
from gpuqueue.errors import InputError
from gpuqueue.local.git import Git
from gpuqueue.planner.plan import Step
from gpuqueue.snapshots import commands, contents, folders, leases
from gpuqueue.snapshots.plans import PlanSnapshots
from gpuqueue.store.batches import DeletedBatch
from tests.checkouts import commit, git, snapshots_in, write

PROJECT = {
    "fit.py": "import sys\nfrom net import layers\n"
    "print('old fit', layers.NAME, *(open(word.split('=')[-1]).read() for word in sys.argv[1:] if '.' in word))\n",
    "net/__init__.py": "",
    "net/layers.py": "NAME = 'old net'\n",
    "conf/run.yaml": "old conf",
    "run.sh": '#!/bin/sh\necho old script\npython fit.py "$1"\n',
    "logs/.gitkeep": "",
    ".gitignore": "/data\n__pycache__\n",
    "data/rows.txt": "old rows",
}
ALL_OLD = "old fit old net old conf"


@pytest.fixture
def repo(tmp_path):
    folder = tmp_path / "my project"
    write(folder, PROJECT)
    (folder / "run.sh").chmod(0o755)
    return commit(folder, {})


def edit_all(folder):
    for path in folder.rglob("*.*"):
        if path.is_file() and ".git" not in path.parts and path.suffix in (".py", ".yaml", ".sh", ".txt", ".json"):
            path.write_text(path.read_text().replace("old", "new"))


class Submit:
    def __init__(self, cwd, *steps):
        steps = [Step(step, str(cwd)) if isinstance(step, str) else step for step in steps]
        plan = PlanSnapshots(steps, [True] * len(steps), {})
        stored, self.leases = plan.store(config.user_name(), "queue", set)
        self.steps = [commands.on_snapshot(step, s.folder, s.copies) for step, s in zip(steps, stored, strict=True)]
        self.tree, self.notes = Path(stored[0].tree), plan.notes

    def run(self, code=0, **env):
        env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.defpath}", "PYTHONDONTWRITEBYTECODE": ""} | env
        said = ""
        for step in self.steps:
            words = ["bash", "-o", "pipefail", "-c", f"{step.prelude}\n{step.command}"]
            done = subprocess.run(words, cwd=step.cwd, env=env | step.env, capture_output=True, text=True)
            assert done.returncode == code, done.stderr
            said += done.stdout + done.stderr
        return " ".join(said.split())

    def delete(self):
        return leases.release([DeletedBatch("", config.user_name(), self.leases)])


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ("python fit.py conf/run.yaml", ALL_OLD),
        ("python -u -m fit --config=conf/run.yaml", ALL_OLD),
        ('python "$PWD/fit.py" cfg=./conf/run.yaml data/rows.txt', f"{ALL_OLD} new rows"),
        ("for c in conf/*.yaml; do timeout 60 python fit.py $c; done | cat", ALL_OLD),
        ("cd net && PYTHONPATH=.. python ../fit.py ../conf/run.yaml", ALL_OLD),
        ("bash -c 'PYTHONPATH=$PWD python fit.py conf/run.yaml'", ALL_OLD),
        ("env 'PYTHONPATH=my src' python fit.py conf/run.yaml", ALL_OLD),
        ('timeout 60 env A=1 "PYTHONPATH=$PWD" python fit.py conf/run.yaml', ALL_OLD),
        ("export 'PYTHONPATH=my src'; python fit.py conf/run.yaml", ALL_OLD),
        ("bash run.sh conf/run.yaml", f"old script {ALL_OLD}"),
        ("./run.sh conf/run.yaml", f"old script {ALL_OLD}"),
        ("cat 'conf/run.yaml'", "old conf"),
        ("cd /; python -c 'import sys, os; sys.path.append(os.environ[\"OLDPWD\"]); import fit'", "old fit old net"),
        ('python -c \'import subprocess; subprocess.run(["python", "fit.py"])\'', "old fit old net"),
    ],
)
def test_a_job_runs_the_code_and_config_of_its_submit(repo, command, said):
    submit = Submit(repo, command)
    edit_all(repo)
    assert submit.run() == said


def test_a_job_runs_after_its_live_files_are_deleted(repo):
    submit = Submit(repo, "python fit.py conf/run.yaml", "python -m fit conf/run.yaml")
    git(repo, "rm", "-rq", "fit.py", "net", "conf")
    assert submit.run() == f"{ALL_OLD} {ALL_OLD}"


@pytest.mark.parametrize(
    ("layout", "mode", "sign"),
    [("src/", "lenient", "*.pth"), ("", "lenient", "*_finder.py"), ("src/", "strict", "*.pth")],
    ids=["pth", "finder", "strict"],
)
def test_an_editable_install_is_imported_from_the_snapshot(tmp_path, layout, mode, sign):
    project = '[project]\nname = "net"\nversion = "1"\n'
    files = {
        "pyproject.toml": project,
        ".gitignore": "build\n*.egg-info\n",
        f"{layout}net/__init__.py": "NAME = 'old net'\n",
        f"{layout}net/cli.py": "import net\ndef main(): print(net.NAME, 'old cli')\n",
        "scripts/fit.py": "from net.cli import main\nmain()\n",
    }
    repo, venv = commit(tmp_path / "net", files), tmp_path / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    build = f"from setuptools import build_meta as b; b.build_editable('{tmp_path}', {{'editable-mode': '{mode}'}})"
    subprocess.run([sys.executable, "-c", build], cwd=repo, check=True, capture_output=True)
    shutil.unpack_archive(next(tmp_path.glob("*.whl")), site := next(venv.glob("lib/*/site-packages")), "zip")
    assert list(site.glob(sign))
    submit = Submit(repo / "scripts", f"{venv}/bin/python fit.py")
    edit_all(repo)
    assert submit.run() == "old net old cli"


def test_another_sitecustomize_still_runs(repo, tmp_path):
    write(tmp_path, {"site/sitecustomize.py": "print('theirs')"})
    assert Submit(repo, "python fit.py").run(PYTHONPATH=str(tmp_path / "site")) == "theirs old fit old net"


@pytest.mark.parametrize(
    "writer",
    [
        "sed -i s/old/made/ conf/run.yaml",
        "echo made conf > conf/run.yaml",
        "python -c \"import sys; open(sys.argv[2], 'w').write('made conf')\" --out conf/run.yaml",
    ],
)
def test_a_config_that_the_batch_writes_is_read_live(repo, writer):
    submit = Submit(repo, writer, "python fit.py conf/run.yaml")
    assert submit.run() == "old fit old net made conf"
    assert (repo / "conf/run.yaml").read_text().strip() == "made conf"
    assert "conf/run.yaml" in submit.notes[0]


def test_an_untracked_json_file_is_copied_only_where_it_is_given_as_a_config(repo):
    write(repo, {"a.json": "old a", "b.json": "old b", "new.yaml": "old yaml"})
    submit = Submit(repo, "python fit.py --config a.json b.json new.yaml")
    edit_all(repo)
    assert submit.run() == "old fit old net old a new b old yaml"


def test_data_and_output_folders_beside_the_code_are_the_live_ones(repo):
    code = "from pathlib import Path\nhere = Path(__file__).parent\n"
    write(repo, {"copy_rows.py": code + "(here / 'logs/rows').write_text((here / 'data/rows.txt').read_text())"})
    submit = Submit(repo, "python copy_rows.py")
    edit_all(repo)
    assert submit.run() == ""
    assert (repo / "logs/rows").read_text() == "new rows"


def test_submodules_and_links_inside_the_checkout_are_copied(repo, tmp_path):
    library = commit(tmp_path / "library", {"parts/__init__.py": "NAME = 'old library'"})
    git(repo, "submodule", "add", str(library), "vendor/library")
    (repo / "parts").symlink_to("vendor/library/parts")
    commit(repo, {"use.py": "import parts; print(parts.NAME)"})
    before, submit = Git(str(repo)).code(), Submit(repo, "python use.py")
    edit_all(repo / "vendor")
    assert submit.run() == "old library"
    assert Git(str(repo)).code() != before
    assert submit.delete() == snapshots_in(repo) == []


def test_a_worktree_has_snapshots_of_its_own(repo, tmp_path):
    git(repo, "worktree", "add", str(tmp_path / "branch"))
    submit = Submit(tmp_path / "branch", "python -m fit conf/run.yaml")
    edit_all(tmp_path / "branch")
    assert submit.run() == ALL_OLD
    assert submit.delete() == [] and not submit.tree.exists()


def test_the_same_tree_is_stored_once_whatever_jobs_have_written_in_it_since(repo):
    first = Submit(repo, "python fit.py")
    write(repo, {"out.txt": "", "outputs/1/config.yaml": ""})
    second = Submit(repo, "python -m fit")
    assert second.tree == first.tree and (second.tree / "out.txt").is_symlink()
    write(repo, {"fit.py": ""})
    third = Submit(repo, "python fit.py")
    assert third.tree != first.tree and (third.tree / "net/layers.py").samefile(first.tree / "net/layers.py")
    assert git(repo, "status", "--short").split() == ["M", "fit.py", "??", "out.txt", "??", "outputs/"]


def test_a_snapshot_goes_with_the_last_batch_that_uses_it(repo):
    first, second = Submit(repo, "python fit.py"), Submit(repo, "python fit.py")
    first.delete()
    assert second.run() == "old fit old net"
    assert second.delete() == snapshots_in(repo) == []
    assert git(repo, "status", "--short") == "" and (repo / "data/rows.txt").exists()
    assert "has been deleted" in second.run(code=1)


def test_what_a_job_wrote_in_its_snapshot_is_named_kept_and_never_run(repo):
    code = "import os\nos.chdir(os.path.dirname(__file__))\nos.mkdir('empty')\nos.symlink('fit.py', 'best')\n"
    write(repo, {"save.py": code + "open('last.pt', 'w').write('weights')\nopen('conf/run.yaml', 'w').write('x')"})
    first = Submit(repo, "python save.py")
    assert f"{first.tree}/last.pt" in first.run()
    assert Submit(repo, "python fit.py conf/run.yaml").run() == ALL_OLD
    assert first.delete() == [str(first.tree)]
    left = {str(path.relative_to(first.tree)) for path in first.tree.rglob("*")}
    assert left == {"last.pt", "best", "empty", "conf", "conf/run.yaml"}


def test_an_old_lease_is_given_up_only_if_its_own_queue_has_no_batch_for_it(repo):
    folder = str(Submit(repo, "true").tree.parent)
    used, forgotten, foreign = (folders.lease(folder, queue) for queue in ("queue", "queue", "another"))
    for lease in (used, forgotten, foreign):
        os.utime(lease, (0, 0))
    folders.release_forgotten(os.path.dirname(folder), "queue", lambda: {used})
    assert [os.path.exists(lease) for lease in (used, forgotten, foreign)] == [True, False, True]
    assert len(os.listdir(os.path.dirname(used))) == 3


def test_a_copy_of_a_job_keeps_its_snapshot_for_added_words_too(repo):
    first = Submit(repo, "PYTHONPATH=. bash run.sh")
    edit_all(repo)
    again = Submit(repo, replace(first.steps[0], command=first.steps[0].command + " conf/run.yaml"))
    first.delete()
    assert again.run() == f"old script {ALL_OLD}"
    assert commands.as_typed(again.steps[0]) == Step("PYTHONPATH=. bash run.sh conf/run.yaml", str(repo))


@pytest.mark.parametrize(
    ("command", "script", "cure"),
    [
        ("python -I fit.py", "", "Drop -I"),
        ("env -i python fit.py", "", "Leave that out"),
        ("docker run image python fit.py", "", "Start it directly"),
        ("bash other.sh", "export PYTHONPATH=.\npython fit.py", r"Add :\$PYTHONPATH"),
        ("bash other.sh", 'cd "$(dirname "$0")"\npython fit.py', "with -f"),
    ],
)
def test_a_job_that_would_get_round_its_snapshot_is_refused(repo, command, script, cure):
    write(repo, {"other.sh": script})
    with pytest.raises(InputError, match=cure):
        Submit(repo, command)
    assert snapshots_in(repo) == []


def test_a_snapshot_outside_git_or_past_a_limit_is_refused_with_the_cure(repo, tmp_path, monkeypatch):
    with pytest.raises(InputError, match="git init"):
        Submit(tmp_path, "true")
    commit(repo, {"assets/big.bin": "", **{f"assets/many/{n}": "" for n in range(20)}})
    os.truncate(repo / "assets/big.bin", 2**30)
    with pytest.raises(InputError, match=r"(?s)1,024 MiB, and the limit is 256.*--cached assets/big.bin`"):
        Submit(repo, "true")
    monkeypatch.setattr(contents, "MAX_FILES", 10)
    with pytest.raises(InputError, match=r"(?s)26 files.*--cached assets/many`"):
        Submit(repo, "true")


def test_code_is_the_commit_and_a_hash_of_edits_which_outputs_do_not_change(repo, tmp_path):
    def code():
        return Git(str(repo / "net")).code()

    head = git(repo, "rev-parse", "HEAD")[:7]
    write(
        repo,
        {
            "out.txt": "",
            "scores.json": "",
            "outputs/1/fit.py": "",
            "exp/1/config.yaml": "",
            "fit.py": PROJECT["fit.py"],
        },
    )
    assert code() == head
    seen = []
    for edit in ({"fit.py": "1"}, {"fit.py": "2"}, {"new/a.py": "1"}, {"new/a.py": "2"}, {"conf/new.yaml": ""}):
        write(repo, edit)
        seen.append(code())
    assert len(set(seen)) == 5 and all(one.startswith(f"{head}+") and len(one) == 15 for one in seen)
    assert Git(str(tmp_path)).code() is None
