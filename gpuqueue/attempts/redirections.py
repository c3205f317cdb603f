"""Finds the files to which a command sends its errors. The cause of a failure is then there, and not in the log."""

import re
from collections.abc import Iterator, Mapping
from string import Template
from typing import NamedTuple

from gpuqueue.shell.tokens import split_commands, unquote

MAX_FILES = 4
MAX_NESTING = 3  # of code inside a word, as in `bash -c '…'`
NO_LOGS: Mapping[str, str] = {}


class ErrorFile(NamedTuple):
    path: str
    appended: bool


def error_files(
    command: str, env: Mapping[str, str], logs: Mapping[str, str] = NO_LOGS, appends: bool = False
) -> list[ErrorFile]:
    """Return the files that the command redirects its errors to.

    `logs` has the files whose redirections the worker changes, each with what it adds to the name, and `appends` says
    that it makes those append. A wrong guess is harmless: the job will not have written that file.
    """
    found = []
    for operator, target in _redirections(command, MAX_NESTING):
        copies_descriptor = operator.endswith("&") and target.strip("-").isdigit()
        takes_errors = operator.startswith(("2>", "&>")) or operator.endswith(">&") or "2>&1" in command
        if ">" not in operator or not target or copies_descriptor or not takes_errors:
            continue
        path = Template(re.sub(r"^~(?=/)", "$HOME", unquote(target))).safe_substitute(env)
        if not path.startswith("/dev/"):
            appended = operator.endswith(">>") or (appends and unquote(target) in logs)
            found.append(ErrorFile(path + logs.get(unquote(target), ""), appended))
    return list(dict.fromkeys(found))[-MAX_FILES:]


def _redirections(code: str, nesting: int) -> Iterator[tuple[str, str]]:
    """Yield each operator with its target. It also looks inside quotes and `$(…)`, which may hold more code."""
    if ">" not in code:
        return
    for command in split_commands(code):
        if nesting:
            for word in command.words:
                yield from _redirections(unquote(word).replace("$(", "("), nesting - 1)
        yield from command.redirections
