"""Asks Docker, Podman or nerdctl about the processes that it runs for a job, and has it signal them."""

import os
import re
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress

from .. import processes
from ..processes import JobProcess

LABEL = "gpuqueue.call"  # its value is that of one `run` alone
CALL_VARIABLE = "GPUQUEUE_CONTAINER_CALL"  # the same for an `exec`, which takes no label
PATIENCE_S = 30
NEVER = "0001-"  # how the time of a start begins, if there has been none
LIST_MARKED = 'for file in $(grep -las "$0" /proc/[0-9]*/environ); do cat "${file%environ}stat"; done'


class Engine:
    """The engine that the job has called, with the same settings."""

    def __init__(self, words: Sequence[str], env: Mapping[str, str]) -> None:
        self._words, self._env = words, env

    def start(
        self, *words: str, output: int = subprocess.PIPE, errors: int = subprocess.DEVNULL
    ) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            [*self._words, *words],
            env=self._env,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=errors,
            preexec_fn=processes.mark_as_engine,
        )

    def ask(self, *words: str) -> str | None:
        """Return what a command prints, or None if it fails."""
        with suppress(OSError):  # also from the kill, if the command is sudo
            command = self.start(*words)
            try:
                output = command.communicate(timeout=PATIENCE_S)[0]
                return None if command.returncode else os.fsdecode(output)
            except subprocess.TimeoutExpired:
                command.kill()
        return None

    def inspect(self, container: str, *fields: str) -> list[str]:
        """Return some fields of a container's description, such as `.State.Pid`. They are empty if there is none."""
        answer = self.ask("container", "inspect", "-f", "|".join(f"{{{{{field}}}}}" for field in fields), container)
        values = (answer or "").strip().split("|")
        return values if len(values) == len(fields) else [""] * len(fields)

    def gpus_in(self, container: str) -> list[str]:
        """Return the UUIDs of a running container's GPUs in their order, or none if it cannot say."""
        return re.findall(r"\(UUID: ([\w/-]+)\)", self.ask("exec", container, "nvidia-smi", "-L") or "")


class Work(ABC):
    """What an engine runs for one call of its client.

    An engine in a virtual machine, or one that the worker shares no process ids with, has no `roots` to show.
    """

    def __init__(self, engine: Engine, container: str) -> None:
        self._engine = engine
        self.container = container  # its name or id, once that is known
        self.roots: list[JobProcess] = []
        self.has_started = self.is_running = False  # as of the engine's last answer
        self._members: dict[int, JobProcess] = {}

    @abstractmethod
    def find(self) -> None:
        """Ask the engine whether the work runs, and as which processes."""

    @abstractmethod
    def signal_all(self, number: int) -> None:
        """Have the engine send the signal to the work as a whole."""

    @abstractmethod
    def keep_ended(self) -> None:
        """Keep the engine from starting the work again."""

    def members(self) -> dict[int, JobProcess]:
        """Return the living processes. One that was seen before still counts once its parent has ended."""
        known = [one.pid for one in (*self.roots, *self._members.values()) if one.is_still_there]
        found = map(JobProcess, dict.fromkeys([*known, *processes.descendants(known)]))
        self._members = {process.pid: process for process in found if process.is_alive}
        return self._members

    def has_members(self) -> bool:
        """Return whether any process is left. This is quick while the first ones run."""
        return any(root.is_still_there for root in self.roots) or bool(self.members())

    def send(self, chosen: Sequence[JobProcess], number: int) -> None:
        """Send a signal to some members. Those of another user, such as root, get it from inside the container."""
        refused = [process for process in chosen if not _send(process, number)]
        pids = [str(process.inner_pid) for process in refused if not process.is_init]
        has_no_shell = pids and self._run_inside(f'kill -{number} "$@" || true', "sh", *pids) is None
        if has_no_shell or len(pids) < len(refused):  # the first process takes no KILL or STOP from inside
            self.signal_all(number)

    def _run_inside(self, script: str, *words: str) -> str | None:
        return self._engine.ask("exec", self.container, "sh", "-c", script, *words)


class Container(Work):
    """A whole container, of `run` or `start`. One that has no name yet is found by its label."""

    def __init__(self, engine: Engine, container: str = "", label: str = "") -> None:
        super().__init__(engine, container)
        self._label, self._since = label, int(time.time())
        self._id = self._name = ""
        self._restarts = False
        self._started_before = engine.inspect(container, ".State.StartedAt")[0] if container else ""

    def find(self) -> None:
        if not self.container:
            listed = self._engine.ask("ps", "--all", "--quiet", "--filter", f"label={LABEL}={self._label}")
            self.container = "".join((listed or "").split()[:1])
        if not self.container:
            return
        fields = (".Id", ".Name", ".State.Pid", ".State.StartedAt", ".HostConfig.RestartPolicy.Name")
        found_id, name, pid, started_at, policy = self._engine.inspect(self.container, *fields)
        self.is_running = pid.isdecimal() and pid != "0"
        if not found_id:
            return
        self._id, self._name, self._restarts = found_id, name.lstrip("/"), policy not in ("", "no")
        self.has_started = started_at != self._started_before and not started_at.startswith(NEVER)
        # The number may be of another machine. On this one, the process's parent has the container's id as an argument.
        if self.is_running and found_id in JobProcess((root := JobProcess(int(pid))).parent).command_line:
            self.roots = [root]

    def signal_all(self, number: int) -> None:
        self._engine.ask("kill", "--signal", str(number), self.container)

    def keep_ended(self) -> None:
        if self._restarts:  # it would run with no job
            self._engine.ask("stop", "-t", "0", self.container)

    def goes_by(self, word: str) -> bool:
        return word == self._name or self._id.startswith(word)

    def copy_output(self, fd: int) -> subprocess.Popen[bytes]:
        """Start the command that writes the container's output to a file, until the container ends."""
        since = ["--since", str(self._since)] if self._started_before else []
        return self._engine.start("logs", "--follow", *since, self.container, output=fd, errors=fd)

    def cores(self) -> float:
        """Return how many cores the engine says that the container keeps busy."""
        answer = self._engine.ask("stats", "--no-stream", "--format", "{{.CPUPerc}}", self.container) or ""
        return sum(float(percent) for percent in re.findall(r"([\d.]+)%", answer)) / 100

    def exit_code(self) -> int:
        """Return the exit code of a container that has ended, or 0 if it has never run."""
        printed = self._engine.ask("wait", self.container) if self.has_started and not self._restarts else None
        if found := re.fullmatch(r"([1-9]\d*)\n", printed or ""):
            return int(found[1])
        # After `--rm` or a restart, only the engine's events have it. Podman and Docker differ in their words.
        which = f"label={LABEL}={self._label}" if self._label else f"container={self.container}"
        words = ["events", f"--since={self._since}", "--format={{json .}}"]
        words += [f"--filter={one}" for one in (which, "event=died", "event=die")]
        if (events := self._engine.ask(*words, "--stream=false")) is None:
            events = self._engine.ask(*words, f"--until={int(time.time()) + 1}")
        found = re.search(r'[eE]xitCode":"?(\d+)', events or "")
        return int(found[1]) if found else 0


class Visit(Work):
    """The processes of one `exec` in a container that is not the job's to end. They are found by a variable."""

    def __init__(self, engine: Engine, container: str, label: str, user: Sequence[str]) -> None:
        """`user` has the options that chose the user of the `exec`."""
        super().__init__(engine, container)
        self._mark, self._user = f"{CALL_VARIABLE}={label}", user

    def find(self) -> None:
        self.roots = [process for process in _everyone() if self._mark in process.environment]
        inside = set() if self.roots else self._marked_inside()  # the host shows only a user's own environments
        if inside:
            self.roots = [process for process in _everyone() if (process.inner_pid, process.started) in inside]
        self.has_started = self.is_running = bool(self.roots or inside)

    def keep_ended(self) -> None:
        pass  # no engine runs an `exec` again

    def signal_all(self, number: int) -> None:
        for process in self.members().values():
            _send(process, number)
        if inner_pids := {pid for pid, _ in self._marked_inside()} | {one.inner_pid for one in self._members.values()}:
            self._run_inside(f'kill -{number} "$@"', "sh", *map(str, inner_pids))

    def _marked_inside(self) -> set[tuple[int, int]]:
        """Return the id in the container, and the time of its start, of each process that has the variable."""
        lines = (self._run_inside(f"{LIST_MARKED}; true", self._mark) or "").splitlines()
        return {(int(line.split()[0]), processes.start_time(line)) for line in lines if re.match(r"\d+ \(", line)}

    def _run_inside(self, script: str, *words: str) -> str | None:
        return self._engine.ask("exec", *self._user, self.container, "sh", "-c", script, *words)


def _everyone() -> list[JobProcess]:
    return list(map(JobProcess, processes.all_pids()))


def _send(process: JobProcess, number: int) -> bool:
    """Send a signal, and return False if this user may not."""
    try:
        os.kill(process.pid, number)
    except OSError as error:
        return not isinstance(error, PermissionError)
    return True
