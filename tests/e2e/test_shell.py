import os
import pty
import shlex
import signal
import subprocess
import sys

import pytest
from click.testing import CliRunner

from gpuqueue.cli import main
from gpuqueue.local import placeholder
from tests.lab import alive, until

SH = {"SHELL": "/bin/sh"}


def open_shell(lab, *flags):
    """A shell that runs train.py in the foreground, and train.py's record of its start."""
    shell = lab.start("shell", *flags, env=SH, stdin=subprocess.PIPE)
    with shell.stdin as keyboard:
        keyboard.write(b"python train.py --by-hand --mib 3000 --seconds 600 >/dev/null\n")
    return shell, lab.started("--by-hand")


def gpu(lab):
    return lab.node("a")["gpus"][0]


def test_a_shell_runs_on_its_gpu_exits_as_the_shell_does_and_frees_it(lab):
    lab.add("a", "24G,24G", "-d", "1")
    done = lab.run("shell", env=SH, input="echo $CUDA_VISIBLE_DEVICES $GPUQUEUE_JOB_ID; exit 7", code=7)
    assert done.stdout == "1 1\n"
    (job,) = lab.client.wait(1, timeout=30)
    assert (job.name, job.state) == ("shell", "succeeded")


def test_what_runs_in_a_shell_counts_as_its_jobs_and_a_cancel_ends_it(lab):
    lab.add("a")
    shell, start = open_shell(lab, "--mem", "20G")
    until(lambda: [(one["job"], one["mem_mib"]) for one in gpu(lab)["processes"]] == [(1, 3000)])
    assert gpu(lab)["reserved_mib"] == 20480
    lab.client.cancel(1)
    assert shell.wait() == 1
    assert not alive(start["pid"])


def test_a_time_limit_ends_an_interactive_shell(lab):
    lab.add("a")
    keyboard, terminal = pty.openpty()
    shell = lab.start("shell", "--time-limit", "3s", env={"SHELL": "bash"}, stdin=terminal, stdout=terminal)
    assert shell.wait() == 1
    assert lab.client.wait(1, timeout=30)[0].failure == "time_limit"
    until(lambda: not lab.pids("login"))
    os.close(terminal)
    os.close(keyboard)


def test_killing_the_command_frees_the_gpu(lab):
    lab.add("a")
    shell, _ = open_shell(lab)
    shell.kill()
    assert lab.client.wait(1, timeout=30)[0].state == "succeeded"


def test_a_waiting_shell_says_why_and_ctrl_c_cancels_it(lab):
    lab.add("a")
    shell = lab.start("shell", "--mem", "30G", env=SH)
    until(lambda: "Job 1 is queued" in lab.log("login"))
    assert "30.0 GiB" in lab.log("login")
    shell.send_signal(signal.SIGINT)
    assert shell.wait() == 130
    assert lab.client.job(1).state == "cancelled"


def test_from_another_machine_it_prints_an_ssh_line_that_attaches_once(lab, monkeypatch):
    lab.add("a")
    monkeypatch.setattr("gpuqueue.config.host_name", lambda: "elsewhere")
    monkeypatch.setattr("signal.signal", lambda *_: None)
    ssh, flag, host, there = shlex.split(CliRunner().invoke(main, ["shell"], env=SH).stdout)
    assert (ssh, flag, host) == ("ssh", "-t", lab.client.job(1).host)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    remote = lab.spawn("a", "sh", "-c", there, env=SH | {"GPUQUEUE_URL": None}, cwd="/", **pipes)
    assert remote.communicate(b"echo $GPUQUEUE_JOB_ID; pwd")[0].decode().split() == ["1", str(lab.work)]
    assert lab.client.wait(1, timeout=30)[0].state == "succeeded"
    assert placeholder.attach(there.split()[-1]) is None


def test_the_ssh_line_waits_for_a_job_that_is_slow_to_start(bare_lab):
    ticket = os.urandom(6).hex()
    remote = bare_lab.start("shell", "--attach", ticket, env=SH, stdin=subprocess.PIPE)
    until(lambda: "Waiting" in bare_lab.log("login"))
    bare_lab.spawn("a", *placeholder.command(ticket))
    remote.communicate(b"exit 7")
    assert remote.returncode == 7


def test_bad_input_queues_no_shell(lab):
    assert "--mem" in lab.run("shell", "--mem", "8", env=SH, code=2).stderr
    assert "$SHELL" in lab.run("shell", env={"SHELL": "/no/such"}, code=2).stderr
    assert lab.client.jobs() == []


def test_a_gpu_that_nobody_attaches_to_is_freed(capsys):
    placeholder.hold(os.urandom(6).hex(), within_s=0.01)
    assert "Nobody attached" in capsys.readouterr().out


@pytest.mark.root
def test_another_user_cannot_take_the_seat():
    ticket = os.urandom(6).hex()
    stranger = (
        "import os, socket, sys; os.setuid(65534); link = socket.socket(socket.AF_UNIX)\n"
        "while link.connect_ex('\\0gpuqueue-shell-' + sys.argv[1]): pass\n"
        "print(link.recv(99))"
    )
    with subprocess.Popen(placeholder.command(ticket), stdout=subprocess.DEVNULL):
        assert subprocess.check_output([sys.executable, "-c", stranger, ticket]) == b"b''\n"
        until(lambda: placeholder.attach(ticket))[0].close()
