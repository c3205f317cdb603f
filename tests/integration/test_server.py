import os
import pty
import select
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import psutil
import pytest
import redis

from gpuqueue import server
from gpuqueue.errors import GpuqueueError
from gpuqueue.server.program import find_redis
from tests.lab import alive, until

NO_URL = {"GPUQUEUE_URL": None}


def saved_url(lab):
    return tomllib.loads(lab.config.read_text()).get("url")


def serve(lab, *flags, **options):
    lab.config.write_text("")
    process = lab.start("server", "--bind", "127.0.0.1", "--port", lab.port, *flags, node="head", **options)
    until(lambda: saved_url(lab) or process.poll() is not None)
    assert process.poll() is None, lab.log("head")
    return process, redis.Redis.from_url(saved_url(lab), decode_responses=True)


def read_terminal(terminal, up_to):
    text = ""
    while up_to not in text:
        assert select.select([terminal], [], [], 30)[0], text
        text += os.read(terminal, 4096).decode()
    return text


def test_the_server_is_durable_and_keeps_its_password_to_itself(bare_lab):
    lab = bare_lab
    folder = lab.root / 'odd "name\\ é'
    _, connection = serve(lab, "--dir", folder)
    until(lambda: "gpuqueue connect" in lab.log("head"))
    durable = {"appendonly": "yes", "appendfsync": "always", "maxmemory-policy": "noeviction"}
    assert durable.items() <= connection.config_get().items()
    with pytest.raises(redis.AuthenticationError):
        redis.Redis.from_url(f"redis://127.0.0.1:{lab.port}").ping()
    password = (folder / "password").read_text().strip()
    assert password in saved_url(lab) and password not in lab.log("head")
    lines = " ".join(lab.command_lines("head").values())
    assert "-server" in lines and password not in lines
    assert all(path.stat().st_mode & 0o077 == 0 for path in [lab.config, folder, *folder.rglob("*")])


def test_a_terminal_is_shown_the_url(bare_lab):
    terminal, line = pty.openpty()
    serve(bare_lab, stderr=line)
    assert saved_url(bare_lab) in read_terminal(terminal, "Whoever")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
def test_a_stopped_server_leaves_no_process_and_returns_with_its_data_and_password(bare_lab, number):
    process, connection = serve(bare_lab)
    url = saved_url(bare_lab)
    connection.set("kept", "yes")
    process.send_signal(number)
    assert process.wait(30) == (-number if number == signal.SIGKILL else 0)
    until(lambda: not bare_lab.pids("head"))
    assert serve(bare_lab)[1].get("kept") == "yes" and saved_url(bare_lab) == url


def test_the_server_fails_when_its_redis_is_killed(bare_lab):
    process, connection = serve(bare_lab)
    os.kill(connection.info()["process_id"], signal.SIGKILL)
    assert process.wait(30) == 1 and "Redis ended" in bare_lab.log("head")


def test_a_second_server_on_one_folder_or_port_is_refused(bare_lab):
    lab = bare_lab
    _, connection = serve(lab)
    url, same = saved_url(lab), ("server", "--bind", "127.0.0.1", "--port", lab.port)
    assert "already runs" in lab.run(*same, node="head", code=1).stderr
    assert "already in use" in lab.run(*same, "--dir", "other", code=1).stderr
    assert connection.ping() and saved_url(lab) == url


def test_the_server_speaks_tls(bare_lab):
    lab = bare_lab
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem -subj /CN=lab"
    subprocess.run(["openssl", *request.split(), "-addext", "subjectAltName=IP:127.0.0.1"], check=True)
    assert "both" in lab.run("server", "--bind", "127.0.0.1", "--tls-cert", "cert.pem", code=2).stderr
    lab.run("server", "--bind", "127.0.0.1", "--tls-cert", "cert.pem", "--tls-key", "train.py", code=2)
    _, connection = serve(lab, "--tls-cert", "cert.pem", "--tls-key", "key.pem")
    assert saved_url(lab).startswith("rediss://") and connection.ping()
    with pytest.raises(redis.ConnectionError):
        redis.Redis.from_url(f"redis://127.0.0.1:{lab.port}").ping()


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


def start_private(lab, count=1, state=None):
    """In processes of the lab's, so that it can clean up after them."""
    code = "from gpuqueue import server; server.ensure_private()"
    env = {"GPUQUEUE_STATE_DIR": state} if state else {}
    starters = [lab.spawn("login", sys.executable, "-c", code, env=env) for _ in range(count)]
    assert [starter.wait(60) for starter in starters] == [0] * count, lab.log("login")
    return redis.Redis.from_url(server.private_url())


def test_racing_commands_start_one_private_redis_which_survives_a_kill(bare_lab):
    connection = start_private(bare_lab, count=6)
    (pid,) = bare_lab.pids()
    connection.set("kept", "yes")
    assert psutil.Process(pid).net_connections("inet") == []
    os.kill(pid, signal.SIGKILL)
    until(lambda: not alive(pid))
    assert start_private(bare_lab).get("kept") == b"yes"


def test_a_deep_state_folder_still_gets_a_private_socket(bare_lab, monkeypatch):
    state = bare_lab.root / ("deep ?#%" * 20)
    monkeypatch.setenv("GPUQUEUE_STATE_DIR", str(state))
    with start_private(bare_lab, state=state) as connection:
        path = Path(connection.connection_pool.connection_kwargs["path"])
        assert connection.ping() and path.parent.stat().st_mode & 0o077 == 0
    server.stop_private_if_unused()
    assert not path.exists()


def test_the_private_redis_stops_only_when_nobody_uses_it(bare_lab):
    with start_private(bare_lab) as connection:
        pid = connection.info()["process_id"]
        server.stop_private_if_unused()
        assert connection.ping()
    server.stop_private_if_unused()
    assert not alive(pid)
    server.stop_private_if_unused()


def test_a_private_redis_that_cannot_start_says_why(bare_lab):
    with start_private(bare_lab) as connection:
        connection.set("kept", "yes")
    server.stop_private_if_unused()
    for path in bare_lab.state("login").rglob("*.aof"):
        path.write_text("damaged\n")
    with pytest.raises(GpuqueueError, match=r"did not start: .*append only file"):
        server.ensure_private()


def test_a_private_folder_that_others_can_enter_is_refused(bare_lab):
    folder = bare_lab.state("login") / "redis"
    folder.mkdir(parents=True)
    folder.chmod(0o777)
    with pytest.raises(GpuqueueError, match="not a private folder"):
        server.ensure_private()


def test_a_redis_that_is_too_old_is_passed_over(tmp_path, monkeypatch):
    for name, version in (("redis-server", "6.0.16"), ("valkey-server", "8.1.0")):
        (tmp_path / name).write_text(f"#!/bin/sh\necho Server v={version} sha=0\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert find_redis() == str(tmp_path / "valkey-server")


def test_a_fetch_that_fails_names_the_channel_and_the_cure(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(sys, "executable", "/bin/false")
    with pytest.raises(GpuqueueError, match=r"(?s)conda-forge.*install redis-server"):
        find_redis()
    assert "Fetching valkey-server" in capsys.readouterr().err
