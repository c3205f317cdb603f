"""Finds the processes of an attempt whose supervisor has been killed."""

import os
import signal
from contextlib import suppress
from pathlib import Path

import psutil

from gpuqueue.devices.processes import is_alive, look_up
from gpuqueue.model.environment import RUN_VARIABLE
from gpuqueue.model.gpus import Claim
from gpuqueue.worker.supervision import processes
from gpuqueue.worker.supervision.status import TOUCH_S


def find(claim: Claim, touched_at: float) -> list[psutil.Process]:
    """Return the attempt's live processes. `touched_at` is when its supervisor last wrote its status."""
    found = set()
    # The supervisor led a session. Once all in it have ended, its number may come to be a stranger's.
    session = claim.pid if claim.since > psutil.boot_time() else 0
    for process in map(look_up, psutil.pids()):
        with suppress(psutil.Error, OSError):
            if process and (_in_session(process, session, touched_at) or _is_marked(process, claim.key)):
                found |= {process, *process.children(recursive=True)}
    others = (process for process in found if is_alive(process) and process.pid != os.getpid())
    return [process for process in others if not processes.is_engines(process.pid)]  # their keepers end those


def kill(found: list[psutil.Process]) -> None:
    processes.send_to_job([processes.JobProcess(one.pid) for one in found if one.is_running()], signal.SIGKILL)


def _in_session(process: psutil.Process, session: int, touched_at: float) -> bool:
    is_member = bool(session) and process.pid != session and os.getsid(process.pid) == session
    return is_member and process.create_time() < touched_at + 2 * TOUCH_S


def _is_marked(process: psutil.Process, key: str) -> bool:
    """Return whether the process has the attempt's mark in its limits, or the attempt's key in its environment."""
    limits = Path(f"/proc/{process.pid}/limits").read_text().split()
    return str(processes.mark_of(key)) in limits or process.environ().get(RUN_VARIABLE) == key
