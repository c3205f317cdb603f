"""Tells the variables that a job was given from its user's own, so that a job which it submits has only the latter."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress

from gpuqueue.model.ranks import NODE_RANK, NODES

GIVEN = "GPUQUEUE_GIVEN"  # JSON: for each variable that the job was given, its value and the user's own, if any
_OF_RANK = r"MASTER_ADDR|MASTER_PORT|WORLD_SIZE|(?:NODE_|LOCAL_)?RANK"
# Wherever the variable on the left is set, those on the right describe the process's place in its job, whatever their
# values: launchers set them again for each process that they start.
PLACE_IN_JOB = {
    NODES: (
        rf"{_OF_RANK}|{NODES}|{NODE_RANK}"
        r"|PET_(?:NNODES|NODE_RANK|MASTER_ADDR|MASTER_PORT|RDZV_ENDPOINT|RDZV_ID|LOCAL_ADDR)"
    ),
    "GPUQUEUE_SLURM_FOLDER": r"GPUQUEUE_SLURM_FOLDER|MASTER_ADDR|SLURMD?_(?!CONF|CLUSTERS|JWT|TIME_FORMAT)\w+",
    "TORCHELASTIC_RUN_ID": (
        rf"{_OF_RANK}|(?:GROUP|ROLE)_RANK|(?:LOCAL|GROUP|ROLE)_WORLD_SIZE|ROLE_NAME"
        r"|TORCHELASTIC_(?:RUN_ID|RESTART_COUNT|MAX_RESTARTS|USE_AGENT_STORE|ERROR_FILE|SIGNALS_TO_HANDLE)"
    ),
}
# What a job is given for its host alone. A container has its own paths, user and numbers of cards.
HOST_ONLY = ("PWD", "HOME", "USER", "LOGNAME", "CUDA_VISIBLE_DEVICES")


def for_containers(env: Mapping[str, str], users_env: Mapping[str, str]) -> list[str]:
    """Return the names of the variables that the queue has given a job, and that its containers need too."""
    # Some programs refuse to start with a port and no ranks.
    left_out = HOST_ONLY if NODES in env else (*HOST_ONLY, "MASTER_PORT")
    return [name for name, value in env.items() if value != users_env.get(name) and name not in left_out]


def with_record(env: Mapping[str, str], users_env: Mapping[str, str]) -> dict[str, str]:
    """Return a job's environment, with a record of how it differs from its user's."""
    given = {name: (value, users_env.get(name)) for name, value in env.items() if value != users_env.get(name)}
    given.pop(GIVEN, None)
    return {**env, GIVEN: json.dumps(given, ensure_ascii=False, separators=(",", ":"))}


def users_own(env: Mapping[str, str]) -> dict[str, str]:
    """Return a process's environment without what it has from being part of a job.

    A variable that the job has since set to another value is the user's.
    """
    of_place = re.compile("|".join([GIVEN, *(names for marker, names in PLACE_IN_JOB.items() if marker in env)]))
    own: dict[str, str | None] = {name: value for name, value in env.items() if not of_place.fullmatch(name)}
    with suppress(ValueError, TypeError, AttributeError):  # the job can change the record
        for name, (given, earlier) in json.loads(env.get(GIVEN, "{}")).items():
            if env.get(name) == given:
                own[name] = earlier
    return {name: value for name, value in own.items() if isinstance(value, str)}
