"""Reads and writes Slurm's notation for lists of nodes and tasks, file names, signals and times."""

import itertools
import re
import signal
import time
from collections.abc import Iterable, Mapping, Sequence

from gpuqueue.errors import InputError
from gpuqueue.integrations.slurm.terminal import split_list
from gpuqueue.model.units import spans_of

MAX_NAMES = 65536
NO_TASK = 4294967294  # what %a stands for outside an array


def expand_names(text: str) -> list[str]:
    """Return the names in a list such as `gpu[01-03,7],head`."""
    names: list[str] = []
    for item in split_list(text):
        pieces = re.split(r"\[([^]]*)\]", item)
        choices = [_numbers(piece) if index % 2 else [piece] for index, piece in enumerate(pieces)]
        names += itertools.islice(map("".join, itertools.product(*choices)), MAX_NAMES + 1)
        if len(names) > MAX_NAMES or "[" in "".join(pieces):
            raise InputError(f"{text!r} is not a list of up to {MAX_NAMES:,} names. Write it as a,b or gpu[1-3].")
    return names


def _numbers(text: str) -> list[str]:
    numbers: list[str] = []
    for part in text.split(","):
        match = re.fullmatch(r"(\d{1,9})(?:-(\d{1,9}))?", part)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
        if not match or not 0 < len(span) <= MAX_NAMES - len(numbers):
            raise InputError(f"[{text}] is not a range of up to {MAX_NAMES:,} numbers. Write it as [1-3,7].")
        numbers += (str(number).zfill(len(match[1])) for number in span)
    return numbers


def format_tasks(tasks: Iterable[int]) -> str:
    """Return indexes as `0-3,7`."""
    spans = spans_of(tasks)
    return ",".join(f"{span[0]}-{span[-1]}" if len(span) > 1 else str(span[0]) for span in spans)


def read_tasks(text: str) -> list[int]:
    """Return the indexes that `format_tasks` has written."""
    bounds = (part.split("-") for part in text.split(",") if part)
    return [task for ends in bounds for task in range(int(ends[0]), int(ends[-1]) + 1)]


def format_counts(counts: Sequence[int]) -> str:
    """Return a figure for each node as `2(x3),1`."""
    groups = ((count, len(list(alike))) for count, alike in itertools.groupby(counts))
    return ",".join(f"{count}(x{times})" if times > 1 else str(count) for count, times in groups)


def file_name(pattern: str, values: Mapping[str, object]) -> str:
    """Fill in `%j` and the like. `%3a` pads with zeros, unknown letters stay, and a backslash turns all off."""

    def fill(match: re.Match[str]) -> str:
        value = {"%": "%", **values}.get(match[2], match[0])
        return str(value).zfill(min(int(match[1] or 0), 10) if isinstance(value, int) else 0)

    return pattern.replace("\\", "") if "\\" in pattern else re.sub(r"%(\d{0,3})(.)", fill, pattern)


def name_values(job: int, array: int | None, task: int | None, name: str, user: str, node: str) -> dict[str, object]:
    """Return what the letters in the name of a batch script's output stand for."""
    of_array = {"A": array or job, "a": NO_TASK if task is None else task}
    return {"j": job, "J": job, "x": name, "u": user, "N": node, "n": 0, "t": 0, "s": "batch", **of_array}


def parse_signal(text: str) -> int:
    """Return the number of a signal that is given as `USR1`, `SIGUSR1` or `10`."""
    try:
        return (
            signal.Signals(int(text)) if text.isdecimal() else signal.Signals[f"SIG{text.upper().removeprefix('SIG')}"]
        )
    except (KeyError, ValueError):
        raise InputError(f"{text!r} is not a signal. Write it as USR1, SIGUSR1 or 10.") from None


def format_span(seconds: float | None, short: bool = False) -> str:
    """Return `1-02:03:04` or `00:03:04`; if `short`, `3:04`, as squeue does."""
    if seconds is None:
        return "UNLIMITED"
    minutes, second = divmod(max(0, int(seconds)), 60)
    hours, minute = divmod(minutes, 60)
    days, hour = divmod(hours, 24)
    if days or not short:
        return f"{f'{days}-' if days else ''}{hour:02}:{minute:02}:{second:02}"
    return f"{hour}:{minute:02}:{second:02}" if hour else f"{minute}:{second:02}"


def format_moment(when: float | None, unknown: str = "Unknown") -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(when)) if when else unknown


def format_memory(mib: int | None) -> str:
    return "0" if not mib else f"{mib}M" if mib % 1024 else f"{mib // 1024}G"
