import os
import pty
import select
import signal
import sys
import tomllib
from pathlib import Path

import psutil
import pytest
import redis

from gpuqueue import server
from gpuqueue.errors import GpuqueueError
from gpuqueue.security.keyring import own_key
from gpuqueue.security.lab_url import LabUrl
from gpuqueue.server.program import find_redis
from tests.integration.test_messages import make_certificate
from tests.lab import alive, until
from tests.release import RELEASES, Release


def saved_url(lab):
    return tomllib.loads(lab.config.read_text()).get("url")


def serve(lab, *flags, **options):
    """Start the lab's server, and return its process and a connection to it under the lab's URL."""
    process = lab.serve(*flags, **options)
    return process, lab.redis


def as_admin(lab, folder):
    password = (folder / "password").read_text().strip()
    return redis.Redis("127.0.0.1", lab.port, password=password, ssl=True, ssl_ca_certs=folder / "certificate.pem")


def read_terminal(terminal, up_to):
    text = ""
    while up_to not in text:
        assert select.select([terminal], [], [], 30)[0], text
        text += os.read(terminal, 4096).decode()
    return text


def test_the_server_is_durable_and_keeps_its_password_to_itself(bare_lab):
    lab = bare_lab
    folder = lab.root / 'odd "name\\ é'
    serve(lab, "--dir", folder)
    until(lambda: "gpuqueue invite --me" in lab.log("head"))
    durable = {"appendonly": "yes", "appendfsync": "always", "maxmemory-policy": "noeviction"}
    assert durable.items() <= as_admin(lab, folder).config_get().items()
    with pytest.raises(redis.AuthenticationError):
        redis.Redis("127.0.0.1", lab.port, ssl=True, ssl_cert_reqs="none").ping()
    admin, member = ((folder / name).read_text().strip() for name in ("password", "member-password"))
    assert member in saved_url(lab) and admin not in saved_url(lab)
    public = lab.log("head") + " ".join(lab.command_lines("head").values())
    assert "-server" in public and not any(secret in public for secret in (admin, member, own_key().export()))
    assert all(path.stat().st_mode & 0o077 == 0 for path in [lab.config, folder, *folder.rglob("*")])


def test_a_terminal_is_shown_both_lines(bare_lab):
    terminal, line = pty.openpty()
    serve(bare_lab, stderr=line)
    shown = read_terminal(terminal, "print them again").split()
    assert bare_lab.client.invite() in shown and bare_lab.client.invite(me=True) in shown


@pytest.mark.parametrize("flags", [(), ("--no-tls",)])
def test_the_labs_url_cannot_wipe_reconfigure_replicate_or_watch_redis(bare_lab, flags):
    _, connection = serve(bare_lab, *flags)
    job = bare_lab.client.submit(["true"])
    for command in (
        *("FLUSHALL", "FLUSHDB", "SWAPDB 0 1", "CONFIG SET appendonly no", "CONFIG GET requirepass", "SHUTDOWN"),
        *("REPLICAOF NO ONE", "SYNC", "PSYNC ? -1", "MONITOR", "ACL LIST", "ACL SETUSER x", "CLIENT PAUSE 1"),
        *("SLOWLOG GET", "SCRIPT FLUSH", "CLIENT KILL ID 1"),
    ):
        with pytest.raises(redis.exceptions.NoPermissionError):
            connection.execute_command(*command.split())
    with pytest.raises(redis.ResponseError):
        connection.eval("return redis.call('FLUSHALL')", 0)
    assert bare_lab.client.job(job).state == "queued"
    findings = [check["text"] for check in bare_lab.json("doctor")["checks"] if check["name"] == "redis"]
    assert len(findings) == 2 and "answers" in findings[0] and "no worker is up" in findings[1]


@pytest.mark.slow
@pytest.mark.parametrize("commit", RELEASES)
def test_a_releases_server_keeps_its_jobs_and_loses_the_password_that_every_member_had(bare_lab, commit):
    lab, release = bare_lab, Release(bare_lab, commit)
    folder = lab.state("head") / "server"
    old_server = lab.serve(env=release.env)
    shared = (folder / "password").read_text()
    release.run("submit", "--gpus", 0, "--", "printenv", "EXP_TOKEN", env={"EXP_TOKEN": "kept"})
    old_server.terminate()
    old_server.wait()
    lab.serve()
    assert "Connect every machine again" in lab.log("head") and shared.strip() not in saved_url(lab)
    assert (folder / "password").read_text() != shared and as_admin(lab, folder).ping()
    lab.add("a")
    assert lab.client.wait(1)[0].state == "succeeded" and lab.client.logs(1) == "kept\n"


def test_removing_the_members_password_shuts_the_old_url_out_and_changes_nothing_else(bare_lab):
    lab, folder = bare_lab, bare_lab.state("head") / "server"
    first = lab.serve()
    old_url, admin = lab.url, (folder / "password").read_text()
    first.terminate()
    first.wait()
    (folder / "member-password").unlink()
    lab.serve()
    assert "refuses the password" in lab.run("ls", env={"GPUQUEUE_URL": old_url}, code=3).stderr
    assert (folder / "password").read_text() == admin and not LabUrl.parse(lab.url).upgraded


def test_rq_info_reads_the_labs_server_with_a_copy_of_its_certificate(bare_lab):
    lab = bare_lab
    lab.serve()
    lab.client.submit(["true"])
    url = lab.url.replace("#", f"?ssl_ca_certs={lab.state('head')}/server/certificate.pem#")
    assert lab.spawn("rq", sys.executable, "-m", "rq.cli", "info", env={"RQ_REDIS_URL": url}).wait() == 0
    assert "1 jobs total" in lab.log("rq")


def test_a_redis_without_tls_is_named(bare_lab):
    program = bare_lab.root / "bin/redis-server"
    program.parent.mkdir()
    answers = 'if [ "$1" = - ]; then read -r _; echo "1:M # Failed finding TLS support."; exit 1; fi; echo Redis v=7.2'
    program.write_text(f"#!/bin/sh\n{answers}\n")
    program.chmod(0o755)
    done = bare_lab.run("server", "--bind", "127.0.0.1", "--port", bare_lab.port, env={"PATH": program.parent}, code=1)
    assert "built without TLS" in done.stderr


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
def test_a_stopped_server_leaves_no_process_and_returns_with_its_data_and_password(bare_lab, number):
    process, connection = serve(bare_lab)
    url = saved_url(bare_lab)
    connection.set("kept", "yes")
    process.send_signal(number)
    assert process.wait(30) == (-number if number == signal.SIGKILL else 0)
    until(lambda: not bare_lab.pids("head"))
    assert serve(bare_lab)[1].get("kept") == b"yes" and saved_url(bare_lab) == url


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


def test_the_server_speaks_only_tls_unless_told_otherwise(bare_lab):
    process, _ = serve(bare_lab)
    with pytest.raises(redis.ConnectionError) as refusal:
        redis.Redis.from_url(f"redis://127.0.0.1:{bare_lab.port}").ping()
    assert not isinstance(refusal.value, redis.AuthenticationError)
    process.terminate()
    process.wait()
    serve(bare_lab, "--no-tls")
    assert saved_url(bare_lab).startswith("redis://") and redis.Redis.from_url(saved_url(bare_lab)).ping()


@pytest.mark.parametrize("trusted", [False, True])
def test_a_given_certificate_is_pinned_unless_an_authority_vouches_for_it(bare_lab, trusted):
    lab, (cert, key) = bare_lab, make_certificate(bare_lab.root)
    here = ("server", "--bind", "127.0.0.1", "--tls-cert", cert)
    assert "both" in lab.run(*here, code=2).stderr
    assert "not a certificate and its key" in lab.run(*here, "--tls-key", "train.py", code=2).stderr
    assert "takes no certificate" in lab.run(*here, "--tls-key", key, "--no-tls", code=2).stderr
    env = {"SSL_CERT_FILE": cert} if trusted else {}
    lab.serve("--tls-cert", cert, "--tls-key", key, env=env)
    url = LabUrl.parse(saved_url(lab))
    assert (url.scheme, url.host, bool(url.pin)) == ("rediss", "localhost" if trusted else "127.0.0.1", not trusted)
    lab.run("ls", env=env)


def test_another_certificate_is_refused_before_the_password_is_sent(bare_lab):
    lab = bare_lab
    first, _ = serve(lab)
    url = saved_url(lab)
    first.terminate()
    first.wait()
    serve(lab, "--dir", lab.root / "another")
    assert "another certificate" in lab.run("ls", env={"GPUQUEUE_URL": url}, code=3).stderr
    assert as_admin(lab, lab.root / "another").acl_log() == []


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
