"""Works out how many nodes a launch runs on, and points its launcher's flags at the nodes that the job gets."""

import re
from collections.abc import Sequence
from dataclasses import replace

from gpuqueue.model.parsers import MAX_NODES
from gpuqueue.model.ranks import NODE_RANK, STANDALONE
from gpuqueue.model.units import plural
from gpuqueue.planner import roles
from gpuqueue.planner.commands import Draft
from gpuqueue.planner.editing import with_words
from gpuqueue.planner.launch_configs import AccelerateConfig, LaunchConfigs
from gpuqueue.planner.launcher_words import LauncherWords, with_underscores
from gpuqueue.planner.messages import Notes
from gpuqueue.planner.quoting import concat, quote, variable
from gpuqueue.planner.slurm import IN_SRUN, SLURM_GPUS, SLURM_NODES
from gpuqueue.shell import launchers
from gpuqueue.shell.flags import NODE_COUNT_FLAG, flag_values

# The flags that the queue fills in, and the variable that each is given.
FILLED_FLAGS = {
    **dict.fromkeys(launchers.NODE_RANK_FLAGS, variable(NODE_RANK)),
    **dict.fromkeys(launchers.MASTER_ADDRESS_FLAGS, variable("MASTER_ADDR")),
    **dict.fromkeys(launchers.MASTER_PORT_FLAGS, variable("MASTER_PORT")),
    "--rdzv_endpoint": variable("PET_RDZV_ENDPOINT"),
}
EXTERNAL_BACKENDS = ("etcd", "etcd-v2")  # backends of a rendezvous whose endpoint is not one of the job's nodes
ACCELERATE_NEEDS = ("--machine_rank", "--main_process_ip", "--main_process_port")  # it reads no variable for them
SLURM_RANKS = ("SLURM_NODEID", "SLURM_PROCID")
NOTABLE = re.compile(r"nodes|accelerate")


def assign_nodes(job: Draft, given: int | None, gpus: int | None, configs: LaunchConfigs, notes: Notes) -> Draft:
    """Return the launch with a hint for its number of nodes. `given` and `gpus` are the submitter's options."""
    hints = {name: value for name, value in job.hints.items() if name not in (IN_SRUN, SLURM_NODES, SLURM_GPUS)}
    of_srun = job.hints.get(SLURM_NODES) if IN_SRUN in job.hints else None
    count = job.options.get("nodes", given) or of_srun
    commands, launches = roles.launches_in(job), []
    if (count or 1) > 1 or any(NOTABLE.search(" ".join(command.words)) for command in commands):
        launches = [LauncherWords.of(command.words) for command in commands]
        for command, launch in zip(commands, launches, strict=True):
            # Where the job is known to span nodes, the flags that are filled in overrule the file.
            of_file = _as_flags(configs.of_accelerate(command, job)) if (count or 1) == 1 else {}
            count = _node_count(job, of_file | launch.flags, count, notes)
        _warn_of_programs(job, launches, count or 1, notes)
    if not count or count == 1:
        return job if len(hints) == len(job.hints) else replace(job, hints=hints)
    if alone := STANDALONE.search(str(job)):
        raise job.place.error(f"with {alone[1]}, each of the {count} nodes would train alone.", "Drop that flag.")
    hints["nodes"] = count
    totals = [job.hints.get(SLURM_GPUS), *(_process_count(job, launch, count) for launch in launches)]
    if hints.get("gpus") and hints["gpus"] in totals:
        hints["gpus"] = -(-hints["gpus"] // count)
    each = job.options.get("gpus", hints.get("gpus", 1) if gpus is None else gpus)
    job = _with_flags(
        job, {tuple(launch.words): _with_job_addresses(launch, count, each) for launch in launches}, notes
    )
    env = {name: variable(NODE_RANK) for name in SLURM_RANKS if of_srun and name in str(job)}
    # With one GPU on each node, accelerate does not set this itself, and each node would train alone.
    local_rank = ["export LOCAL_RANK=0"] if each == 1 and any("accelerate" in one.tool for one in launches) else []
    return replace(job, hints=hints, env={**job.env, **env}, prelude=(*job.prelude, *local_rank))


def _as_flags(config: AccelerateConfig) -> dict[str, str]:
    """Return the flags that the file stands for. Every such file has a rank, so a rank of 0 fixes none."""
    rank = {"--machine_rank": str(config.machine_rank)} if config.machine_rank else {}
    return {"--num_machines": str(config.machines), **rank} if config.machines > 1 else {}


def _node_count(job: Draft, flags: dict[str, str], count: int | None, notes: Notes) -> int | None:
    """Return the number of nodes after one launcher's flags, which must agree with the number that is known."""
    for flag in launchers.NODE_COUNT_FLAGS:
        if not (match := re.fullmatch(r"(\d{1,9})(?::(\d{1,9}))?", flags.get(flag, ""))):
            continue
        least, most = int(match[1]), int(match[2] or match[1])
        if (count or 1) == 1 and any(flags.get(name, "").isdecimal() for name in launchers.NODE_RANK_FLAGS):
            if least > 1:
                text = "the command fixes its node rank, so it runs on one node. Pass --nodes N to run all its ranks."
                notes.add("own rank", job.place, text)
        elif count and not least <= count <= most:
            fate = "each would train alone" if most == 1 else "they would never all meet"
            cause = f"the job has {plural(count, 'node')} and the command says {flag} {match[0]}, so {fate}."
            raise job.place.error(cause, "Make the two agree, or drop one of them.")
        elif least > MAX_NODES:
            raise job.place.error(f"this asks for more than {MAX_NODES} nodes.", "Use fewer.")
        elif least > 1:
            count = count or least
    return count


def _process_count(job: Draft, launch: LauncherWords, count: int) -> int | None:
    """Return accelerate's number of processes, which counts those of all nodes."""
    if not (total := launch.flags.get("--num_processes", "")[:9]).isdecimal():
        return None
    if int(total) % count:
        cause = f"--num_processes counts the processes of all nodes, and {total} do not divide among {count}."
        raise job.place.error(cause, f"Make it {count} times the number of GPUs on each.")
    return int(total)


def _with_job_addresses(launch: LauncherWords, count: int, gpus: int) -> list[str]:
    """Return the launcher's words, with the job's own ranks and addresses in its flags."""
    words, flags = list(launch.words), launch.flags
    for position in range(launch.start, launch.end):
        flag, has_value, _ = words[position].partition("=")
        is_own_server = with_underscores(flag) == "--rdzv_endpoint" and flags.get("--rdzv_backend") in EXTERNAL_BACKENDS
        if (
            (value := FILLED_FLAGS.get(with_underscores(flag)))
            and not is_own_server
            and not flags[with_underscores(flag)].startswith(("$", '"$'))
        ):
            words[position + (not has_value)] = concat(f"{flag}=", value) if has_value else value
    if "accelerate" in launch.tool:
        wanted = {"--num_machines": str(count), "--num_processes": str(count * max(1, gpus))}
        wanted |= {flag: FILLED_FLAGS[flag] for flag in ACCELERATE_NEEDS}
        words[launch.start : launch.start] = [word for pair in wanted.items() if pair[0] not in flags for word in pair]
    return words


def _with_flags(job: Draft, filled: dict[tuple[str, ...], list[str]], notes: Notes) -> Draft:
    if not (filled := {old: new for old, new in filled.items() if list(old) != new}):
        return job
    notes.add("ranks", job.place, "the queue picks the nodes, so it fills in the launcher's addresses and ranks.")
    if str(edited := with_words(job, filled)) == str(job):
        wanted = " ".join(map(quote, next(iter(filled.values()))))
        raise job.place.error("--lines keeps a line as typed, and this one's nodes would not meet.", f"Write: {wanted}")
    return edited


def _warn_of_programs(job: Draft, launches: Sequence[LauncherWords], count: int, notes: Notes) -> None:
    """Warn if the program's own flag gives another number of nodes. It may count something else, so it is kept."""
    for launch in launches:
        for flag, value in flag_values(launch.words[launch.end :]):
            if NODE_COUNT_FLAG.fullmatch(flag) and value.isdecimal() and value not in (str(count), "0"):
                text = f"if `{flag} {value}` counts machines, pass --nodes {value} or change it: the job has {count}."
                notes.add("program's nodes", job.place, text)
