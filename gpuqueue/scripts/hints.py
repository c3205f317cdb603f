"""What a command says about its GPUs, and the flags with which it would defeat the queue."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from gpuqueue.options import MOST_GPUS
from gpuqueue.scripts import paths, programs
from gpuqueue.scripts.jobs import Command, Job, Notes, unmarked
from gpuqueue.text import shorten

DEVICES = "CUDA_VISIBLE_DEVICES"
STAGGER_S = 2
COUNT_FLAG = re.compile(
    r"-*nproc[-_]per[-_]node|--(?:n(?:um)?[-_]?gpus?|distributed[-_]world[-_]size|tensor[-_]parallel[-_]size)", re.I
)
COUNT_FLAG_OF = {
    "mpirun": "-np",
    "mpiexec": "-n",
    "horovodrun": "-np",
}
GPU_FLAG = re.compile(r"(?:.*\.)?-*(?:gpu|cuda|device|(?:gpu|cuda|device)[-_]?(?:ids?|idx|index|no|device))", re.I)
PORT_FLAG = re.compile(r"-*(?:master[-_]port|main[-_]process[-_]port|rdzv[-_]endpoint|dist[-_]url|port)", re.I)
FIXED_PORT = re.compile(r"(?:.*:)?[1-9]\d{3,4}")
# Commands that hold none of this need no closer look.
NOTABLE = re.compile(
    r"gpu|cuda|device|nproc|num.processes|port|rdzv|dist.url|deepspeed|accelerate|mpi|horovod|parallel|xargs|"
    r"multirun| -m\b|hydra|lightning|nnodes|world.size|slurm",
    re.IGNORECASE,
)
TIMED_FOLDERS = re.compile(
    rb"^\s*(?:@hydra\.main|(?:import|from) +(?:hydra|lightning|pytorch_lightning)\b)", re.MULTILINE
)
MOST_PROGRAM_BYTES = 2**18
PORT_CURE = 'jobs that share a node would clash on it. Use "$MASTER_PORT", and leave it to the queue to set.'
GPU_CURE = "but a job sees only its own GPUs, numbered from 0."


class Adviser:
    def __init__(self, notes: Notes) -> None:
        self.notes = notes
        self.frameworks: dict[tuple[str, str], bytes] = {}

    def hints(self, job: Job, text: str) -> Mapping[str, Any]:
        found: dict[str, Any] = {}
        notable = NOTABLE.search(text)
        for command in job.commands:
            framework = self._framework(command, job)
            if framework:
                found["stagger"] = STAGGER_S
            if notable and (count := self._inspect(command, job, b"hydra" in framework)):
                found["gpus"] = max(count, found.get("gpus", 0))
        if found.get("gpus", job.hints.get("gpus", 0)) > MOST_GPUS:
            raise job.place.refusal(f"this asks for more than {MOST_GPUS} GPUs.", "A job runs on one node: use fewer.")
        return {**job.hints, **found} if found else job.hints

    def _framework(self, command: Command, job: Job) -> bytes:
        """The import by which the program shows that it names its output folder by the clock."""
        for position, word in enumerate(command.words):
            is_module = position and command.words[position - 1] == "-m"
            if word.endswith(".py") or (is_module and not programs.LAUNCHER_MODULES.fullmatch(word)):
                key = (command.cwd or job.cwd, word if word.endswith(".py") else word.replace(".", "/") + ".py")
                if key not in self.frameworks:
                    self.frameworks[key] = _framework_in(paths.absolute(*key))
                if self.frameworks[key]:
                    return self.frameworks[key]
                break
        return b"hydra" if any(word.startswith(("hydra.", "hydra/", "--multirun")) for word in command.words) else b""

    def _inspect(self, command: Command, job: Job, hydra: bool) -> int:
        """Warns, and returns the number of GPUs that the command asks for, or 0."""
        words = programs.unwrapped(command.words)
        if not words:
            return 0
        tool, count = programs.base(words[0]), 0
        script = next((n for n, word in enumerate(words) if programs.SCRIPT_FILE.fullmatch(word)), len(words))
        launcher = dict(paths.settings(words[1:script]))
        is_launcher = tool in programs.DISTRIBUTED or any(map(programs.LAUNCHER_MODULES.fullmatch, words[:4]))

        def warn(kind: str, flag: str, value: str, text: str) -> None:
            self.notes.add(kind, job.place, f"`{shorten(unmarked(f'{flag} {value}'.strip()), 50)}` {text}")

        for flag, value in (*command.assigns, *paths.settings(words)):
            in_launcher = flag in launcher
            counts = (
                is_launcher
                and in_launcher
                and (flag in ("--num_processes", "--num-processes", COUNT_FLAG_OF.get(tool)))
            )
            if value.isdecimal() and (counts or COUNT_FLAG.fullmatch(flag)):
                count = int(value[:9])
            if tool == "deepspeed" and in_launcher and flag in ("--num_gpus", "--include", "-i", "--exclude"):
                count = count or (value.count(",") + 1 if flag != "--exclude" else 0)
                warn("launcher", flag, value, "makes deepspeed ignore the queue's GPUs. Drop it, and use --gpus N.")
            elif tool == "accelerate" and in_launcher and flag == "--gpu_ids" and value != "all":
                count = count or value.count(",") + 1
                warn("launcher", flag, value, "makes accelerate ignore the queue's GPUs. Drop it, and use --gpus N.")
            elif _beyond(re.findall(r"\bcuda:(\d+)", value), count or job.hints.get("gpus", 1)):
                warn("cuda", flag, value, f"picks a card by number, {GPU_CURE} Write cuda or cuda:0.")
            elif GPU_FLAG.fullmatch(flag) and _beyond(value.split(","), count or job.hints.get("gpus", 1)):
                warn("gpu", flag, value, f"picks a card by number, {GPU_CURE} Write 0, or drop the flag.")
            elif PORT_FLAG.fullmatch(flag) and FIXED_PORT.fullmatch(value):
                warn("port", flag, value, f"fixes a port: {PORT_CURE}")
            elif f"{DEVICES}=" in f"{flag}={value}":
                warn("inner", DEVICES, "", "inside a command overrides the queue's choice of GPUs. Drop it.")
            elif flag in ("--nnodes", "--num_machines", "--num_nodes") and value.isdecimal() and int(value[:9]) > 1:
                warn("nodes", flag, value, "needs several nodes, but a job runs on one. Write 1.")
            elif flag.endswith("launcher") and value == "slurm":
                warn("slurm ranks", flag, value, "needs the ranks that srun starts. Use torchrun and its launcher.")
        takes_all = tool == "deepspeed" or "--multi_gpu" in launcher or any(map(COUNT_FLAG.fullmatch, launcher))
        if takes_all and not count and "gpus" not in job.hints:
            warn("all", tool, "", "takes all the GPUs that it sees, and a job sees one unless you pass --gpus N.")
        if "--multirun" in words or ("-m" in words[script:] and (hydra or any("," in w and "=" in w for w in words))):
            warn("multirun", "-m", "", "runs Hydra's whole sweep as one job. Use --sweep KEY=a,b and KEY={KEY}.")
        if tool == "parallel" or (command.words[0] == "xargs" and tool not in programs.ROLE_OF):
            warn("parallel", command.words[0], "", "runs all its commands as one job. Use a for loop to get one each.")
        if tool in ("deepspeed", "accelerate") and not any(map(PORT_FLAG.fullmatch, launcher)):  # noqa: SIM102
            if tool == "deepspeed" or count > 1:
                flag = "--master_port" if tool == "deepspeed" else "--main_process_port"
                warn("port", tool, "", f'listens on port 29500, so jobs on one node clash. Add {flag} "$MASTER_PORT".')
        return count


def _beyond(indexes: list[str], gpus: int) -> bool:
    return any(index.isdecimal() and int(index[:9]) >= max(1, gpus) for index in indexes)


def _framework_in(path: str) -> bytes:
    try:
        if not os.path.isfile(path):
            return b""
        with open(path, "rb") as file:
            return b" ".join(TIMED_FOLDERS.findall(file.read(MOST_PROGRAM_BYTES)))
    except (OSError, ValueError):
        return b""


def unpinned(command: Command) -> tuple[Command, str | None]:
    """The command without its own choice of GPUs, and that choice."""
    choice = dict(command.assigns).get(DEVICES)
    words = list(command.words)
    for word in words[: len(words) - len(programs.unwrapped(words))]:
        if word.startswith(f"{DEVICES}="):
            choice = word.partition("=")[2]
            words.remove(word)
    if choice is None:
        return command, None
    if len(words) > 1 and words[0] == "env" and not words[1].startswith("-") and "=" not in words[1]:
        del words[0]
    return replace(command, words=words, assigns=[pair for pair in command.assigns if pair[0] != DEVICES]), choice


def give_way(job: Job, choice: str | None, notes: Notes) -> None:
    """Turns the script's choice of GPUs into a number of them."""
    if choice is None or choice.startswith("\ud800"):
        return
    count = len([device for device in choice.split(",") if device.strip() not in ("", "-1")])
    if count:
        notes.add("devices", job.place, f"the queue picks the GPUs, so {DEVICES} only tells how many a job gets.")
    else:
        notes.add("no devices", job.place, f"{DEVICES} names no GPU here, so the job gets none. Unset it to get one.")
    job.hints = {**job.hints, "gpus": count}
