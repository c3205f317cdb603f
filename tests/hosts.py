"""Hosts with a network of their own, in namespaces of this machine. They reach each other and nothing else."""

import os
import shutil
import subprocess
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil

from tests.lab import until

ROOT = Path(__file__).resolve().parent.parent
# A throwaway copy of this machine under a real systemd, with none of its services enabled. Its changes stay in memory.
BOOT = """set -e
for cgroup in $CGROUPS; do echo $$ > "$cgroup/cgroup.procs"; done
mount -t tmpfs none "$1"; cd "$1"; shift; mkdir changes work root
mount -t overlay overlay -o lowerdir=/,upperdir=changes,workdir=work root
rm -rf root/etc/systemd/system/*.wants root/etc/gpuqueue
hostname > root/etc/hostname
tr -d - < /proc/sys/kernel/random/uuid > root/etc/machine-id
echo "127.0.0.1 localhost $(hostname)" > root/etc/hosts
exec systemd-nspawn --quiet --boot --directory root --machine "$(hostname)-$$" --register=no --keep-unit \
    --console=passive --link-journal=no --resolv-conf=off "$@"
"""


def can_make_hosts():
    trial = ["unshare", "--net", "ip", "link", "add", "bridge0", "type", "bridge"]
    return bool(shutil.which("ip")) and subprocess.run(trial, capture_output=True).returncode == 0


def _systemd_cgroups():
    """This process's cgroup in each hierarchy in which systemd tracks services."""
    own = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    mounts = {"systemd": "name=systemd", "unified": "", ".": ""}
    found = (Path("/sys/fs/cgroup", mount, own[name].lstrip("/")) for mount, name in mounts.items() if name in own)
    return [cgroup for cgroup in found if (cgroup / "cgroup.procs").exists()]


def _remove_cgroup(cgroup):
    for folder, _, _ in os.walk(cgroup, topdown=False):
        with suppress(OSError):
            os.rmdir(folder)


def can_boot():
    return all(map(shutil.which, ("systemd-nspawn", "dbus-daemon"))) and any(
        os.access(cgroup, os.W_OK) for cgroup in _systemd_cgroups()
    )


class Host:
    """A host on the switch of `hub`, or with that switch in it. Its processes are the lab's, under its name."""

    def __init__(self, lab, name, hub=None):
        self.lab, self.name = lab, name
        hold = f"hostname {name} && ip link set lo up && echo && exec sleep infinity"
        holder = lab.spawn(name, "unshare", "--net", "--uts", "sh", "-c", hold, stdout=subprocess.PIPE)
        with holder.stdout as said:
            assert said.readline(), lab.log(name)
        self.enter = self._enter_network = ["nsenter", "--target", str(holder.pid), "--net", "--uts"]
        self._count = 1
        if hub:
            hub._count += 1
            hub._ip(f"link add {name} master eth0 up type veth peer name eth0 netns {holder.pid}")
        else:
            self._ip("link add eth0 type bridge")
        self.address = f"10.77.0.{(hub or self)._count}"
        self._ip(f"address add {self.address}/24 dev eth0")
        self._ip("link set eth0 up")

    def _ip(self, words):
        subprocess.run([*self._enter_network, "ip", *words.split()], check=True)

    def boot(self, mounts):
        """Start systemd on this host, with these folders mounted elsewhere. `enter` then leads into that container."""
        (folder := self.lab.root / f"{self.name}-disk").mkdir()
        binds = [f"--bind-ro={outside}:{inside}" for outside, inside in mounts.items()]
        words = (*self.enter, "unshare", "--mount", "sh", "-c", BOOT, "sh", folder, *binds)
        cgroups = [parent / f"{self.lab.root.name}-{self.name}" for parent in _systemd_cgroups()]
        for cgroup in cgroups:  # or all containers would share one, and with it each service's
            cgroup.mkdir()
            self.lab.on_close(partial(_remove_cgroup, cgroup))
        container = self.lab.spawn(self.name, *words, env={"CGROUPS": " ".join(map(str, cgroups))})

        def systemd():
            assert container.poll() is None, self.lab.log(self.name)
            with suppress(psutil.NoSuchProcess):  # the steps that prepare the boot are its children too
                return [child.pid for child in psutil.Process(container.pid).children() if child.name() == "systemd"]
            return []

        self.enter = ["nsenter", "--target", str(until(systemd)[0]), "--all", "--root", "--wd"]
        until(lambda: self.shell("systemctl is-active multi-user.target", code=None).returncode == 0, 120)
        return container

    def shell(self, line, code=0, input="", env=None):
        """Run a line of bash on this host, which must exit with `code` (None: any)."""
        env = env or {"PATH": "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "HOME": "/root"}
        words = [*self.enter, "bash", "-c", line]
        done = subprocess.run(words, input=input, env=env, cwd=self.lab.work, capture_output=True, text=True)
        assert code in (None, done.returncode), f"{line}\n{done.stdout}\n{done.stderr}"
        return done
