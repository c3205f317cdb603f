"""What a job's environment keeps of the submitter's, and what is added to it."""

import fnmatch
import re
import socket
from collections.abc import Mapping

# These belong to the queue, or to the submitting host or terminal.
LEFT_BEHIND = """
    GPUQUEUE_URL GPUQUEUE_DASHBOARD_TOKEN GPUQUEUE_STATE_DIR GPUQUEUE_JOB_ID GPUQUEUE_ATTEMPT GPUQUEUE_RUN_UID
    CUDA_VISIBLE_DEVICES HOSTNAME DISPLAY WAYLAND_DISPLAY XAUTHORITY WINDOWID SESSION_MANAGER SSH_* TMUX*
    STY XDG_RUNTIME_DIR XDG_SESSION_* XDG_SEAT* XDG_VTNR DBUS_* GPG_TTY GPG_AGENT_INFO VSCODE_*
    TERM_PROGRAM* TERM_SESSION_ID INVOCATION_ID JOURNAL_STREAM NOTIFY_SOCKET COLUMNS LINES SHLVL PWD OLDPWD _
""".split()  # noqa: SIM905
UNLESS_SET = {
    "PYTHONUNBUFFERED": "1",
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
}
RUN_VARIABLE = "GPUQUEUE_RUN_UID"  # marks every process of one attempt


def portable(env: Mapping[str, str]) -> dict[str, str]:
    left_behind = re.compile("|".join(map(fnmatch.translate, LEFT_BEHIND)))
    # Names that a shell or screen may have set, but that people use too.
    theirs = {"HOST": env.get("HOST") == socket.gethostname(), "WINDOW": "STY" in env}
    return {name: value for name, value in env.items() if not left_behind.match(name) and not theirs.get(name)}


def for_job(env: Mapping[str, str], job_id: int, attempt: int, run: str, devices: str, port: int) -> dict[str, str]:
    return {
        **UNLESS_SET,
        **env,
        "CUDA_VISIBLE_DEVICES": devices,
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
        "GPUQUEUE_JOB_ID": str(job_id),
        "GPUQUEUE_ATTEMPT": str(attempt),
        RUN_VARIABLE: run,
        "MASTER_PORT": str(port),
        "PET_MASTER_PORT": str(port),
    }
