"""Real container engines, each with its own folder and no network. NVIDIA's toolkit is stood in for.

The image is almost empty: the host's programs are mounted into it.
"""

import shlex
import shutil
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from tests.checkouts import write
from tests.lab import inherited_env, until

# The toolkit gives a container the cards that NVIDIA_VISIBLE_DEVICES names. CUDA numbers those from 0.
LIST_GPUS = """#!/bin/sh
place=0
for uuid in $(cut -d' ' -f1 "$GPUQUEUE_SIMULATED_GPUS/gpus"); do
    case ",$NVIDIA_VISIBLE_DEVICES," in
        ,all,|*,$uuid,*) echo "GPU $place: Simulated (UUID: $uuid)"; place=$((place + 1));;
    esac
done
"""
# Runs a Python program with those cards. The driver knows it by its id on the host.
WITH_DRIVER = """#!/usr/bin/python3
import os, re, runpy, subprocess, sys
present = re.findall(r"UUID: (.*)\\)", subprocess.getoutput("nvidia-smi -L"))
chosen = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(present)).split(",")
uuids = [present[int(word)] if word.isdigit() else word for word in chosen]
os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(uuid for uuid in uuids if uuid in present)
os.getpid = lambda: int(os.readlink("/host/proc/self"))
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""
PODMAN_SETTINGS = """[containers]
netns = "host"
default_ulimits = ["nofile=1024:1024", "nproc=4096:4096"]
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "file"
lock_type = "file"
tmp_dir = "{0}/tmp"
"""
PODMAN_STORAGE = '[storage]\ndriver = "vfs"\ngraphroot = "{0}/data"\nrunroot = "{0}/run"\n'
NO_NETWORK = ("--bridge=none", "--iptables=false", "--ip-forward=false", "--ip-masq=false")


def make_root(folder):
    """Make the files of an image, and return their folder."""
    root = folder / "root"
    write(root, {"etc/passwd": "root:x:0:0::/:/bin/sh\n", "etc/group": "root:x:0:\n"})
    write(root, {"opt/bin/nvidia-smi": LIST_GPUS, "opt/bin/with-driver": WITH_DRIVER, "in-image": "a file"})
    for program in root.glob("opt/bin/*"):
        program.chmod(0o755)
    for name in ("usr", "tmp", "var/tmp", "proc", "sys", "dev"):
        (root / name).mkdir(parents=True)
    for name in ("bin", "lib", "lib64", "sbin"):
        (root / name).symlink_to(f"usr/{name}")
    return root


@contextmanager
def own_folder(*programs):
    if not all(map(shutil.which, programs)):
        pytest.skip(f"needs {' and '.join(programs)}")
    with tempfile.TemporaryDirectory(prefix="box-", ignore_cleanup_errors=True) as folder:  # sockets need short paths
        Path(folder).chmod(0o755)
        yield Path(folder)


class Engine:
    def __init__(self, name, env):
        self.name, self.env = name, env

    def __call__(self, *words, check=True):
        done = subprocess.run([self.name, *words], env=inherited_env() | self.env, capture_output=True, text=True)
        assert not (check and done.returncode), done.stderr
        return done.stdout

    def import_image(self, folder):
        archive = shutil.make_archive(folder / "image", "tar", make_root(folder))
        self("import", "-c", "ENV PATH=/opt/bin:/usr/bin", "-c", "ENV NVIDIA_VISIBLE_DEVICES=all", archive, "box")

    def run_line(self, lab):
        """The start of a command line that runs a container in the lab's work folder, on node a."""
        gpus = lab.state("a") / "workers/a/gpus"
        mounts = f"-v /usr:/usr:ro -v /proc:/host/proc:ro -v {lab.root}:{lab.root} -w {lab.work}"
        variables = f"-e GPUQUEUE_SIMULATED_GPUS={gpus} -e TRAIN_EVENTS={lab.events_file}"
        return f"{self.name} run --network none {mounts} {variables}"

    def by_hand(self, line):
        return self(*shlex.split(line)[1:])

    def running(self):
        return self("ps", "--format", "{{.Names}}").split()

    def remove_all(self):
        if ids := self("ps", "-aq").split():
            self("kill", *ids, check=False)
            self("rm", "-f", *ids, check=False)


@contextmanager
def podman():
    with own_folder("podman", "runc") as folder:
        write(folder, {"main.conf": PODMAN_SETTINGS.format(folder), "storage.conf": PODMAN_STORAGE.format(folder)})
        files = {"CONTAINERS_CONF": f"{folder}/main.conf", "CONTAINERS_STORAGE_CONF": f"{folder}/storage.conf"}
        engine = Engine("podman", files)
        engine.import_image(folder)
        yield engine


@contextmanager
def docker():
    """A daemon in namespaces of its own, so that it cannot touch the network of a Docker that the machine has."""
    with own_folder("docker", "dockerd") as folder:
        # Docker takes --gpus only if it finds this program.
        write(folder, {"bin/nvidia-container-runtime-hook": "#!/bin/sh\n", "daemon.json": "{}"})
        (folder / "bin/nvidia-container-runtime-hook").chmod(0o755)
        engine = Engine("docker", {"DOCKER_HOST": f"unix://{folder}/socket"})
        places = [f"--data-root={folder}/data", f"--exec-root={folder}/run", f"--pidfile={folder}/pid"]
        places += [f"--config-file={folder}/daemon.json", f"--host={engine.env['DOCKER_HOST']}"]
        script = 'mount -t tmpfs tmpfs /run && exec dockerd --storage-driver=vfs "$@"'
        env = inherited_env() | {"PATH": f"{folder}/bin:{inherited_env()['PATH']}"}
        with open(folder / "log", "w") as log:
            words = ["unshare", "--net", "--mount", "sh", "-c", script, "sh", *places, *NO_NETWORK]
            daemon = psutil.Popen(words, env=env, stdout=log, stderr=log)
        try:
            until(lambda: daemon.poll() is not None or "Server Version" in engine("info", check=False), 120)
            if daemon.poll() is not None:
                pytest.skip(f"Docker's daemon cannot run here: {(folder / 'log').read_text()[-200:]}")
            (folder / "socket").chmod(0o666)
            engine.import_image(folder)
            yield engine
        finally:
            with suppress(psutil.NoSuchProcess):
                daemon.terminate()
            daemon.wait()
