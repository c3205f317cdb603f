"""Reads the config files from which accelerate and the inference engines take their numbers of processes."""

import json
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from gpuqueue.model.text import printable
from gpuqueue.planner import paths
from gpuqueue.planner.commands import Command, Draft
from gpuqueue.planner.launcher_words import LauncherWords
from gpuqueue.planner.messages import Notes
from gpuqueue.shell.flags import count_in
from gpuqueue.shell.launchers import CONTAINERS, unwrap
from gpuqueue.shell.programs import basename

MAX_CONFIG_BYTES = 2**18
# With one of these flags, or of these types in its file, accelerate starts a process for each GPU.
MULTI_GPU_FLAGS = ("--multi_gpu", "--use_deepspeed", "--use_fsdp", "--use_megatron_lm")
MULTI_GPU_TYPES = ("MULTI_GPU", "DEEPSPEED", "FSDP", "MEGATRON_LM")


class AccelerateConfig(NamedTuple):
    processes: int = 0  # on all machines together; 0 if it does not say
    machines: int = 1
    machine_rank: int = 0


class LaunchConfigs:
    """Reads each file once in a submit. `env` is the submitter's environment."""

    def __init__(self, env: Mapping[str, str], notes: Notes) -> None:
        self._env, self._notes = env, notes
        self._known: dict[str, dict[str, str] | None] = {}

    def settings(self, name: str, command: Command, job: Draft) -> dict[str, str]:
        """Return the top-level settings in a file that the command names. If it cannot be read, add a note."""
        if (found := self._read(name, command, job)) is None:
            text = f"cannot read the settings in {printable(name)}. If they ask for several GPUs, pass --gpus N."
            self._notes.add("launch config", job.place, text)
        return found or {}

    def of_accelerate(self, command: Command, job: Draft) -> AccelerateConfig:
        """Return what the command's config file says of processes on GPUs, if the command is `accelerate launch`."""
        launch = LauncherWords.of(command.words)
        if not launch.is_accelerate or "--cpu" in (flags := launch.flags):
            return AccelerateConfig()
        if name := flags.get("--config_file"):
            found = self.settings(name, command, job)
        elif basename(unwrap(command.words)[0]) in CONTAINERS:
            found = {}  # the container has a home folder of its own
        else:
            found = self._read(self._default_file(command, job), command, job) or {}
        if found.get("distributed_type") not in MULTI_GPU_TYPES and flags.keys().isdisjoint(MULTI_GPU_FLAGS):
            return AccelerateConfig()
        keys = ("num_processes", "num_machines", "machine_rank")
        processes, machines, rank = (count_in(found.get(key, "")) for key in keys)
        return AccelerateConfig(processes, machines or 1, rank)

    def _default_file(self, command: Command, job: Draft) -> str:
        """Return the path at which `accelerate config` saves its answers."""
        env = {**self._env, **job.env, **dict(command.assigns)}
        folder = env.get("HF_HOME") or os.path.join(env.get("XDG_CACHE_HOME") or "~/.cache", "huggingface")
        return os.path.join(folder, "accelerate", "default_config.yaml")

    def _read(self, name: str, command: Command, job: Draft) -> dict[str, str] | None:
        if name.startswith("~/"):
            name = self._env.get("HOME", "~") + name[1:]
        if (path := paths.absolute(command.cwd or job.cwd, name)) not in self._known:
            self._known[path] = _settings_in(path) if os.path.isfile(path) else None
        return self._known[path]


def _settings_in(path: str) -> dict[str, str] | None:
    """Return the plain values at the top of a YAML or JSON file, as text, or None if it holds no settings."""
    import yaml  # slow to import, and few submits need it

    try:
        with open(path, "rb") as file:
            data = file.read(MAX_CONFIG_BYTES)
        found: Any = json.loads(data) if path.endswith(".json") else yaml.safe_load(data)
    except (OSError, ValueError, RecursionError, yaml.YAMLError):
        return None
    if not isinstance(found, dict):
        return None
    return {str(key): str(value) for key, value in found.items() if isinstance(value, str | int)}
