"""Slurm's commands, on top of the client. docs/slurm.md says how to use them.

Each command has a module of its name. `sbatch`, `srun` and `salloc` turn their `options` into an `allocation`, and
queue jobs whose command is the `runner`: it sets Slurm's variables, runs the script, and delivers signals. `srun`
starts `tasks` on its own node, and through `gpuqueue.remote` on others. The other commands read `rows`, and print
`fields`.
"""

import os
import shlex
import sys

from gpuqueue.errors import InputError

COMMANDS = ("sbatch", "srun", "salloc", "squeue", "sacct", "scancel", "scontrol", "sinfo")
PARTITION, CLUSTER = "main", "gpuqueue"
VERSION = "slurm 22.05.8 (gpuqueue)"  # tools choose their flags by the number
MARK = "# Written by `gpuqueue slurm`."


def write_commands(folder: str) -> list[str]:
    """Write the commands into the folder, and return their paths. Files from anywhere else are never replaced."""
    # With `exec`, no shell is left that a TERM could kill while a job requeues itself.
    text = f'#!/bin/sh\n{MARK}\nexec {shlex.quote(sys.executable)} -Pm {__name__} "$0" "$@"\n'
    paths = [os.path.join(os.path.abspath(folder), name) for name in COMMANDS]
    for path in filter(os.path.lexists, paths):
        if not _is_ours(path):
            raise InputError(f"{path} is there already, and is not gpuqueue's.\nChoose another folder.")
    os.makedirs(folder, exist_ok=True)
    for path in paths:
        draft = f"{path}.{os.getpid()}"
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o777), "wb") as file:
            file.write(os.fsencode(text))
        os.replace(draft, path)
    return paths


def _is_ours(path: str) -> bool:
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return MARK.encode() in file.read(100)
