"""Reads the options of `sbatch` and `srun`, and `#SBATCH` lines, for `submit -f` and for `gpuqueue slurm`."""

import math
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence

from gpuqueue.errors import InputError
from gpuqueue.planner.messages import MOST_JOBS
from gpuqueue.shell.location import Location
from gpuqueue.shell.programs import word_set

MIB_PER = {"K": 1 / 1024, "M": 1, "G": 1024, "T": 1024**2}
SHORT = dict(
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
    """bcast contiguous disable-status exact exclusive get-user-env help hold ignore-pbs immediate kill-on-bad-exit
    label multi-prog nice no-kill no-requeue overcommit overlap oversubscribe parsable preserve-env propagate pty quiet
    quit-on-interrupt reboot requeue spread-job test-only unbuffered use-min-nodes verbose version wait whole x11"""
)
KNOWN = SWITCHES.union(
    SHORT.values(),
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
OLD_NAMES |= {"job": "job-name"}  # for sbatch, which lacks --jobid, it is short enough
GPU_FLAGS = ("--gpus", "--gpus-per-node", "--gpus-per-task", "--gres")
TIME = re.compile(r"(?:(\d{1,4})-)?(\d{1,6})(?::(\d{1,4}))?(?::(\d{1,4}))?")
TASKS = re.compile(r"(\d{1,9})(?:-(\d{1,9})(?::([1-9]\d{0,8}))?)?")


def split_flags(words: Sequence[str], srun: bool = False) -> tuple[dict[str, str], Sequence[str]]:
    """Return the flags of `sbatch` or `srun` by their long names, and the words after them.

    A flag that Slurm does not have keeps its spelling.
    """
    flags, rest = {}, list(words)
    while rest and rest[0].startswith("-") and rest[0] != "-" and (word := rest.pop(0)) != "--":
        if word.startswith("--"):
            flag, has_value, value = word.partition("=")
            name = _long_name(flag[2:])
        else:
            flag, has_value, value = word[:2], word[2:], word[2:]
            name = SHORT.get(word[1], "")
        is_switch = name in SWITCHES and not (srun and name == "wait")
        if is_switch and flag == word[:2] and value[:1].isalpha():  # as in -ul
            rest.insert(0, f"-{value}")
            value = ""
        elif not has_value and not is_switch and rest and (name or not rest[0].startswith("-")):
            value = rest.pop(0)
        flags[f"--{name}" if name else flag] = value
    return flags, rest


def _long_name(typed: str) -> str:
    """Return the option that this is the name or an unambiguous beginning of, or nothing."""
    if (name := OLD_NAMES.get(typed, typed)) in KNOWN:
        return name
    longer = [name for name in KNOWN if name.startswith(typed)]
    return longer[0] if len(longer) == 1 else ""


def directives(text: str, source: str) -> Iterator[tuple[Location, dict[str, str], Sequence[str]]]:
    """Yield each `#SBATCH` line's place, flags and other words. As for sbatch, they count up to the first command."""
    for number, line in enumerate(text.split("\n") if "#SBATCH" in text else (), 1):
        if line.strip()[:1] not in ("", "#"):
            break
        if re.match(r"#SBATCH\s", line):
            place = Location(source, number)
            try:
                words = shlex.split(line.removeprefix("#SBATCH"), comments=True)
            except ValueError:
                raise place.error("a quote is never closed.", "Correct the line.") from None
            yield place, *split_flags(words)


def parse_amount(text: str) -> int | None:
    """Return a plain number as it is, a size such as 4G in MiB, and None for anything else."""
    match = re.fullmatch(r"(\d{1,9})(?:([KMGT])B?)?", text.upper())
    return math.ceil(int(match[1]) * MIB_PER[match[2] or "M"]) if match else None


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


def parse_tasks(text: str) -> list[int]:
    """Return the indexes in the value of `--array`, without its `%`."""
    matches = [TASKS.fullmatch(part) for part in text.split(",")]
    spans = [range(int(m[1]), int(m[2] or m[1]) + 1, int(m[3] or 1)) if m else range(0) for m in matches]
    if not all(spans):
        raise InputError(f"{text!r} is not a list of tasks. Write it as 0-9, 1,3,5 or 0-20:5.")
    if sum(map(len, spans)) > MOST_JOBS:
        raise InputError(f"this makes more than {MOST_JOBS:,} jobs. Submit it in parts.")
    return list(dict.fromkeys(task for span in spans for task in span))


def parse_gpus(flag: str, value: str) -> tuple[str, str] | None:
    """Return the model and the count that one of GPU_FLAGS asks for, or None if it names no GPU."""
    if flag == "--gres":
        if not (match := re.search(r"(?:^|,)(?:gres[:/])?gpu\b:?([^,]*)", value)):
            return None
        value = match[1] or "1"
    model, _, count = value.rpartition(":")
    return (model, count) if count.isdecimal() else (value, "1") if value else None


def unknown_flags(flags: Mapping[str, str]) -> list[str]:
    """Return those of the flags that Slurm does not have."""
    return [flag for flag in flags if flag[2:] not in KNOWN]
