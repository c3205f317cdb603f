"""Holds MIB of real GPU memory and keeps the GPU working for SECONDS, through the CUDA driver alone."""

import ctypes
import sys
import time

OUT_OF_MEMORY = 2

size, seconds = ctypes.c_size_t(int(sys.argv[1]) * 2**20), float(sys.argv[2])
cuda, context, pointer = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_uint64()
assert cuda.cuInit(0) == cuda.cuCtxCreate_v2(ctypes.byref(context), 0, 0) == 0
if (status := cuda.cuMemAlloc_v2(ctypes.byref(pointer), size)) == OUT_OF_MEMORY:
    sys.exit("RuntimeError: CUDA_ERROR_OUT_OF_MEMORY")
assert status == 0
deadline = time.monotonic() + seconds
while time.monotonic() < deadline:
    assert cuda.cuMemsetD8_v2(pointer, 1, size) == cuda.cuCtxSynchronize() == 0
