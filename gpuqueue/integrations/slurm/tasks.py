"""Runs one node's tasks of an `srun`, which Slurm calls a step."""

import os
import select
import signal
import subprocess
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from gpuqueue.errors import GpuqueueError
from gpuqueue.integrations.slurm.job_site import JobSite
from gpuqueue.integrations.slurm.outputs import Outputs, write_all

CHUNK_BYTES = 1 << 16
POLL_S = 0.1
OnExit = Callable[[int, int], None]  # takes a task's number and its status, which is negative for a signal


@dataclass(frozen=True)
class NodeOrder:
    """What one node does for a step."""

    step: int
    node_id: int  # its position among the step's nodes
    tasks: list[int]
    words: list[str]
    cwd: str
    env: dict[str, str | None]  # changes to the job's on that node; None unsets
    output: str  # these two are patterns that differ by task or node
    error: str
    errors_with_output: bool
    append: bool
    label_width: int  # 0 for no label
    by_lines: bool
    gpus: int | None  # None: all of the job's, shared with other steps
    gpus_per_task: int
    cpus: int  # cores that no other such step may have meanwhile
    overlap: bool
    terminal_size: list[int] | None  # rows and columns, if its first task gets a terminal


class Streams(NamedTuple):
    input: int
    output: int
    error: int


def in_thread(call: Callable[[], object]) -> threading.Thread:
    thread = threading.Thread(target=call, daemon=True)
    thread.start()
    return thread


def chunks_of(fd: int, over: threading.Event) -> Iterator[bytes]:
    """Yield what a pipe or terminal gives, until its end or, once `over` is set, until it is empty.

    A process that a task has left behind may hold it open for ever.
    """
    with suppress(OSError):
        while True:
            was_over = over.is_set()
            if select.select([fd], [], [], 0 if was_over else POLL_S)[0]:
                if not (data := os.read(fd, CHUNK_BYTES)):
                    return
                yield data
            elif was_over:
                return


class LocalTasks:
    """A step's tasks on this node."""

    def __init__(self, site: JobSite, order: NodeOrder, streams: Streams, own_terminal: bool = False) -> None:
        self._site, self._order, self._streams, self._own_terminal = site, order, streams, own_terminal
        self._children: list[subprocess.Popen[bytes]] = []
        self._given_up = False
        self._outputs, self._writing = Outputs(order.cwd, order.append), threading.Lock()

    def signal(self, number: int) -> None:
        self._given_up |= number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGKILL)
        for child in list(self._children):
            child.send_signal(number)

    def run(self, on_exit: OnExit) -> None:
        """Wait for the GPUs and cores that the step needs to itself, and run its tasks to their end."""
        site, order = self._site, self._order
        devices = list(filter(None, site.env.get("CUDA_VISIBLE_DEVICES", "").split(",")))
        with ExitStack() as stack:
            stack.callback(self._outputs.close)
            if order.gpus and not order.overlap:
                taken = stack.enter_context(site.holding("gpu", order.gpus, len(devices), self._is_given_up))
                devices = [devices[index] for index in taken]
            if order.cpus:
                stack.enter_context(site.holding("cpu", order.cpus, site.allocation.cpus, self._is_given_up))
            runs = [partial(self._run, task, devices[: order.gpus], on_exit) for task in order.tasks]
            for thread in list(map(in_thread, runs)):
                thread.join()

    def _is_given_up(self) -> bool:
        return self._given_up or self._site.is_ending

    def _run(self, task: int, devices: list[str], on_exit: OnExit) -> None:
        # A step that begins in a trap while its job ends still runs. One that was waiting does not.
        order, status = self._order, -signal.SIGTERM.value
        try:
            if not self._given_up and not (order.gpus and not devices):
                status = self._spawn_and_wait(task, devices)
        except (OSError, GpuqueueError) as error:
            status = getattr(error, "errno", None) or 1  # Slurm exits with the number of execve's error
            cause = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) else error
            with suppress(OSError):
                write_all(self._streams.error, os.fsencode(f"srun: error: {cause}\n"))
        finally:
            on_exit(task, status)

    def _spawn_and_wait(self, task: int, devices: list[str]) -> int:
        order, over = self._order, threading.Event()
        values = self._site.name_values | step_values(self._site.name_values["j"], order.step)
        values |= {"t": task, "n": order.node_id}
        with self._writing:
            output = self._outputs.open(order.output, values) if order.output else self._streams.output
            usual_error = output if order.errors_with_output else self._streams.error
            error = self._outputs.open(order.error, values) if order.error else usual_error
        pipes = {target: os.pipe() for target in {output, error} if order.by_lines}
        copiers = [in_thread(partial(self._copy, task, pipe[0], target, over)) for target, pipe in pipes.items()]
        try:
            child = subprocess.Popen(
                order.words,
                cwd=order.cwd,
                env=self._environment(task, devices),
                stdin=self._streams.input if task == 0 else subprocess.DEVNULL,
                stdout=pipes[output][1] if pipes else output,
                stderr=pipes[error][1] if pipes else error,
                preexec_fn=partial(os.login_tty, 0) if self._own_terminal and task == 0 else None,
            )
            self._children.append(child)
            if self._given_up:  # while it was being started
                child.terminate()
            with self._site.listing(child.pid):
                status = child.wait()
        finally:
            over.set()
            for _, writing in pipes.values():
                os.close(writing)
            for copier in copiers:
                copier.join()
        if status and (tail := self._outputs.tail(error)):
            self._site.note_errors(tail)
        return status

    def _environment(self, task: int, devices: list[str]) -> dict[str, str]:
        order, local_id = self._order, self._order.tasks.index(task)
        env = {name: value for name, value in {**self._site.env, **order.env}.items() if value is not None}
        env |= {"SLURM_PROCID": str(task), "SLURM_LOCALID": str(local_id), "SLURM_NODEID": str(order.node_id)}
        env |= {"SLURM_GTIDS": ",".join(map(str, order.tasks)), "PWD": order.cwd}
        if devices:
            env |= {"SLURM_STEP_GPUS": ",".join(devices), "SLURM_GPUS_ON_NODE": str(len(devices))}
        if each := order.gpus_per_task:
            env["CUDA_VISIBLE_DEVICES"] = ",".join(devices[local_id * each : (local_id + 1) * each])
        elif order.gpus is not None:
            env["CUDA_VISIBLE_DEVICES"] = ",".join(devices)
        return env

    def _copy(self, task: int, source: int, target: int, over: threading.Event) -> None:
        """Pass on whole lines, so that those of several tasks do not run into each other."""
        width, rest = self._order.label_width, b""
        label = f"{task:{width}}: ".encode() if width else b""
        with suppress(OSError):
            for data in chunks_of(source, over):
                lines = (rest + data).splitlines(keepends=True)
                rest = b"" if lines[-1].endswith(b"\n") or len(lines[-1]) > CHUNK_BYTES else lines.pop()
                with self._writing:
                    write_all(target, b"".join(label + line for line in lines))
            with self._writing:
                write_all(target, rest and label + rest)
        os.close(source)


def step_values(job_id: object, step: int) -> dict[str, object]:
    """Return what the letters in a file's name stand for in a step, where that is not the same as in the script."""
    return {"s": step, "J": f"{job_id}.{step}"}
