"""Lets the commands reach the same queue from inside a job.

A job is never given GPUQUEUE_URL, since it holds a password. If the submitter's shell has it, it is saved in a private
file in the home folder, and the job is told that file's name.
"""

import hashlib
import os
from contextlib import suppress

from gpuqueue import config
from gpuqueue.client import Client
from gpuqueue.errors import Unreachable

# In a job: the name of the file with the URL, or the state folder of the private Redis, or FROM_CONFIG.
QUEUE_VARIABLE = "GPUQUEUE_SLURM_QUEUE"
FROM_CONFIG = "config"


def connect() -> Client:
    """Return a client of the queue that this job came from or, outside a job, of the usual one."""
    if not (queue := os.environ.get(QUEUE_VARIABLE)) or os.environ.get("GPUQUEUE_URL"):
        return Client()
    if os.path.isabs(queue):
        os.environ.setdefault("GPUQUEUE_STATE_DIR", queue)
        return Client(config.PRIVATE)
    with suppress(OSError):
        return Client((config.config_dir() / os.path.basename(queue)).read_text())
    if not config.redis_url():
        raise Unreachable(f"{config.host_name()} does not know the queue's URL.\nRun `gpuqueue connect` there.")
    return Client()


def queue_locator(client: Client) -> str:
    """Return the value of QUEUE_VARIABLE for a job that this process submits."""
    given = os.environ.get("GPUQUEUE_URL")
    if not given and (inherited := os.environ.get(QUEUE_VARIABLE)):
        return inherited
    if not (url := config.redis_url()):
        return str(config.state_dir())
    if not given:
        return FROM_CONFIG
    where = f"{client.connection.address} {url.partition('#')[0].rpartition('@')[2]}"
    path = config.config_dir() / f"slurm-url-{hashlib.sha256(where.encode()).hexdigest()[:12]}"
    with suppress(OSError):  # only a job that calls these commands needs it, and it then says what to do
        if not path.exists() or path.read_text() != url:
            config.write_private(path, url.encode())
    return path.name
