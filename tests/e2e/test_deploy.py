"""The Compose file, the systemd units and shell completion. Their commands run here with no Docker and no systemd."""

import configparser
import json
import os
import secrets
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from gpuqueue import Client, config
from gpuqueue.local import remove_ipc
from tests.e2e.test_dashboard import Dashboard
from tests.lab import until

ROOT = Path(__file__).resolve().parents[2]
UNITS = sorted(ROOT.glob("deploy/*/*.service"))
COMPOSE_PROGRAMS = (["docker", "compose"], ["docker-compose"])
# How each shell loads the completion, and asks it about `gpuqueue WORDS`.
COMPLETE = {
    "bash": 'eval "$(_GPUQUEUE_COMPLETE=bash_source gpuqueue)"; COMP_WORDS=(gpuqueue {words}); '
    'COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); _gpuqueue_completion gpuqueue; echo "${{COMPREPLY[@]}}"',
    "zsh": "compdef() {{ :; }}; _describe() {{ print -l -- ${{(P)3}}; }}; compadd() {{ print -l -- ${{(P)@[-1]}}; }}; "
    'eval "$(_GPUQUEUE_COMPLETE=zsh_source gpuqueue)"; words=(gpuqueue {words}); CURRENT=$#words; _gpuqueue_completion',
    "fish": "_GPUQUEUE_COMPLETE=fish_source gpuqueue | source; complete --do-complete 'gpuqueue {words}'",
}


@pytest.fixture(scope="module")
def compose():
    """A function that resolves the Compose file under some variables."""
    for program in COMPOSE_PROGRAMS:
        version = shutil.which(program[0]) and subprocess.run([*program, "version"], capture_output=True, text=True)
        if version and "Docker Compose version" in version.stdout:
            command = [shutil.which(program[0]), *program[1:], "--env-file", os.devnull, "config", "--format", "json"]
            return lambda **env: subprocess.run(
                command, cwd=ROOT, env={"PATH": os.environ["PATH"]} | env, capture_output=True, text=True
            )
    return pytest.skip("needs Docker Compose 2 or later")


def service(scope, name):
    unit = configparser.ConfigParser(interpolation=None, strict=False)
    unit.read(ROOT / "deploy" / scope / f"gpuqueue-{name}.service")
    return unit["Service"]


def simulated(worker_args):
    """Only root can run --multi-user."""
    return [*(word for word in worker_args if word != "--multi-user" or os.getuid() == 0), "--simulate", "24G"]


def test_compose_needs_no_setting_and_gives_the_worker_what_it_must_share_with_the_host(compose):
    services = json.loads(compose().stdout)["services"]
    assert {one["network_mode"] for one in services.values()} == {"host"}
    assert [services[name]["command"][-2:] for name in ("redis", "dashboard")] == [["--bind", "127.0.0.1"]] * 2
    worker = services["worker"]
    mounts = {volume["target"]: volume["source"] for volume in worker["volumes"]}
    assert worker["pid"] == "host" and worker["deploy"]["resources"]["reservations"]["devices"][0]["driver"] == "nvidia"
    assert mounts["/var/tmp/gpuqueue-ledger"] == "/var/tmp/gpuqueue-ledger"
    assert worker["environment"]["GPUQUEUE_STATE_DIR"] in mounts and worker["ulimits"]["memlock"] == -1
    assert all(any(volume["source"] == "url" for volume in one["volumes"]) for one in services.values())


def test_the_commands_of_compose_make_a_cluster_with_tls_and_no_secret_in_the_process_list(compose, bare_lab):
    lab, token = bare_lab, secrets.token_hex(12)
    resolved = compose(GPUQUEUE_DASHBOARD_TOKEN=token).stdout
    for there, stand_in in {"/var/lib/gpuqueue": lab.state("a"), "/data": lab.root / "data"}.items():
        resolved = resolved.replace(there, str(stand_in))
    redis, dashboard, worker = map(json.loads(resolved)["services"].get, ("redis", "dashboard", "worker"))

    lab.serve(*redis["command"][1:])  # the lab's one home stands in for the volume with the URL
    no_url = {"GPUQUEUE_URL": None}
    web = Dashboard(lab, token, [*dashboard["command"], "--port", 0], dashboard["environment"] | no_url)
    lab.start(*simulated(worker["command"]), node="a", env=worker["environment"])
    until(lambda: web.get("/api/cluster").json()["nodes"])
    words = " ".join(lab.command_lines().values())
    assert lab.url.startswith("rediss://") and urlsplit(lab.url).password not in words and token not in words
    lab.run(*redis["healthcheck"]["test"][1].split()[1:2], env=no_url)


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze")
@pytest.mark.parametrize("scope", ["system", "user"])
def test_systemd_has_nothing_to_say_about_the_units(scope, tmp_path):
    for unit in (unit for unit in UNITS if unit.parent.name == scope):
        program = service(scope, unit.stem.removeprefix("gpuqueue-"))["ExecStart"].split()[0]
        (tmp_path / unit.name).write_text(unit.read_text().replace(program, sys.executable))
    copies = sorted(tmp_path.iterdir())
    command = ["systemd-analyze", "verify", f"--{scope}", "--man=no", *copies]
    done = subprocess.run(command, env=os.environ | {"XDG_RUNTIME_DIR": str(tmp_path)}, capture_output=True, text=True)
    assert len(copies) == 3 and done.returncode == 0 and "gpuqueue" not in done.stderr, done.stderr


@pytest.mark.parametrize("scope", ["system", "user"])
def test_the_commands_of_the_units_make_a_cluster(scope, bare_lab):
    lab, no_url = bare_lab, {"GPUQUEUE_URL": None}
    server, dashboard, worker = (
        shlex.split(service(scope, name)["ExecStart"].replace("%S", str(lab.root)))[1:]
        for name in ("server", "dashboard", "worker")
    )
    lab.start(*server, "--bind", "127.0.0.1", "--port", lab.free_port(), node="head", env=no_url)
    client = Client(until(lambda: config.read_toml(lab.config).get("url")))
    first = lab.start(*simulated(worker), node="a", env=no_url)
    web = Dashboard(lab, args=[*dashboard, "--port", 0], env=no_url)
    until(lambda: web.get("/api/cluster").json()["nodes"])
    settings = service(scope, "worker")
    assert (settings["KillMode"], settings["OOMPolicy"]) == ("process", "continue") and "PrivateTmp" not in settings

    if scope == "user":  # the system's worker takes only sealed jobs, of ordinary users
        job = client.submit(["sh", "-c", "touch began; until [ -e end ]; do sleep 0.05; done"], gpus=0)
        until((lab.work / "began").exists)
        first.terminate()  # all that KillMode=process does
        assert first.wait() == 0
        lab.start(*simulated(worker), node="a", env=no_url)
        (lab.work / "end").touch()
        assert [(ended.state, ended.attempts) for ended in client.wait(job)] == [("succeeded", 1)]


def test_a_unit_that_cannot_write_to_the_system_has_a_temporary_folder():
    strict = [name for name in ("server", "dashboard", "worker") if "ProtectSystem" in service("system", name)]
    assert [service("system", name)["PrivateTmp"] for name in strict] == ["yes", "yes"]


def test_the_shipped_login_settings_keep_shared_memory(tmp_path):
    drop_ins = tmp_path / "etc/systemd/logind.conf.d"
    drop_ins.mkdir(parents=True)
    drop_ins.with_name("logind.conf").write_text("[Login]\nRemoveIPC=yes\n")
    shutil.copy(ROOT / "deploy/logind.conf", drop_ins / "gpuqueue.conf")
    assert remove_ipc.warning(tmp_path) is None


@pytest.mark.parametrize("shell", COMPLETE)
def test_a_shell_completes_commands_and_options(shell, bare_lab):
    if not shutil.which(shell):
        pytest.skip(f"needs {shell}")
    for words, expected in (("das", "dashboard"), ("submit --time", "--time-limit")):
        script = COMPLETE[shell].format(words=words)
        done = subprocess.run([shell, "-c", script], env=bare_lab.env, capture_output=True, text=True)
        assert expected in done.stdout and "Traceback" not in done.stderr, done.stderr
