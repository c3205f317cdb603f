"""Turns the options of `sbatch`, `srun` and `salloc` into an allocation and its variables."""

import math
import os
import re
from dataclasses import replace
from typing import Any

from gpuqueue.errors import InputError
from gpuqueue.integrations.slurm import PARTITION
from gpuqueue.integrations.slurm.allocation import Allocation
from gpuqueue.integrations.slurm.flags import Flags
from gpuqueue.integrations.slurm.notation import format_tasks, parse_signal
from gpuqueue.integrations.slurm.shape import Shape, read_shape
from gpuqueue.model.parsers import one_of
from gpuqueue.shell.slurm import GPU_FLAGS, parse_array, parse_count, parse_export, parse_memory

# `--export=NONE` keeps these. Slurm would get them from a login shell.
LOGIN_VARIABLES = ("HOME", "USER", "LOGNAME", "SHELL", "PATH", "LANG", "TERM")
KEPT_PREFIXES = ("SLURM_", "SLURMD_", "GPUQUEUE_", "CUDA_")


def parse_warning(text: str) -> dict[str, Any]:
    """Return the fields of an `Order` for a value of `--signal`."""
    if not (match := re.fullmatch(r"(?:([BR]{1,2}):)?(\w+)(?:@(\d{1,5}))?", text)):
        raise InputError(f"{text!r} is not a signal and a time. Write it as USR1@90 or B:USR1@90.")
    lead_s = int(match[3] or 60)
    return {"signal": parse_signal(match[2]), "signal_lead_s": lead_s, "signal_to_script": "B" in (match[1] or "")}


def read_allocations(flags: Flags, name: str, script_path: str | None, max_nodes: int) -> list[Allocation]:
    """Return a new job's allocation for each number of nodes that it could have, fewest first.

    Only a job of `sbatch` has a script. `max_nodes` leaves out numbers that are of no use, but never the least.
    """
    shape = read_shape(flags)
    if shape.tasks_per_gpu and not shape.tasks_on(1):
        raise InputError("--ntasks-per-gpu needs a number of GPUs or of tasks.\nAdd --gpus, --gres or --ntasks.")
    array, array_limit, default_output = "", 0, ""
    if script_path is not None:
        array, array_limit = _read_array(flags)
        default_output = "slurm-%A_%a.out" if array else "slurm-%j.out"
    allocation = Allocation(
        name=flags.text("--job-name") or name,
        gpu_model=shape.gpu_model,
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
    counts = shape.node_counts
    return [_on_nodes(allocation, flags, shape, nodes) for nodes in counts[: max(1, max_nodes + 1 - counts.start)]]


def _on_nodes(allocation: Allocation, flags: Flags, shape: Shape, nodes: int) -> Allocation:
    """Return the allocation with what it needs on each of this many nodes."""
    tasks = max(nodes, shape.tasks_on(nodes) or 0)
    tasks_per_node = math.ceil(tasks / nodes)
    gpus = shape.gpus_on_each(nodes, tasks_per_node) or 0
    cpus_per_gpu = flags.read("--cpus-per-gpu", parse_count) or 0
    cpus = flags.read("--cpus-per-task", parse_count) or math.ceil(cpus_per_gpu * gpus / tasks_per_node) or 1
    shares = {"--mem": 1, "--mem-per-cpu": cpus * tasks_per_node, "--mem-per-gpu": gpus}
    ram_mib = max((flags.read(flag, parse_memory) or 0) * times for flag, times in shares.items())
    return replace(allocation, nodes=nodes, ntasks=tasks, cpus_per_task=cpus, gpus=gpus, ram_mib=ram_mib or None)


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
        for flag in ("--cpus-per-task", "--ntasks-per-node", "--ntasks-per-gpu", "--cpus-per-gpu", *GPU_FLAGS[:3])
    }
    values |= {f"JOB_{flag[2:].upper()}": given.get(flag) for flag in ("--account", "--qos", "--dependency")}
    sizes = {"MEM_PER_NODE": "--mem", "MEM_PER_CPU": "--mem-per-cpu", "MEM_PER_GPU": "--mem-per-gpu"}
    values |= {name: flags.read(flag, parse_memory) for name, flag in sizes.items()}
    if given.get("--gpu-bind") == "none":
        values["GPU_BIND"] = "none"
    if given.keys() & {"--ntasks", "--ntasks-per-node", "--ntasks-per-gpu"}:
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
