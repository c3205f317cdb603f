"""Reads the scripts that need no evaluation: bare lists of commands, and `--lines`."""

import re
import shlex
from dataclasses import replace

from gpuqueue.planner import programs
from gpuqueue.planner.commands import Command, Draft, Mark, Parts, Redirect, Within, command_of
from gpuqueue.planner.gpus import DEVICES, give_way
from gpuqueue.planner.messages import MOST_JOBS, Location, Notes, too_many
from gpuqueue.planner.sweeps import FIELD, Sweep

# A launcher and literal words, which mean to bash just what they look like.
LAUNCHER = r"(?:python[\d.]*|torchrun)"
PLAIN = re.compile(rf"[ \t]*{LAUNCHER}(?:[ \t]+[\w@%+=:,./-]+){{2,}}[ \t]*")
QUOTED = re.compile(r"""'[^']*'|"[^"$`\\]*\"""")
WORD = re.compile(rf"(?:[\w@%+=:,./-]++|{QUOTED.pattern})++")
LITERAL = re.compile(
    rf"[ \t]*(?:{DEVICES}=(?P<choice>[\d,]+) +)?(?:nohup +)?(?P<words>{LAUNCHER}(?:[ \t]+{WORD.pattern}){{2,}})"
    r"(?: +(?P<operator>&?>>?) *(?P<file>[\w@%+=:,./-]+)(?P<errors> +2>&1)?)?(?P<background> *&)?(?:[ \t]+(?:#.*)?)?"
)
NOT_PLAIN = re.compile(r"#\s*(?:SBATCH|gpuqueue)|-m[ \t]+(?:pip|venv)\b")
QUOTING = r"""\\.|'[^']*'|"(?:[^"\\]|\\.)*\""""
CHOICE = r"""(?:\$\([^)]*\)+|[\w,.$"'{}-])*"""
PIN = re.compile(rf"{QUOTING}|(?P<pin>(?:\bexport +)?(?<![^\s;&(]){DEVICES}=(?P<choice>{CHOICE})[ \t]*)")
COMMENT = re.compile(rf"{QUOTING}|(?P<comment>(?:^|(?<=[\s;&]))#.*)")


def plain_lines(text: str, source: str, cwd: str, notes: Notes) -> list[Draft] | None:
    """Return the jobs of a script that holds nothing but literal launches, or None for any other script."""
    if NOT_PLAIN.search(text) or ("&" in text and programs.LOCAL_ADDRESS.search(text)):
        return None
    jobs, found = [], Notes()
    for number, line in enumerate(text.split("\n"), 1):
        place = Location(source, number)
        if PLAIN.fullmatch(line):
            jobs.append(_alone(Command(line.split()), place, cwd))
        elif match := LITERAL.fullmatch(line):
            jobs.append(job := _alone(_literal(match), place, cwd))
            if match["background"]:
                job.background, job.trail = True, (Mark(Within.BACKGROUND, str(number)),)
            give_way(job, match["choice"], found)
            if programs.is_server(job.commands[0].words, job.background):
                return None
        elif line.lstrip(" \t")[:1] not in ("", "#"):
            return None
        if len(jobs) > MOST_JOBS:
            raise too_many(place)
    notes.texts |= found.texts
    return jobs


def _alone(command: Command, place: Location, cwd: str) -> Draft:
    return Draft([command], [command], place, cwd)


def _literal(match: re.Match[str]) -> Command:
    words = WORD.findall(match["words"])
    if QUOTED.search(match["words"]):
        words = [QUOTED.sub(lambda quoted: quoted[0][1:-1], word) for word in words]
    redirects = [Redirect(match["operator"], match["file"])] if match["file"] else []
    return Command(words, (), redirects + [Redirect("2>&", "1")] * bool(match["errors"]))


def each_line(text: str, source: str, cwd: str, notes: Notes, sweep: Sweep) -> list[Draft]:
    jobs = []
    for number, line in enumerate(text.split("\n"), 1):
        place = Location(source, number)
        if PLAIN.fullmatch(line):
            jobs.append(_alone(Command(line.split()), place, cwd))
        elif job := _job_of(line.strip(" \t"), place, cwd, notes, sweep):
            jobs.append(job)
        if len(jobs) > MOST_JOBS:
            raise too_many(place)
    return jobs


def _job_of(line: str, place: Location, cwd: str, notes: Notes, sweep: Sweep) -> Draft | None:
    from gpuqueue.planner.syntax.parser import Parser

    parser = Parser(line, place.source, place.line)
    if not (statements := parser.statements()):
        return None
    line = COMMENT.sub(lambda match: "" if match["comment"] else match[0], line).rstrip()
    if (len(line) - len(line.rstrip("\\"))) % 2 or parser.documents:
        raise place.refusal("this line goes on in the next, but --lines takes each alone.", "Drop --lines.")
    if statements[-1].background:
        line = line.removesuffix("&").rstrip() if len(statements) == 1 else line + " wait"
    choices = [match["choice"].strip("'\"") for match in PIN.finditer(line) if match["pin"]]
    line = PIN.sub(lambda match: _without_pin(match) if match["pin"] else match[0], line)
    job = Draft(_with_fields(line, sweep), _commands(line), place, cwd, options=parser.options.get(place.line, {}))
    give_way(job, max(choices, key=len, default=None), notes)
    return job


def _without_pin(match: re.Match[str]) -> str:
    rest = match.string[match.end() :]
    return "true " if rest[:1] in ("", ";", "&") else "export " if match["pin"].startswith("export") else ""


def _commands(line: str) -> list[Command]:
    """Return the line's command, read only well enough for names and hints."""
    try:
        words = shlex.split(line)
    except ValueError:
        words = line.split()
    command = command_of(words)
    return [replace(command, words=programs.unwrapped(command.words))]


def _with_fields(line: str, sweep: Sweep) -> Parts:
    """Return the line, with each {KEY} taken out of its quotes so that the value can be quoted on its own."""
    parts: Parts = []
    start, inside = 0, ""
    for match in re.finditer(rf"""\\[^']|['"]|{FIELD.pattern}""", line) if sweep.values else ():
        if match[1] in sweep.values or match[1] == "id":
            parts += [line[start : match.start()] + inside, Command([match[0]]), inside]
            start = match.end()
        elif match[0] in "'\"" and inside in ("", match[0]):
            inside = "" if inside else match[0]
    return [*parts, line[start:]]
