import pytest


@pytest.fixture
def linked(desk):
    """`link` leads to `disk/project/run`, and `side` is both beside the link and beside its target."""
    desk.reset(dict.fromkeys(["disk/project/run/sub/keep", "disk/project/side/keep", "side/keep"], ""))
    (desk.work / "link").symlink_to("disk/project/run")
    return desk


@pytest.mark.parametrize(
    "text",
    [
        "cd -P link",
        "cd -P link/..",
        "cd -Pe link/../side",
        "cd link; cd -P ..",
        "cd link; cd -P ../side",
        "cd link; cd -P .; cd ..",
        "cd -P link; cd ../side",
        "cd -P -L link; cd ..",
        "cd link; cd ..",
        "cd link; cd ../run",
        "set -P; cd link; cd ..",
        "cd link; set -o physical; cd ../side",
        "set -P; cd -L link; cd -L ..",
        "set -P; pushd link/..",
        'cd "$(cd -P link/.. && pwd)"',
        "cd link; cd $(pwd -P)/..",
        "pushd link; pushd ../side; popd; cd ..",
        "pushd link; pushd sub; pushd",
        "pushd link; pushd sub; pushd +2",
        "pushd link; pushd sub; popd +1; popd",
        "pushd -n side; popd",
        "pushd link; cd ~1",
        "CDPATH=disk/project; cd side",
        "CDPATH=:disk/project; cd side; cd ..; cd run",
        "export CDPATH=$PWD/disk/project; pushd run",
        "CDPATH=disk/project cd run",
        "CDPATH=disk/project; cd ./side",
        "cd link; cd sub; cd -",
        "mkdir link/new; cd -P link/new; cd ../..",
    ],
)
@pytest.mark.parametrize("dry_run", [False, True])
def test_a_launch_gets_the_folder_that_bash_gives_it(linked, text, dry_run):
    (step,) = linked.plan(f"{text}\npython a.py", dry_run=dry_run).steps
    assert step.cwd == linked.bash(f"{text}\npwd").stdout.splitlines()[-1]


def test_the_stack_may_hold_folders_that_a_job_is_yet_to_make(linked):
    text = "python a.py --out new\npushd new\npushd ../side\npython b.py\npopd\npython c.py\npopd\npython d.py"
    assert [step.cwd for step in linked.plan(text).steps] == [str(linked.work / n) for n in ("", "side", "new", "")]


def test_a_link_that_a_job_is_yet_to_change_is_not_followed_at_submit(linked):
    message = linked.refusal("python a.py\nln -sfn side link\ncd -P link\npython b.py")
    assert message.startswith("jobs.sh, line 3: this follows the link")
