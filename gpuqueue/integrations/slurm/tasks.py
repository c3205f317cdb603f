"""Runs one node's tasks of an `srun`, which Slurm calls a step: with their GPUs, variables and output files."""

import os
import re
import signal
import threading
from contextlib import ExitStack, suppress
from dataclasses import dataclass

from gpuqueue.errors import GpuqueueError
from gpuqueue.integrations.slurm.job_environment import THREADS
from gpuqueue.integrations.slurm.job_site import JobSite
from gpuqueue.integrations.slurm.outputs import Outputs
from gpuqueue.model.inheritance import users_own, with_record
from gpuqueue.remote.processes import TaskProcesses
from gpuqueue.remote.streams import Streams, line_buffered, write_all
from gpuqueue.remote.tasks import OnExit, TaskRequest
from gpuqueue.remote.threads import start_thread

INTERACTIVE_STEP = 4294967290  # Slurm's number for the shell of `salloc`, which stands in the place of a script


@dataclass(frozen=True)
class StepRequest(TaskRequest):
    """What one node runs for a step. A runner from before an upgrade accepts exactly these fields."""

    step: int = 0
    node_id: int = 0  # its position among the step's nodes
    output: str = ""  # these two are patterns of file names that differ by task or node, or else empty
    error: str = ""
    errors_with_output: bool = False
    append: bool = False
    label_width: int = 0  # of the task's number before each line; 0 for no label
    by_lines: bool = False
    gpus: int | None = None  # None: all of the job's, shared with other steps
    gpus_per_task: int = 0
    cpus: int = 0  # cores that no other exclusive step may have meanwhile
    overlap: bool = False


class StepTasks:
    """A step's tasks on this node."""

    def __init__(self, site: JobSite, request: StepRequest) -> None:
        self._site, self.request = site, request
        self._processes = TaskProcesses(request)
        self._outputs = Outputs(request.cwd, request.append)
        self._output_lock = threading.Lock()

    def signal(self, number: int) -> None:
        self._processes.signal(number)

    def run(self, streams: Streams, on_exit: OnExit) -> None:
        """Wait for the GPUs and cores that the step needs to itself, and run its tasks to their end."""
        site, request = self._site, self.request
        devices = list(filter(None, site.env.get("CUDA_VISIBLE_DEVICES", "").split(",")))
        with ExitStack() as stack:
            stack.callback(self._outputs.close)
            if request.gpus and not request.overlap:
                taken = stack.enter_context(site.holding("gpu", request.gpus, len(devices), self._should_stop_waiting))
                devices = [devices[index] for index in taken]
            if request.cpus:
                stack.enter_context(site.holding("cpu", request.cpus, site.allocation.cpus, self._should_stop_waiting))
            devices = devices[: request.gpus]
            threads = [start_thread(self._run_task, task, devices, streams, on_exit) for task in request.tasks]
            for thread in threads:
                thread.join()

    def _should_stop_waiting(self) -> bool:
        return self._processes.is_cancelled or self._site.is_ending

    def _run_task(self, task: int, devices: list[str], streams: Streams, on_exit: OnExit) -> None:
        # A step that begins in a trap while its job ends still runs. One that was waiting for GPUs does not.
        lacks_gpus = self.request.gpus and not devices
        status = -signal.SIGTERM.value
        try:
            if not (self._processes.is_cancelled or lacks_gpus):
                status = self._start_and_wait(task, devices, self._open_files(task, streams))
        except (OSError, GpuqueueError) as error:
            status = getattr(error, "errno", None) or 1  # Slurm exits with the number of execve's error
            cause = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) else error
            with suppress(OSError):
                write_all(streams.error, os.fsencode(f"srun: error: {cause}\n"))
        finally:
            on_exit(task, status)

    def _open_files(self, task: int, shared: Streams) -> Streams:
        """Return a task's streams: its own files where the request names some, and otherwise the shared streams."""
        request = self.request
        values = self._site.name_values | step_values(self._site.name_values["j"], request.step)
        values |= {"t": task, "n": request.node_id}
        with self._output_lock:
            output = self._outputs.open(request.output, values) if request.output else shared.output
            default_error = output if request.errors_with_output else shared.error
            error = self._outputs.open(request.error, values) if request.error else default_error
        return shared._replace(output=output, error=error)

    def _start_and_wait(self, task: int, devices: list[str], streams: Streams) -> int:
        with ExitStack() as stack:
            task_streams = self._buffer_lines(task, streams, stack) if self.request.by_lines else streams
            process = self._processes.start(task, self._environment(task, devices), task_streams)
            if self.request.step != INTERACTIVE_STEP:
                stack.enter_context(self._site.registered_task(process.pid))
            status = process.wait()
        if status and (tail := self._outputs.tail(streams.error)):
            self._site.note_errors(tail)
        return status

    def _buffer_lines(self, task: int, streams: Streams, stack: ExitStack) -> Streams:
        """Return streams that pass on whole lines, with the task's label if it has one, until `stack` is closed."""
        width = self.request.label_width
        label = f"{task:{width}}: ".encode() if width else b""
        targets = {streams.output, streams.error}
        pipes = {fd: stack.enter_context(line_buffered(fd, label, self._output_lock)) for fd in targets}
        return streams._replace(output=pipes[streams.output], error=pipes[streams.error])

    def _environment(self, task: int, devices: list[str]) -> dict[str, str]:
        request = self.request
        local_id = request.tasks.index(task)
        env = {name: value for name, value in {**self._site.env, **request.env}.items() if value is not None}
        if request.step == INTERACTIVE_STEP:
            return env
        if threads := self._threads():
            env = with_record(env | {THREADS: str(threads)}, users_own(env))
        env |= {
            "SLURM_PROCID": str(task),
            "SLURM_LOCALID": str(local_id),
            "SLURM_NODEID": str(request.node_id),
            "SLURM_GTIDS": ",".join(map(str, request.tasks)),
            "PWD": request.cwd,
        }
        if devices:
            env |= {"SLURM_STEP_GPUS": ",".join(devices), "SLURM_GPUS_ON_NODE": str(len(devices))}
        if per_task := request.gpus_per_task:
            env["CUDA_VISIBLE_DEVICES"] = ",".join(devices[local_id * per_task : (local_id + 1) * per_task])
        elif devices and (single := re.fullmatch(r"single:([1-9]\d*)", request.env.get("SLURM_GPU_BIND") or "")):
            env["CUDA_VISIBLE_DEVICES"] = devices[local_id // int(single[1]) % len(devices)]
        elif request.gpus is not None:
            env["CUDA_VISIBLE_DEVICES"] = ",".join(devices)
        return env

    def _threads(self) -> int | None:
        """Return the number of cores that each task has. Return None if the user has set the number of threads."""
        request, job = self.request, self._site.allocation
        if self._site.has_own_threads or request.env.get(THREADS):
            return None
        if (asked := request.env.get("SLURM_CPUS_PER_TASK") or "").isdecimal():
            return int(asked)
        if THREADS not in self._site.env:  # the job has asked for no cores
            return None
        shares_all_cores = job.cpus_per_task == 1 and not request.cpus
        return max(1, job.cpus // len(request.tasks)) if shares_all_cores else job.cpus_per_task


def step_values(job_id: object, step: int) -> dict[str, object]:
    """Return what `%s` and `%J` stand for in the name of a step's file."""
    return {"s": step, "J": f"{job_id}.{step}"}
