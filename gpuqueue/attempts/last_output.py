"""Picks the exceptions and messages out of the end of a job's output, and drops those that the job outlived."""

import re
from dataclasses import dataclass, field

from gpuqueue.attempts import error_texts as texts

MAX_LINES = 1500
MAX_LINE_CHARS = 1000
# A job that printed this many progress lines after an error outlived it. A dying job still closes one bar per rank.
SURVIVED_AFTER_LINES = 20
IGNORED_BLOCKS = ("Exception ignored", "Error in atexit")
THREAD_BLOCK = "Exception in thread"
CHAINS = ("During handling of the above exception", "The above exception was the direct cause")

ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*\x07?)|\x08")
PREFIXES = re.compile(
    r"(?:\[(?:rank|default) ?\d+\]: ?|\[\d+,\d+\]<std\w+>: ?|\([\w.= ]{0,60}pid=[^)]{1,40}\) ?|\d{1,3}: "
    r"|\[?\d{4}-\d\d-\d\d[ T][\d:.,]+Z?\]?:? |ERROR \d\d-\d\d [\d:]+ \[?[\w./]+:\d+\] ?| {0,8}\| )*"
)
BAR = re.compile(r".*(?:it/s|s/it)[^\]]{0,200}\]")
EXCEPTION = re.compile(r"(?:[\w.]*(?:Error|Exception|Interrupt)(?::|$|\(| \(see above)| *what\(\): )")
ANY_EXCEPTION = re.compile(r"[A-Za-z_][\w.]*(?::|$)")  # believed only at the end of a traceback
NAME_ONLY = re.compile(r"[\w.]+")


@dataclass
class LastOutput:
    """What a job printed since it was last seen to be well."""

    exceptions: list[str] = field(default_factory=list)  # the last chain of them, with its cause first
    echo: str = ""  # an exception that only says that another process failed
    messages: list[str] = field(default_factory=list)  # other lines, since the last exception or progress
    progress_lines: int = 0
    oom: str = ""  # the line that says that GPU memory ran out
    oom_warning: str = ""  # such a line that the job may have survived
    pinning: bool = False  # it failed to pin host memory, which CUDA reports in the same words


@dataclass
class _Traceback:
    """What is known about the exception that is being printed."""

    frame: str = ""  # the innermost so far, with its source code; empty outside a traceback
    chained: bool = False
    ignored: bool = False


def read(tail: str, shared: bool) -> LastOutput:
    """Read the end of a job's output. `shared` says that others held memory on the job's GPU."""
    output, traceback = LastOutput(), _Traceback()
    for raw in ESCAPES.sub("", tail).replace("\r", "\n").rsplit("\n", MAX_LINES)[-MAX_LINES:]:
        bar = BAR.match(raw := raw[:MAX_LINE_CHARS])  # an error can follow a bar on the same line
        line = PREFIXES.sub("", raw[bar.end() :] if bar else raw, count=1).rstrip()
        text = line.lstrip()
        if line.startswith('  File "'):
            traceback.frame = text.rpartition(",")[2] or text
            traceback.ignored |= bool(texts.CLEAN_UP_FRAMES.search(text))
        elif line.startswith(IGNORED_BLOCKS):
            traceback.ignored = True
        elif line.startswith(THREAD_BLOCK):
            traceback.ignored = _is_failing(output)  # threads trip over what a dying program takes down
        elif line.startswith(CHAINS):
            traceback.chained = True
        elif EXCEPTION.match(line) or (traceback.frame and ANY_EXCEPTION.match(line)):
            output = _after_exception(output, text.removeprefix("what():").strip(), traceback, shared)
            traceback = _Traceback()
        elif traceback.frame and line.startswith(" "):
            traceback.frame += line
        else:
            traceback.frame = ""
            output = _after_message(output, text, shared) if text or not bar else _after_progress(output)
    return output


def _is_failing(output: LastOutput) -> bool:
    return bool(output.exceptions) and not output.progress_lines


def _after_exception(output: LastOutput, text: str, traceback: _Traceback, shared: bool) -> LastOutput:
    lower = text.lower()
    if traceback.chained:  # a bare `queue.Empty` that was caught explains nothing
        output.exceptions = [cause for cause in output.exceptions if not NAME_ONLY.fullmatch(cause)]
    if texts.ECHOES.search(lower):
        output.echo = text.rstrip(":")
        return output
    if traceback.ignored:
        return output
    # Other ranks, loaders and threads fail in turn when one process runs out of memory.
    aftermath = traceback.chained or _is_failing(output)
    after = LastOutput([*output.exceptions, text] if traceback.chained else [text])
    if aftermath:
        after.oom, after.pinning = output.oom, output.pinning
    if _is_oom(lower, shared):
        pins = after.pinning or texts.PINS_HOST_MEMORY.search(traceback.frame.lower())
        after.pinning = bool(pins) and not texts.NAMES_THE_GPU.search(lower)
        after.oom = after.oom if after.pinning else text
    elif not after.oom and not output.progress_lines and texts.VAGUE.search(lower):
        after.oom = output.oom or output.oom_warning
    if NAME_ONLY.fullmatch(text):  # what was printed before it may be all that there is to go on
        after.messages = output.messages
    return after


def _after_message(output: LastOutput, text: str, shared: bool) -> LastOutput:
    lower = text.lower()
    if _is_oom(lower, shared) and not output.pinning:
        if not texts.SURVIVABLE.search(lower):
            output.oom, output.progress_lines = output.oom or text, 0
            return output
        if output.progress_lines:
            output = LastOutput()
        output.oom_warning = text
    if texts.CLOSING.search(lower):
        return output
    if texts.PROGRESS.search(lower) and not texts.TELLING.search(lower):
        return _after_progress(output)
    if not output.echo:
        if output.exceptions and output.exceptions[-1].endswith(":"):  # its message is on this line
            output.exceptions[-1] += f" {text}"
        output.messages.append(text)
    return output


def _after_progress(output: LastOutput) -> LastOutput:
    output.progress_lines += 1
    output.messages.clear()
    return LastOutput() if output.progress_lines >= SURVIVED_AFTER_LINES else output


def _is_oom(lower: str, shared: bool) -> bool:
    found = texts.GPU_OUT_OF_MEMORY.search(lower) or (shared and texts.OUT_OF_MEMORY_IF_SHARED.search(lower))
    return bool(found) and not texts.HOST_MEMORY.search(lower)
