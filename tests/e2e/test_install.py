"""`gpuqueue install`, under a real systemd in throwaway copies of this machine."""

import json
import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import click
import pytest

from tests.hosts import ROOT, Host, can_boot
from tests.lab import until

PROGRAM = "/opt/gpuqueue/bin/gpuqueue"
PYTHON = Path(sys.executable).resolve()
# The services cannot see /tmp or /home, where the checkout and its packages may be.
MOUNTS = {ROOT: "/srv/checkout", Path(click.__file__).parents[1]: "/srv/packages"}
IN_PLACE_OF_PIP = f"""set -e
rm -rf /opt/gpuqueue; {PYTHON} -m venv --without-pip /opt/gpuqueue
printf '/srv/checkout\\n/srv/packages\\n' > "$(echo /opt/gpuqueue/lib/*/site-packages)/here.pth"
printf '#!/opt/gpuqueue/bin/python\\nfrom gpuqueue.cli import main\\nmain()\\n' > {PROGRAM}; chmod 755 {PROGRAM}
"""
ASK_DASHBOARD = """. /etc/gpuqueue/dashboard.env; SSL_CERT_FILE=/var/lib/gpuqueue-dashboard/dashboard/certificate.pem \
/usr/bin/python3 -c "import urllib.request as w; w.urlopen('https://10.77.0.1:8750/api/cluster?token=$GPUQUEUE_DASHBOARD_TOKEN')"
"""


@pytest.fixture
def boot(bare_lab):
    """A function that starts a host, with a user `ann`."""
    if not can_boot():
        pytest.skip("needs systemd-nspawn, D-Bus and leave to make cgroups")
    is_readable = all(path.stat().st_mode & 0o004 for path in (*MOUNTS, ROOT / "pyproject.toml"))
    if not (is_readable and PYTHON.is_relative_to("/usr")):
        pytest.skip("needs the system's Python, and a checkout that other users can read")
    containers = []

    def boot(name, hub=None):
        containers.append((host := Host(bare_lab, name, hub)).boot(MOUNTS))
        host.shell(f"{IN_PLACE_OF_PIP}useradd --create-home --uid 4321 ann")
        return host

    yield boot
    for container in containers:
        container.terminate()  # it shuts its systemd down
    for container in containers:
        container.wait()


def as_ann(line):
    session = "env HOME=/home/ann XDG_RUNTIME_DIR=/run/user/4321"
    return f"cd /home/ann && runuser -u ann -- {session} bash -c {shlex.quote(line)}"


def nodes(host):
    return [
        (node["name"], node["state"]) for node in json.loads(host.shell(as_ann(f"{PROGRAM} ls --json")).stdout)["nodes"]
    ]


@pytest.mark.hosts
@pytest.mark.timeout(400)
def test_root_sets_a_lab_up_with_one_command_for_each_service(boot):
    head = boot("head")
    gpu = boot("gpu1", head)
    in_a_home = "cp -a /opt/gpuqueue /home/ann/venv; /home/ann/venv/bin/python -m gpuqueue install server"
    assert "Install it in /opt/gpuqueue" in head.shell(in_a_home, code=1).stderr
    head.shell(f"umask 077; {PROGRAM} install server")
    line = head.shell("gpuqueue invite").stdout
    assert "cut off" in gpu.shell(f"{PROGRAM} install worker", input=line[:-9], code=2).stderr
    gpu.shell("! ls -d /etc/gpuqueue && ! ls /etc/systemd/system/gpuqueue*")
    gpu.shell(f"umask 077; {PROGRAM} install worker --simulate 24G", input=line)
    head.shell("gpuqueue install dashboard --bind 0.0.0.0")

    assert "cannot read /etc/gpuqueue" in head.shell(as_ann("gpuqueue submit -- true")).stderr
    head.shell("usermod -aG gpuqueue ann")
    gpu.shell(as_ann("gpuqueue connect"), input=head.shell(as_ann("gpuqueue invite --me")).stdout)
    head.shell(as_ann("gpuqueue submit -- sh -c 'touch began; until [ -e end ]; do sleep 0.05; done; id -un'"))
    until(lambda: gpu.shell("test -e /home/ann/began", code=None).returncode == 0)
    for host, role in ((head, "server"), (gpu, "worker")):  # an upgrade: it asks for nothing, and the job goes on
        host.shell(f"gpuqueue install {role}")
    gpu.shell("touch /home/ann/end")
    assert head.shell(as_ann("gpuqueue wait 1 >&2 && gpuqueue logs 1")).stdout == "ann\n"
    assert nodes(head) == [("gpu1", "up")]
    until(lambda: head.shell(ASK_DASHBOARD, code=None).returncode == 0)

    password = line.split(":")[2].partition("@")[0]
    for host in (head, gpu):
        assert password not in host.shell("journalctl; cat /etc/systemd/system/gpuqueue*.service").stdout
        assert host.shell("stat -c '%a %G' /etc/gpuqueue/config.toml").stdout == "640 gpuqueue\n"
    setting = (
        "busctl get-property org.freedesktop.login1 /org/freedesktop/login1 org.freedesktop.login1.Manager RemoveIPC"
    )
    assert gpu.shell(f"{setting}; stat -c %a /var/tmp/gpuqueue-ledger").stdout == "b false\n1777\n"


@pytest.mark.hosts
@pytest.mark.timeout(400)
def test_a_user_without_root_installs_their_own_services(boot):
    host = boot("solo")
    assert "under tmux" in host.shell(as_ann(f"{PROGRAM} install server"), code=1).stderr  # no session of hers yet
    host.shell("systemctl start user@4321")
    host.shell(as_ann(f"{PROGRAM} install server"))
    assert "does not run" in host.shell(as_ann(f"{PROGRAM} install worker --name '$a 100%'"), code=1).stderr
    assert "'$a 100%' cannot name a node" in host.shell("journalctl").stdout
    host.shell(as_ann(f"{PROGRAM} install worker --simulate 24G"))
    host.shell(as_ann(f"{PROGRAM} submit --wait -- true"))
    assert nodes(host) == [("solo", "up")]


@pytest.mark.parametrize(
    ("words", "said"),
    [(["worker", "--simulat", "1G"], "No such option"), (["worker", "--url", "redis://h"], "takes no --url")],
)
def test_options_that_the_service_cannot_take_are_refused_first(bare_lab, words, said):
    assert said in bare_lab.run("install", *words, env={"PATH": os.devnull}, code=2).stderr


@pytest.mark.hosts
@pytest.mark.timeout(400)
@pytest.mark.skipif(not shutil.which("redis-cli"), reason="needs redis-cli")
def test_the_manuals_backup_is_restored_under_a_new_service(boot):
    host, manual = boot("head"), (ROOT / "docs/deploy.md").read_text().replace("sudo ", "")
    back_up, restore = re.findall(r"```bash\n([^`]*queue\.rdb[^`]*)```", manual)
    host.shell(f"{PROGRAM} install server && gpuqueue limit --gpus 3 && {back_up}")
    host.shell(f"systemctl stop gpuqueue-server && rm -r /var/lib/gpuqueue-server && cd /root && {restore}")
    host.shell("gpuqueue install server")
    assert json.loads(host.shell("gpuqueue limit --json").stdout)["max_gpus"] == 3
