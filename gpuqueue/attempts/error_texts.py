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
CUDA = _any(r"(\b|_)(cuda|cudnn|cublas|cusolver|cusparse|cufft|nccl|hip)(?!:\d|\.[a-z]|[ ']*(and|device))")
# These errors name no cause. If the job has just printed that it is out of GPU memory, that is the cause.
VAGUE = _any(
    r"(failed|unable) to (create|load|init|alloc|run|launch)|initialization failed|llama_decode returned",
    r"internalerror|unknownerror|internal:",
    CUDA.pattern,
)
# Native code that checks a call prints this and exits. Only then does C flush what it had printed before.
FAILED_CALL = _any(r"\b(cuda|hip|cumem)\w*[ _(].{0,40}(error|fail)|_status_|\.cu\b|cudaerror|gpuassert")
# With these a search for a batch size gives up.
NOTHING_FITS = _any(r"\b(no|not|even|cannot)\b.{0,40}\b(fits?|batch.size|memory)\b|giving up")
WITH_LESS = _any(r"batch|size|smaller|halv|reduc|lower|trying \d|cpu")
ABOUT_MEMORY = _any(r"memory|allocat|\d ?[mg]i?b\b|(smaller|lower|reduc\w+|decreas\w+).{0,20}batch")

# After one of these, every CUDA call of the process fails, in words that mislead.
KERNEL_ASSERTION = re.compile(r"([^\s/\\]+:\d+):.*block: \[[\d,]+\], thread: \[[\d,]+\] (Assertion .* failed)")
STICKY_ERRORS = _any(
    r"device-side assert triggered|illegal memory access|misaligned address|an illegal instruction was",
    r"cuda_?error_?(assert|illegal_?(address|instruction))",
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

# A program says that it goes on after an error. Advice to its user, as in "try reducing", says no such thing.
GOES_ON = _any(
    r"(?<!try )(?<!by )(?<!consider )(?<!not )\b(skipping|retrying|halving|reducing|lowering|ignoring|continuing)",
    r"(?<!while )(?<!when )\btrying\b(?! to)|\bwill (re)?try\b|falling back|going on|carrying on|not a failure",
    r"\bstarting (afresh|fresh|anew|over|from)",
)
# With these a program logs an exception that it does not mean to get past.
GIVES_UP = _any(r"\b(fatal|unhandled|uncaught|crashed)\b")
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
    r"^[\W_]*$|^\++ ",  # rules, and bash's `set -x`
    r"^\[gpuqueue: .*\]$",  # the queue's own remarks
)
OF_WRAPPER = _any(r"exit|code|status|return|\.(py|sh|log)\b|\b(run|job|seed|task|rank|stage|experiment|see)\b")
# A line that has nothing but these words, paths and figures says only that the job ends, and not why.
SAYS_NO_CAUSE = _any(
    r"(fail|exit|abort|crash|stop|terminat|quit|error|exception)\w*|fatal|critical|died|bye|goodbye",
    r"an?|the|to|of|in|on|at|for|with|by|due|during|while|and|is|was|has|been|see|check|now|above|details|utc",
    r"job|run|running|script|program|process|command|train|training|experiment|main|task|rank|stage|seed|logs?",
    r"code|status|non|zero|returned|occurred|encountered|caught|uncaught|unhandled|unexpected|executing|overrides",
    r"mon|tue|wed|thu|fri|sat|sun|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|[ecmp][sd]t|ces?t|gmt|am|pm|real|user|sys",
)
# What a program or its wrapper does on the way out, however the work has ended.
WINDS_DOWN = _any(
    r"\b(finish(ed|ing)|done|ended|end time|completed?|clean(ing|ed)? ?up|shut(ting)? ?down|clos(ed|ing))\b",
    r"\b(elapsed|took|duration|total time|sav(ed|ing)|(upload|sync|remov|releas|destroy)(ed|ing))\b",
)
LOGGER_PREFIX = _any(
    r"^.{0,60}?\b(debug|info|warning|error|critical)([: ][\w.]+:| *\| \S+ - | +\[?[\w.]+:\d+\]|\]| - )"
)
# How torchrun, DeepSpeed, `subprocess` and `spawn` say that a signal ended their child.
CHILD_SIGNAL = re.compile(
    r"(?:exitcode *:|return code =) -(\d{1,2})\b|(?:died with <Signals\.|with signal )(SIG[A-Z]+)"
)
KILLED_CHILD = _any(r"\bkilled\b|sigkill|(exit ?code|return code)\D{0,4}-9\b")  # as a data loader's death is reported
PROGRESS = _any(
    r"\d%\||\d ?(it/s|s/it)|\[=*>?\.*\] - |━",
    r"^\W{0,3}(train\w* )?(epoch|step|iter\w*|batch)\W{0,3}\d|loss\W{1,4}\d",
)
_TROUBLE = _any(
    r"error|fatal|fail|abort|\bfault|killed|invalid",
    r"cannot|can't|could not|unable|not found|no such|no space|denied",
    CARD_ERRORS.pattern,
    NO_KERNEL.pattern,
)
_HARMLESS = _any(r"error\W{0,3}\d\.|\b(0|no|without) (fail|error)\w*|(fail|error)\w*[:=] ?0\b")  # metrics, and counts


def reads_like_error(lower: str) -> bool:
    return bool(_TROUBLE.search(_HARMLESS.sub("", lower)))
