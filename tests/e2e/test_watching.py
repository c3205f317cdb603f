"""A job keeps to its cards, is failed if it is killed, and is held where its code cannot be frozen."""

import os
import signal
import subprocess

import pytest

from tests.checkouts import write
from tests.lab import until

SAVER = """import os, signal, sys, time
for number in (signal.SIGTERM, signal.SIGINT):
    signal.signal(number, lambda *_: sys.exit(0))
open('pid.new', 'w').write(str(os.getpid()))
os.rename('pid.new', 'pid')
time.sleep(60)
"""
SHOW_CARDS = "printenv CUDA_VISIBLE_DEVICES"


def ended(lab, job):
    return lab.client.wait(job, timeout=60)[0]


def pid_of_job(lab):
    until((lab.work / "pid").exists)
    return int((lab.work / "pid").read_text())


def with_docker(lab):
    """A stand-in that runs its arguments after `run … image`."""
    write(lab.root, {"bin/docker": '#!/bin/sh\nuntil [ "$1" = image ]; do shift; done\nshift\nexec "$@"\n'})
    (lab.root / "bin/docker").chmod(0o755)
    return lab.env | {"PATH": f"{lab.root}/bin:{lab.env['PATH']}"}


def test_whatever_a_job_names_it_gets_its_own_cards(lab):
    lab.add("a", "24G,24G,24G", "-d", "1,2")
    settings = [f"CUDA_VISIBLE_DEVICES={value}" for value in ("0", "1", "0,1", "0,1,2,3", "")]
    lines = [f"env {how} {SHOW_CARDS}" for how in (*settings, "-u CUDA_VISIBLE_DEVICES", "-i PATH=$PATH")]
    write(lab.work, {"cards.sh": "\n".join(lines)})
    job = ended(lab, lab.client.submit(["bash", "cards.sh"], gpus=2, mem="1G"))
    assert lab.client.logs(job).split("\n") == ["2", "1", "2,1", "1,2", "", "1,2", "1,2", ""]


def test_a_job_without_gpus_cannot_name_one(lab):
    lab.add("a")
    write(lab.work, {"cards.sh": f"CUDA_VISIBLE_DEVICES=0 {SHOW_CARDS}"})
    assert lab.client.logs(ended(lab, lab.client.submit(["bash", "cards.sh"], gpus=0))) == "\n"


def test_a_users_own_preloaded_library_stays_first_and_is_not_passed_on_with_ours(lab):
    lab.add("a")
    job = lab.client.submit(["printenv", "LD_PRELOAD"], gpus=0, env=lab.env | {"LD_PRELOAD": "libm.so.6"})
    inner_env = lab.env | {"LD_PRELOAD": lab.client.logs(ended(lab, job)).strip()}
    inner = lab.client.submit(["printenv", "LD_PRELOAD"], gpus=0, env=inner_env, watch=False)
    assert inner_env["LD_PRELOAD"].startswith("libm.so.6:") and lab.client.logs(ended(lab, inner)) == "libm.so.6\n"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=["TERM", "INT"])
def test_a_job_that_exits_with_0_on_a_kill_by_hand_has_failed_and_is_not_retried(lab, number):
    lab.add("a")
    write(lab.work, {"fit.py": SAVER})
    job = lab.client.submit(["python", "fit.py"], gpus=0, retries=2, resumable=True)
    os.kill(pid_of_job(lab), number)
    job = ended(lab, job)
    assert (job.state, job.failure, job.exit_code, job.attempts) == ("failed", "killed", 0, 1)
    assert number.name.removeprefix("SIG") in job.reason


def test_a_job_with_no_handler_is_killed_too(lab):
    lab.add("a")
    job = lab.client.submit(["bash", "-c", "echo $$ > new; mv new pid; exec sleep 60"], gpus=0, retries=2)
    os.kill(pid_of_job(lab), signal.SIGTERM)
    assert (ended(lab, job).failure, ended(lab, job).attempts) == ("killed", 1)


def test_a_job_may_end_its_own_helper_and_leave_another_behind(lab):
    lab.add("a")
    start = "rm -f pid; python fit.py & until [ -e pid ]; do sleep 0.05; done"
    server = f"import socket\nlistener = socket.create_server(('127.0.0.1', 0))\n{SAVER}"
    write(lab.work, {"fit.py": server, "go.sh": f"{start}; env kill $!; wait; {start}"})
    assert ended(lab, lab.client.submit(["bash", "go.sh"], gpus=0)).state == "succeeded"


def test_a_container_job_is_held_while_its_code_differs_and_says_which_file(lab):
    write(lab.work, {"fit.py": "print('old')"})
    job = lab.client.submit(["docker", "run", "image", "python", "fit.py"], gpus=0, env=with_docker(lab))
    write(lab.work, {"fit.py": "print('new')"})
    lab.add("a")
    until(lambda: lab.client.job(job).state == "held")
    held = lab.client.job(job)
    assert "fit.py changed after the submit, and docker reads the live files" in held.reason and not held.attempts
    lab.client.update(job, new_code=True)
    lab.client.release(job)
    assert lab.client.logs(ended(lab, job)) == "new\n"
    assert "Unchecked  what docker did" in lab.run("show", job.id).stdout


def test_a_static_program_is_held_too(lab):
    source = "int main(void) { return 0; }"
    if subprocess.run(["cc", "-static", "-xc", "-o", "tool", "-"], input=source, text=True).returncode:
        pytest.skip("needs a C compiler that can link statically")
    write(lab.work, {"conf.yaml": "old"})
    job = lab.client.submit(["./tool", "conf.yaml"], gpus=0)
    write(lab.work, {"conf.yaml": "new"})
    lab.add("a")
    until(lambda: "conf.yaml changed after the submit, and tool reads" in lab.client.job(job).reason)


def test_a_config_that_a_container_rewrites_is_live_for_the_next_job(lab):
    write(lab.work, {"conf.yaml": "guess"})
    words = ["docker", "run", "image", "sed", "-i", "s/guess/tuned/", "conf.yaml"]
    tune = lab.client.submit(words, gpus=0, env=with_docker(lab))
    fit = lab.client.submit(["cat", "conf.yaml"], gpus=0, after=tune.id)
    lab.add("a")
    assert lab.client.logs(ended(lab, fit)) == "tuned" and not lab.client.job(tune).reason


def test_a_container_that_a_program_starts_after_an_edit_is_reported(lab):
    write(lab.work, {"fit.py": "print('old')", "go.py": "import os\nos.system('docker run image python fit.py')"})
    job = lab.client.submit(["python", "go.py"], gpus=0, env=with_docker(lab))
    write(lab.work, {"fit.py": "print('new')"})
    lab.add("a")
    assert "may have read a newer fit.py" in ended(lab, job).reason


def test_a_job_that_outlives_its_worker_is_still_known_to_have_been_killed(lab):
    lab.add("a")
    write(lab.work, {"fit.py": SAVER})
    job = lab.client.submit(["python", "fit.py"], gpus=0)
    pid = pid_of_job(lab)
    lab.end_worker("a", signal.SIGKILL)
    os.kill(pid, signal.SIGTERM)
    lab.start_worker("a")
    assert ended(lab, job).failure == "killed"
