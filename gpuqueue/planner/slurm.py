"""Turns the options of a script's `#SBATCH` lines and `srun` commands into hints and variables for its launches."""

import os
import random
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from gpuqueue.errors import InputError
from gpuqueue.model.options import SETTINGS
from gpuqueue.model.parsers import MAX_NODES
from gpuqueue.planner.messages import Notes
from gpuqueue.shell import slurm, slurm_times
from gpuqueue.shell.location import Location

# Hints that only `ranks` reads: whether a launch is an `srun` line, its nodes, and its GPUs on all of them together.
IN_SRUN, SLURM_NODES, SLURM_GPUS = "in srun", "nodes of srun", "GPUs of srun"
AMOUNT_FLAGS = (*slurm.CORE_FLAGS, *slurm.MEMORY_FLAGS, "--ntasks-per-node")
JOB_IDS = range(10**8, 10**9)  # a script needs its id at submit, before the queue has given any


@dataclass
class SlurmOptions:
    """What the Slurm options that have been added so far mean for a plan."""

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
        self._hint_cores_and_memory()

    def _add(self, flag: str, value: str, place: Location, notes: Notes) -> None:
        if flag in AMOUNT_FLAGS and (amount := slurm.parse_amount(value)) is not None:
            self.amounts[flag] = amount
        if flag == "--cpus-per-task":
            self.variables["SLURM_CPUS_PER_TASK"] = value

        if flag in slurm.GPU_FLAGS:
            self._add_gpus(flag, value, notes)
        elif flag == "--time":
            if seconds := slurm.parse_time(value):
                self.hints["time_limit"] = seconds
        elif flag == "--begin":
            self.hints["begin"] = slurm_times.parse_begin(value)
        elif flag == "--mail-type":
            self._add_mail_types(slurm.parse_mail_types(value), notes)
        elif flag == "--job-name":
            self.hints["name"] = self.variables["SLURM_JOB_NAME"] = SETTINGS["name"].parse(value)
        elif flag == "--array":
            self._add_array(slurm.parse_array(value), place, notes)
        elif flag == "--chdir":
            self.folder = value
        elif flag == "--nodes":
            self.hints[SLURM_NODES] = nodes = slurm.parse_nodes(value, MAX_NODES)
            self.variables |= dict.fromkeys(("SLURM_NNODES", "SLURM_JOB_NUM_NODES"), str(nodes))
        elif flag in ("--ntasks", "--ntasks-per-node"):
            self._add_tasks(flag, value, place, notes)
        elif flag == "--mpi":
            slurm.check_mpi(value)
        elif flag != "--wrap" and flag not in self.amounts:
            notes.ignore(flag)

    def _add_gpus(self, flag: str, value: str, notes: Notes) -> None:
        if not (request := slurm.parse_gpus(flag, value)):
            notes.ignore(f"{flag}={value}")
            return
        self.hints["gpus"] = gpus = SETTINGS["gpus"].parse(str(request.number))
        self.hints[SLURM_GPUS] = gpus if flag == "--gpus" else None
        self.variables |= dict.fromkeys(("SLURM_GPUS", "SLURM_GPUS_ON_NODE", "SLURM_GPUS_PER_NODE"), str(gpus))

    def _add_mail_types(self, types: slurm.MailTypes, notes: Notes) -> None:
        if types.events:
            self.hints["notify_on"] = types.events
        if types.others:
            notes.ignore(f"--mail-type={','.join(types.others)}")

    def _add_array(self, array: slurm.JobArray, place: Location, notes: Notes) -> None:
        self.tasks = array.tasks
        if array.max_running:
            self.hints["max_running"] = array.max_running
        if array.max_running == 1:
            text = "the array's jobs run one at a time, but in any order."
            notes.add("array", place, f"{text} If each needs the one before, use --sequential.")
        self.variables["SLURM_ARRAY_TASK_COUNT"] = str(len(array.tasks))
        self.variables["SLURM_ARRAY_TASK_MIN"] = str(min(array.tasks))
        self.variables["SLURM_ARRAY_TASK_MAX"] = str(max(array.tasks))

    def _add_tasks(self, flag: str, value: str, place: Location, notes: Notes) -> None:
        if flag == "--ntasks" and value == "1":
            self.hints[SLURM_NODES] = 1
        is_one_per_node = value == "1" or (flag == "--ntasks" and value == str(self.hints.get(SLURM_NODES)))
        if not is_one_per_node:
            text = f"{flag}={value} is ignored: a launch runs once on each node. Start more ranks with torchrun."
            notes.add(flag, place, text)

    def _hint_cores_and_memory(self) -> None:
        """Work out the cores and host memory on each node. An amount that is not given counts as 0."""
        given, gpus = defaultdict(int, self.amounts), self.hints.get("gpus", 1)
        cpus = given["--cpus-per-task"] * (given["--ntasks-per-node"] or 1) or given["--cpus-per-gpu"] * gpus
        ram_mib = given["--mem"] or given["--mem-per-cpu"] * (cpus or 1) or given["--mem-per-gpu"] * gpus
        if cpus:
            self.hints["wished_cpus"] = cpus
        if ram_mib:
            self.hints["wished_ram"] = ram_mib

    def variables_of(self, task: int | None) -> dict[str, str]:
        """Return the variables of one task of the array, or of the one job."""
        if not self.job_id:
            return self.variables
        own = dict.fromkeys(("SLURM_JOB_ID", "SLURM_JOBID"), str(self.job_id + (task or 0)))
        return self.variables | own | {"SLURM_ARRAY_JOB_ID": str(self.job_id)}


def read_options(text: str, source: str, cwd: str, notes: Notes, is_sbatch: bool = False) -> SlurmOptions:
    """Return the options of a script's `#SBATCH` lines, with the variables that Slurm would set for it."""
    batch = SlurmOptions()
    for place, flags, _ in slurm.directives(text, source):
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
