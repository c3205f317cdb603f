"""`invite` and `connect`."""

import os
import pty
import subprocess
import sys
from dataclasses import replace

import pytest

from gpuqueue import Client, config
from gpuqueue.client import admin, joining
from gpuqueue.errors import GpuqueueError
from gpuqueue.security.lab_url import LabUrl
from tests.integration.test_server import read_terminal, saved_url

NO_URL = {"GPUQUEUE_URL": None}


@pytest.fixture
def served(bare_lab):
    bare_lab.serve()
    return bare_lab


def test_connect_saves_only_a_url_that_works(lab):
    wrong = lab.url.replace(lab.password, "not-this-one")
    assert "not-this-one" not in lab.run("connect", wrong, env=NO_URL, code=3).stderr
    lab.run("connect", "head:6379", env=NO_URL, code=2)
    lab.run("connect", env=NO_URL, code=2)
    assert saved_url(lab) is None
    lab.run("connect", input=f" {lab.url}\n", env=NO_URL)
    assert saved_url(lab) == lab.url and "kill_after" in lab.config.read_text()


def test_connect_does_not_echo_the_url_that_it_asks_for(lab):
    terminal, line = pty.openpty()
    process = lab.start("connect", env=NO_URL, stdin=line, stdout=line, stderr=line)
    shown = read_terminal(terminal, "not shown): ")
    os.write(terminal, f"{lab.url}\n".encode())
    shown += read_terminal(terminal, "saved")
    assert process.wait(30) == 0 and saved_url(lab) == lab.url and lab.password not in shown


def test_connect_does_not_wait_for_its_input_to_end(lab):
    process = lab.start("connect", env=NO_URL, stdin=subprocess.PIPE)
    with process.stdin as pipe:
        pipe.write(f"\n{lab.url}\n".encode())
        pipe.flush()
        assert process.wait(30) == 0 and saved_url(lab) == lab.url


def test_only_my_own_line_has_my_key_and_no_saved_url_does(served):
    lab, elsewhere = served, served.other_home("elsewhere")
    mine, key = lab.json("invite", "--me")["url"], (lab.config.parent / "key").read_text().strip()
    assert key in mine and lab.run("invite", env={"GPUQUEUE_URL": mine}).stdout == f"{lab.url}\n"
    lab.run("connect", input=mine, env=elsewhere)
    folder = elsewhere["HOME"] / ".config/gpuqueue"
    assert config.read_toml(folder / "config.toml") == {"url": lab.url} and key not in lab.url
    assert lab.json("key", env=elsewhere) == {"fingerprint": lab.client.key(), "path": str(folder / "key")}


@pytest.mark.parametrize(
    "form", ["\ufeff{}\r\n", '"{}"', "<{}>", "`{}`", "\n  gpuqueue connect '{}' \n", "\u201c{}\u201d"]
)
def test_a_line_is_found_in_what_people_paste(served, form):
    line = served.client.invite(me=True)
    assert str(joining.reach(form.format(line))) == line


def test_a_line_that_is_cut_off_says_so_and_changes_no_file(served):
    lab, elsewhere = served, served.other_home("elsewhere")
    line = lab.client.invite(me=True)
    for end in range(len("rediss://gq-lab"), len(line)):
        with pytest.raises(GpuqueueError, match="cut off or mistyped"):
            joining.reach(line[:end])
    for damaged in (line[:-1], line[3:], line.replace("key=", "key=0"), line.replace("#", "")):
        assert "cut off or mistyped" in lab.run("connect", input=damaged, env=elsewhere, code=2).stderr
    wrong_port = line.replace(f":{lab.port}/", f":{lab.free_port()}/")
    assert "mistyped" in lab.run("connect", input=wrong_port, env=elsewhere, code=3).stderr
    assert not list(elsewhere["HOME"].iterdir())


def test_the_servers_address_is_tried_where_its_name_does_not_lead_to_it(served):
    url = replace(LabUrl.parse(served.url), hosts=("127.0.0.3", "127.0.0.1")).at("127.0.0.2")
    assert joining.reach(str(url)).host == "127.0.0.1"


def test_there_is_no_invitation_to_a_private_queue(bare_lab):
    assert "in no lab" in bare_lab.run("invite", env=NO_URL, code=1).stderr and not bare_lab.pids()


def test_a_submit_to_a_private_queue_that_nobody_chose_names_connect(bare_lab):
    lab, words = bare_lab, ("--gpus", 0, "--", "true")
    assert "gpuqueue connect" in lab.run("submit", *words, env=NO_URL).stderr
    assert "gpuqueue connect" in lab.run("submit", "--json", *words, env=NO_URL).stderr
    assert "connect" not in lab.run("submit", "--url", "private", *words, env=NO_URL).stderr
    code = "import gpuqueue; [gpuqueue.Client().submit(['true']) for _ in range(2)]"
    assert lab.spawn("login", sys.executable, "-c", code, env=NO_URL).wait() == 0
    assert lab.log("login").count("gpuqueue connect") == 1


def test_doctor_warns_of_a_redis_that_is_reached_in_the_clear_beyond_loopback(lab):
    client = Client(lab.url)
    assert admin.redis_warnings(client.connection) == []
    client.connection.host = "192.0.2.1"  # only the address is judged; the connection stays on loopback
    assert ["in the clear" in warning for warning in admin.redis_warnings(client.connection)] == [True]
