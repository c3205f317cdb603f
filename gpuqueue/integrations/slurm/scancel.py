"""`scancel`: ends jobs, or sends them a signal."""

import json
import signal
import time
from collections.abc import Sequence

from gpuqueue import config
from gpuqueue.client import Client, actions
from gpuqueue.errors import GpuqueueError, InputError
from gpuqueue.integrations.slurm.connection import connect
from gpuqueue.integrations.slurm.notation import expand_names, parse_signal
from gpuqueue.integrations.slurm.rows import (
    OPEN_SLURM_STATES,
    Row,
    RowFinder,
    as_seen,
    check_owner,
    matching,
    parse_states,
)
from gpuqueue.integrations.slurm.terminal import Arguments, split_list
from gpuqueue.model.states import ACTIVE_STATES, CANCEL

LISTEN_TIMEOUT_S, POLL_S = 30, 0.1  # a job that has just started does not listen yet


def main(words: Sequence[str]) -> int:
    parser = Arguments("End jobs, or signal their tasks (or with -b their scripts, or with -f both).")
    parser.switches("-b --batch", "-f --full", "-Q --quiet", "--me")
    parser.lists("-u --user", "-n --name --jobname", "-t --state", "-p --partition", "-A --account")
    parser.add_argument("-w", "--nodelist", type=expand_names, default=[])
    parser.add_argument("-s", "--signal")
    parser.add_argument("jobs", nargs="*")
    asked = parser.read(words)
    ids = [word for text in asked.jobs for word in split_list(text)]
    users = asked.user + [config.user_name()] * asked.me
    if not any((ids, users, asked.name, asked.state, asked.partition, asked.account, asked.nodelist)):
        raise InputError("No job identification provided")
    number, states, client = parse_signal(asked.signal or "KILL"), parse_states(asked.state), connect()
    found = RowFinder(client).named(ids) if ids else RowFinder(client).open(users or [config.user_name()])
    rows = [row for row in matching(found, states, users, asked) if row.state in OPEN_SLURM_STATES]
    check_owner(rows)
    if number == signal.SIGKILL:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a job may cancel itself among others
        if rows:
            client.cancel(as_seen(rows, CANCEL.states + CANCEL.also_marks))
        return 0
    running = [row for row in rows if row.state != "PENDING"]
    if ids and not running and not asked.quiet:
        raise InputError(f"Kill job error on job id {ids[0]}: it is not running")
    for row in running:
        _send(client, row, {"signal": number, "script": asked.batch or asked.full, "tasks": not asked.batch})
    return 0


def _send(client: Client, row: Row, message: dict[str, object]) -> None:
    if not row.has_runner:
        raise InputError(f"job {row.id} did not come from sbatch or srun, so it takes no signal.\nCancel it instead.")
    deadline = time.monotonic() + LISTEN_TIMEOUT_S
    for rank, node in enumerate(row.nodes):
        while not actions.tell_rank(client.connection, row.record, rank, json.dumps(message)):
            if not any(now.record.state in ACTIVE_STATES for now in RowFinder(client).read([row.id])):
                return
            if time.monotonic() > deadline:
                raise GpuqueueError(f"job {row.id} does not listen on {node}.\nRun `gpuqueue connect` there.")
            time.sleep(POLL_S)
