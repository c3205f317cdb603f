"""One GPU under test: gpuqueue's readings of it, and processes that use it on command."""

import json
import os
import select
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import psutil

HOLD = Path(__file__).with_name("hold.py")
ANSWER_S = 180  # importing PyTorch from a network home is slow
SETTLE_S = 5


class NotCheckable(Exception):
    """This machine lacks what the check needs."""


class HolderFailed(Exception):
    """Its text is the traceback that a job would have printed."""


class Holder:
    """A hold.py process. Its library is called `it`."""

    def __init__(self, variable):
        env = os.environ | {"CUDA_VISIBLE_DEVICES": variable, "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        self.process = subprocess.Popen([sys.executable, HOLD], env=env, text=True, bufsize=1, **pipes)

    def send(self, expression):
        print(expression, file=self.process.stdin)

    def __call__(self, expression):
        self.send(expression)
        if not select.select([self.process.stdout], [], [], ANSWER_S)[0]:
            raise TimeoutError(f"no answer to {expression}")
        answer = json.loads(self.process.stdout.readline() or json.dumps({"error": f"it died in {expression}"}))
        if "error" in answer:
            raise HolderFailed(answer["error"])
        return answer["value"]

    def kill(self):
        with self.process:
            self.process.kill()


class Bench(ExitStack):
    """Leaving it ends its holders."""

    def __init__(self, machine, index):
        super().__init__()
        self.machine, self.index = machine, index
        self.machine_mib = psutil.virtual_memory().total // 2**20

    def gpus(self):
        return [gpu for gpu, _ in self.machine.read()]

    def read(self):
        return self.gpus()[self.index]

    def holder(self, library="Driver", variable=None):
        holder = Holder(self.machine.source.visible_devices([self.read()]) if variable is None else variable)
        self.callback(holder.kill)
        try:
            holder(f"(it := {library}())")
        except HolderFailed as error:
            if "No module named 'torch'" in str(error):
                raise NotCheckable("PyTorch is not installed") from None
            raise
        if library == "Torch" and not holder("it.torch.version.cuda"):
            raise NotCheckable("this PyTorch is built without CUDA")
        return holder

    def started(self, library="Driver"):
        holder = self.holder(library)
        holder("it.start()")
        return holder

    def seen(self, holder):
        """Return the holder as the driver lists it, or None."""
        return next((one for one in self.read().processes if one.pid == holder.process.pid), None)

    def held_mib(self, holder):
        seen = self.seen(holder)
        if not (seen and seen.mem_mib):
            raise NotCheckable("the driver gives no figure for this process")
        return seen.mem_mib

    def seconds_until(self, condition, what):
        began = time.monotonic()
        while not condition(self.read()):
            assert time.monotonic() - began < SETTLE_S, f"waited {SETTLE_S} s in vain for {what}"
            time.sleep(0.02)
        return f"{time.monotonic() - began:.2f} s"
