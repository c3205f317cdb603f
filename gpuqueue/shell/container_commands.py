"""Takes apart a command that starts a container: the engine's own flags, and the command that runs inside."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from gpuqueue.shell.flags import GPU_VARIABLE, count_in
from gpuqueue.shell.launchers import ALL_CONTAINERS, CONTAINERS, unwrap
from gpuqueue.shell.programs import basename, word_set

VERBS = word_set("run exec")
# Most flags of Docker and Podman take a value, and most of Apptainer's do not. These are the exceptions.
DOCKER_SWITCH = re.compile(
    r"-[ditPq]+|--(?:rmi?|init|privileged|detach|interactive|tty|quiet|replace|rootfs|passwd|publish-all|env-host"
    r"|read-only(?:-tmpfs)?|no-[\w-]+|oom-kill-disable|sig-proxy|http-proxy|tls-verify|unsetenv-all|use-api-socket"
    r"|disable-content-trust)"
)
APPTAINER_VALUE_FLAG = re.compile(
    r"-[A-Za-z]*[BHSWo]|--(?:bind|mount|no-mount|fusemount|env|env-file|home|overlay|[pc]wd|workdir|scratch|app|device"
    r"|network(?:-args)?|dns|hostname|security|(?:add|drop)-caps|apply-cgroups|cpus|cpuset-\w+|memory(?:-\w+)?)"
)
# Variables that choose a container's GPUs. The first picks among those that the second lets in.
GPU_VARIABLES = (GPU_VARIABLE, "NVIDIA_VISIBLE_DEVICES")
PASSED_IN = ("APPTAINERENV_", "SINGULARITYENV_")
GPU_NAME = re.compile(r"\d+(?::\d+)?|(?:GPU|MIG)-[\w/-]+")
CDI_PREFIX = "nvidia.com/gpu="


class ContainerCommand(NamedTuple):
    """A command such as `docker run FLAGS IMAGE COMMAND`."""

    engine: str
    flags: list[tuple[str, str]]  # with their values
    inside: int  # the position of the first word after the image

    def gpu_count(self, assigns: Sequence[tuple[str, str]]) -> int | None:
        """Return how many GPUs it asks for, or None if it names none or all. `assigns` are the engine's variables."""
        env = {name.partition("_")[2] if name.startswith(PASSED_IN) else name: value for name, value in assigns}
        devices, requested = [], None
        for flag, value in self.flags:
            if flag in ("-e", "--env"):
                env |= _fields(value)
            elif flag == "--device" and value.startswith(CDI_PREFIX):
                devices.append(value.replace(CDI_PREFIX, ""))
            elif flag == "--gpus":
                requested = _requested(value)
        visible, let_in = (_listed(env.get(name, "")) for name in GPU_VARIABLES)
        return visible or requested or _listed(",".join(devices)) or let_in


def _fields(value: str) -> dict[str, str]:
    """Return the fields of `a=0,1,b=2`, without quotes. What stands before the first name has an empty one."""
    fields = re.split(r",(?=\w+=)", re.sub("[\"']", "", value))
    return dict(field.rpartition("=")[::2] for field in fields)


def _listed(names: str) -> int | None:
    gpus = {name.strip() for name in names.split(",")}
    return len(gpus) if all(map(GPU_NAME.fullmatch, gpus)) else None


def _requested(value: str) -> int | None:
    """Return the number of GPUs in a value of `--gpus`, such as `2`, `count=2` or `"device=0,1",capabilities=gpu`."""
    fields = _fields(value)
    return count_in(fields.get("count", fields.get("", ""))) or _listed(fields.get("device", ""))


def container_command(words: Sequence[str]) -> ContainerCommand | None:
    """Return the parts of the command, if it runs something in a container."""
    if not words or (engine := basename(words[0])) not in ALL_CONTAINERS:
        return None
    position = next((n + 1 for n, word in enumerate(words) if word in VERBS), len(words))
    flags = []
    while position < len(words) and words[position].startswith("-"):
        flag, has_value, value = words[position].partition("=")
        takes_value = (
            not DOCKER_SWITCH.fullmatch(flag) and (flag[1:2] == "-" or flag[1:].isalpha())
            if engine in CONTAINERS
            else APPTAINER_VALUE_FLAG.fullmatch(flag)
        )
        if takes_value and not has_value:
            position += 1
            value = "".join(words[position : position + 1])
        flags.append((flag, value))
        position += 1
    return ContainerCommand(engine, flags, position + 1) if position < len(words) else None


def innermost(words: Sequence[str]) -> Sequence[str]:
    """Return the command behind any wrappers, and inside any container.

    Where only flags follow the image, the image stands for their program.
    """
    words = unwrap(words)
    if not (container := container_command(words)):
        return words
    inside = words[container.inside :]
    return unwrap(inside) if inside and not inside[0].startswith("-") else words[container.inside - 1 :]
