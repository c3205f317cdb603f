"""Reads `#SBATCH` lines and `srun`, as far as the queue has a meaning for them."""

import os
import random
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from gpuqueue.errors import InputError
from gpuqueue.model.options import SETTINGS
from gpuqueue.planner.messages import Notes
from gpuqueue.planner.slurm_flags import GPU_FLAGS, directives, parse_amount, parse_gpus, parse_tasks, parse_time
from gpuqueue.planner.slurm_flags import split_flags as split_flags
from gpuqueue.shell.location import Location

# Hints that only `ranks` reads: whether a launch is an `srun` line, its nodes, and its GPUs on all of them together.
IN_SRUN, SLURM_NODES, SLURM_GPUS = "in srun", "nodes of srun", "GPUs of srun"
CORE_FLAGS = ("--cpus-per-task", "--cpus-per-gpu")
MEMORY_FLAGS = ("--mem", "--mem-per-cpu", "--mem-per-gpu")
JOB_IDS = range(10**8, 10**9)  # a script needs its id at submit, before the queue has given any


@dataclass
class SlurmOptions:
    hints: dict[str, Any] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)  # not exported: frameworks would look for Slurm's ranks
    tasks: Sequence[int | None] = (None,)
    folder: str = ""
    job_id: int = 0
    amounts: dict[str, int] = field(default_factory=dict)  # cores, MiB and tasks, by flag

    def add(self, flags: Mapping[str, str], place: Location, notes: Notes) -> None:
        for flag, value in flags.items():
            try:
                self._add(flag, value, place, notes)
            except InputError as error:
                raise InputError(f"{place}: {flag}: {error}") from None
        self._wish()

    def _wish(self) -> None:
        """Work out the cores and host memory on each node. An amount that is not given counts as 0."""
        per, gpus = defaultdict(int, self.amounts), self.hints.get("gpus", 1)
        cpus = per["--cpus-per-task"] * (per["--ntasks-per-node"] or 1) or per["--cpus-per-gpu"] * gpus
        ram_mib = per["--mem"] or per["--mem-per-cpu"] * (cpus or 1) or per["--mem-per-gpu"] * gpus
        self.hints |= {name: value for name, value in (("wished_cpus", cpus), ("wished_ram", ram_mib)) if value}

    def _add(self, flag: str, value: str, place: Location, notes: Notes) -> None:
        if flag in (*CORE_FLAGS, *MEMORY_FLAGS, "--ntasks-per-node") and (amount := parse_amount(value)) is not None:
            self.amounts[flag] = amount
        if flag in GPU_FLAGS:
            if asked := parse_gpus(flag, value):
                self.hints["gpus"] = gpus = SETTINGS["gpus"].parse(asked[1])
                self.hints[SLURM_GPUS] = gpus if flag == "--gpus" else None
                self.variables |= dict.fromkeys(("SLURM_GPUS", "SLURM_GPUS_ON_NODE", "SLURM_GPUS_PER_NODE"), str(gpus))
            else:
                notes.ignore(f"{flag}={value}")
        elif flag == "--time":
            self.hints |= {"time_limit": seconds} if (seconds := parse_time(value)) else {}
        elif flag == "--job-name":
            self.hints["name"] = self.variables["SLURM_JOB_NAME"] = SETTINGS["name"].parse(value)
        elif flag == "--array":
            self.tasks = tasks = parse_tasks(value.partition("%")[0])
            if (limit := value.partition("%")[2]) not in ("", "0"):  # to Slurm, 0 is no limit
                self.hints["max_running"] = SETTINGS["max_running"].parse(limit)
            if limit == "1":
                text = "the array's jobs run one at a time, but in any order."
                notes.add("array", place, f"{text} If each needs the one before, use --sequential.")
            self.variables["SLURM_ARRAY_TASK_COUNT"] = str(len(tasks))
            self.variables["SLURM_ARRAY_TASK_MIN"] = str(min(tasks))
            self.variables["SLURM_ARRAY_TASK_MAX"] = str(max(tasks))
        elif flag == "--chdir":
            self.folder = value
        elif flag == "--nodes":
            self.hints[SLURM_NODES] = count = SETTINGS["nodes"].parse(value.partition("-")[0])
            self.variables |= dict.fromkeys(("SLURM_NNODES", "SLURM_JOB_NUM_NODES"), str(count))
        elif flag in ("--ntasks", "--ntasks-per-node"):
            if flag == "--ntasks" and value == "1":
                self.hints[SLURM_NODES] = 1
            if value not in ("1", str(self.hints.get(SLURM_NODES) if flag == "--ntasks" else 1)):
                text = f"{flag}={value} is ignored: a launch runs once on each node. Start more ranks with torchrun."
                notes.add(flag, place, text)
        elif flag != "--wrap":
            self.variables |= {"SLURM_CPUS_PER_TASK": value} if flag == "--cpus-per-task" else {}
            if flag not in self.amounts:
                notes.ignore(flag)

    def variables_of(self, task: int | None) -> dict[str, str]:
        """Return the variables of one task of the array, or of the one job."""
        if not self.job_id:
            return self.variables
        own = dict.fromkeys(("SLURM_JOB_ID", "SLURM_JOBID"), str(self.job_id + (task or 0)))
        return self.variables | own | {"SLURM_ARRAY_JOB_ID": str(self.job_id)}


def read_options(text: str, source: str, cwd: str, notes: Notes, is_sbatch: bool = False) -> SlurmOptions:
    """Return the options of the `#SBATCH` lines. As for sbatch, they count up to the first command."""
    batch = SlurmOptions()
    for place, flags, _ in directives(text, source):
        batch.add(flags, place, notes)
    if "#SBATCH" in text or is_sbatch:
        cpus = batch.variables.get("SLURM_CPUS_PER_TASK", "1")
        known = {"SUBMIT_DIR": cwd, "JOB_NAME": os.path.basename(source), "CPUS_ON_NODE": cpus}
        known |= dict.fromkeys(("NNODES", "JOB_NUM_NODES", "NTASKS"), "1")
        known |= dict.fromkeys(("PROCID", "NODEID", "LOCALID"), "0")
        known |= dict.fromkeys(("NODELIST", "JOB_NODELIST"), "localhost")
        batch.variables = {f"SLURM_{name}": value for name, value in known.items()} | batch.variables
        batch.job_id = random.SystemRandom().choice(JOB_IDS)
    return batch
