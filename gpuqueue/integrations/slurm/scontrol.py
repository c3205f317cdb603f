"""`scontrol`: describes jobs and nodes, and holds, releases, requeues and changes jobs."""

import os
import signal
from collections.abc import Callable, Mapping, Sequence

from gpuqueue.client import Client
from gpuqueue.errors import InputError
from gpuqueue.integrations.slurm import CLUSTER, PARTITION, VERSION
from gpuqueue.integrations.slurm.connection import connect
from gpuqueue.integrations.slurm.job_site import JobSite
from gpuqueue.integrations.slurm.notation import expand_names, file_name, format_memory, format_moment, format_span
from gpuqueue.integrations.slurm.rows import OPEN_SLURM_STATES, Row, RowFinder, as_seen, check_owner, lab_limits, uid_of
from gpuqueue.integrations.slurm.sinfo import node_uses
from gpuqueue.integrations.slurm.squeue import MIN_JOB_AGE_S, NULL, end_of, gres_of
from gpuqueue.integrations.slurm.terminal import Arguments, split_list
from gpuqueue.model.resources import RAM
from gpuqueue.model.states import RELEASE, REQUEUE, UPDATE, WAITING_STATES
from gpuqueue.model.text import printable

POLL_S = 0.2
Paragraph = Sequence[Mapping[str, object]]  # its lines


def main(words: Sequence[str]) -> int:
    parser = Arguments(
        f"The commands are {', '.join(ACTIONS)}, and show with {', '.join(SUBJECTS)}, config or hostnames."
    )
    parser.switches("-o --oneliner", "-d --details")
    parser.add_argument("words", nargs="+")
    asked = parser.read(words)
    action, *rest = asked.words
    if action.lower() in ACTIONS:
        ACTIONS[action.lower()](rest)
        return 0
    subject, *rest = ([*rest[0].split("=", 1), *rest[1:]]) if rest else [""]
    subject = subject.lower().removesuffix("s").removesuffix("id") if action.lower() == "show" else ""
    if subject == "hostname":
        for name in expand_names(",".join(rest) or os.environ.get("SLURM_JOB_NODELIST", "")):
            print(printable(name))
    elif subject == "config":
        _print_config()
    elif subject in SUBJECTS:
        for paragraph in SUBJECTS[subject](rest):
            lines = [
                printable(" ".join(f"{name}={value}" for name, value in line.items())) for line in paragraph if line
            ]
            print(" ".join(lines) if asked.oneliner else "\n   ".join(lines) + "\n")
    else:
        parser.error(f"`{' '.join(asked.words[:2])}` is not supported")
    return 0


def _jobs(client: Client, words: Sequence[str]) -> list[Row]:
    """Return the named jobs. A job's own id means that job alone, though it may also be the id of its array."""
    rows = []
    for word in [word for text in words for word in split_list(text.rpartition("=")[2])] or ["(none)"]:
        is_own = word == os.environ.get("SLURM_JOB_ID") and word.isdecimal()
        if not (found := RowFinder(client).read([int(word)]) if is_own else RowFinder(client).named([word])):
            raise InputError(f"Invalid job id specified for job {word}")
        rows += found
    return rows


def _own_jobs(words: Sequence[str]) -> tuple[Client, list[Row]]:
    check_owner(rows := _jobs(client := connect(), words))
    return client, rows


def _hold(words: Sequence[str]) -> None:
    client, rows = _own_jobs(words)
    if not client.hold(as_seen(rows, WAITING_STATES)):
        raise InputError(f"Job is no longer pending execution for job {rows[0].shown_id}")


def _release(words: Sequence[str]) -> None:
    client, rows = _own_jobs(words)
    client.release(as_seen(rows, RELEASE.states))


def _requeue(words: Sequence[str]) -> None:
    # Tools call this from inside the job, so the TERM that it brings about reaches this very process.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    client, rows = _own_jobs(words)
    running, ended = [r for r in rows if r.state == "RUNNING"], [r for r in rows if r.state not in OPEN_SLURM_STATES]
    if not running and not ended:
        why = "is pending execution" if rows[0].state == "PENDING" else "is being cancelled"
        raise InputError(f"Job {why} for job {rows[0].shown_id}")
    if not all(row.allocation.is_batch for row in rows):
        raise InputError("Only batch jobs are accepted or processed")
    if ended:
        client.retry([row.id for row in ended], only=True)
    if running:
        _requeue_running(client, running)


def _requeue_running(client: Client, rows: Sequence[Row]) -> None:
    site = JobSite.around_this_process()
    own_id = int(site.env["SLURM_JOB_ID"]) if site else None
    if site and any(row.id == own_id for row in rows):
        site.mark_saved()
    requeued = client.requeue(as_seen(rows, REQUEUE.states))
    # The caller may exit as soon as this returns. Before the stop has begun, that would be the job's own end.
    while site and own_id in requeued and not site.is_ending:
        if signal.sigtimedwait([signal.SIGTERM], POLL_S):
            break


def _update(words: Sequence[str]) -> None:
    from gpuqueue.shell.slurm import parse_time
    from gpuqueue.shell.slurm_times import parse_begin

    settings = {name.lower(): value for name, _, value in (word.partition("=") for word in words)}
    job = settings.pop("jobid", "") or settings.pop("job", "")
    if not job or not settings or settings.keys() - {"timelimit", "starttime", "arraytaskthrottle"}:
        raise InputError(
            "update takes JobId with TimeLimit, StartTime or ArrayTaskThrottle.\nFor more, use `gpuqueue update`."
        )
    client, rows = _own_jobs([job])
    if not (rows := [row for row in rows if row.record.state in UPDATE.states]):
        raise InputError(f"Job has already finished for job {job}")
    changes: dict[str, object] = {}
    if text := settings.get("timelimit"):
        seconds = parse_time(text.lstrip("+-"))
        if sign := {"+": 1, "-": -1}.get(text[0]):
            changes["time_limit"] = _shared_time_limit_s(rows, job) + sign * seconds
        else:
            changes["time_limit"] = seconds or "none"
    if text := settings.get("starttime"):
        changes["begin"] = parse_begin(text)
        if not (rows := [row for row in rows if row.record.state in WAITING_STATES]):
            raise InputError(f"Job is no longer pending execution for job {job}")
    if text := settings.get("arraytaskthrottle"):
        changes["max_running"] = "none" if text == "0" else text
    client.update([row.id for row in rows], **changes)  # type: ignore[arg-type]


def _shared_time_limit_s(rows: Sequence[Row], job: str) -> float:
    limit_s, *others = {row.time_limit_s for row in rows}
    if others or not limit_s:
        cause = "tasks with different time limits" if others else "no time limit"
        raise InputError(f"job {job} has {cause}.\nGive the whole TimeLimit, without + or -.")
    return limit_s


def _describe_jobs(words: Sequence[str]) -> list[Paragraph]:
    client = connect()
    rows = _jobs(client, words) if words else RowFinder(client).open()
    return [_describe_job(row, client.job(row.id).reason if len(rows) == 1 else "") for row in rows]


def _describe_job(row: Row, why: str) -> Paragraph:
    has, record = row.allocation, row.record
    of_array = {} if row.task is None else {"ArrayJobId": row.array_id, "ArrayTaskId": row.task}
    files = {"StdErr": has.error or has.output, "StdIn": has.input or os.devnull, "StdOut": has.output}
    return [
        {"JobId": row.id, **of_array, "JobName": row.name},
        {"UserId": f"{record.user}({uid_of(record.user)})"},
        {"Account": has.account or NULL, "QOS": has.qos or NULL},
        {"JobState": row.state, "Reason": row.reason, "Dependency": has.dependency or NULL},
        {"Restarts": row.restarts, "BatchFlag": int(has.is_batch), "ExitCode": row.exit_code},
        {"RunTime": format_span(row.elapsed_s), "TimeLimit": format_span(row.time_limit_s)},
        {"SubmitTime": format_moment(record.submitted_at)},
        {"StartTime": format_moment(row.started_at or row.begins_at), "EndTime": format_moment(end_of(row))},
        {"Partition": has.partition},
        {"NodeList": ",".join(row.nodes)},
        {"BatchHost": row.nodes[0]} if row.nodes else {},
        {"NumNodes": has.nodes, "NumCPUs": has.total_cpus, "NumTasks": has.ntasks, "CPUs/Task": has.cpus_per_task},
        {"MinCPUsNode": has.cpus, "MinMemoryNode": format_memory(has.ram_mib)},
        {"Command": has.script_path or NULL},
        {"WorkDir": record.spec.cwd},
        {"Comment": has.comment} if has.comment else {},
        {"SystemComment": why} if why else {},
        *(
            {name: os.path.join(record.spec.cwd, file_name(path, row.name_values))}
            for name, path in files.items()
            if path
        ),
        {"TresPerNode": gres_of(row)} if has.gpus else {},
    ]


def _describe_nodes(words: Sequence[str]) -> list[Paragraph]:
    uses = {use.node.name: use for use in node_uses(connect())}
    names = expand_names(",".join(words)) or list(uses)
    if unknown := [name for name in names if name not in uses]:
        raise InputError(f"Node {unknown[0]} not found")
    return [
        [
            {"NodeName": use.node.name},
            {"CPUAlloc": use.used_cpus, "CPUTot": use.cpus},
            {"Gres": use.gres},
            {"NodeHostName": use.node.host},
            {"RealMemory": use.node.offered[RAM.key]},
            {"State": use.state.upper()},
            {"Partitions": PARTITION},
            {"Reason": use.node.problem} if use.node.problem else {},
        ]
        for use in map(uses.__getitem__, names)
    ]


def _describe_partition(_: Sequence[str]) -> list[Paragraph]:
    client = connect()
    uses, limits = node_uses(client), lab_limits(client)
    return [
        [
            {"PartitionName": PARTITION},
            {"Default": "YES", "MaxTime": format_span(limits.max_time_s)},
            {"DefaultTime": format_span(limits.default_time_s) if limits.default_time_s else "NONE"},
            {"Nodes": ",".join(use.node.name for use in uses)},
            {"State": "UP", "TotalCPUs": sum(use.cpus for use in uses), "TotalNodes": len(uses)},
        ]
    ]


def _print_config() -> None:
    from gpuqueue.shell.slurm import MAX_ARRAY_TASKS

    settings = {
        "ClusterName": CLUSTER,
        "MaxArraySize": MAX_ARRAY_TASKS,
        "MinJobAge": f"{MIN_JOB_AGE_S} sec",
        "MpiDefault": "none",
        "SLURM_VERSION": VERSION.split()[1],
    }
    for name, value in settings.items():
        print(f"{name:23} = {value}")


ACTIONS: Mapping[str, Callable[[Sequence[str]], None]] = {
    "hold": _hold,
    "uhold": _hold,
    "release": _release,
    "requeue": _requeue,
    "update": _update,
}
SUBJECTS: Mapping[str, Callable[[Sequence[str]], list[Paragraph]]] = {
    "job": _describe_jobs,
    "node": _describe_nodes,
    "partition": _describe_partition,
}
