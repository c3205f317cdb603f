"""Uses a real GPU, through the CUDA driver alone or through PyTorch.

`hold.py MIB SECONDS` holds that much memory and keeps the GPU working. With no arguments it evaluates each line of its
input, such as `Driver().uuids()`, and answers with a line of JSON.
"""

import ctypes
import json
import sys
import time
import traceback
import uuid

MIB = 2**20


class Driver:
    def __init__(self):
        self.cuda, self.blocks = ctypes.CDLL("libcuda.so.1"), []
        self.call("cuInit", 0)

    def call(self, function, *arguments):
        if status := getattr(self.cuda, function)(*arguments):
            name = ctypes.c_char_p()
            self.cuda.cuGetErrorName(status, ctypes.byref(name))
            raise RuntimeError(f"{function}: {(name.value or b'').decode() or status}")

    def uuids(self):
        count, raw = ctypes.c_int(), ctypes.create_string_buffer(16)
        self.call("cuDeviceGetCount", ctypes.byref(count))
        found = []
        for ordinal in range(count.value):
            self.call("cuDeviceGetUuid_v2", raw, ordinal)
            found.append(str(uuid.UUID(bytes=raw.raw)))
        return found

    def start(self):
        self.call("cuCtxCreate_v2", ctypes.byref(ctypes.c_void_p()), 0, 0)

    def take(self, mib):
        pointer, size = ctypes.c_uint64(), ctypes.c_size_t(mib * MIB)
        self.call("cuMemAlloc_v2", ctypes.byref(pointer), size)
        self.blocks.append((pointer, size))

    def free(self):
        self.call("cuMemFree_v2", self.blocks.pop()[0])

    def work(self, seconds):
        deadline, (pointer, size) = time.monotonic() + seconds, self.blocks[-1]
        while time.monotonic() < deadline:
            self.call("cuMemsetD8_v2", pointer, 1, size)
            self.call("cuCtxSynchronize")


class Torch:
    def __init__(self):
        import torch

        self.torch, self.blocks = torch, []

    def start(self):
        self.take(1)

    def take(self, mib):
        self.blocks.append(self.torch.zeros(mib * MIB, dtype=self.torch.uint8, device="cuda"))

    def free(self):
        self.blocks.pop()

    def convolve(self, steps):
        """Train one layer while cuDNN tries its algorithms. Return the allocator's peak and present MiB."""
        torch = self.torch
        torch.backends.cudnn.benchmark = True
        layer = torch.nn.Conv2d(64, 64, 5).to("cuda")
        for _ in range(steps):
            layer(torch.zeros(32, 64, 64, 64, device="cuda")).sum().backward()
        torch.cuda.synchronize()
        return torch.cuda.max_memory_reserved() // MIB, torch.cuda.memory_reserved() // MIB


def serve():
    names = {"Driver": Driver, "Torch": Torch}
    for line in sys.stdin:
        try:
            answer = {"value": eval(line, names)}
        except Exception:
            answer = {"error": traceback.format_exc()}
        print(json.dumps(answer, default=repr), flush=True)


def hold(mib, seconds):
    driver = Driver()
    driver.start()
    driver.take(int(mib))
    driver.work(float(seconds))


if __name__ == "__main__":
    hold(*sys.argv[1:]) if sys.argv[1:] else serve()
