"""Finds the files to which a command sends its errors. The cause of a failure is then there, and not in the log."""

import re
import shlex
from collections.abc import Mapping
from string import Template
from typing import NamedTuple

MOST_FILES = 4
REDIRECTION = re.compile(r"""(\b2|&)?>(>?)(&?)\|?[ \t]*((?:"[^"]*"|'[^']*'|\\.|[^\s'"\\<>|&;()])+)""")


class ErrorFile(NamedTuple):
    path: str
    appended: bool


def error_files(command: str, env: Mapping[str, str]) -> list[ErrorFile]:
    """Return the files that the command redirects its errors to.

    It also looks inside quotes, for `bash -c '…'`. A wrong guess is harmless: the job will not have written that file.
    """
    found = []
    for errors, appended, both, word in REDIRECTION.findall(command):
        if (both and word.strip("-").isdigit()) or not (errors or both or "2>&1" in command):
            continue
        try:
            (path,) = shlex.split(word)
        except ValueError:
            continue
        path = Template(re.sub(r"^~(?=/)", "$HOME", path)).safe_substitute(env)
        if not path.startswith("/dev/"):
            found.append(ErrorFile(path, bool(appended)))
    return list(dict.fromkeys(found))[-MOST_FILES:]
