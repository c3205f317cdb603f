"""Turns the options of `sbatch` and `srun` into an allocation. No option is ignored silently."""

import math
import os
import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from gpuqueue.errors import InputError
from gpuqueue.integrations.slurm import CLUSTER, PARTITION
from gpuqueue.integrations.slurm.allocation import Allocation
from gpuqueue.integrations.slurm.notation import format_tasks, parse_signal
from gpuqueue.integrations.slurm.terminal import SEE_DOCS, UsageError, say
from gpuqueue.model.parsers import one_of
from gpuqueue.shell.slurm import (
    GPU_FLAGS,
    parse_array,
    parse_count,
    parse_export,
    parse_gpus,
    parse_memory,
    parse_nodes,
    unknown_flags,
)

T = TypeVar("T")

# Ignoring these would run something other than what was meant, or run it too early. The last four are supported in
# some commands, and refused in the others.
REFUSED = """--bcast --begin --container --container-image --container-mounts --deadline --epilog --export-file --gid
    --het-group --hold --immediate --multi-prog --nodefile --ntasks-per-gpu --prolog --task-epilog --task-prolog
    --test-only --uid --array --wrap --jobid --dependency""".split()  # noqa: SIM905
# Values that ask for what happens anyway.
DEFAULT_VALUES = {
    "--partition": (PARTITION,),
    "--clusters": (CLUSTER, "all"),
    "--cpu-bind": ("q", "quiet", "no", "none"),
    "--gpu-bind": ("none",),
    "--mpi": ("none",),
    "--distribution": ("block",),
    "--mail-type": ("NONE",),
    "--wait-all-nodes": ("0", "1"),
    "--whole": ("",),
}
# `--export=NONE` keeps these. Slurm would get them from a login shell.
LOGIN_VARIABLES = ("HOME", "USER", "LOGNAME", "SHELL", "PATH", "LANG", "TERM")
KEPT_PREFIXES = ("SLURM_", "SLURMD_", "GPUQUEUE_", "CUDA_")


class Flags:
    """A command's options by their long names. Reading one, even with `in`, keeps it out of `check_unread`."""

    def __init__(self, given: Mapping[str, str]) -> None:
        if unknown := unknown_flags(given):
            raise UsageError(f"unrecognized option '{unknown[0]}'\n{SEE_DOCS}")
        self.given, self._unread = dict(given), dict(given)

    def __contains__(self, flag: str) -> bool:
        self.mark_read(flag)
        return flag in self.given

    def mark_read(self, flag: str) -> None:
        self._unread.pop(flag, None)

    def text(self, flag: str) -> str:
        return self.read(flag, str) or ""

    def read(self, flag: str, parse: Callable[[str], T]) -> T | None:
        if flag not in self:
            return None
        try:
            if not self.given[flag]:
                raise InputError(f"it has no value. Write it as {flag}=VALUE.")
            return parse(self.given[flag])
        except InputError as error:
            raise UsageError(f"Invalid {flag} specification: {error}") from None

    def check_unread(self) -> None:
        """Refuse each option that nothing has read or, if the job can do without it, warn that it has no effect."""
        rest = [flag for flag, value in self._unread.items() if value not in DEFAULT_VALUES.get(flag, ())]
        if refused := [flag for flag in rest if flag in REFUSED]:
            raise InputError(f"{refused[0]} is not supported here, so nothing was started.\nLeave it out; {SEE_DOCS}")
        if rest:
            say(f"warning: these options have no effect in gpuqueue: {', '.join(rest)}")


def parse_warning(text: str) -> dict[str, Any]:
    """Return the fields of an `Order` for a value of `--signal`."""
    if not (match := re.fullmatch(r"(?:([BR]{1,2}):)?(\w+)(?:@(\d{1,5}))?", text)):
        raise InputError(f"{text!r} is not a signal and a time. Write it as USR1@90 or B:USR1@90.")
    lead_s = int(match[3] or 60)
    return {"signal": parse_signal(match[2]), "signal_lead_s": lead_s, "signal_to_script": "B" in (match[1] or "")}


def read_shape(flags: Flags) -> tuple[int | None, int | None, int | None]:
    """Return the number of nodes, of tasks and of tasks on each node, where given."""
    nodes = flags.read("--nodes", parse_nodes)
    tasks, tasks_per_node = flags.read("--ntasks", parse_count), flags.read("--ntasks-per-node", parse_count)
    if tasks and tasks_per_node and (nodes or 0) * tasks_per_node < tasks:
        if nodes:
            raise InputError(
                f"{tasks} tasks do not fit on {nodes} nodes with {tasks_per_node} each.\nCorrect --ntasks."
            )
        nodes = math.ceil(tasks / tasks_per_node)
    if tasks and nodes and tasks < nodes:
        say(f"warning: can't run {tasks} processes on {nodes} nodes, setting nnodes to {tasks}")
        nodes = tasks
    return nodes, tasks, tasks_per_node


def read_gpus(flags: Flags, nodes: int, tasks_per_node: int) -> tuple[str, int | None]:
    """Return the model of GPU and how many each node needs, or None if no option says."""
    model, counts = "", []
    for flag in GPU_FLAGS:
        value = flags.text(flag)
        if flag == "--gres":
            if value.lower() == "none":
                return "", 0
            if others := [one for one in value.split(",") if one and not parse_gpus(flag, one)]:
                say(f"warning: --gres={','.join(others)} has no effect in gpuqueue")
        if request := parse_gpus(flag, value):
            model = request.model or model
            if flag == "--gpus":
                counts.append(math.ceil(request.number / nodes))
            elif flag == "--gpus-per-task":
                counts.append(request.number * tasks_per_node)
            else:
                counts.append(request.number)
    return model, max(counts, default=None)


def read_allocation(flags: Flags, name: str, script_path: str | None) -> tuple[Allocation, str]:
    """Return what a new job asks for, and the model of its GPUs. A job of `srun` has no script."""
    asked_nodes, asked_tasks, tasks_per_node = read_shape(flags)
    nodes = asked_nodes or 1
    tasks = asked_tasks or nodes * (tasks_per_node or 1)
    tasks_per_node = math.ceil(tasks / nodes)
    model, gpus = read_gpus(flags, nodes, tasks_per_node)
    cpus = flags.read("--cpus-per-task", parse_count) or math.ceil(
        (flags.read("--cpus-per-gpu", parse_count) or 0) * (gpus or 0) / tasks_per_node
    )
    shares = {"--mem": 1, "--mem-per-cpu": (cpus or 1) * tasks_per_node, "--mem-per-gpu": gpus or 0}
    ram_mib = max((flags.read(flag, parse_memory) or 0) * times for flag, times in shares.items())
    array, array_limit, default_output = "", 0, ""
    if script_path is not None:
        array, array_limit = _read_array(flags)
        default_output = "slurm-%A_%a.out" if array else "slurm-%j.out"
    allocation = Allocation(
        name=flags.text("--job-name") or name,
        nodes=nodes,
        ntasks=tasks,
        cpus_per_task=cpus or 1,
        gpus=gpus or 0,
        ram_mib=ram_mib or None,
        exclusive="--exclusive" in flags.given,
        array=array,
        array_limit=array_limit,
        # These three are only recorded, and so stay among the options that have no effect.
        partition=flags.given.get("--partition") or PARTITION,
        account=flags.given.get("--account", ""),
        qos=flags.given.get("--qos", ""),
        comment=flags.given["--comment"] if "--comment" in flags else "",
        wckey=flags.text("--wckey"),
        dependency=flags.given["--dependency"] if "--dependency" in flags else "",
        kill_on_invalid_dependency=flags.read("--kill-on-invalid-dep", one_of("yes", "no")) == "yes",
        script_path=script_path or "",
        is_batch=script_path is not None,
        output=flags.text("--output") or default_output,
        error=flags.text("--error"),
        input=flags.text("--input"),
        append=appends(flags) or False,
    )
    return allocation, model


def _read_array(flags: Flags) -> tuple[str, int]:
    """Return the array's tasks as text, or "" if it is no array, and how many of them may run at once."""
    if not (text := flags.text("--array")):
        return "", 0
    try:
        array = parse_array(text)
    except InputError as error:
        raise InputError(f"Invalid job array specification: {error}") from None
    return format_tasks(array.tasks), array.max_running


def appends(flags: Flags) -> bool | None:
    """Return whether `--open-mode` asks to append to the output files, or None if it is not given."""
    mode = flags.read("--open-mode", lambda text: one_of("append", "truncate", "a", "t")(text.lower()))
    return mode.startswith("a") if mode else None


def asked_variables(flags: Flags, allocation: Allocation) -> dict[str, str]:
    """Return the variables that Slurm sets only for an option. Lightning, for one, changes its ways on SLURM_NTASKS."""
    given = flags.given
    values: dict[str, object] = {
        flag[2:].upper().replace("-", "_"): given.get(flag)
        for flag in ("--cpus-per-task", "--ntasks-per-node", "--cpus-per-gpu", *GPU_FLAGS[:3])
    }
    values |= {f"JOB_{flag[2:].upper()}": given.get(flag) for flag in ("--account", "--qos", "--dependency")}
    sizes = {"MEM_PER_NODE": "--mem", "MEM_PER_CPU": "--mem-per-cpu", "MEM_PER_GPU": "--mem-per-gpu"}
    values |= {name: flags.read(flag, parse_memory) for name, flag in sizes.items()}
    if "--ntasks" in given or "--ntasks-per-node" in given:
        values |= dict.fromkeys(("NTASKS", "NPROCS"), allocation.ntasks)
    return {f"SLURM_{name}": str(value) for name, value in values.items() if value}


def exported(flags: Flags) -> dict[str, str]:
    """Return this process's environment as `--export` passes it on."""
    names, values = parse_export(flags.text("--export") or "ALL")
    if any(name.upper() == "ALL" for name in names):
        return {**os.environ, **values}
    kept = (*LOGIN_VARIABLES, *names)
    return {
        name: value for name, value in os.environ.items() if name in kept or name.startswith(KEPT_PREFIXES)
    } | values
