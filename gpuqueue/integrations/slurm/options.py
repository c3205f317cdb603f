"""Interprets the options of `sbatch` and `srun`. Each one is carried out, named in a warning, or refused."""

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
from gpuqueue.model.options import one_of, whole_number
from gpuqueue.planner.slurm_flags import GPU_FLAGS, parse_amount, parse_gpus, parse_tasks, unknown_flags

T = TypeVar("T")

# Without these, something other than what was meant would run, or it would run too early.
REFUSED = """--bcast --begin --container --container-image --container-mounts --deadline --epilog --export-file --gid
    --het-group --hold --immediate --multi-prog --nodefile --ntasks-per-gpu --prolog --task-epilog --task-prolog
    --test-only --uid --array --wrap --jobid --dependency""".split()  # noqa: SIM905  # the last four, where not read
# Values that ask for what happens anyway.
AS_IT_IS = {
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
# What `--export=NONE` keeps, in place of the login that Slurm goes through.
LOGIN_VARIABLES = ("HOME", "USER", "LOGNAME", "SHELL", "PATH", "LANG", "TERM")

count = whole_number(1, 10**5)


class Flags:
    """A command's options by their long names. It notes which have been read, so that the rest can be named."""

    def __init__(self, given: Mapping[str, str]) -> None:
        if unknown := unknown_flags(given):
            raise UsageError(f"unrecognized option '{unknown[0]}'\n{SEE_DOCS}")
        self.given, self._unread = dict(given), dict(given)

    def __contains__(self, flag: str) -> bool:
        self._unread.pop(flag, None)
        return flag in self.given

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

    def account_for_the_rest(self) -> None:
        """Refuse or name the options that nothing has read."""
        rest = [flag for flag, value in self._unread.items() if value not in AS_IT_IS.get(flag, ())]
        if refused := [flag for flag in rest if flag in REFUSED]:
            raise InputError(f"{refused[0]} is not supported here, so nothing was started.\nLeave it out; {SEE_DOCS}")
        if rest:
            say(f"warning: these options have no effect in gpuqueue: {', '.join(rest)}")


def parse_memory(text: str) -> int:
    """Return MiB. Slurm's 0, which asks for all of a node's, reserves none."""
    if (mib := parse_amount(text)) is None:
        raise InputError(f"{text!r} is not a size. Write it as 4000, 4000M or 4G.")
    return mib


def parse_warning(text: str) -> dict[str, Any]:
    """Return the fields of an `Order` for a value of `--signal`."""
    if not (match := re.fullmatch(r"(?:([BR]{1,2}):)?(\w+)(?:@(\d{1,5}))?", text)):
        raise InputError(f"{text!r} is not a signal and a time. Write it as USR1@90 or B:USR1@90.")
    lead_s = int(match[3] or 60)
    return {"signal": parse_signal(match[2]), "signal_lead_s": lead_s, "signal_to_script": "B" in (match[1] or "")}


def read_shape(flags: Flags) -> tuple[int | None, int | None, int | None]:
    """Return the nodes, the tasks and the tasks on each node, where given. Of a range, the least counts."""
    nodes = flags.read("--nodes", lambda text: count(text.partition("-")[0]))
    tasks, each = flags.read("--ntasks", count), flags.read("--ntasks-per-node", count)
    if tasks and each and (nodes or 0) * each < tasks:
        if nodes:
            raise InputError(f"{tasks} tasks do not fit on {nodes} nodes with {each} each.\nCorrect --ntasks.")
        nodes = math.ceil(tasks / each)
    if tasks and nodes and tasks < nodes:
        say(f"warning: can't run {tasks} processes on {nodes} nodes, setting nnodes to {tasks}")
        nodes = tasks
    return nodes, tasks, each


def read_gpus(flags: Flags, nodes: int, tasks_per_node: int) -> tuple[str, int | None]:
    """Return the model of GPU and how many each node needs, or None if no option says."""
    model, counts = "", []
    for flag in GPU_FLAGS:
        value = flags.text(flag)
        if others := [one for one in value.split(",") if flag == "--gres" and one and not parse_gpus(flag, one)]:
            if value.lower() == "none":
                return "", 0
            say(f"warning: --gres={','.join(others)} has no effect in gpuqueue")
        if asked := parse_gpus(flag, value):
            model, number = asked[0] or model, whole_number(0, 10**5)(asked[1])
            counts.append(
                {"--gpus": math.ceil(number / nodes), "--gpus-per-task": number * tasks_per_node}.get(flag, number)
            )
    return model, max(counts, default=None)


def read_allocation(flags: Flags, name: str, script_path: str | None) -> tuple[Allocation, str]:
    """Return what a new job asks for, and the model of its GPUs. A job of `srun` has no script."""
    asked_nodes, asked_tasks, each = read_shape(flags)
    nodes = asked_nodes or 1
    tasks = asked_tasks or nodes * (each or 1)
    each = math.ceil(tasks / nodes)
    model, gpus = read_gpus(flags, nodes, each)
    cpus = flags.read("--cpus-per-task", count) or math.ceil(
        (flags.read("--cpus-per-gpu", count) or 0) * (gpus or 0) / each
    )
    shares = {"--mem": 1, "--mem-per-cpu": (cpus or 1) * each, "--mem-per-gpu": gpus or 0}
    ram_mib = max((flags.read(flag, parse_memory) or 0) * times for flag, times in shares.items())
    array, _, limit = flags.text("--array").partition("%") if script_path is not None else ("", "", "")
    try:
        array, array_limit = array and format_tasks(parse_tasks(array)), whole_number(0, 10**6)(limit or "0")
    except InputError as error:
        raise InputError(f"Invalid job array specification: {error}") from None
    usual_output = "" if script_path is None else "slurm-%A_%a.out" if array else "slurm-%j.out"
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
        output=flags.text("--output") or usual_output,
        error=flags.text("--error"),
        input=flags.text("--input"),
        append=appends(flags) or False,
    )
    return allocation, model


def appends(flags: Flags) -> bool | None:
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
    items = [item for item in flags.text("--export").split(",") if item] or ["ALL"]
    everything = any(item.upper() == "ALL" for item in items)
    kept = ("SLURM_", "SLURMD_", "GPUQUEUE_", "CUDA_")
    env = {n: v for n, v in os.environ.items() if everything or n in (*LOGIN_VARIABLES, *items) or n.startswith(kept)}
    return env | dict(item.split("=", 1) for item in items if "=" in item[1:])
