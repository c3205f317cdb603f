"""`sacct`: lists jobs with how they ended. Tools poll it, so it reads no more than its columns need."""

import math
import os
import re
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from gpuqueue import config
from gpuqueue.errors import InputError
from gpuqueue.integrations.slurm import CLUSTER
from gpuqueue.integrations.slurm.connection import connect
from gpuqueue.integrations.slurm.notation import format_memory, format_moment, format_span
from gpuqueue.integrations.slurm.rows import Row, RowFinder, fold_waiting, parse_states, uid_of
from gpuqueue.integrations.slurm.terminal import Arguments, say, split_list
from gpuqueue.model.text import printable
from gpuqueue.shell.slurm_times import parse_moment

DEFAULT_FORMAT = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode"
BRIEF = "JobID,State,ExitCode"


class SacctField(NamedTuple):
    """A field of `sacct`. A negative width aligns it to the left."""

    width: int
    value: Callable[[Row], object] | None  # None if the queue does not record it
    of_script: Callable[[Row], object] | None = None  # in the row `N.batch`, if that differs


def _state(row: Row) -> str:
    if row.state not in ("CANCELLED", "COMPLETING"):
        return row.state
    user = (row.record.stop_detail or row.record.reason).partition("cancelled by ")[2]
    return f"CANCELLED by {uid_of(user)}" if user else "CANCELLED"


def _was_stopped(row: Row) -> bool:
    return row.state in ("CANCELLED", "COMPLETING", "TIMEOUT")


def _cpus(row: Row) -> int:
    return row.allocation.total_cpus


def _resources(row: Row) -> str:
    has = row.allocation
    figures = {"cpu": _cpus(row), "gres/gpu": has.gpus * has.nodes, "node": has.nodes}
    memory = {"mem": format_memory(has.ram_mib * has.nodes)} if has.ram_mib else {}
    return ",".join(f"{name}={value}" for name, value in sorted({**figures, **memory}.items()) if value)


def _limit_minutes(row: Row) -> object:
    return math.ceil(row.time_limit_s / 60) if row.time_limit_s else "UNLIMITED"


def _blank(_: Row) -> str:
    return ""


FIELDS = {
    "JobID": SacctField(-12, lambda row: row.shown_id, lambda row: f"{row.shown_id}.batch"),
    "JobIDRaw": SacctField(-12, lambda row: row.raw_id, lambda row: f"{row.id}.batch"),
    "JobName": SacctField(10, lambda row: row.name, lambda _: "batch"),
    "State": SacctField(10, _state, lambda row: "CANCELLED" if _was_stopped(row) else row.state),
    "ExitCode": SacctField(8, lambda row: row.exit_code, lambda row: "0:15" if _was_stopped(row) else row.exit_code),
    "Reason": SacctField(22, lambda row: row.reason if row.state == "PENDING" else "None", _blank),
    "User": SacctField(9, lambda row: row.record.user, _blank),
    "UID": SacctField(6, lambda row: uid_of(row.record.user), _blank),
    "Partition": SacctField(10, lambda row: row.allocation.partition, _blank),
    "Account": SacctField(10, lambda row: row.allocation.account),
    "QOS": SacctField(10, lambda row: row.allocation.qos, _blank),
    "Comment": SacctField(14, lambda row: row.allocation.comment, _blank),
    "WCKey": SacctField(10, lambda row: row.allocation.wckey, _blank),
    "Cluster": SacctField(10, lambda _: CLUSTER),
    "NodeList": SacctField(15, lambda row: ",".join(row.nodes) or "None assigned", lambda row: "".join(row.nodes[:1])),
    "NNodes": SacctField(8, lambda row: row.allocation.nodes, lambda _: 1),
    "AllocNodes": SacctField(10, lambda row: len(row.nodes), lambda _: 1),
    "NTasks": SacctField(8, _blank, lambda _: 1),
    "AllocCPUS": SacctField(10, _cpus, lambda row: row.allocation.cpus),
    "NCPUS": SacctField(10, _cpus, lambda row: row.allocation.cpus),
    "ReqCPUS": SacctField(8, _cpus, lambda row: row.allocation.cpus),
    "ReqMem": SacctField(10, lambda row: format_memory(row.allocation.ram_mib), _blank),
    "AllocTRES": SacctField(10, lambda row: _resources(row) if row.nodes else ""),
    "ReqTRES": SacctField(10, _resources, _blank),
    "Submit": SacctField(19, lambda row: format_moment(row.record.submitted_at)),
    "Start": SacctField(19, lambda row: format_moment(row.started_at)),
    "End": SacctField(19, lambda row: format_moment(row.ended_at)),
    "Elapsed": SacctField(10, lambda row: format_span(row.elapsed_s)),
    "ElapsedRaw": SacctField(10, lambda row: int(row.elapsed_s)),
    "CPUTime": SacctField(10, lambda row: format_span(int(row.elapsed_s) * _cpus(row))),
    "Timelimit": SacctField(10, lambda row: format_span(row.time_limit_s), _blank),
    "TimelimitRaw": SacctField(12, _limit_minutes, _blank),
    "WorkDir": SacctField(20, lambda row: row.record.spec.cwd, _blank),
    **dict.fromkeys(
        ("MaxRSS", "AveRSS", "MaxVMSize", "AveVMSize", "TotalCPU", "AveCPU", "UserCPU", "SystemCPU", "MaxDiskRead"),
        SacctField(10, None),
    ),
}


def main(words: Sequence[str]) -> int:
    parser = Arguments(f"List jobs that run or have run. The fields are {', '.join(FIELDS)}.")
    parser.switches("-n --noheader", "-p --parsable", "-P --parsable2", "-b --brief")
    parser.switches("-X --allocations", "-a --allusers", "--array")
    parser.lists("-j --jobs", "-u --user --uid", "--name", "-s --state", "-o --format --fields")
    parser.add_argument("-S", "--starttime")
    parser.add_argument("-E", "--endtime")
    parser.add_argument("--delimiter", default="|")
    asked = parser.read(words)
    default = BRIEF if asked.brief else os.environ.get("SACCT_FORMAT", DEFAULT_FORMAT)
    columns = [_column(spec) for spec in asked.format or split_list(default)]
    if unrecorded := [name for name, _ in columns if not FIELDS[name].value]:
        say(f"warning: gpuqueue does not record {', '.join(unrecorded)}")

    users = [config.user_name(int(user)) if user.isdecimal() else user for user in asked.user]
    start = parse_moment(asked.starttime or "today", time.time()) if asked.starttime or not asked.jobs else 0
    # The queue's times are by the clock of Redis, which may be a little ahead of this one.
    end = parse_moment(asked.endtime, time.time()) if asked.endtime not in (None, "now") else float("inf")
    queue, states = RowFinder(connect()), parse_states(asked.state)
    steps = {word.partition(".")[2] for word in asked.jobs}  # of `7.batch` or `7.0`, where only the first has a row
    if asked.jobs:
        rows = queue.named([word.partition(".")[0] for word in asked.jobs if word.partition(".")[2] in ("", "batch")])
    else:
        rows = queue.since(start, users or ([] if asked.allusers or os.getuid() == 0 else [config.user_name()]))
    rows = [
        row
        for row in rows
        if (not states or _state(row).partition(" ")[0] in states)
        and (not users or row.record.user in users)
        and (not asked.name or row.name in asked.name)
        and (row.ended_at or start) >= start
        and (row.record.submitted_at or 0) <= end
    ]
    of_job = [FIELDS[name].value or _blank for name, _ in columns]
    of_script = [FIELDS[name].of_script or value for (name, _), value in zip(columns, of_job, strict=True)]
    lines = [] if asked.noheader else [[name for name, _ in columns]]
    if lines and not (asked.parsable or asked.parsable2):
        lines.append(["-" * abs(width) for _, width in columns])
    for row in rows if asked.array else fold_waiting(rows):
        if steps != {"batch"}:
            lines.append([printable(str(value(row))) for value in of_job])
        if not asked.allocations and row.started_at and row.has_runner and row.allocation.is_batch:
            lines.append([printable(str(value(row))) for value in of_script])
    if asked.parsable or asked.parsable2:
        texts = [asked.delimiter.join(cells) + asked.delimiter * asked.parsable for cells in lines]
    else:
        texts = ["".join(_fit(c, width) for c, (_, width) in zip(cells, columns, strict=True)) for cells in lines]
    print("".join(f"{text}\n" for text in texts), end="")
    return 0


def _column(spec: str) -> tuple[str, int]:
    """Return the field and the width for `State`, `stat` or `JobName%30`."""
    match = re.fullmatch(r"(\w+)(?:%(-?\d{1,4}))?", spec)
    names = [name for name in FIELDS if match and name.lower().startswith(match[1].lower())]
    if not match or not names:
        raise InputError(f'Invalid field requested: "{spec}"\nChoose from {", ".join(FIELDS)}.')
    name = min(names, key=len)
    return name, int(match[2] or 0) or FIELDS[name].width


def _fit(text: str, width: int) -> str:
    text = text if len(text) <= abs(width) else text[: abs(width) - 1] + "+"
    return (text.ljust(-width) if width < 0 else text.rjust(width)) + " "
