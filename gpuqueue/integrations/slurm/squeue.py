"""`squeue`: lists the jobs that wait or run."""

import os
import re
import time
from collections.abc import Sequence

from gpuqueue import config
from gpuqueue.errors import InputError
from gpuqueue.integrations.slurm.connection import connect
from gpuqueue.integrations.slurm.fields import Field, columns_of, print_columns
from gpuqueue.integrations.slurm.notation import expand_names, format_memory, format_moment, format_span
from gpuqueue.integrations.slurm.rows import (
    CODES,
    OPEN_SLURM_STATES,
    Row,
    RowFinder,
    fold_waiting,
    matching,
    parse_states,
    uid_of,
)
from gpuqueue.integrations.slurm.terminal import Arguments

MIN_JOB_AGE_S = 86400  # how long a job that has ended is still listed
DEFAULT_FORMAT = "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R"
LONG = "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R"
NULL = "(null)"


def _time_left(row: Row) -> str:
    limit_s = row.time_limit_s
    return format_span(limit_s and limit_s - row.elapsed_s, short=True)


def end_of(row: Row) -> float | None:
    """Return when the job ended, or when its time limit will end it."""
    limit_s = row.time_limit_s
    return row.ended_at or (row.started_at + limit_s if row.started_at and limit_s else None)


def _where_or_why(row: Row) -> str:
    return ",".join(row.nodes) if row.reason == "None" else f"({row.reason})"


def gres_of(row: Row) -> str:
    has = row.allocation
    return ":".join(filter(None, ("gres:gpu", has.gpu_model, str(has.gpus)))) if has.gpus else "N/A"


FIELDS: Sequence[Field[Row]] = (
    Field("i", "jobarrayid", "JOBID", lambda row: row.shown_id),
    Field("A", "jobid", "JOBID", lambda row: row.raw_id),
    Field("F", "arrayjobid", "ARRAY_JOB_ID", lambda row: row.array_id or row.id),
    Field("K", "arraytaskid", "ARRAY_TASK_ID", lambda row: row.task_text),
    Field("j", "name", "NAME", lambda row: row.name),
    Field("u", "username", "USER", lambda row: row.record.user),
    Field("U", "userid", "UID", lambda row: uid_of(row.record.user)),
    Field("t", "statecompact", "ST", lambda row: CODES[row.state]),
    Field("T", "state", "STATE", lambda row: row.state),
    Field("r", "reason", "REASON", lambda row: row.reason),
    Field("R", "reasonlist", "NODELIST(REASON)", _where_or_why),
    Field("N", "nodelist", "NODELIST", lambda row: ",".join(row.nodes)),
    Field("B", "batchhost", "EXEC_HOST", lambda row: "".join(row.nodes[:1]) or "n/a"),
    Field("M", "timeused", "TIME", lambda row: format_span(row.elapsed_s, short=True)),
    Field("l", "timelimit", "TIME_LIMIT", lambda row: format_span(row.time_limit_s, short=True)),
    Field("L", "timeleft", "TIME_LEFT", _time_left),
    Field("V", "submittime", "SUBMIT_TIME", lambda row: format_moment(row.record.submitted_at)),
    Field("S", "starttime", "START_TIME", lambda row: format_moment(row.started_at or row.begins_at, "N/A")),
    Field("e", "endtime", "END_TIME", lambda row: format_moment(end_of(row), "N/A")),
    Field("D", "numnodes", "NODES", lambda row: row.allocation.nodes),
    Field("C", "numcpus", "CPUS", lambda row: row.allocation.total_cpus),
    Field("c", "mincpus", "MIN_CPUS", lambda row: row.allocation.cpus),
    Field("", "numtasks", "TASKS", lambda row: row.allocation.ntasks),
    Field("m", "minmemory", "MIN_MEMORY", lambda row: format_memory(row.allocation.ram_mib)),
    Field("b", "tres-per-node gres", "TRES_PER_NODE", gres_of),
    Field("P", "partition", "PARTITION", lambda row: row.allocation.partition),
    Field("a", "account", "ACCOUNT", lambda row: row.allocation.account or NULL),
    Field("q", "qos", "QOS", lambda row: row.allocation.qos or NULL),
    Field("k", "comment", "COMMENT", lambda row: row.allocation.comment or NULL),
    Field("w", "wckey", "WCKEY", lambda row: row.allocation.wckey or NULL),
    Field("E", "dependency", "DEPENDENCY", lambda row: row.allocation.dependency or NULL),
    Field("o", "command", "COMMAND", lambda row: row.allocation.script_path or NULL),
    Field("Z", "workdir", "WORK_DIR", lambda row: row.record.spec.cwd),
    Field("", "restartcnt", "RESTART_COUNT", lambda row: row.restarts),
)


def main(words: Sequence[str]) -> int:
    parser = Arguments("List jobs. -o takes the letters " + "".join(field.letter for field in FIELDS))
    parser.switches("-h --noheader", "-l --long", "-r --array", "-a --all", "--me")
    parser.lists("-j --jobs", "-u --users --user", "-n --name", "-t --states", "-p --partition", "-A --account")
    parser.lists("-S --sort")
    parser.add_argument("-w", "--nodelist", type=expand_names, default=[])
    parser.add_argument("-o", "--format")
    parser.add_argument("-O", "--Format")
    asked = parser.read(words)
    default = LONG if asked.long else os.environ.get("SQUEUE_FORMAT", DEFAULT_FORMAT)
    columns = columns_of(FIELDS, asked.format or default, asked.Format)
    states, queue = parse_states(asked.states) or set(OPEN_SLURM_STATES), RowFinder(connect())
    users = [config.user_name(int(user)) if user.isdecimal() else user for user in asked.users]
    users += [config.user_name()] * asked.me
    if asked.jobs:
        if not (rows := queue.named(asked.jobs)) and len(asked.jobs) == 1:
            raise InputError("Invalid job id specified")
    elif states <= set(OPEN_SLURM_STATES):
        rows = queue.open(users)
    else:
        rows = queue.since(time.time() - MIN_JOB_AGE_S, users)
    rows = matching(rows, states, users, asked)
    rows = sorted(rows if asked.array else fold_waiting(rows), key=lambda row: list(CODES).index(row.state))
    for key in reversed(asked.sort):
        value = columns_of(FIELDS, f"%{key.lstrip('+-')}", None)[1].field.value
        rows.sort(key=lambda row: _natural_sort_key(str(value(row))), reverse=key.startswith("-"))
    if asked.long and not asked.noheader:
        print(time.ctime())
    print_columns(columns, rows, not asked.noheader)
    return 0


def _natural_sort_key(text: str) -> list[object]:
    """Return a key that sorts 9 before 10, and 59:00 before 1:00:00."""
    return [text.count(":"), re.sub(r"\d+", lambda number: number[0].zfill(12), text)]
