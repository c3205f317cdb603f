"""Reads the options of `sbatch`, `srun` and `salloc`: their names, their values, and `#SBATCH` lines.

What an option then does is up to the caller. `submit -f` splits a script into launches and takes the options as hints,
while `gpuqueue slurm` runs it whole, as Slurm would.
"""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from gpuqueue.errors import InputError
from gpuqueue.model.parsers import EVENTS, whole_number
from gpuqueue.shell.comments import option_words
from gpuqueue.shell.location import Location
from gpuqueue.shell.programs import word_set

MAX_ARRAY_TASKS = 100_000
MAX_COUNT = 100_000  # of nodes, tasks, cores or GPUs
MIB_PER_UNIT = {"K": 1 / 1024, "M": 1, "G": 1024, "T": 1024**2}

SHORT_NAMES = dict(
    pair.split("=")
    for pair in word_set(
        """A=account a=array B=extra-node-info b=begin C=constraint c=cpus-per-task D=chdir d=dependency E=preserve-env
        e=error F=nodefile G=gpus H=hold h=help I=immediate i=input J=job-name K=kill-on-bad-exit k=no-kill L=licenses
        l=label M=clusters m=distribution N=nodes n=ntasks O=overcommit o=output p=partition Q=quiet q=qos r=relative
        S=core-spec s=oversubscribe t=time u=unbuffered V=version v=verbose W=wait w=nodelist X=disable-status
        x=exclude"""
    )
)
# These take no value, or only one that is joined to them.
SWITCHES = word_set(
    """bcast bell contiguous disable-status exact exclusive get-user-env help hold ignore-pbs immediate kill-on-bad-exit
    label multi-prog nice no-bell no-kill no-requeue no-shell overcommit overlap oversubscribe parsable preserve-env
    propagate pty quiet quit-on-interrupt reboot requeue spread-job test-only unbuffered use-min-nodes verbose version
    wait whole x11"""
)
OPTION_NAMES = SWITCHES.union(
    SHORT_NAMES.values(),
    word_set(
        """accel-bind acctg-freq bb bbf cluster-constraint comment container container-image container-mounts
        cores-per-socket cpu-bind cpu-freq cpus-per-gpu deadline delay-boot epilog export export-file gid gpu-bind
        gpu-freq gpus-per-node gpus-per-socket gpus-per-task gres gres-flags het-group hint jobid kill-on-invalid-dep
        mail-type mail-user mcs-label mem mem-bind mem-per-cpu mem-per-gpu mincpus mpi network ntasks-per-core
        ntasks-per-gpu ntasks-per-node ntasks-per-socket open-mode power prefer priority profile prolog reservation
        signal sockets-per-node switches task-epilog task-prolog thread-spec threads-per-core time-min tmp uid
        wait-all-nodes wckey wrap"""
    ),
)
OLD_NAMES = {"tasks-per-node": "ntasks-per-node", "tasks": "ntasks", "workdir": "chdir", "cpu_bind": "cpu-bind"}
OLD_NAMES |= {"job": "job-name"}  # unambiguous for sbatch, which has no --jobid
GPU_FLAGS = ("--gpus", "--gpus-per-node", "--gpus-per-task", "--gres")
CORE_FLAGS = ("--cpus-per-task", "--cpus-per-gpu")
MEMORY_FLAGS = ("--mem", "--mem-per-cpu", "--mem-per-gpu")
# The events of `--notify-on` that each value of `--mail-type` stands for.
MAIL_EVENTS = {"BEGIN": ("start",), "FAIL": ("failure",), "END": ("end",), "ALL": EVENTS, "NONE": ()}
OTHER_MAIL_TYPES = word_set(
    "REQUEUE INVALID_DEPEND STAGE_OUT ARRAY_TASKS TIME_LIMIT TIME_LIMIT_90 TIME_LIMIT_80 TIME_LIMIT_50"
)

TIME = re.compile(r"(?:(\d{1,4})-)?(\d{1,6})(?::(\d{1,4}))?(?::(\d{1,4}))?")
TASK_RANGE = re.compile(r"(\d{1,9})(?:-(\d{1,9})(?::([1-9]\d{0,8}))?)?")


class JobArray(NamedTuple):
    tasks: list[int]
    max_running: int  # 0 for no limit


class GpuRequest(NamedTuple):
    model: str  # empty for any
    number: int


class MailTypes(NamedTuple):
    """A value of `--mail-type`."""

    events: tuple[str, ...]  # as `--notify-on` takes them
    others: list[str]  # the types that there is no event for


class Export(NamedTuple):
    """A value of `--export`."""

    names: list[str]  # the variables to pass on, or ALL or NONE
    values: dict[str, str]  # the variables to set


def split_flags(words: Sequence[str], srun: bool = False) -> tuple[dict[str, str], Sequence[str]]:
    """Return the flags of `sbatch` or `srun` by their long names, and the words after them.

    A flag that Slurm does not have keeps its spelling.
    """
    flags, rest = {}, list(words)
    while rest and rest[0].startswith("-") and rest[0] != "-":
        word = rest.pop(0)
        if word == "--":
            break
        if word.startswith("--"):
            flag, has_value, value = word.partition("=")
            name = _long_name(flag[2:])
        else:
            flag, has_value, value = word[:2], word[2:], word[2:]
            name = SHORT_NAMES.get(word[1], "")
        is_switch = name in SWITCHES and not (srun and name == "wait")
        if is_switch and flag == word[:2] and value[:1].isalpha():  # as in -ul
            rest.insert(0, f"-{value}")
            value = ""
        elif not has_value and not is_switch and rest and (name or not rest[0].startswith("-")):
            value = rest.pop(0)
        flags[f"--{name}" if name else flag] = value
    return flags, rest


def _long_name(typed: str) -> str:
    """Return the full name of an option that may be abbreviated, or "" if it is unknown or ambiguous."""
    if (name := OLD_NAMES.get(typed, typed)) in OPTION_NAMES:
        return name
    longer = [name for name in OPTION_NAMES if name.startswith(typed)]
    return longer[0] if len(longer) == 1 else ""


def directives(text: str, source: str) -> Iterator[tuple[Location, dict[str, str], Sequence[str]]]:
    """Yield each `#SBATCH` line's place, flags and other words. As for sbatch, they count up to the first command."""
    if "#SBATCH" not in text:
        return
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip()[:1] not in ("", "#"):
            break
        if re.match(r"#SBATCH\s", line):
            place = Location(source, number)
            try:
                words = option_words(line.removeprefix("#SBATCH"))
            except ValueError:
                raise place.error("a quote is never closed.", "Correct the line.") from None
            yield place, *split_flags(words)


def parse_count(text: str, minimum: int = 1) -> int:
    return whole_number(minimum, MAX_COUNT)(text)


def parse_nodes(text: str, maximum: int = MAX_COUNT) -> int:
    """Return the number in a value of `--nodes`. Of a range such as 2-4, the least counts."""
    return whole_number(1, maximum)(text.partition("-")[0])


def parse_node_range(text: str) -> range:
    """Return the numbers that a value of `--nodes`, such as 2 or 2-4, allows."""
    least, _, most = text.partition("-")
    return range(parse_count(least), parse_count(most or least, minimum=parse_count(least)) + 1)


def check_mpi(plugin: str) -> None:
    """Raise unless this value of `--mpi` or SLURM_MPI_TYPE asks for no MPI."""
    if plugin.lower() != "none":
        raise InputError(
            f"the MPI type {plugin} is not supported: each task would run alone, as rank 0 of 1.\n"
            "Start the program with mpirun on one node or, if it needs no MPI, give --mpi=none."
        )


def parse_amount(text: str) -> int | None:
    """Return a plain number as it is, a size such as 4G in MiB, and None for anything else."""
    match = re.fullmatch(r"(\d{1,9})(?:([KMGT])B?)?", text.upper())
    return math.ceil(int(match[1]) * MIB_PER_UNIT[match[2] or "M"]) if match else None


def parse_memory(text: str) -> int:
    """Return MiB. Slurm's 0, which asks for all of a node's, reserves none."""
    if (mib := parse_amount(text)) is None:
        raise InputError(f"{text!r} is not a size. Write it as 4000, 4000M or 4G.")
    return mib


def parse_time(text: str) -> int:
    """Return the seconds in the value of `--time`, or 0 for no limit."""
    if text.lower() in ("unlimited", "infinite", "-1"):
        return 0
    if not (match := TIME.fullmatch(text)):
        raise InputError(f"{text!r} is not a time. Write it as 90, 1:30:00 or 2-00:00:00.")
    days, first, second, third = (int(part or 0) for part in match.groups())
    if match[1] or match[4]:
        return ((days * 24 + first) * 60 + second) * 60 + third
    return first * 60 + second


def parse_array(text: str) -> JobArray:
    """Read a value of `--array`, such as `0-9,15%4`."""
    ranges, _, limit = text.partition("%")
    spans = [_task_range(part) for part in ranges.split(",")]
    if not all(spans):
        raise InputError(f"{ranges!r} is not a list of tasks. Write it as 0-9, 1,3,5 or 0-20:5.")
    if sum(map(len, spans)) > MAX_ARRAY_TASKS:
        raise InputError(f"this makes more than {MAX_ARRAY_TASKS:,} jobs. Submit it in parts.")
    tasks = list(dict.fromkeys(task for span in spans for task in span))
    return JobArray(tasks, whole_number(0, 10**6)(limit or "0"))


def _task_range(text: str) -> range:
    """Return the tasks in `3`, `0-9` or `0-20:5`, or none if the text is not such a range."""
    if not (match := TASK_RANGE.fullmatch(text)):
        return range(0)
    first, last, step = match.groups()
    return range(int(first), int(last or first) + 1, int(step or 1))


def parse_gpus(flag: str, value: str) -> GpuRequest | None:
    """Return what one of GPU_FLAGS asks for, or None if it names no GPU."""
    if flag == "--gres":
        if not (match := re.search(r"(?:^|,)(?:gres[:/])?gpu\b:?([^,]*)", value)):
            return None
        value = match[1] or "1"
    model, _, number = value.rpartition(":")
    if number.isdecimal():
        return GpuRequest(model, parse_count(number, minimum=0))
    return GpuRequest(value, 1) if value else None


def parse_mail_types(text: str) -> MailTypes:
    """Read a value of `--mail-type`, such as `BEGIN,FAIL`."""
    types = text.upper().replace(",", " ").split()
    for name in types or [text]:
        if name not in MAIL_EVENTS and name not in OTHER_MAIL_TYPES:
            raise InputError(f"{name!r} is not a type of mail. Choose from {', '.join(MAIL_EVENTS)}.")
    wanted = {event for name in types for event in MAIL_EVENTS.get(name, ())}
    events = () if "NONE" in types else tuple(event for event in EVENTS if event in wanted)
    return MailTypes(events, [name for name in types if name in OTHER_MAIL_TYPES])


def parse_export(text: str) -> Export:
    """Read a value of `--export`, such as `ALL,SEED=1`."""
    export = Export([], {})
    for item in filter(None, text.split(",")):
        name, has_value, value = item.partition("=")
        if name and has_value:
            export.values[name] = value
        else:
            export.names.append(item)
    return export


def unknown_flags(flags: Mapping[str, str]) -> list[str]:
    """Return those of the flags that Slurm does not have."""
    return [flag for flag in flags if flag[2:] not in OPTION_NAMES]
