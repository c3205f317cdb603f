import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuqueue.attempts.failures import cause, diagnose
from gpuqueue.model.text import printable

TORCH_OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 1.50 GiB. GPU 0 has 23.6 GiB in all."
BUG = "ValueError: 3 labels for 4 images"
BAR = " 40%|████      | 4/10 [00:04<00:06,  1.00it/s, loss=0.3]"


def traceback(exception, prefix=""):
    lines = ["Traceback (most recent call last):", '  File "train.py", line 9, in <module>', "    step()", exception]
    return "".join(f"{prefix}{line}\n" for line in lines)


def steps(count):
    return "".join(f"epoch {number}: loss 0.5\n" for number in range(count))


def torchrun(status=1):
    return (
        "[rank0]:[W105 10:00:00.1 ProcessGroupNCCL.cpp:1250] Warning: destroy_process_group() was not called\n"
        f"E0105 10:00:01.2 7 torch/distributed/elastic/multiprocessing/api.py:869] failed (exitcode: {status})\n"
        + traceback("torch.distributed.elastic.multiprocessing.errors.ChildFailedError: ")
        + f"=====\ntrain.py FAILED\n-----\nFailures:\n  <NO_OTHER_FAILURES>\n[0]:\n  exitcode  : {status} (pid: 8)\n"
        "  error_file: <N/A>\n=====\n"
    )


CLOSINGS = {
    "nothing": "",
    "torchrun": torchrun(),
    "a peer": traceback("RuntimeError: [gloo/pair.cc:534] Connection closed by peer", "[rank1]: ") + torchrun(),
    "accelerate": traceback("subprocess.CalledProcessError: Command '['python']' returned non-zero exit status 1."),
    "deepspeed": "[2025-01-05 10:00:00,1] [ERROR] [launch.py:325:sigkill_handler] ['x'] exits with return code = 1\n",
    "hydra": "\nSet the environment variable HYDRA_FULL_ERROR=1 for a complete stack trace.\n",
    "wandb": "wandb: Run summary:\nwandb: epoch 3\n" * 30 + "wandb: Find logs at: wandb/run-1/logs\n",
    "atexit": "Exception ignored in atexit callback: <function close>\n" + traceback("OSError: handle is closed"),
    "vllm": traceback("RuntimeError: Engine core initialization failed. See root cause above."),
    "bars": f"\r{BAR}\n" * 8,
}


@pytest.mark.parametrize("closing", CLOSINGS)
@pytest.mark.parametrize("exception", [BUG, TORCH_OOM])
def test_the_reason_is_the_exception_whatever_is_printed_after_it(exception, closing):
    found = diagnose(steps(50) + traceback(exception, "[rank0]: ") + CLOSINGS[closing], 1)
    assert (found.reason, found.oom, found.launch) == (exception, exception == TORCH_OOM, False)


@pytest.mark.parametrize(
    "tail",
    [
        f"\x1b[1;35mValueError\x1b[0m: \x1b[35m{BUG[12:]}\x1b[0m\r\n",
        f"\r{BAR}\r{BAR}{BUG}\n",
        traceback(BUG, "(EngineCore_DP0 pid=17) ERROR 09-28 15:47:24 [core.py:718] "),
        traceback(BUG, "2025-01-05 10:00:00 [rank3]: "),
        traceback("RuntimeError: Caught ValueError in DataLoader worker process 0.") + traceback(BUG),
    ],
)
def test_prefixes_colours_and_bars_are_left_out(tail):
    assert diagnose(tail, 1).reason == BUG


@pytest.mark.parametrize("exception", ["StopIteration", "queue.Empty", "socket.timeout: timed out"])
def test_an_exception_need_not_be_called_an_error(exception):
    assert diagnose(traceback(exception) + CLOSINGS["wandb"], 1).reason == exception


@pytest.mark.parametrize(
    ("text", "requested_mib"),
    [
        (TORCH_OOM, 1536),
        ("RuntimeError: CUDA out of memory. Tried to allocate 20.00 MiB (GPU 0; 15.90 GiB total capacity)", 20),
        ("RuntimeError: CUDA error: out of memory\nCUDA kernel errors might be asynchronously reported", None),
        ("RuntimeError: CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`", None),
        ("RuntimeError: cuDNN error: CUDNN_STATUS_ALLOC_FAILED", None),
        (
            "tensorflow.python.framework.errors_impl.ResourceExhaustedError: Graph execution error:\n\n"
            "Detected at node 'conv' defined at (most recent call last):\n"
            '  File "train.py", line 3, in <module>\n\n'
            "OOM when allocating tensor with shape[256,1024,1024] and type float by allocator GPU_0_bfc\n"
            "Hint: If you want to see a list of allocated tensors when OOM happens, add report_tensor_allocations",
            1024,
        ),
        ("jaxlib.XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory while trying to allocate 6291456 bytes.", 6),
        ("ValueError: RESOURCE_EXHAUSTED: Failed to allocate request for 176.00MiB (184549376B) on device 0", 176),
        ("cupy.cuda.memory.OutOfMemoryError: Out of memory allocating 2,097,152 bytes (allocated so far: 0 bytes).", 2),
        (
            "ValueError: Free memory on device (3/4 GiB) is less than desired GPU memory utilization (0.9, 3.5 GiB).",
            3584,
        ),
        ("ValueError: No available memory for the cache blocks.", None),
        ("main.cu:41: cudaMalloc failed: out of memory", None),
        ("cuMemAlloc: CUDA_ERROR_OUT_OF_MEMORY", None),
        (
            "InstantiationException: Error in call to target 'Net':\nOutOfMemoryError('CUDA out of memory.')",
            None,
        ),
        (
            f"{TORCH_OOM}\n\nDuring handling of the above exception, another exception occurred:\n\n{traceback(BUG)}",
            1536,
        ),
    ],
)
def test_running_out_of_gpu_memory_is_recognised_with_its_request(text, requested_mib):
    found = diagnose(steps(3) + text, 1)
    assert (found.oom, found.requested_mib) == (True, requested_mib)


@pytest.mark.parametrize(
    ("tail", "exit_code"),
    [
        (traceback("MemoryError"), 1),
        (traceback("RuntimeError: DefaultCPUAllocator: can't allocate memory: you tried to allocate 9 bytes."), 1),
        (traceback("ResourceExhaustedError: OOM when allocating tensor on /device:CPU:0 by allocator cpu"), 1),
        (traceback("ray.exceptions.OutOfMemoryError: Task was killed due to the node running low on memory."), 1),
        (traceback(TORCH_OOM) + steps(2) + traceback(BUG), 1),
        (traceback(TORCH_OOM) + steps(50) + "bad data\n", 1),
        (traceback(TORCH_OOM) + steps(2), 137),
        ("CUDA out of memory. Halving the batch\n", 3),
        ("caught: CUDA out of memory\n{'loss': 0.4}\nbad data\n", 1),
        ("2025-05-18 21:59:55.08: W bfc_allocator.cc:310] Allocator (GPU_0_bfc) ran out of memory\n", 139),
        (traceback(BUG).replace("step()", "except torch.OutOfMemoryError:"), 1),
    ],
)
def test_host_memory_and_survived_errors_are_not_out_of_gpu_memory(tail, exit_code):
    assert not diagnose(tail, exit_code).oom


@pytest.mark.parametrize(
    ("tail", "exit_code", "reason"),
    [
        ("", 3, "exit status 3"),
        ("loading\n" + steps(3), 3, "exit status 3"),
        ("the data folder is empty\n\n", 1, "the data folder is empty (exit status 1)"),
        ("train.py: error: no such flag\nbye\n" + torchrun(2), 1, "train.py: error: no such flag (exit status 1)"),
        ("loading\n", 137, "killed by SIGKILL"),
        (BAR, -11, "killed by SIGSEGV"),
        (steps(3) + torchrun(-9), 1, "killed by SIGKILL"),
        ("terminate called after throwing\n  what():  bad index\n", 134, "bad index"),
    ],
)
def test_without_an_exception_the_last_message_or_the_signal_is_the_reason(tail, exit_code, reason):
    assert diagnose(tail, exit_code).reason == reason


@pytest.mark.parametrize(
    ("tail", "exit_code", "launch"),
    [
        ("bash: line 1: python: command not found\n", 127, True),
        ("bash: line 1: ./train: Permission denied\n", 126, True),
        (traceback("RuntimeError: No CUDA GPUs are available") + torchrun(), 1, True),
        (traceback("ImportError: libcudnn.so.9: cannot open shared object file: No such file or directory"), 1, True),
        (traceback("OSError: [Errno 116] Stale file handle"), 1, True),
        ("Failed to initialize NVML: Driver/library version mismatch\n", 18, True),
        ("tee: out.log: No space left on device\n", 1, True),
        ("W dso_loader.cc:64] libnvinfer.so.7: cannot open shared object file\n" + traceback(BUG), 1, False),
        (traceback("ModuleNotFoundError: No module named 'torch'"), 1, False),
    ],
)
def test_faults_of_the_node_are_told_from_faults_of_the_job(tail, exit_code, launch):
    assert diagnose(tail, exit_code).launch == launch


def test_failures_that_differ_in_numbers_and_paths_have_one_cause():
    assert cause(TORCH_OOM) == cause("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2 MiB. Process 7")
    assert cause("OSError: no '/data/a/1.pt' after 3.5 s") == cause("OSError: no 'b.pt' after 12 s")
    assert cause("KeyError: 'image'") != cause("KeyError: 'label'")


@settings(derandomize=True, max_examples=100, deadline=None)
@given(
    st.lists(st.text() | st.sampled_from([TORCH_OOM * 9, BUG, "\n", "\r", *CLOSINGS.values()])), st.integers(-64, 255)
)
def test_any_output_gives_one_short_printable_line(parts, exit_code):
    reason = diagnose("".join(parts), exit_code).reason
    assert 0 < len(reason) <= 300 and printable(reason) == reason


CAUSED = "\nThe above exception was the direct cause of the following exception:\n\n"
HANDLING = "\nDuring handling of the above exception, another exception occurred:\n\n"
NCCL_VAGUE = traceback("torch.distributed.DistBackendError: NCCL error in: NCCLUtils.cpp:77, unhandled cuda error")
TF_WARNING = "W bfc_allocator.cc:497] Allocator (GPU_0_bfc) ran out of memory trying to allocate 2.00GiB\n"
CPU, GPU = "/job:localhost/replica:0/task:0/device:CPU:0", "/job:localhost/replica:0/task:0/device:GPU:0"
OTHER_WORDS = {
    "nccl": NCCL_VAGUE + "ncclUnhandledCudaError: Call to CUDA function failed.\nFailed to CUDA calloc 4096 bytes\n",
    "nccl's warning": "a:7:9 [0] alloc.h:123 NCCL WARN Cuda failure 2 'out of memory'\n" + NCCL_VAGUE + torchrun(),
    "tensorflow": traceback(f"InternalError: Failed copying input from {CPU} to {GPU}: Dst tensor is not initialized."),
    "tensorflow's warning": TF_WARNING + traceback("tensorflow.errors.UnknownError: Graph execution error:"),
    "keras, eager": traceback("ResourceExhaustedError: Exception encountered when calling Dense.call().")
    + f"\n\x1b[1m{{{{function_node __wrapped__AddV2_device_{GPU}}}}} failed to allocate memory [Op:AddV2]\x1b[0m\n",
    "keras, compiled": traceback("ResourceExhaustedError: Graph execution error:")
    + "\nDetected at node StatefulPartitionedCall\n\nOut of memory while trying to allocate 4096 bytes.\n",
    "llama.cpp": "allocating 900.00 MiB on device 0: cudaMalloc failed: out of memory\nllama_model_load: error\n"
    + traceback("ValueError: Failed to load model from file: m.gguf"),
    "vllm, old": traceback("ValueError: max seq len (4096) is larger than the tokens that can be stored in KV cache"),
    "vllm": traceback("ValueError: 4 GiB KV cache is needed, which is larger than the available KV cache memory")
    + CLOSINGS["vllm"],
    "vllm's profile": traceback("AssertionError: Error in memory profiling. Initial free memory 9 GiB"),
    "sglang": traceback("RuntimeError: Not enough memory. Please try to increase --mem-fraction-static."),
    "sglang's ranks": traceback("RuntimeError: The memory capacity is unbalanced. Some GPUs may be occupied"),
    "bitsandbytes": "Error out of memory at line 12 in file /src/csrc/ops.cu\n",
    "bitsandbytes, loading": traceback("ValueError: Some modules are dispatched on the CPU or the disk. Make sure"),
    "onnx runtime": traceback("RuntimeException: BFCArena Failed to allocate memory for requested buffer of size 64"),
    "paddle": traceback("MemoryError: ")
    + "-----\nResourceExhaustedError: \n\nOut of memory error on GPU 0. Cannot allocate 1.5GB memory on GPU 0\n",
}


@pytest.mark.parametrize("framework", OTHER_WORDS)
def test_each_frameworks_words_for_out_of_memory_are_known(framework):
    assert diagnose(steps(3) + OTHER_WORDS[framework], 1).oom


@pytest.mark.parametrize("tail", [TF_WARNING + traceback(BUG), TF_WARNING + steps(2) + NCCL_VAGUE, NCCL_VAGUE])
def test_a_warning_of_low_memory_explains_only_a_vague_exception_right_after_it(tail):
    assert not diagnose(tail, 1).oom


@pytest.mark.parametrize("status", ["CUBLAS_STATUS_NOT_INITIALIZED", "CUDNN_STATUS_NOT_INITIALIZED"])
def test_a_library_that_cannot_start_is_out_of_memory_only_on_a_shared_card(status):
    tail = traceback(f"RuntimeError: CUDA error: {status} when calling `create(handle)`")
    assert (diagnose(tail, 1, shared=True).oom, diagnose(tail, 1).oom) == (True, False)


@pytest.mark.parametrize("code", ["return data.pin_memory(device)", "torch.empty(size, pin_memory=True)"])
def test_failing_to_pin_host_memory_is_a_plain_failure(code):
    error = "torch.AcceleratorError: CUDA error: out of memory\nSearch for `cudaErrorMemoryAllocation' in the docs"
    tail = traceback("RuntimeError: Caught AcceleratorError in pin memory thread for device 0.")
    tail += traceback(error).replace("step()", code) + torchrun() + f"  traceback : ...\n  {error}\n"
    found = diagnose(tail, 1, shared=True)
    assert not (found.oom or found.card_error) and "host memory" in found.reason
    assert diagnose(traceback(TORCH_OOM).replace("step()", f"{code}.cuda()"), 1).oom


@pytest.mark.parametrize("link", [CAUSED, HANDLING])
def test_a_chain_of_exceptions_is_told_from_its_cause(link):
    tail = link.join(map(traceback, ["queue.Empty", BUG, "OSError: closed", "RuntimeError: no checkpoint"]))
    assert diagnose(tail, 1).reason == f"{BUG} (then RuntimeError: no checkpoint)"


@pytest.mark.parametrize(
    "aftermath",
    [
        CAUSED + traceback("RuntimeError: DataLoader worker (pid(s) 5) exited unexpectedly"),
        traceback("OSError: [Errno 16] Device or resource busy: '.nfs01'").replace("<module>", "_run_finalizers"),
        "Exception in thread Thread-2 (_pin_memory_loop):\n" + traceback("FileNotFoundError: [Errno 2] No such file"),
    ],
    ids=["loader", "finalizer", "thread"],
)
def test_errors_on_the_way_out_are_not_the_reason(aftermath):
    assert diagnose(traceback(BUG) + aftermath, 1).reason == BUG


def test_a_loader_that_died_is_explained_by_its_own_last_words():
    tail = "ERROR: Unexpected bus error encountered in worker.\n" + traceback("_queue.Empty") + CAUSED
    tail += traceback("RuntimeError: DataLoader worker (pid(s) 5) exited unexpectedly")
    assert "bus error" in diagnose(tail, 1).reason


def test_a_failure_that_the_jobs_environment_causes_comes_with_its_cure():
    assert "env -u MASTER_PORT" in diagnose(traceback("RuntimeError: Partially set environment: MASTER_PORT"), 1).reason
    jax = traceback(
        "jax.errors.JaxRuntimeError: RESOURCE_EXHAUSTED: Out of memory while trying to allocate " + "9" * 300
    )
    assert "XLA_PYTHON_CLIENT_MEM_FRACTION" in diagnose(jax, 1).reason
    assert "XLA_PYTHON" not in diagnose(jax, 1, shared=True).reason + diagnose(traceback(TORCH_OOM), 1).reason


@pytest.mark.parametrize(
    ("tail", "kind"),
    [
        (traceback("RuntimeError: CUDA error: CUDA-capable device(s) is/are busy or unavailable"), "card_error"),
        (traceback("RuntimeError: CUDA error: uncorrectable ECC error encountered") + torchrun(), "card_error"),
        ("RuntimeError: CUDA error: unspecified launch failure\n", "card_error"),
        (traceback("RuntimeError: CUDA unknown error - this may be due to a bad environment"), "card_error"),
        (traceback("cupy.CUDARuntimeError: cudaErrorDevicesUnavailable: no"), "card_error"),
        (traceback("RuntimeError: CUDA error: no kernel image is available for execution on the device"), "no_kernel"),
        (traceback("CUDADriverError: CUDA_ERROR_NO_BINARY_FOR_GPU"), "no_kernel"),
        (
            "F0101 util.cc:5] INTERNAL: no kernel image is available\n" + "    @ 0x7f xla::Run() failed\n" * 30,
            "no_kernel",
        ),
        (traceback("RuntimeError: FlashAttention only supports Ampere GPUs or newer."), "no_kernel"),
        (traceback("GPUTooOldForTriton: Found P100 which is too old to be supported by the triton GPU"), "no_kernel"),
        (
            traceback("ValueError: Bfloat16 is only supported on GPUs with compute capability of at least 8"),
            "no_kernel",
        ),
        (traceback("RuntimeError: CUDA error: device-side assert triggered"), None),
        (traceback("RuntimeError: CUDA error: an illegal memory access was encountered"), None),
        (traceback("RuntimeError: CUDA error: invalid device ordinal"), None),
        ("UserWarning: CUDA initialization: CUDA unknown error\n" + traceback(BUG), None),
        ("CUDA error: unspecified launch failure\n" + steps(3), None),
        (traceback(TORCH_OOM), None),
    ],
)
def test_a_faulty_card_and_a_build_without_kernels_are_told_from_the_programs_own_errors(tail, kind):
    found = diagnose(tail, 1)
    assert (found.card_error, found.no_kernel) == (kind == "card_error", kind == "no_kernel")


@pytest.mark.parametrize(
    ("tail", "exit_code"),
    [
        (traceback(TORCH_OOM), 137),
        (steps(3) + torchrun(-9), 1),
        ("fit.sh: line 2: 71 Killed    python fit.py\n", 1),
        (traceback("RuntimeError: DataLoader worker (pid 7) is killed by signal: Killed."), 1),
    ],
    ids=["itself", "a rank", "under a wrapper", "a data loader"],
)
def test_host_memory_is_blamed_only_if_the_kernel_has_killed_something(tail, exit_code):
    found = diagnose(tail, exit_code, kernel_killed=True)
    assert found.reason.startswith("killed by SIGKILL: its node ran out of host memory") and not found.oom
    assert "host memory" not in diagnose(tail, exit_code).reason


def test_a_kill_by_the_kernel_explains_no_job_that_ended_otherwise():
    assert diagnose("Killed 3 stale loaders\n" + traceback(BUG), 1, kernel_killed=True).reason == BUG


@pytest.mark.parametrize("exit_code", [1, 134, 139])
def test_a_lack_of_memory_that_is_passed_up_in_other_words_stays_the_cause(exit_code):
    tail = (
        "alloc_buffer: allocating 900.00 MiB on device 0: cudaMalloc failed: out of memory\n"
        "llama_model_load: error loading model: unable to allocate backend buffer\n"
        "srv    operator(): cleaning up before exit...\nmain: exiting due to model loading error\n"
    )
    assert diagnose(tail, exit_code).requested_mib == 900


def test_a_server_whose_engine_ran_out_of_memory_fails_of_that_whatever_it_logs_then():
    prefix = "(EngineCore_DP0 pid=17) ERROR 09-28 15:47:24 [core.py:718] "
    tail = f"{prefix}EngineCore encountered a fatal error.\n"
    tail += traceback(TORCH_OOM, prefix).replace("<module>", "run_engine_core")
    tail += "INFO 09-28 15:47:24 [logger.py:41] Received request cmpl-1\n"
    tail += "ERROR 09-28 15:47:24 [async_llm.py:419] AsyncLLM output_handler failed.\n"
    tail += traceback("vllm.EngineDeadError: EngineCore encountered an issue.", prefix).replace("<module>", "handle")
    assert diagnose(tail + "INFO:     Shutting down\n", 1).oom


@pytest.mark.parametrize(
    ("heading", "aftermath"),
    [
        ("Error executing job with overrides: ['+fast']", "sweep over lr\nnext: evaluation\n"),
        ("ERROR:root:oops", "BufferAssignment OOM Debugging.\nBufferAssignment stats:\nPeak buffers:\n\tBuffer 1:\n"),
    ],
    ids=["hydra under a wrapper", "jax's dump"],
)
def test_a_lack_of_memory_that_a_framework_reports_itself_is_the_cause(heading, aftermath):
    found = diagnose(f"{heading}\n" + traceback(TORCH_OOM).replace("<module>", "fit") + aftermath, 1)
    assert found.oom and "Buffer" not in found.reason


def test_a_remark_of_the_queues_is_not_taken_for_the_jobs_last_words():
    tail = "diverged: reward is NaN\n\n[gpuqueue: ending the processes that the job has left behind]\n"
    assert diagnose(tail, 1).reason == "diverged: reward is NaN (exit status 1)"


@pytest.mark.parametrize("last", ["failed on data/x.csv", "error 401", "ERROR: data/x.csv"])
def test_a_terse_error_that_names_something_comes_before_the_line_above_it(last):
    assert diagnose(f"loaded the model\n{last}\n", 1).reason == f"{last} (exit status 1, after loaded the model)"


@pytest.mark.parametrize("last", ["train.py failed with exit code 1", "Run 3 failed", "Failed, see logs/3.log"])
def test_a_wrappers_report_does_not_replace_the_programs_last_words(last):
    assert diagnose(f"lr must be positive\n{last}\n", 1).reason == "lr must be positive (exit status 1)"
