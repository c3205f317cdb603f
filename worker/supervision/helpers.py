"""Tells the helpers that a job leaves behind, such as monitors and servers, from the programs that do its work."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from functools import partial

from .processes import JobProcess
from .user_files import Errand

# These only show what others do, for ever, and some of them compute enough to look busy.
HOST_MONITORS = ("top", "htop", "vmstat", "iostat", "mpstat", "pidstat", "sar", "dstat")
MONITORS = (*HOST_MONITORS, "nvidia-smi", "dcgmi", "gpustat", "nvitop", "nvtop", "tail", "watch", "tensorboard")
WRAPPERS = ("timeout", "time")
FILTERS = ("grep", "egrep")  # they exit with 1 if no line has matched
MAX_SCRIPT_BYTES = 1 << 18
MAX_NAME_CHARS = 60
LISTENING, ACCEPTS_CONNECTIONS = "0A", 0x10000  # a TCP socket's state, and a Unix socket's flag
LOOP_WORD = re.compile(r"(?:^|[;&|({])\s*(do|done)(?=[\s;&|<>)]|$)", re.MULTILINE)
FOR_EVER = re.compile(r"\b(?:while\s+(?:true|:|sleep\s[^;&|\n]+|\[+ (?:1|true) \]+|\(\( ?1 ?\)\))|until\s+false)\s*$")
WAY_OUT = re.compile(r"\b(?:break|exit|return|exec)\b")
IN_BACKGROUND = re.compile(r"(?:^|;|(?<=&\s))\s*((?:[^;&\n]|&&|[<>|]&|&>)++)&", re.MULTILINE)
COMPOUND = re.compile(r"^(?:done|fi|esac|eval|source|\.|\$\S+)(?!\S)|^[}\"]|^[^(]*\)|^\(|&&|\|\|")
FUNCTION = re.compile(r"\bfunction\s+([\w-]+)|^\s*([\w-]+)\s*\(\)", re.MULTILINE)
SLEEP = re.compile(r"\bsleep\s+([^\s;&|)]+)")
# A time limit of the script's own: `(sleep 1h; kill $$) &`.
WATCHDOG = re.compile(
    r"[({]\s*sleep [^;&\n]+(?:(?:;|&&|\n)\s*(?:echo|p?kill|sleep) (?:[^;&|()}\n]|(?<=\w)}|(?<=>)&)++)+"
)
WATCHDOG_END = re.compile(r"[;\s]*[)}]")
# How multiprocessing and joblib start a worker that is not forked, and the processes that serve it.
POOL_PROCESS = re.compile(r"\0-c\0from (?:multiprocessing|[\w.]*loky)\.|\0-m\0[\w.]*loky\.")


def _script_of(process: JobProcess) -> str:
    """Return the script or module that an interpreter runs, or nothing."""
    words = process.command_line.split("\0")[1:]
    if not (process.is_shell or process.name.startswith("python")) or "-c" in words:
        return ""
    return next((word for word in words if not word.startswith("-")), "")


def shown_name(process: JobProcess) -> str:
    """Return a name for the process without its arguments, since the whole lab reads it."""
    name, script = "a container" if process.is_keeper else process.name, os.path.basename(_script_of(process))
    return (script if script.startswith(name) else f"{name} {script}".strip())[:MAX_NAME_CHARS]


def programs(tree: list[JobProcess]) -> list[JobProcess]:
    """Return the processes of a tree that have only shells and wrappers above them."""
    carriers = {tree[0].parent}
    for process in tree:
        if process.parent in carriers and (process.is_shell or process.name in WRAPPERS):
            carriers.add(process.pid)
    return [process for process in tree if process.parent in carriers and process.pid not in carriers]


def are_monitors(tree: list[JobProcess]) -> bool:
    """Return whether the tree has only monitors and what reads their output, or is a `sleep` that leads nowhere."""
    found = programs(tree)
    monitors = [one for one in found if one.name in MONITORS or _script_of(one).partition(".main")[0] in MONITORS]
    readers = [one for one in found if one.reads and one not in monitors]
    return tree[0].name == "sleep" or (bool(monitors) and len(monitors) + len(readers) == len(found) > 0)


def without_a_reader(found: dict[int, JobProcess]) -> set[int]:
    """Return those of the job's processes whose output goes to a pipe that nobody reads any more."""
    readers = (*found.values(), JobProcess(os.getpid()))
    read = {pipe for process in readers for pipe in (process.reads, *process.captured_pipes())}
    return {pid for pid, process in found.items() if process.writes[0] and process.writes[0] not in read}


def status_is_no_verdict(process: JobProcess) -> bool:
    """Return whether a process's exit code says nothing of the job's work."""
    return process.is_keeper or process.name in (*MONITORS, *FILTERS, "conmon")


def _sockets(process: JobProcess, table: str) -> list[list[str]]:
    """Return the process's rows in one of the kernel's tables of sockets."""
    own = {target[8:-1] for target in process.open_targets() if target.startswith("socket:")}
    with suppress(OSError), open(f"/proc/{process.pid}/net/{table}", errors="replace") as rows:
        column = 6 if table == "unix" else 9
        return [row for row in map(str.split, rows if own else ()) if own.intersection(row[column : column + 1])]
    return []


def listens(process: JobProcess) -> bool:
    """Return whether the process is a server."""
    if any(row[3] == LISTENING for row in _sockets(process, "tcp") + _sockets(process, "tcp6")):
        return True
    return any(int(row[3], 16) & ACCEPTS_CONNECTIONS for row in _sockets(process, "unix"))


def _has_connection(process: JobProcess) -> bool:
    return bool(_sockets(process, "tcp") or _sockets(process, "tcp6"))


def are_pool_workers(tree: list[JobProcess]) -> bool:
    """Return whether a program has started all these to do parts of its work, and none can get more from elsewhere."""
    return all(
        (one.is_forked_copy or POOL_PROCESS.search(one.command_line))
        and not (one.is_shell or one.is_keeper or _has_connection(one))
        for one in tree
    )


def may_await_work(process: JobProcess) -> bool:
    """Return whether a process that looks idle may be waiting for a GPU, another machine or a container."""
    return process.is_keeper or _has_connection(process) or "/dev/nvidia-uvm" in process.open_targets()


def _count_background_shells(script: str) -> int:
    """Return how many of the script's `&` start code of its own, and not just a program."""
    functions = {"".join(names) for names in FUNCTION.findall(script)}
    commands = IN_BACKGROUND.findall(script.replace("\\\n", " "))
    return sum(bool(COMPOUND.search(command) or functions.intersection(command.split())) for command in commands)


def endless_sleeps(script: str) -> set[str]:
    """Return what `sleep` is given in the script's endless loops and watchdogs, and nowhere else in its background."""
    script = re.sub(r"(?:^|\s)#.*", "", script)
    starts: list[int | None] = []  # of the loops that are open, if they have no condition
    timers = (timer for timer in WATCHDOG.finditer(script) if WATCHDOG_END.match(script, timer.end()))
    spans = [range(*timer.span()) for timer in timers if "kill " in timer[0]]
    for word in LOOP_WORD.finditer(script):
        if word[1] == "do":
            head = FOR_EVER.search(script, max(0, word.start() - 100), word.start())
            starts.append(head.start() if head else None)
        elif starts and (start := starts.pop()) is not None and not WAY_OUT.search(script, start, word.end()):
            spans.append(range(start, word.end()))
    sleeps: dict[bool, set[str]] = {True: set(), False: set()}
    for sleep in SLEEP.finditer(script):
        sleeps[any(sleep.start() in span for span in spans)].add("$" if "$" in sleep[1] else sleep[1].strip("'\""))
    return sleeps[True] - sleeps[False] if _count_background_shells(script) > len(spans) else sleeps[True]


def _read_script(process: JobProcess, job_folder: str) -> str:
    for folder in (f"/proc/{process.pid}/cwd", job_folder):
        if os.path.isfile(path := os.path.join(folder, _script_of(process))):
            with open(path, errors="replace") as file:
                return file.read(MAX_SCRIPT_BYTES)
    return ""


def _read_endless_sleeps(process: JobProcess, job_folder: str) -> set[str]:
    """Return the same for the script that a shell or Python runs. `$` stands for a sleep of any length."""
    if process.name.startswith("python"):
        from .python_loops import polls_for_ever  # most jobs never need a parser

        return {"$"} if polls_for_ever(_read_script(process, job_folder)) else set()
    is_inline = not _script_of(process)
    return endless_sleeps(process.command_line.replace("\0", "\n") if is_inline else _read_script(process, job_folder))


class EndlessLoops:
    """Finds loops such as `while true; do …; sleep 5; done`, and watchdogs, which only sleep and kill.

    From outside, one looks like a sweep that pauses between its runs, so the shell's script is read.
    """

    def __init__(self, job_folder: str, bell: int) -> None:
        self._job_folder, self._bell = job_folder, bell
        self._readings: dict[str, Errand] = {}

    def is_in_one(self, tree: list[JobProcess]) -> bool:
        """Return whether all that the tree does now is to sleep in such a loop."""
        found = programs(tree)
        shell = next((process for process in tree if found and process.pid == found[0].parent), None)
        if len(found) != 1 or found[0].name != "sleep" or not shell:
            return False
        return not {"$", *found[0].command_line.split("\0")[1:2]}.isdisjoint(self._sleeps(shell))

    def polls_for_ever(self, program: JobProcess) -> bool:
        """Return whether the program is a Python script that ends in such a loop."""
        return program.name.startswith("python") and bool(self._sleeps(program))

    def _sleeps(self, process: JobProcess) -> set[str]:
        if (line := process.command_line) not in self._readings:
            self._readings[line] = Errand(partial(_read_endless_sleeps, process, self._job_folder), self._bell)
        return self._readings[line].result or set()
