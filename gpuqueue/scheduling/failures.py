"""Why a job failed, read from the end of its output."""

import math
import re
import signal
from dataclasses import dataclass, field

from gpuqueue.text import printable, shorten

MOST_REASON_CHARS = 300
MOST_CAUSE_CHARS = 120
MOST_LINES = 1500
MOST_LINE_CHARS = 1000
LAST_LINES = 8  # how far back a message is looked for, when there is no exception
# A job that printed this many progress lines after an error outlived it. A dying job still closes one bar per rank.
SURVIVED_AFTER_LINES = 20
CANNOT_EXECUTE = (126, 127)


def _any(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns))


# The tables below are matched against lower-case text.
GPU_OUT_OF_MEMORY = _any(
    r"\b(cuda|hip|gpu|cudnn|cublas|nccl|cumem|triton).{0,80}out[ _]of[ _]memory",
    r"out of (gpu|device) memory",
    r"torch\.(cuda\.)?outofmemoryerror",
    r"oom when allocating tensor",  # TensorFlow
    r"resource[_ ]?exhausted.{0,120}(out of memory|failed to allocate)",  # JAX, TensorFlow
    r"^failed to allocate memory$",
    r"out of memory allocating [\d,]+ bytes",  # CuPy
    r"cudaerrormemoryallocation",
    r"cu(dnn|blas|solver|sparse|fft)_(status_)?alloc_failed",
    r"less than desired gpu memory utilization|no available memory for the cache blocks",  # vLLM
)
HOST_MEMORY = _any(
    r"device:cpu",
    r"allocator (mkl)?cpu",
    r"cpuallocator",
    r"host_bfc",
    r"(host|pinned) memory",
    r"^fatal: out of memory",
)
SURVIVABLE = _any(r"warn", r"\bw(\d{4})? ", r"\b(skipping|retrying|halving|reducing|falling back)", r"not a failure")
NODE_FAULTS = _any(
    r"no nvidia driver|no cuda gpus are available|no cuda-capable device|cuda_?error_?no_?device",
    r"cuda driver initialization failed|cuda unknown error|driver not loaded|communicate with the nvidia driver",
    r"driver/library version mismatch|driver version is insufficient|driver on your system is too old",
    r"unsupported display driver|forward compatibility was attempted|system not yet initialized",
    r"busy or unavailable|uncorrectable ecc error",
    r"cannot open shared object file|glibc(xx)?_[\d.]+' not found",
    r"stale (nfs )?file handle|transport endpoint is not connected|no space left on device",
)
# Exceptions that only report that another process failed.
ECHOES = _any(
    r"childfailederror|signalexception|processraisedexception|processexitedexception|calledprocesserror",
    r"engine ?(core)? (initialization|process) failed|enginedeaderror|workerproc initialization failed",
    r"connection (closed|reset) by peer|remote process exit|communicator was aborted|brokenpipeerror",
)
# What launchers and loggers print on the way out.
CLOSING = _any(
    r"^wandb:(?! error)|^set the environment variable hydra_full_error|^error conda\.cli|^srun: ",
    r"torch[./]distributed[./]elastic|\[launch\.py:|destroy_process_group|resource_tracker|^warnings\.warn",
    r"^[\W_]*$|^traceback \(most",
)
TELLING = _any(
    r"error(?!\W{0,3}\d\.)|fatal|fail|abort|\bfault|killed|invalid",  # but not a metric, as in error=0.3
    r"cannot|can't|could not|unable|not found|no such|no space|denied",
)
PROGRESS = _any(
    r"\d%\||\d ?(it/s|s/it)|\[=*>?\.*\] - |━",
    r"^\W{0,3}(train\w* )?(epoch|step|iter\w*|batch)\W{0,3}\d|loss\W{1,4}\d",
)
IGNORED_BLOCKS = ("Exception ignored", "Error in atexit")
CHAINS = ("During handling of the above exception", "The above exception was the direct cause")

ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*\x07?)|\x08")
PREFIXES = re.compile(
    r"(?:\[(?:rank|default) ?\d+\]: ?|\[\d+,\d+\]<std\w+>: ?|\([\w.= ]{0,60}pid=[^)]{1,40}\) ?|\d{1,3}: "
    r"|\[?\d{4}-\d\d-\d\d[ T][\d:.,]+Z?\]?:? |ERROR \d\d-\d\d [\d:]+ \[?[\w./]+:\d+\] ?| {0,8}\| )*"
)
BAR = re.compile(r".*(?:it/s|s/it)[^\]]{0,200}\]")
EXCEPTION = re.compile(r"(?:[\w.]*(?:Error|Exception|Interrupt)(?::|$|\(| \(see above)| *what\(\): )")
ANY_EXCEPTION = re.compile(r"[A-Za-z_][\w.]*(?::|$)")  # believed only at the end of a traceback

REQUEST = re.compile(r"(?:allocate|allocating|request for|utilization \([\d.]+,) (\d[\d,]{0,20}(?:\.\d+)?) ?([kmgtb])")
BYTES_PER = {"b": 1, "k": 2**10, "m": 2**20, "g": 2**30, "t": 2**40}
TENSOR = re.compile(r"shape ?\[(\d{1,12}(?:,\d{1,12}){0,9})\] and type (\w+)")
BYTES_PER_ELEMENT = {"half": 2, "bfloat16": 2, "double": 8, "int64": 8, "int8": 1, "uint8": 1, "bool": 1}
CHILD_SIGNAL = re.compile(r"(?:exitcode *:|return code =) -(\d{1,2})\b")  # torchrun, deepspeed


@dataclass(frozen=True)
class Diagnosis:
    reason: str
    oom: bool = False  # of GPU memory
    requested_mib: int | None = None
    launch: bool = False  # the node is at fault, so another may do better


@dataclass
class _Ending:
    """What the output held since the job was last seen to be well."""

    exception: str = ""
    echo: str = ""
    oom: str = ""
    messages: list[str] = field(default_factory=list)
    progress_lines: int = 0


def diagnose(tail: str, exit_code: int) -> Diagnosis:
    """`tail` is the end of a failed job's output."""
    ending = _read(tail)
    stop = _signal_name(exit_code - 128) or _signal_name(-exit_code)
    # Only an exception can be the cause in spite of later progress, and not when a signal from outside ended the job.
    outlived = ending.progress_lines and (not ending.exception or stop not in (None, "SIGABRT", "SIGINT"))
    if ending.oom and not outlived:
        return Diagnosis(_one_line(ending.oom), True, _requested_mib(ending.oom.lower()))
    if ending.exception and not outlived:
        line, reason = ending.exception, _one_line(ending.exception)
    else:
        if ending.echo or "[launch.py:" in tail:
            stop = stop or next((_signal_name(int(number)) for number in CHILD_SIGNAL.findall(tail)[-1:]), None)
        last = ending.messages[-LAST_LINES:]
        telling = [text for text in last if TELLING.search(text.lower()) and not SURVIVABLE.search(text.lower())]
        line = (telling or ([""] if stop else [ending.echo] if ending.echo else last or [""]))[-1]
        status = f"killed by {stop}" if stop else f"exit status {exit_code}"
        reason = _one_line(line, f" ({status})") if line else status
    return Diagnosis(reason, launch=exit_code in CANNOT_EXECUTE or bool(NODE_FAULTS.search(line.lower())))


def cause(reason: str) -> str:
    """The first sentence of a reason without its numbers and paths, so that like failures compare equal."""
    words = reason.partition(". ")[0].split()
    text = " ".join("PATH" if "/" in word or re.search(r"\w\.[a-z]\w{0,10}['\"]", word) else word for word in words)
    return shorten(
        re.sub(r"0x[\da-f]+|\d+(?:[.,]\d+)*(?:e[-+]?\d+)?(?: ?(?:[KMGT]i?B|bytes))?", "N", text), MOST_CAUSE_CHARS
    )


def _read(tail: str) -> _Ending:
    ending = _Ending()
    in_traceback = ignored = chained = False
    for raw in ESCAPES.sub("", tail).replace("\r", "\n").rsplit("\n", MOST_LINES)[-MOST_LINES:]:
        bar = BAR.match(raw := raw[:MOST_LINE_CHARS])  # an error can follow a bar on the same line
        line = PREFIXES.sub("", raw[bar.end() :] if bar else raw, 1).rstrip()
        text = line.lstrip()
        lower = text.lower()
        if line.startswith('  File "'):
            in_traceback = True
        elif line.startswith(IGNORED_BLOCKS):
            ignored = True
        elif line.startswith(CHAINS):
            chained = True
        elif EXCEPTION.match(line) or (in_traceback and ANY_EXCEPTION.match(line)):
            if ECHOES.search(lower):
                ending.echo = text.rstrip(":")
            elif not ignored:
                # Other ranks, loaders and threads fail in turn when one process runs out of memory.
                aftermath = chained or (ending.exception and not ending.progress_lines)
                oom = text if _is_oom(lower) else ending.oom if aftermath else ""
                ending = _Ending(exception=text.removeprefix("what():").strip(), oom=oom)
            in_traceback = ignored = chained = False
        elif in_traceback and line.startswith(" "):
            continue  # a line of source code
        else:
            in_traceback = False
            ending = _after_message(ending, text) if text or not bar else _after_progress(ending)
    return ending


def _after_message(ending: _Ending, text: str) -> _Ending:
    lower = text.lower()
    if _is_oom(lower) and not SURVIVABLE.search(lower):
        ending.oom, ending.progress_lines = ending.oom or text, 0
    elif CLOSING.search(lower):
        pass
    elif PROGRESS.search(lower) and not TELLING.search(lower):
        return _after_progress(ending)
    elif not ending.echo:
        if ending.exception.endswith(":"):  # its message is on this line
            ending.exception += f" {text}"
        ending.messages.append(text)
    return ending


def _after_progress(ending: _Ending) -> _Ending:
    ending.progress_lines += 1
    ending.messages.clear()
    return _Ending() if ending.progress_lines >= SURVIVED_AFTER_LINES else ending


def _is_oom(lower: str) -> bool:
    if "memory" not in lower and "alloc" not in lower:  # far quicker than the table
        return False
    return bool(GPU_OUT_OF_MEMORY.search(lower)) and not HOST_MEMORY.search(lower)


def _requested_mib(lower: str) -> int | None:
    if match := REQUEST.search(lower):
        size = float(match[1].replace(",", "")) * BYTES_PER[match[2]]
    elif match := TENSOR.search(lower):
        size = math.prod(map(int, match[1].split(","))) * BYTES_PER_ELEMENT.get(match[2], 4)
    else:
        return None
    return math.ceil(size / 2**20)


def _signal_name(number: int) -> str | None:
    return next((known.name for known in signal.Signals if known == number), None)


def _one_line(text: str, suffix: str = "") -> str:
    return shorten(printable(" ".join(text.split())), MOST_REASON_CHARS - len(suffix)) + suffix
