"""Works out why a job failed from the end of its output."""

import math
import re
import signal
from collections.abc import Sequence
from dataclasses import dataclass

from gpuqueue.attempts import driver_errors, last_output
from gpuqueue.attempts import error_texts as texts
from gpuqueue.attempts.driver_errors import DriverError
from gpuqueue.attempts.last_output import LastOutput, Suspect
from gpuqueue.attempts.output_entries import Severity
from gpuqueue.model.text import printable, shorten

MAX_REASON_CHARS = 300
MAX_CAUSE_CHARS = 120
MAX_AFTERMATH_CHARS = 120
MESSAGE_STATUS = 1  # what `sys.exit` gives with a message
CANNOT_EXECUTE = (126, 127)
OWN_SIGNALS = (None, "SIGABRT", "SIGINT")  # none, or one that a program raises on itself

REQUEST = re.compile(
    r"(?:allocate|allocating|calloc|request for|utilization \([\d.]+,) (\d[\d,]{0,20}(?:\.\d+)?) ?([kmgtb])"
)
BYTES_PER = {"b": 1, "k": 2**10, "m": 2**20, "g": 2**30, "t": 2**40}
TENSOR = re.compile(r"shape ?\[(\d{1,12}(?:,\d{1,12}){0,9})\] and type (\w+)")
BYTES_PER_ELEMENT = {"half": 2, "bfloat16": 2, "double": 8, "int64": 8, "int8": 1, "uint8": 1, "bool": 1}
KERNEL_KILLED = "its node ran out of host memory, and the kernel killed it; reserve what it needs with --ram"


@dataclass(frozen=True)
class Diagnosis:
    reason: str
    oom: bool = False  # it ran out of GPU memory
    requested_mib: int | None = None  # the size of the allocation that failed
    launch: bool = False  # the node is at fault, so another may do better
    card_error: bool = False  # a CUDA error of the kind that a faulty card gives at start-up
    no_kernel: bool = False  # the program's build has no kernels for this model of card
    driver_error: DriverError | None = None  # why CUDA did not start


def diagnose(
    tail: str, exit_code: int, *, shared: bool = False, ran_cuda: bool = False, kernel_killed: bool = False
) -> Diagnosis:
    """Explain a failure from the end of the job's output.

    `shared` says that others held memory on its GPU, `ran_cuda` that the job did, and `kernel_killed` that the kernel
    has just killed some process for lack of host memory.
    """
    output = last_output.read(tail, shared)
    own_stop = _signal_name(exit_code - 128) or _signal_name(-exit_code)
    stop = own_stop or _signal_of_child(tail, output)
    output.conclude(is_killed=stop not in OWN_SIGNALS, has_last_words=not stop)
    error = output.exception or output.message
    if kernel_killed and (stop == "SIGKILL" or (error and _first(texts.KILLED_CHILD, error.lines))):
        return Diagnosis(f"killed by SIGKILL: {KERNEL_KILLED}")
    if output.first_cuda_error and _may_follow_cuda_error(error):
        return Diagnosis(_one_line(output.first_cuda_error))
    if error and error.oom:
        cure = _cure(texts.CURES if shared else texts.CURES | texts.CURES_WHEN_ALONE, [error.oom])
        reason = _one_line(error.oom, cure or _then(output.sequel))
        return Diagnosis(reason, True, _requested_mib(error.oom.lower()))

    lines, note = _after_signal(output, stop) if stop else _after_exit(output, exit_code)
    evidence = [line for error in (output.exception, output.message) if error for line in error.lines + error.details]
    no_kernel = _first(texts.NO_KERNEL, evidence)
    card_error = "" if no_kernel else _first(texts.CARD_ERRORS, evidence)
    if (line := no_kernel or card_error) and not stop and not output.exception:
        lines, note = [line], f" (exit status {exit_code})"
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


def _signal_of_child(tail: str, output: LastOutput) -> str | None:
    """Return the signal that ended the program under a wrapper or a launcher, unless an error came first."""
    is_explained = output.exception and output.exception.severity is Severity.FATAL
    if is_explained:
        return None
    if output.signal or not (output.echo or "[launch.py:" in tail):
        return output.signal or None
    number, name = (texts.CHILD_SIGNAL.findall(tail) or [("", "")])[-1]
    return _signal_name(int(number)) if number else name or None


def _may_follow_cuda_error(error: Suspect | None) -> bool:
    if not error or error.oom:
        return True
    return bool(_first(texts.VAGUE, error.lines) or texts.KERNEL_ASSERTION.search(error.lines[0]))


def _after_signal(output: LastOutput, stop: str) -> tuple[list[str], str]:
    """Return the lines that explain the end of a job that a signal ended, and a note to follow the first of them."""
    exception, message = output.exception, output.message
    if exception and exception.severity is Severity.FATAL and stop in OWN_SIGNALS:
        return exception.lines, _note_on_exceptions(exception, "")
    # An abort has its reason printed first. A crash may have too, but a kill comes out of the blue.
    last = message or (exception if exception and exception.severity is Severity.FATAL else None)
    if last and (stop in OWN_SIGNALS or not last.work_lines) and (stop != "SIGKILL" or last is exception):
        return [f"killed by {stop}, after: {last.lines[0]}"], ""
    return [f"killed by {stop}"], ""


def _after_exit(output: LastOutput, exit_code: int) -> tuple[list[str], str]:
    """Return the lines that explain the end of a job that exited, and a note to follow the first of them.

    Where an error and later words may each be the cause, the reason has both, with the likelier one first.
    """
    status, error, sequel = f"exit status {exit_code}", output.exception or output.message, output.sequel
    if error and sequel and exit_code == MESSAGE_STATUS and error.severity is not Severity.FATAL:
        return [sequel], f" ({status}, after {_aside(error.lines[0])})"
    if error and error is output.exception:
        return error.lines, _note_on_exceptions(error, sequel)
    if error:
        return error.lines, f" ({status}{f', then {_aside(sequel)}' if sequel else ''})"
    if output.last_words and output.last_line != output.last_words and _points_at_something(output.last_line):
        return [output.last_line], f" ({status}, after {_aside(output.last_words)})"
    if line := output.last_words or output.echo:
        has_news = output.last_words and ":" in output.echo  # torchrun's exception is a bare name
        return [line], f" ({status}{f', then {_aside(output.echo)}' if has_news else ''})"
    last = output.last_logged_error or output.last_line
    return [f"{status}, after: {last}" if last else status], ""


def _points_at_something(line: str) -> bool:
    """Return whether a terse error names a file or a figure, as "error 401" does, and is not a wrapper's report."""
    lower = texts.LOGGER_PREFIX.sub("", line.lower(), count=1)
    return bool(
        texts.reads_like_error(lower) and re.search(r"[\d/]|\w\.\w", lower) and not texts.OF_WRAPPER.search(lower)
    )


def _note_on_exceptions(exception: Suspect, sequel: str) -> str:
    """Return what to say after the cause. The end of a chain is kept, since a program may explain itself there."""
    if exception.pinning:
        return " (while pinning host memory, not GPU memory)"
    return _then(sequel or (exception.lines[-1] if exception.lines[-1] != exception.lines[0] else ""))


def _then(text: str) -> str:
    return f" (then {_aside(text)})" if text else ""


def _aside(text: str) -> str:
    return shorten(_one_line(text), MAX_AFTERMATH_CHARS)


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
