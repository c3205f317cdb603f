"""Makes one job of several, and gives jobs the redirections of the code around them."""

import os
import re
import zlib
from collections.abc import Sequence
from dataclasses import replace

from gpuqueue.scripts import paths
from gpuqueue.scripts.jobs import Command, Event, Job, Parts, Redirect, Role, piped, quote, variable, weightiest
from gpuqueue.scripts.secrets import may_show

LINE_FILTERS = ("tee", "grep", "egrep", "cat", "ts", "sed", "tr", "cut", "stdbuf")
APPENDING = {">": ">>", ">|": ">>", "1>": "1>>", "2>": "2>>", "&>": "&>>", ">&": "&>>"}


def join(jobs: Sequence[Job], operators: Sequence[str]) -> Job:
    """`operators` holds &&, || or ; for each gap."""
    if len(jobs) == 1:
        return jobs[0]
    launches = [job for job in jobs if job.role is Role.LAUNCH]
    main = (launches or jobs)[0]
    whole = replace(main, parts=[], cwd=jobs[0].cwd, role=weightiest(job.role for job in jobs))
    whole.prelude = tuple(dict.fromkeys(line for job in jobs for line in job.prelude))
    for operator, job in zip(["", *operators], jobs, strict=True):
        loosest = _loosest(job.parts)
        needs_braces = (loosest == ";" and {"&&", "||"} & set(operators)) or (
            loosest in ("&&", "||") and operator in ("&&", "||")
        )
        whole.parts += [{"": "", ";": "; "}.get(operator, f" {operator} ")] if operator else []
        whole.parts += _moved(job, whole) or (_braced(job.parts) if needs_braces else job.parts)
    whole.commands = [replace(command, cwd=command.cwd or job.cwd) for job in jobs for command in job.commands]
    whole.options = {key: value for job in jobs for key, value in job.options.items()}
    whole.hints = {key: value for job in sorted(launches, key=_gpus) for key, value in job.hints.items()}
    whole.strict = any(job.strict for job in jobs)
    whole.place = jobs[0].place
    return whole


def in_sequence(jobs: Sequence[Job]) -> Job:
    return join(jobs, ["&&" if job.strict and job.role is not Role.PRINT else ";" for job in jobs[:-1]])


def _gpus(job: Job) -> int:
    return int(job.hints.get("gpus", 1))


def _loosest(parts: Parts) -> str:
    """The operator that binds least, outside any brackets."""
    depth, found = 0, set()
    for glue in (part.strip() for part in parts if isinstance(part, str)):
        depth += (glue in ("{", "(")) - (glue in ("; }", ")"))
        found.add("" if depth else glue)
    return next((operator for operator in (";", "||", "&&", "|") if operator in found), "")


def _braced(parts: Parts) -> Parts:
    return ["{ ", *parts, "; }"]


def _moved(job: Job, whole: Job) -> Parts:
    """The job in a subshell that has its own folder and environment, where these are not those of the whole.

    Values that must not be shown go to the prelude of the whole.
    """
    setup = []
    if job.cwd != whole.cwd:
        setup.append(
            Command(["cd", "./" + job.cwd[len(whole.cwd) + 1 :] if job.cwd.startswith(whole.cwd + "/") else job.cwd])
        )
    for name in sorted(job.env.keys() | whole.env.keys()) if job.env is not whole.env else ():
        value = job.env.get(name, job.inherited.get(name))
        if value == whole.env.get(name, job.inherited.get(name)):
            continue
        if value and not may_show(name, value, job.inherited):
            # Named by a checksum, as joined jobs are joined again. The whole environment keeps it from being guessed.
            private = f"{name}_{zlib.crc32(ascii((value, job.inherited)).encode()):08x}"
            whole.prelude += (f"{private}={quote(value)}",)
            value = variable(private)
        setup.append(Command(["unset", name] if value is None else ["export", f"{name}={value}"]))
    if not setup:
        return []
    inner = _braced(job.parts) if _loosest(job.parts) in (";", "||") else job.parts
    return ["(", *(part for command in setup for part in (command, " && ")), *inner, ")"]


def redirected(job: Job, redirects: Sequence[Redirect], filters: Sequence[Command], cwd: str) -> Job:
    """The job with the redirections and pipeline of the code around it, which was entered in `cwd`."""
    if job.cwd != cwd:
        redirects, filters = _anchored(Command([], (), redirects), cwd).redirects, [_anchored(c, cwd) for c in filters]
    outer = Command([], (), redirects)
    first = job.parts[0]
    if len(job.parts) == 1 and isinstance(first, Command):
        parts: Parts = [replace(first, redirects=[*redirects, *first.redirects])]
    elif redirects or _loosest(job.parts) not in ("", "|"):
        parts = _braced(job.parts) + ([" ", outer] if redirects else [])
    else:
        parts = list(job.parts)
    parts += [" | ", *piped(filters)] if filters else []
    return replace(job, parts=parts, commands=[*job.commands, outer, *filters])


def _anchored(command: Command, cwd: str) -> Command:
    files = {*paths.outputs(command), *(r.file for r in command.redirects)} - {""}
    return command.edited(lambda w: os.path.join(cwd, w) if w in files and not w.startswith("\ud800") else w)


def appending(command: Command) -> Command:
    """For output that several jobs share."""

    def target(text: str) -> str:
        return re.sub(r"^(\ud800>\(.*?\btee) (?!-\w*a|--append)", r"\1 -a ", text)

    words = command.words
    if words and words[0] == "tee" and not any(map(paths.APPEND_FLAG.fullmatch, words)):
        words = ["tee", "-a", *words[1:]]
    redirects = [
        Redirect(r.operator, target(r.target))
        if not r.file
        else Redirect(APPENDING.get(r.operator, r.operator), r.target)
        for r in command.redirects
    ]
    return replace(command, words=words, redirects=redirects)


def share_output(events: list[Event], stages: Sequence[Command], around: Job) -> list[Event]:
    """What `for ...; done > log` and the like come to. `stages` has the code's own redirections first."""
    files = [file for command in stages for file in paths.outputs(command)]
    jobs = [event for event in events if isinstance(event, Job)]
    if not any(job.role is Role.LAUNCH for job in jobs):
        printed = [job for job in jobs if job.role is Role.PRINT]
        events = [event for event in events if not isinstance(event, Job) or event.role is not Role.PRINT]
        empty = replace(around, parts=[Command([":"])])
        return [*events, redirected(in_sequence(printed or [empty]), stages[0].redirects, stages[1:], around.cwd)]
    if files and not any(paths.LOG_FILE.search(file) for file in files):
        events = _with_printed(events)
    launches = [job for job in jobs if job.role is Role.LAUNCH]
    first: list[Event] = []
    if len(launches) > 1:
        if odd := [command for command in stages[1:] if not command.words or command.words[0] not in LINE_FILTERS]:
            cause = f"`{odd[0]}` needs the output of several launches at once, but each is a job of its own."
            raise around.place.refusal(cause, "Send each launch's output to a file, and read the files after a `wait`.")
        shared = [appending(command) for command in stages]
        for old, new in zip(stages, shared, strict=True):
            for file in paths.outputs(old) if old != new else ():
                if os.path.isfile(paths.absolute(around.cwd, file)):
                    empty_it = Command([":"], (), [Redirect(">", file)])
                    first.append(replace(around, parts=[empty_it], commands=[empty_it], role=Role.LOG))
        stages = shared
    return first + [
        redirected(event, stages[0].redirects, stages[1:], around.cwd)
        if isinstance(event, Job) and event.role is Role.LAUNCH
        else event
        for event in events
    ]


def _with_printed(events: list[Event]) -> list[Event]:
    """Headings belong in a results file, so each goes with the launch after it, and the rest with the last."""
    kept: list[Event] = []
    printed: list[Job] = []
    last: tuple[int, Job] | None = None
    for event in events:
        if isinstance(event, Job) and event.role is Role.PRINT:
            printed.append(event)
            continue
        if isinstance(event, Job) and event.role is Role.LAUNCH:
            event, printed = join([*printed, event], [";"] * len(printed)), []
            last = len(kept), event
        kept.append(event)
    if last and printed:
        kept[last[0]] = join([last[1], *printed], ["&&"] * len(printed))
    return kept
