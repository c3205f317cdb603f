"""`#SBATCH` lines and `srun`, as far as they make sense on one node."""

import os
import re
import shlex
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from gpuqueue.errors import InputError
from gpuqueue.options import SETTINGS
from gpuqueue.scripts import programs
from gpuqueue.scripts.jobs import MOST_JOBS, Notes, Place

SHORT = {"-J": "--job-name", "-t": "--time", "-a": "--array", "-G": "--gpus", "-N": "--nodes", "-n": "--ntasks"}
SHORT |= {"-c": "--cpus-per-task", "-D": "--chdir", "-o": "--output", "-e": "--error", "-p": "--partition"}
SWITCHES = programs.table(
    """-u -l -v -K -W -Q -O -H -k -s --unbuffered --label --exclusive --exact --overlap --pty --kill-on-bad-exit
    --verbose --quiet --requeue --no-requeue --wait --parsable --hold --overcommit --oversubscribe --contiguous"""
)
GPU_FLAGS = ("--gpus", "--gpus-per-node", "--gpus-per-task", "--gres")
TIME = re.compile(r"(?:(\d{1,4})-)?(\d{1,6})(?::(\d{1,4}))?(?::(\d{1,4}))?")
TASKS = re.compile(r"(\d{1,9})(?:-(\d{1,9})(?::([1-9]\d{0,8}))?)?")


def split_flags(words: Sequence[str]) -> tuple[dict[str, str], Sequence[str]]:
    """The flags of `srun` or `sbatch` by their long names, and the words after them."""
    flags, rest = {}, list(words)
    while rest and rest[0].startswith("-"):
        word = rest.pop(0)
        flag, has_value, value = word.partition("=") if word.startswith("--") else (word[:2], word[2:], word[2:])
        if not has_value and flag not in SWITCHES and flag != "--" and rest and not rest[0].startswith("-"):
            value = rest.pop(0)
        flags[SHORT.get(flag, flag)] = value
    return flags, rest


@dataclass
class Batch:
    hints: dict[str, Any] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)  # not exported: frameworks would look for Slurm's ranks
    tasks: Sequence[int | None] = (None,)
    folder: str = ""

    def add(self, flags: Mapping[str, str], place: Place, notes: Notes) -> None:
        for flag, value in flags.items():
            try:
                self._add(flag, value, place, notes)
            except InputError as error:
                raise InputError(f"{place}: {flag}: {error}") from None

    def _add(self, flag: str, value: str, place: Place, notes: Notes) -> None:
        if flag in GPU_FLAGS:
            if match := re.search(r"(?:^|,)gpu\b[^,]*" if flag == "--gres" else r".+", value):
                count = match[0].rpartition(":")[2]
                self.hints["gpus"] = gpus = SETTINGS["gpus"].parse(count if count.isdecimal() else "1")
                self.variables |= dict.fromkeys(("SLURM_GPUS", "SLURM_GPUS_ON_NODE", "SLURM_GPUS_PER_NODE"), str(gpus))
        elif flag == "--time":
            self.hints |= {"time_limit": seconds} if (seconds := _seconds(value)) else {}
        elif flag == "--job-name":
            self.hints["name"] = self.variables["SLURM_JOB_NAME"] = SETTINGS["name"].parse(value)
        elif flag == "--array":
            self.tasks = tasks = _tasks(value.partition("%")[0])
            if limit := value.partition("%")[2]:
                text = f"the array's limit of {limit} at a time is ignored: its tasks run side by side as GPUs allow."
                notes.add("array", place, f"{text} If each needs the one before, use --sequential.")
            self.variables["SLURM_ARRAY_TASK_COUNT"] = str(len(tasks))
            self.variables["SLURM_ARRAY_TASK_MIN"] = str(min(tasks))
            self.variables["SLURM_ARRAY_TASK_MAX"] = str(max(tasks))
        elif flag == "--cpus-per-task":
            self.variables["SLURM_CPUS_PER_TASK"] = value
        elif flag == "--chdir":
            self.folder = value
        elif flag in ("--nodes", "--ntasks", "--ntasks-per-node"):
            if value not in ("1", "1-1"):
                text = f"{flag}={value} is ignored: a launch runs once, on one node. Start several ranks with torchrun."
                notes.add("ranks", place, text)
        elif flag != "--wrap":
            text = f"{flag} and other Slurm options are ignored, but for GPUs, time, name and arrays."
            notes.add("slurm", place, f"{text} See `gpuqueue submit --help` for the queue's own.")


def read_batch(text: str, source: str, cwd: str, notes: Notes) -> Batch:
    """As for sbatch, the lines count up to the first command."""
    batch = Batch()
    for number, line in enumerate(text.split("\n") if "#SBATCH" in text else (), 1):
        if line.strip()[:1] not in ("", "#"):
            break
        if re.match(r"#SBATCH\s", line):
            place = Place(source, number)
            try:
                words = shlex.split(line.removeprefix("#SBATCH"), comments=True)
            except ValueError:
                raise place.refusal("a quote is never closed.", "Correct the line.") from None
            batch.add(split_flags(words)[0], place, notes)
    if "SLURM_" in text:
        job_id, cpus = str(int(time.time()) % 10**8), batch.variables.get("SLURM_CPUS_PER_TASK", "1")
        known = {"SUBMIT_DIR": cwd, "JOB_NAME": os.path.basename(source), "CPUS_ON_NODE": cpus}
        known |= dict.fromkeys(("JOB_ID", "JOBID", "ARRAY_JOB_ID"), job_id)
        known |= dict.fromkeys(("NNODES", "JOB_NUM_NODES", "NTASKS"), "1")
        known |= dict.fromkeys(("PROCID", "NODEID", "LOCALID"), "0")
        known |= dict.fromkeys(("NODELIST", "JOB_NODELIST"), "localhost")
        if "#SBATCH" in text:
            batch.variables = {f"SLURM_{name}": value for name, value in known.items()} | batch.variables
    return batch


def _seconds(text: str) -> float:
    if text.lower() in ("unlimited", "infinite"):
        return 0
    if not (match := TIME.fullmatch(text)):
        raise InputError(f"{text!r} is not a time. Write it as 90, 1:30:00 or 2-00:00:00.")
    days, first, second, third = (int(part or 0) for part in match.groups())
    if match[1] or match[4]:
        return ((days * 24 + first) * 60 + second) * 60 + third
    return first * 60 + second


def _tasks(text: str) -> list[int]:
    matches = [TASKS.fullmatch(part) for part in text.split(",")]
    spans = [range(int(m[1]), int(m[2] or m[1]) + 1, int(m[3] or 1)) if m else range(0) for m in matches]
    if not all(spans):
        raise InputError(f"{text!r} is not a list of tasks. Write it as 0-9, 1,3,5 or 0-20:5.")
    if sum(map(len, spans)) > MOST_JOBS:
        raise InputError(f"this makes more than {MOST_JOBS:,} jobs. Submit it in parts.")
    return list(dict.fromkeys(task for span in spans for task in span))
