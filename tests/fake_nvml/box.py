"""One machine with fake GPUs, for tests of what works without a queue."""

import json
import subprocess
import sys

from tests.fake_nvml import environment, set_faults
from tests.lab import until


class Box:
    """Every command of the lab sees these GPUs from now on."""

    def __init__(self, lab, sizes_mib, slices=()):
        self.lab, self.folder = lab, lab.root / "box" / "gpus"
        lab.env |= environment(self.folder, sizes_mib, slices)

    def faults(self, *words):
        set_faults(self.folder, *words)

    def outsider(self, gpus, mib, util=0, *flags):
        """A process started by hand. Returns once it holds its memory."""
        argv = [sys.executable, "train.py", "--mib", mib, "--util", util, "--seconds", 600, *flags]
        env = {"CUDA_VISIBLE_DEVICES": gpus, "TRAIN_EVENTS": None}
        child = self.lab.spawn("box", *argv, env=env, stdout=subprocess.DEVNULL)
        held = self.folder / "held" / str(child.pid)
        until(lambda: held.exists() and held.read_text().split()[1:3] == [str(mib), str(util)])
        return child

    def picked(self, word, *flags):
        """Start `pick FLAGS -- train.py`, which takes no memory yet. Returns the process and its GPUs."""
        child = self.lab.start("pick", *flags, "--", sys.executable, "train.py", word, "--delay", 600)
        return child, self.lab.started(word)["gpus"]

    def gpus(self):
        return self.lab.json("gpus")["gpus"]

    def reserved(self):
        return [gpu["reserved_mib"] for gpu in self.gpus()]

    def python(self, code, input="", **env):
        """Run the code in a new process, and return its `result` and the names of its warnings."""
        program = (
            "import json, os, warnings, gpuqueue\n"
            "from gpuqueue.compat import *\n"
            "seen = []\n"
            "warnings.simplefilter('always', RuntimeWarning)\n"
            "warnings.showwarning = lambda message, kind, *_: seen.append(kind.__name__)\n"
            "devices = lambda: os.environ['CUDA_VISIBLE_DEVICES']\n"
            "def error(call):\n"
            "    try: call()\n"
            "    except gpuqueue.GpuqueueError as problem: return str(problem)\n"
            f"{code}\n"
            "print('\\n' + json.dumps([result, seen]))"
        )
        done = subprocess.run(
            [sys.executable, "-c", program], env=self.lab.env | env, input=input, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return tuple(json.loads(done.stdout.splitlines()[-1]))
