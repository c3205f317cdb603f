"""Works out why a job failed from the end of its output."""

import math
import re
import signal
from collections.abc import Sequence
from dataclasses import dataclass

from gpuqueue.attempts import driver_errors, last_output
from gpuqueue.attempts import error_texts as texts
from gpuqueue.attempts.driver_errors import DriverError
from gpuqueue.model.text import printable, shorten

MAX_REASON_CHARS = 300
MAX_CAUSE_CHARS = 120
MAX_AFTERMATH_CHARS = 120
LAST_LINES = 8  # how far back a message is looked for, when there is no exception
STACK_LINES = 60  # how far back a CUDA error is looked for, since native code prints its stack after it
CANNOT_EXECUTE = (126, 127)
OWN_SIGNALS = (None, "SIGABRT", "SIGINT")  # none, or one that a program raises on itself

REQUEST = re.compile(
    r"(?:allocate|allocating|calloc|request for|utilization \([\d.]+,) (\d[\d,]{0,20}(?:\.\d+)?) ?([kmgtb])"
)
BYTES_PER = {"b": 1, "k": 2**10, "m": 2**20, "g": 2**30, "t": 2**40}
TENSOR = re.compile(r"shape ?\[(\d{1,12}(?:,\d{1,12}){0,9})\] and type (\w+)")
BYTES_PER_ELEMENT = {"half": 2, "bfloat16": 2, "double": 8, "int64": 8, "int8": 1, "uint8": 1, "bool": 1}
CHILD_SIGNAL = re.compile(r"(?:exitcode *:|return code =) -(\d{1,2})\b")  # torchrun, deepspeed


@dataclass(frozen=True)
class Diagnosis:
    reason: str
    oom: bool = False  # it ran out of GPU memory
    requested_mib: int | None = None  # the size of the allocation that failed
    launch: bool = False  # the node is at fault, so another may do better
    card_error: bool = False  # a CUDA error of the kind that a faulty card gives at start-up
    no_kernel: bool = False  # the program's build has no kernels for this model of card
    driver_error: DriverError | None = None  # why CUDA did not start


def diagnose(tail: str, exit_code: int, *, shared: bool = False, ran_cuda: bool = False) -> Diagnosis:
    """Explain a failure from the end of the job's output.

    `shared` says that others held memory on its GPU, and `ran_cuda` that the job did.
    """
    output = last_output.read(tail, shared)
    stop = _signal_name(exit_code - 128) or _signal_name(-exit_code)
    # Only an exception can be the cause in spite of later progress, and not when a signal from outside ended the job.
    outlived = output.progress_lines and (not output.exceptions or stop not in OWN_SIGNALS)
    exceptions = [] if outlived else output.exceptions
    if output.oom and not outlived:
        cure = _cure(texts.CURES if shared else texts.CURES | texts.CURES_WHEN_ALONE, [output.oom])
        return Diagnosis(_one_line(output.oom, cure), True, _requested_mib(output.oom.lower()))

    errors = [text for text in output.messages[-STACK_LINES:] if not texts.SURVIVABLE.search(text.lower())]
    no_kernel = _first(texts.NO_KERNEL, exceptions + errors)
    card_error = "" if no_kernel else _first(texts.CARD_ERRORS, exceptions + errors)
    if exceptions:
        lines, note = exceptions, _note_on_exceptions(output)
    else:
        if output.echo or "[launch.py:" in tail:
            stop = stop or next((_signal_name(int(number)) for number in CHILD_SIGNAL.findall(tail)[-1:]), None)
        status = f"killed by {stop}" if stop else f"exit status {exit_code}"
        line = no_kernel or card_error or _last_message(output, killed=bool(stop))
        lines, note = ([line], f" ({status})") if line else ([status], "")
    driver_error = None if ran_cuda or stop not in OWN_SIGNALS else driver_errors.named_in(tail)
    return Diagnosis(
        _one_line(lines[0], f" ({driver_error})" if driver_error else _cure(texts.CURES, lines) or note),
        launch=exit_code in CANNOT_EXECUTE or bool(driver_error or _first(texts.NODE_FAULTS, lines)),
        driver_error=driver_error,
        card_error=bool(card_error),
        no_kernel=bool(no_kernel),
    )


def cause(reason: str) -> str:
    """Return the first sentence of a reason without its numbers and paths, so that like failures compare equal."""
    words = reason.partition(". ")[0].split()
    text = " ".join("PATH" if "/" in word or re.search(r"\w\.[a-z]\w{0,10}['\"]", word) else word for word in words)
    return shorten(
        re.sub(r"0x[\da-f]+|\d+(?:[.,]\d+)*(?:e[-+]?\d+)?(?: ?(?:[KMGT]i?B|bytes))?", "N", text), MAX_CAUSE_CHARS
    )


def _note_on_exceptions(output: last_output.LastOutput) -> str:
    """Return what to say after the cause. The end of a chain is kept, since a program may explain itself there."""
    if output.pinning:
        return " (while pinning host memory, not GPU memory)"
    first, last = output.exceptions[0], output.exceptions[-1]
    return "" if last == first else f" (then {shorten(_one_line(last), MAX_AFTERMATH_CHARS)})"


def _last_message(output: last_output.LastOutput, killed: bool) -> str:
    last = output.messages[-LAST_LINES:]
    telling = [
        text for text in last if texts.TELLING.search(text.lower()) and not texts.SURVIVABLE.search(text.lower())
    ]
    if telling or killed:
        return telling[-1] if telling else ""
    return output.echo or "".join(last[-1:])


def _first(table: re.Pattern[str], lines: Sequence[str]) -> str:
    return next((line for line in lines if table.search(line.lower())), "")


def _cure(cures: dict[re.Pattern[str], str], lines: Sequence[str]) -> str:
    return next((f" ({cure})" for table, cure in cures.items() if _first(table, lines)), "")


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
    return shorten(printable(" ".join(text.split())), MAX_REASON_CHARS - len(suffix)) + suffix
