"""Finds the launches that run in a container, where the library cannot see which files they use."""

import re
from collections.abc import Sequence
from dataclasses import replace

from gpuqueue.local.watch_table import CONTAINER_ENGINES
from gpuqueue.planner import paths
from gpuqueue.planner.commands import Draft
from gpuqueue.shell.launchers import ALL_CONTAINERS, LAUNCHERS
from gpuqueue.shell.programs import basename

ENGINES = ALL_CONTAINERS.union(CONTAINER_ENGINES, ("docker-compose", "podman-compose"))
ENGINE = re.compile("|".join(ENGINES))
LOG_SUFFIXES = (".log", ".out", ".err")


def runs_container(job: Draft) -> bool:
    return any(_starts_engine(command.words) for command in job.commands)


def _starts_engine(words: Sequence[str]) -> bool:
    if not ENGINE.search(" ".join(words)):
        return False
    from gpuqueue.shell.container_commands import commands_in

    for command in commands_in(words):
        programs = command if basename(command[0]) in LAUNCHERS else command[:1]  # as in `mpirun -n 2 apptainer exec`
        if not ENGINES.isdisjoint(map(basename, programs)):
            return True
    return False


def named_outputs(job: Draft) -> list[str]:
    """Return the paths that the job is told to write. A log of its own says nothing of where its results go."""
    commands = []
    for command in job.commands:
        words = " ".join(command.words).split()  # the command in a container is often one word, after `bash -c`
        # Docker's --workdir only looks like an output.
        commands.append(replace(command, words=[word for word in words if not word.startswith("--workdir")]))
    return [path for path in paths.access(replace(job, commands=commands)).writes if not path.endswith(LOG_SUFFIXES)]
