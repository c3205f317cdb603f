"""A script's jobs get what bash would have given them, from real workers."""

import os
import resource
import shutil
import subprocess

import pytest

# Prints the variable as CUDA would read it, which `os.environ` does not show. Then waits until both folds run.
COPIES_ITS_FLAG = """import os, sys, time
os.environ["CUDA_VISIBLE_DEVICES"] = sys.argv[2]
os.system("printenv CUDA_VISIBLE_DEVICES")
open(f"started/{sys.argv[4]}", "w").close()
while len(os.listdir("started")) < 2:
    time.sleep(0.01)
"""


def outputs(lab, jobs):
    ended = lab.client.wait(jobs, timeout=60)
    assert {job.state for job in ended} == {"succeeded"}
    return [lab.client.logs(job) for job in ended]


def test_a_program_that_copies_its_flag_runs_on_its_own_card(lab, tmp_path):
    lab.add("a", "24G,24G")
    (tmp_path / "pins.py").write_text(COPIES_ITS_FLAG)
    (tmp_path / "started").mkdir()
    script = "for fold in 1 2; do python3 pins.py --gpu 3 --fold $fold; done"
    cards = outputs(lab, lab.client.submit_script(script, cwd=tmp_path, exclusive=True))
    assert sorted(cards) == ["0\n", "1\n"]


def test_a_job_has_its_submitters_limits_and_a_tmpdir(lab, tmp_path):
    lab.add("a", "24G")
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (900, before[1]))
    try:
        env = {"PATH": os.defpath, "TMPDIR": str(tmp_path / "gone")}
        job = lab.client.submit(["sh", "-c", "ulimit -n && mktemp"], cwd=tmp_path, env=env, gpus=0)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)
    assert outputs(lab, job)[0].startswith(f"900\n{tmp_path}/gone/")


def test_two_names_that_give_one_output_file_keep_both_outputs(lab, tmp_path):
    lab.add("a", "24G")
    (tmp_path / "say.py").write_text("import sys\nprint(sys.argv[2])\n")
    script = "python3 say.py --data sets/a\npython3 say.py --data sets_a"
    outputs(lab, lab.client.submit_script(script, cwd=tmp_path, gpus=0, sequential=True, output="logs/{name}.log"))
    assert [path.read_text() for path in (tmp_path / "logs").iterdir()] == ["sets/a\nsets_a\n"]


def test_parallel_works_from_python_and_the_command_line(lab, tmp_path):
    script = "set -e\npython a.py\npython b.py"
    first, second = lab.client.submit_script(script, cwd=tmp_path)
    assert list(second.after) == [first.id]
    assert not lab.client.submit_script(script, cwd=tmp_path, parallel=True)[1].after
    assert not lab.json("run", "--parallel", "--dry-run", "-f", "-", input=script)["jobs"][1]["after"]
    assert "--sequential" in lab.run("submit", "--parallel", "--sequential", "-f", "-", input=script, code=2).stderr


def test_words_and_folders_keep_their_bytes_in_a_latin_1_shell(lab, tmp_path):
    make = ["localedef", "-i", "de_DE", "-f", "ISO-8859-1", tmp_path / "latin"]
    if not shutil.which("localedef") or subprocess.run(make, capture_output=True).returncode:
        pytest.skip("needs localedef and the sources of locales")
    lab.add("a", "24G")
    folder = os.fsencode(tmp_path) + b"/caf\xe9"
    os.mkdir(folder)
    (tmp_path / "jobs.sh").write_bytes(b'cd "$1"\nsh -c \'touch "$0"\' \xe4-\xc3\xa4-"$MARK"\n')
    env = {"LOCPATH": str(tmp_path), "LC_ALL": "latin", "MARK": os.fsdecode(b"\xfc")}
    lab.run("submit", "--wait", "--gpus", "0", "-f", tmp_path / "jobs.sh", "--", os.fsdecode(folder), env=env)
    assert os.listdir(folder) == [b"\xe4-\xc3\xa4-\xfc"]
