"""Finds the launches that run in a container, where the library cannot see which files they use."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import replace

from gpuqueue.local.watch_table import CONTAINER_ENGINES
from gpuqueue.planner import paths
from gpuqueue.planner.commands import Draft
from gpuqueue.shell.launchers import LAUNCHERS, unwrap
from gpuqueue.shell.programs import KEYWORDS, SHELLS, basename
from gpuqueue.shell.tokens import split_commands, unquote

ENGINE = re.compile("|".join(CONTAINER_ENGINES))
LOG_SUFFIXES = (".log", ".out", ".err")


def runs_container(job: Draft) -> bool:
    return any(_starts_engine(command.words) for command in job.commands)


def _starts_engine(words: Sequence[str]) -> bool:
    if not ENGINE.search(" ".join(words)):
        return False
    program, *arguments = unwrap(words)
    name = basename(program)
    if name in SHELLS:  # as in `bash -c 'cd data; docker run image'`
        commands = (command for argument in arguments for command in split_commands(argument))
        return any(_starts_engine(_from_program(command.words)) for command in commands)
    if name in LAUNCHERS:  # as in `srun -n 2 apptainer exec`
        return any(basename(argument) in CONTAINER_ENGINES for argument in arguments)
    return name in CONTAINER_ENGINES


def _from_program(words: Sequence[str]) -> list[str]:
    """Return a command's words, without the keywords and variables before its program."""
    return list(itertools.dropwhile(lambda word: word in KEYWORDS or "=" in word, map(unquote, words)))


def named_outputs(job: Draft) -> list[str]:
    """Return the paths that the job is told to write. A log of its own says nothing of where its results go."""
    commands = []
    for command in job.commands:
        words = " ".join(command.words).split()  # the command in a container is often one word, after `bash -c`
        # Docker's --workdir only looks like an output.
        commands.append(replace(command, words=[word for word in words if not word.startswith("--workdir")]))
    return [path for path in paths.access(replace(job, commands=commands)).writes if not path.endswith(LOG_SUFFIXES)]
