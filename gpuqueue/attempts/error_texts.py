"""The words in which frameworks, launchers and drivers report trouble. The tables match lower-case text."""

import re


def _any(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns))


# Memory

GPU_OUT_OF_MEMORY = _any(
    r"\b(cuda|hip|gpu|cudnn|cublas|nccl|cumem|triton).{0,80}out[ _]of[ _]memory",  # also llama.cpp's cudaMalloc
    r"out of (gpu|device) memory|torch\.(cuda\.)?outofmemoryerror|cudaerrormemoryallocation",
    r"cu(dnn|blas|solver|sparse|fft)_(status_)?(alloc|internal_error_device_allocation)_failed",
    r"failed to cuda (c|m)alloc",  # NCCL
    r"oom when allocating tensor|dst tensor is not initialized",  # TensorFlow
    r"resource[_ ]?exhausted.{0,200}(out of memory|failed to allocate)",  # JAX, TensorFlow
    r"(^|\}\} )failed to allocate memory( \[op:|$)|out of memory while trying to allocate",  # Keras
    r"out of memory allocating [\d,]+ bytes",  # CuPy
    r"(failed|unable) to allocate cuda\d+ buffer",  # llama.cpp
    r"less than desired gpu memory utilization|no available memory for the cache blocks",  # vLLM
    r"can be stored in kv cache|larger than the available kv cache memory|error in memory profiling",  # vLLM
    r"not enough memory.{0,200}mem.fraction.static|memory capacity is unbalanced",  # SGLang
    r"error out of memory at line|modules are dispatched on the cpu or the disk",  # bitsandbytes
    r"failed to allocate memory for requested buffer|is smaller than requested bytes",  # ONNX Runtime
    r"out of memory error on gpu",  # Paddle
)
# A library that finds no room to start says only this. On a card of the job's own, it points to a bad installation.
OUT_OF_MEMORY_IF_SHARED = _any(
    r"cu(blas|dnn)_status_not_initialized|cudnn_status_internal_error",
    r"failed to get convolution algorithm|unable to find a valid cudnn algorithm",
)
HOST_MEMORY = _any(
    r"device:cpu(?!.*device:gpu)",  # but not a copy from there to a GPU
    r"allocator \(?(mkl)?cpu|cpuallocator|host_bfc",
    r"(host|pinned) memory|bytes on host|host_?(alloc|register)|mallochost|allochost|cuda_host",
    r"^fatal: out of memory",
)
# CUDA's own error does not say whose memory ran out, so the line of code that raised it decides.
PINS_HOST_MEMORY = _any(r"pin_memory(?! ?= ?false)|pinned|host_?(alloc|register)")
NAMES_THE_GPU = _any(r"tried to allocate")
# These exceptions name no cause. If the job has just printed that it is out of GPU memory, that is the cause.
VAGUE = _any(
    r"(failed|unable) to (create|load|init|alloc|run|launch)|initialization failed|llama_decode returned",
    r"internalerror|unknownerror|internal:|\b(cuda|cudnn|cublas|nccl)",
)

# Cards and nodes

# A faulty card gives these at start-up. So do some faulty programs, which then fail on every card.
CARD_ERRORS = _any(
    r"busy or unavailable|uncorrectable (ecc|nvlink) error|unspecified launch failure|launch timed out",
    r"\bcuda.{0,40}(unknown|initialization) error|cuda driver initialization failed",
    r"no cuda gpus are available|no cuda-capable device",
    r"cuda_?error_?(unknown|no_?device|devices?_?unavailable|ecc_?uncorrectable|launch_?(fail|timeout))",
    r"gpu is lost|fallen off the bus|unable to determine the device handle|gpu requires reset",
)
# The program was built without code for this model of card.
NO_KERNEL = _any(
    r"no kernel image is available|cudaerrornokernelimage|no_binary_for_gpu|invalid device function",  # CUDA
    r"cu(blas|dnn)_status_(not_supported_)?arch_mismatch",
    r"too old to be supported by the triton|triton only supports devices",  # torch.compile
    r"only supports (ampere|hopper) gpus",  # FlashAttention
    r"only supported on gpus with compute capability|minimum capability: \d+\. current capability",  # vLLM
    r"ptxas.{0,80}(sm_\d+a?' is not defined|does not support cc|requires \.target sm_)",  # JAX, TensorFlow, Triton
    r"invalid value for --gpu-architecture|unsupported gpu architecture",  # kernels compiled at run time
    r"has no device code compatible with cuda arch",  # llama.cpp
)
# Another node may do better. So it may after the errors in driver_errors.py.
NODE_FAULTS = _any(
    r"no nvidia driver|no cuda gpus are available|no cuda-capable device|cuda_?error_?no_?device",
    r"driver not loaded|communicate with the nvidia driver",
    r"driver version is insufficient|driver on your system is too old",
    r"busy or unavailable|uncorrectable ecc error",
    r"cannot open shared object file|glibc(xx)?_[\d.]+' not found",
    r"stale (nfs )?file handle|transport endpoint is not connected|no space left on device",
)

# Failures that come from the environment that gpuqueue gives a job, each with its cure.

CURES = {
    _any(r"partially set environment"): (
        "gpuqueue sets MASTER_PORT: start the command with `env -u MASTER_PORT`, or with torchrun"
    ),
}
# A job that was short of memory on a shared card needs room, not these.
CURES_WHEN_ALONE = {
    _any(r"(xla|jax)runtimeerror.{0,80}resource_exhausted|^(value|runtime)error: resource_exhausted"): (
        "gpuqueue turns JAX's preallocation off, and JAX stops at 75% of a card: set XLA_PYTHON_CLIENT_MEM_FRACTION=.95"
    ),
}

# Telling the cause from the noise around it

SURVIVABLE = _any(r"warn", r"\bw(\d{4})? ", r"\b(skipping|retrying|halving|reducing|falling back)", r"not a failure")
# Exceptions that only report that another process or thread failed.
ECHOES = _any(
    r"childfailederror|signalexception|processraisedexception|processexitedexception|calledprocesserror",
    r"engine ?(core)? (initialization|process) failed|enginedeaderror|workerproc initialization failed",
    r"connection (closed|reset) by peer|remote process exit|communicator was aborted|brokenpipeerror",
    r"(dataloader worker|pin memory thread).{0,60}(exited unexpectedly|killed by signal: terminated)",
)
# A traceback through one of these functions comes from cleaning up, and never sets the exit status.
CLEAN_UP_FRAMES = _any(r", in (_run_finalizers|_exit_function|_exitfunc|_run_exitfuncs|__del__)$")
# What launchers and loggers print on the way out.
CLOSING = _any(
    r"^wandb:(?! error)|^set the environment variable hydra_full_error|^error conda\.cli|^srun: ",
    r"torch[./]distributed[./]elastic|\[launch\.py:|destroy_process_group|resource_tracker|^warnings\.warn",
    r"^[\W_]*$|^traceback \(most",
)
# A message with one of these words is a likelier cause than the lines around it.
TELLING = _any(
    r"error(?!\W{0,3}\d\.)|fatal|fail|abort|\bfault|killed|invalid",  # but not a metric, as in error=0.3
    r"cannot|can't|could not|unable|not found|no such|no space|denied",
)
PROGRESS = _any(
    r"\d%\||\d ?(it/s|s/it)|\[=*>?\.*\] - |━",
    r"^\W{0,3}(train\w* )?(epoch|step|iter\w*|batch)\W{0,3}\d|loss\W{1,4}\d",
)
