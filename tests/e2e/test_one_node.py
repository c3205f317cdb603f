"""`gpus` and `pick`, through the real NVML binding."""

import os
import pty
import signal
import subprocess
import sys

import pytest

from gpuqueue.config import user_name
from tests.fake_nvml.box import Box
from tests.lab import GPUQUEUE, alive, until

SHOW_DEVICES = ("--", "sh", "-c", "echo $CUDA_VISIBLE_DEVICES $CUDA_DEVICE_ORDER")
XML = (
    "<nvidia_smi_log><gpu><fb_memory_usage><total>500 MiB</total></fb_memory_usage><processes><process_info>"
    "<pid>41</pid></process_info></processes></gpu></nvidia_smi_log>"
)


@pytest.fixture
def box(bare_lab):
    """GPU 2 is the best, then 1. GPU 0 is busy."""
    box = Box(bare_lab, [24576, 12288, 24576])
    box.busy = box.outsider(0, 9000, 80, "--by-hand")
    return box


def test_gpus_lists_cards_and_processes_in_80_columns(box):
    table = box.lab.run("gpus").stdout
    assert "9000/24564 MiB" in table and "--by-hand" in table and user_name() in table
    assert max(map(len, table.splitlines())) <= 80
    assert [(one["pid"], one["mem_mib"]) for one in box.gpus()[0]["processes"]] == [(box.busy.pid, 9000)]


def test_without_a_driver_the_tools_say_so(box):
    box.faults("no-driver")
    for command in ("gpus", "pick"):
        assert "NVIDIA driver" in box.lab.run(command, code=1, env={"GPUQUEUE_SIMULATED_GPUS": None}).stderr


def test_a_profile_is_saved_beside_other_settings_and_flags_win_over_it(box):
    run = box.lab.run
    table = run("gpus", "-c", "id,temp,fan", "--style", "|c|r|l|", "--no-processes", "-p", "hot", "--save").stdout
    run("gpus", "--cols", "UUID", "--save")
    assert run("gpus", "--profile", "hot").stdout == table and "| 0  | 41 C | -   |" in table
    assert run("gpus", "--profile", "hot", "--cols", "Pwr").stdout.split()[:3] == ["Pwr", "70", "W"]
    assert run("gpus").stdout.split()[0] == "UUID"
    assert "Choose from hot, default" in run("gpus", "--profile", "cold", code=2).stderr
    assert "'Colour'" in run("gpus", "--cols", "Colour", "--profile", "bad", "--save", code=2).stderr
    assert "bad" not in box.lab.config.read_text() and "[worker]" in box.lab.config.read_text()


def test_a_container_reads_the_hosts_files_and_a_watch_rides_out_a_rewrite(bare_lab):
    (bare_lab.work / "smi.xml").write_text(XML)
    (bare_lab.work / "ps.txt").write_text("PID WHO CMD\n41 u1 python a.py\n")
    bare_lab.run("gpus", "--smi-xml", "smi.xml", "--ps-file", "ps.txt", "--ps-columns", "who=user", "--save")
    (gpu,) = bare_lab.json("gpus", cwd="/")["gpus"]
    assert (gpu["total_mib"], gpu["used_mib"], gpu["processes"][0]["user"]) == (500, None, "u1")
    bare_lab.start("gpus", "--watch", "0.1")
    for text, sign in ((XML, "500 MiB"), (XML[:30], "cut off"), (XML.replace("500", "700"), "700 MiB")):
        (bare_lab.work / "next.xml").write_text(text)
        (bare_lab.work / "next.xml").replace(bare_lab.work / "smi.xml")
        until(lambda sign=sign: sign in bare_lab.log("login"))


def test_pick_alone_ranks_and_holds_nothing(box):
    lines = box.lab.run("pick").stdout.splitlines()
    assert [line.split()[0] for line in lines[1:4]] == ["2", "1", "0"]
    assert "busy" in lines[3] and lines[-2:] == ["Driver 570.86.15, CUDA 12.8", "Recommended: GPU 2"]
    assert box.reserved() == [0, 0, 0]


@pytest.mark.parametrize(
    ("flags", "devices"),
    [((), "2"), (("--select", "**"), "2,1"), (("--select", "1 0"), "1,0"), (("--gpus", 2, "--mem", "13G"), "2,0")],
)
def test_pick_runs_the_command_on_its_choice(box, flags, devices):
    assert box.lab.run("pick", *flags, *SHOW_DEVICES).stdout == f"{devices} PCI_BUS_ID\n"


def test_pick_exits_as_its_command_does_and_names_what_stops_it(box):
    run = box.lab.run
    run("pick", "sh", "-c", "exit 9", code=9)
    run("pick", "sh", "-c", "kill -PIPE $$", code=-signal.SIGPIPE)
    assert "'no-such'" in run("pick", "--", "no-such", code=127).stderr
    assert "no GPU 7" in run("pick", "--select", "7", "true", code=2).stderr
    assert "'best'" in run("pick", "--select", "best", "true", code=2).stderr
    assert "30.0 GiB" in run("pick", "--mem", "30G", "true", code=1).stderr


def test_picks_at_the_same_moment_get_different_gpus_until_all_are_taken(bare_lab):
    box = Box(bare_lab, [24576] * 8)
    picks = [bare_lab.start("pick", sys.executable, "train.py", "--delay", 600) for _ in range(8)]
    bare_lab.started(times=8)
    owners = {start["gpus"][0]: start["pid"] for start in bare_lab.events("start")}
    assert sorted(owners) == list(range(8))
    assert "shares GPU 0" in bare_lab.run("pick", "true").stderr
    bare_lab.run("pick", "--mem", "1G", "true", code=1)
    (killed,) = (pick for pick in picks if pick.pid == owners[5])
    killed.kill()
    killed.wait()
    assert [bool(mib) for mib in box.reserved()] == [index != 5 for index in range(8)]


def test_picks_with_a_size_share_a_gpu_while_there_is_room(bare_lab):
    box = Box(bare_lab, [24576])
    box.picked("--one", "--mem", "10G")
    box.picked("--two", "--mem", "10G")
    assert box.reserved() == [20480]
    assert "only 3.3 GiB" in bare_lab.run("pick", "--select", 0, "--mem", "10G", "true", code=1).stderr


def test_a_lost_gpu_is_shown_and_never_picked(box):
    uuid = box.gpus()[2]["uuid"]
    box.faults("lost:1")
    assert "GPU 1 is unavailable" in box.lab.run("gpus").stdout
    assert box.lab.run("pick", *SHOW_DEVICES).stdout.split()[0] == uuid
    assert "lost" in box.lab.run("pick", "--select", 1, "true", code=1).stderr


def test_a_gpu_that_hangs_is_unavailable_and_the_others_are_read(box):
    box.faults("hang:2")
    code = (
        "import gpuqueue.devices.machine as machine\n"
        "machine.HUNG_AFTER_S = 2\n"
        "result = [gpu.state for gpu, _ in machine.Machine().survey()]"
    )
    assert box.python(code)[0] == ["ok", "ok", "unavailable"]


def test_on_a_terminal_pick_asks_until_it_understands(box):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"nine\n1\n")
    pick = box.lab.start("pick", *SHOW_DEVICES, stdin=terminal, stderr=terminal, stdout=subprocess.PIPE)
    assert pick.communicate()[0] == b"1 PCI_BUS_ID\n"
    os.close(terminal)
    os.close(keyboard)


@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_an_exported_pick_lasts_as_long_as_its_shell_and_a_second_replaces_it(box, shell):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    session = box.lab.spawn("session", shell, **pipes)
    for flags, devices, held in (("", "2", [False, False, True]), ("--select 1", "1", [False, True, False])):
        session.stdin.write(f'eval "$({" ".join(GPUQUEUE)} pick --export {flags}; :)"; echo $CUDA_VISIBLE_DEVICES\n')
        assert session.stdout.readline().strip() == devices
        assert list(map(bool, box.reserved())) == held
    session.kill()
    until(lambda: not any(map(alive, box.lab.pids("session"))))
    assert box.reserved() == [0, 0, 0]
    session.communicate()


def test_inside_a_job_a_pick_keeps_to_the_jobs_gpus(box):
    job = {"GPUQUEUE_JOB_ID": "5", "CUDA_VISIBLE_DEVICES": "0"}
    for select in ("*", "2"):
        assert box.lab.run("pick", "--select", select, *SHOW_DEVICES, env=job).stdout.split()[0] == "0"
    assert '"reserved_mib": 0' in box.lab.run("pick", *GPUQUEUE, "gpus", "--json", env=job).stdout.split("index")[1]
