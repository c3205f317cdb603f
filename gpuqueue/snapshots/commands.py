"""Rewrites a command to run from the snapshot, and refuses one that would bypass it.

The job's Python finds the snapshot by itself, through `python_hook`. So a command is only rewritten where it runs
something else, or sets PYTHONPATH.
"""

import itertools
import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from gpuqueue.errors import InputError
from gpuqueue.model.text import printable, shorten
from gpuqueue.planner import paths, roles
from gpuqueue.planner.commands import Command, Draft, Redirect, Role, command_of
from gpuqueue.planner.plan import Step
from gpuqueue.shell import programs
from gpuqueue.shell.launchers import unwrap
from gpuqueue.shell.location import Location
from gpuqueue.shell.programs import KEYWORDS
from gpuqueue.shell.tokens import split_commands, unquote
from gpuqueue.snapshots.folders import MANIFEST
from gpuqueue.snapshots.python_hook import CODE_SUFFIXES, CONFIG_SUFFIXES, HOOK, IN_PYTHON, TREE, Copies

VARIABLE = "GPUQUEUE_SNAPSHOT"  # the snapshot's copy of the checkout's root
IN_TREE = f'"${VARIABLE}"/'
ON_PATH = f'"${{{VARIABLE}%/*}}"/{HOOK}'
PRELUDE = f"""
[ -r "${{{VARIABLE}%/*}}"/{MANIFEST} ] || {{
  echo "gpuqueue: the snapshot ${VARIABLE} has been deleted, or cannot be seen from $HOSTNAME." >&2
  exit 1
}}
export PYTHONPATH={ON_PATH}${{PYTHONPATH:+:$PYTHONPATH}}
unset {IN_PYTHON}"""

PYTHON = re.compile(r"python[\d.]*|torchrun|accelerate|deepspeed")
SETS_PATH = re.compile(rf"(?<![\w$-])PYTHONPATH=(?!{re.escape(ON_PATH)})")
QUOTED_SETTING = re.compile(r"""(['"])(PYTHONPATH=)""")
# These leave the content of their files as it is.
KEEP_CONTENT = programs.word_set("chmod chown chgrp touch mkdir git tar zip pip")
# What would make a job run live code unnoticed, or write into its snapshot, each with its cure.
ESCAPES = {
    r"\bpython[\d.]*(?: +-[uBO]+)* +-[uBOs]*[IES][a-zA-Z]*\b": "ignores PYTHONPATH. Drop -I, -E and -S",
    r"\b(?:env +(?:-i|-u *PYTHONPATH)|unset +PYTHONPATH)\b": "clears PYTHONPATH. Leave that out",
    r"(?:^|[;&|(] *)(?:sudo|ssh|docker|podman|singularity|apptainer) .*\b(?:python|torchrun)": (
        "starts Python in another environment. Start it directly"
    ),
}
SCRIPT_ESCAPES = ESCAPES | {
    r"(?<![\w$-])PYTHONPATH=(?!.*\$\{?PYTHONPATH)\S*": "replaces PYTHONPATH. Add :$PYTHONPATH, or submit it with -f",
    r"^[ \t]*(?:cd|pushd) .*(?:\$\{?0|BASH_SOURCE).*": "would work inside the snapshot. Submit the script with -f",
}


class PlacedCommand(NamedTuple):
    """One simple command, and where it stands in a job's text."""

    command: Command
    spans: list[tuple[int, int]]  # where each of its words starts and ends


def simple_commands(text: str, cwd: str) -> Iterator[PlacedCommand]:
    """Yield the commands in a text, each with the folder that it runs in."""
    for raw in split_commands(text):
        words = list(itertools.dropwhile((KEYWORDS | {"{", "!"}).__contains__, raw.words))
        redirects = [Redirect(operator, unquote(target)) for operator, target in raw.redirections]
        if not words and not redirects:
            continue
        command = replace(command_of([unquote(word) for word in words]), redirects=redirects, cwd=cwd)
        yield PlacedCommand(command, raw.spans[len(raw.spans) - len(command.words) :])
        if len(command.words) == 2 and command.words[0] == "cd":
            cwd = paths.absolute(cwd, command.words[1])


def written_by(command: Command) -> list[str]:
    """Return the paths that a command is told to write."""
    if command.words and programs.basename(command.words[0]) in KEEP_CONTENT:
        command = replace(command, words=())
    return paths.access(Draft([command], [command], Location("", 0), command.cwd)).writes


def refuse_escapes(text: str, script: str = "") -> None:
    """Raise if a job's text, or the shell script of this name that it runs, would get round the snapshot."""
    code = re.sub(r"(?m)^[ \t]*#.*", "", text)
    for pattern, cure in (SCRIPT_ESCAPES if script else ESCAPES).items():
        if match := re.search(pattern, code, re.MULTILINE):
            where = f" in {printable(script)}" if script else ""
            cause, _, cure = cure.partition(". ")
            raise InputError(
                f"--snapshot cannot hold: `{printable(shorten(match[0].strip(), 60))}`{where} {cause}.\n"
                f"{cure}, or use --no-snapshot."
            )


def on_snapshot(step: Step, folder: str, copies: Copies) -> Step:
    """Return the step as it runs on a snapshot. A step that already runs on that one is unchanged."""
    prelude = _keeping_hook(step.prelude.replace(PRELUDE, "")) + PRELUDE
    command = _keeping_hook(_pointed(step.command, step.cwd, copies))
    return replace(step, command=command, prelude=prelude, env={**step.env, VARIABLE: f"{folder}/{TREE}"})


def as_typed(step: Step) -> Step:
    """Return the step without the marks of its snapshot, which must not make it another kind of job."""
    if VARIABLE not in step.env:
        return step
    command = step.command.replace(IN_TREE, "").replace(f"{ON_PATH}:", "")
    prelude = step.prelude.replace(PRELUDE, "").replace(f"{ON_PATH}:", "")
    return replace(step, command=command, prelude=prelude, env={k: v for k, v in step.env.items() if k != VARIABLE})


def _keeping_hook(text: str) -> str:
    return SETS_PATH.sub(lambda match: f"{match[0]}{ON_PATH}:", _with_bare_names(text))


def _with_bare_names(text: str) -> str:
    """Return the text with `env 'PYTHONPATH=a b'` as `env PYTHONPATH='a b'`, so the hook's path is not quoted."""
    if not QUOTED_SETTING.search(text):
        return text
    for command, spans in simple_commands(text.partition("<<")[0], "/"):
        run = () if "export" in command.words[:1] else unwrap(command.words)
        for start, _ in spans[: len(spans) - len(run)]:
            if match := QUOTED_SETTING.match(text, start):
                text = text[:start] + match[2] + match[1] + text[match.end() :]
    return text


def _pointed(text: str, cwd: str, copies: Copies) -> str:
    """Return the text with the files that programs other than Python are given replaced by their copies."""
    changes = []
    for command, spans in simple_commands(text.partition("<<")[0], cwd):  # a here-document is not bash
        program = unwrap(command.words)[:1]
        if not program or PYTHON.fullmatch(programs.basename(program[0])):
            continue
        if roles.role_of(command) is Role.PRINT or program[0] in KEEP_CONTENT:
            continue
        pointed = copies.point(command.words, command.cwd, CODE_SUFFIXES + CONFIG_SUFFIXES)
        if "/" in program[0]:
            at = command.words.index(program[0])
            pointed[at] = copies.of(os.path.join(command.cwd, program[0])) or program[0]
        for span, word, new in zip(spans, command.words, pointed, strict=True):
            if new != word and "$" not in word:
                changes.append(
                    (span, IN_TREE.join(part and shlex.quote(part) for part in new.split(copies.tree + "/")))
                )
    for (start, end), word in reversed(changes):
        text = text[:start] + word + text[end:]
    return text
