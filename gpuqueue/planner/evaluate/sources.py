"""Finds the commands that call another script, and keeps the rewritten file of each script."""

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from gpuqueue.planner import paths
from gpuqueue.planner.evaluate.bash import to_bytes
from gpuqueue.planner.evaluate.disk import Disk
from gpuqueue.planner.evaluate.rewrite import Rewriter
from gpuqueue.planner.evaluate.sites import Site
from gpuqueue.planner.evaluate.syntax import check_syntax
from gpuqueue.planner.messages import Notes
from gpuqueue.shell import programs
from gpuqueue.shell.launchers import skip_flags
from gpuqueue.shell.location import Location
from gpuqueue.shell.parser import Parser
from gpuqueue.shell.slurm import split_flags
from gpuqueue.shell.text import MAX_SCRIPT_BYTES, decode

SCRIPT_NAME = re.compile(r".*\.(?:sh|bash|slurm|sbatch)")
# Most scripts for zsh mean the same to bash, but not its options and arrays.
OTHER_LANGUAGE = re.compile(
    r"#!.*\b(?:python[\d.]*|perl|Rscript|ruby|node|t?csh|fish|zsh(?=(?s:.*?)(?:setopt |\w=\()))\b"
)
# Files and hooks that only set an environment up. They run as they are, with all that they call.
TRUSTED_FILE = re.compile(
    r"(?:^|/)(?:(?:de)?activate|conda\.sh|mamba\.sh|\.bashrc|\.bash_profile|\.profile|\.zshrc|setvars\.sh|nvm\.sh"
    r"|virtualenvwrapper\.sh|setup-env\.sh)$|^/etc/|/(?:profile|activate)\.d/|/(?:lmod|[Mm]odules)/(?:.*/)?init/|^/opt/ros/"
)
TRUSTED_HOOK = re.compile(r"^(?:__conda_\w+|__mamba_\w+|pyenv|module|_direnv_hook) ?\(\)", re.MULTILINE)


class Sources:
    def __init__(self, folder: str, swept: bool, notes: Notes) -> None:
        self.notes = notes
        self.folder = folder
        self.swept = swept
        self.sites: list[Site] = []
        self.top_lines: list[int] = []  # where the statements of the first file start
        self.files: dict[tuple[str, str, str], str] = {}

    def code(self, text: str, start: Location) -> str:
        parser = Parser(text, *start)
        statements = parser.statements()
        for line in parser.escaped_blanks[:1]:
            note = "a backslash and a blank end this line, so its command gets a blank as an argument. Remove the two."
            self.notes.add("escaped blank", Location(start.source, line), note)
        if not self.sites:
            self.top_lines = [statement.pipelines[0].line for statement in statements]
        return Rewriter(parser, self.sites, swept=self.swept).rewritten(statements)

    def file(self, text: str, source: str, ending: str = "") -> str:
        """Return the path of a file that holds the rewritten text."""
        if (source, text, ending) not in self.files:
            check_syntax(text, source)
            self.files[source, text, ending] = path = os.path.join(self.folder, f"{len(self.files)}.sh")
            with open(path, "wb") as file:
                file.write(to_bytes(self.code(text, Location(source, 1)) + ending))
        return self.files[source, text, ending]

    def error(self, line: str) -> tuple[Location | None, str]:
        """Return a message from bash, with the script's own line in place of the rewritten one."""
        if not (match := re.fullmatch(r"(\S+): (?:eval: )?line (\d+): (.*)", line)):
            return None, line
        for (source, _, _), path in self.files.items():
            if path == match[1]:
                with open(path, "rb") as file:
                    marks = re.findall(rb"^#@(\d+)$", b"".join(file.readlines()[: int(match[2])]), re.MULTILINE)
                return Location(source, int(marks[-1]) if marks else 1), match[3]
        return None, match[3]


def read_script(path: str, name: str) -> str | None:
    try:
        if not os.path.isfile(path):
            return None
        with open(path, "rb") as file:
            return decode(file.read(MAX_SCRIPT_BYTES + 1), name)
    except OSError:
        return None


class ScriptCall(NamedTuple):
    text: str
    source: str
    args: Sequence[str]
    flags: Sequence[str] = ()  # the flags of bash or sbatch


def called_script(words: Sequence[str], cwd: str, disk: Disk) -> ScriptCall | None:
    """Return the shell script that the command runs, if it can be read now."""
    name, rest = programs.basename(words[0]), words
    if name == "sbatch":
        given, rest = split_flags(words[1:])
        if "--wrap" in given:
            return ScriptCall(given["--wrap"], "sbatch --wrap", (), words[1:])
    elif name in programs.SHELLS:
        rest = skip_flags(words[1:], programs.word_set("-o -eo -euo -euxo"))
    elif not ("/" in words[0] and SCRIPT_NAME.fullmatch(name)):
        return None
    flags = words[1 : len(words) - len(rest)]
    if not rest or (name != "sbatch" and any(re.fullmatch(r"-\w*[cns]\w*", flag) for flag in flags)):
        return None
    path = paths.absolute(cwd, rest[0])
    text = None if disk.writer(path, cwd) else read_script(disk.locate(path, cwd), rest[0])
    return None if text is None or OTHER_LANGUAGE.match(text) else ScriptCall(text, rest[0], rest[1:], flags)
