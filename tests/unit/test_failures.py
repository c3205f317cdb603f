import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuqueue.scheduling.failures import cause, diagnose
from gpuqueue.text import printable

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
