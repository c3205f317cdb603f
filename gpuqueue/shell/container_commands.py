"""Takes apart a container engine's command: its verb, its own flags, and the command that runs inside."""

import re
from collections.abc import Iterator, Sequence
from itertools import dropwhile, groupby, pairwise
from typing import NamedTuple

from gpuqueue.shell.arguments import OPERATORS, WordKind, word_kinds
from gpuqueue.shell.flags import GPU_VARIABLE, count_in
from gpuqueue.shell.launchers import ALL_CONTAINERS, ASSIGNMENT, CONTAINERS, unwrap
from gpuqueue.shell.programs import KEYWORDS, SHELLS, basename, word_set
from gpuqueue.shell.tokens import split_commands, unquote

RUNNING_VERBS = word_set(
    "run exec create instance-start instance-run"
)  # their first operand may have a command behind it
STARTING_VERBS = word_set("start restart")
ENDING_VERBS = word_set("stop kill rm instance-stop")
LOOKING_VERBS = word_set("wait logs attach inspect cp commit export port top stats diff")
VERBS = RUNNING_VERBS | STARTING_VERBS | ENDING_VERBS | LOOKING_VERBS
GROUPS = word_set("container compose instance")  # these may stand before a verb
VALUE_FLAGS = word_set("-t --time --timeout -s --signal -n --tail --since --until -o --output")  # of the other verbs
INSTANCE_PREFIX = "instance://"
# Most flags of Docker and Podman take a value, and most of Apptainer's do not. These are the exceptions.
DOCKER_SWITCH = re.compile(
    r"-[ditPq]+|--(?:rmi?|init|privileged|detach|interactive|tty|quiet|replace|rootfs|passwd|publish-all|env-host"
    r"|read-only(?:-tmpfs)?|no-[\w-]+|oom-kill-disable|sig-proxy|http-proxy|tls-verify|unsetenv-all|use-api-socket"
    r"|disable-content-trust)"
)
DOCKER_SHORT_FLAGS = re.compile(r"-([ditPq]*)([A-Za-z])(.*)", re.DOTALL)  # as in -it, -dp 80:80 and -eA=1
APPTAINER_VALUE_FLAG = re.compile(
    r"-[A-Za-z]*[BHSWo]|--(?:bind|mount|no-mount|fusemount|env|env-file|home|overlay|[pc]wd|workdir|scratch|app|device"
    r"|network(?:-args)?|dns|hostname|security|(?:add|drop)-caps|apply-cgroups|cpus|cpuset-\w+|memory(?:-\w+)?)"
)
# Variables that choose a container's GPUs. The first picks among those that the second lets in.
GPU_VARIABLES = (GPU_VARIABLE, "NVIDIA_VISIBLE_DEVICES")
PASSED_IN = ("APPTAINERENV_", "SINGULARITYENV_")
GPU_NAME = re.compile(r"\d+(?::\d+)?|(?:GPU|MIG)-[\w/-]+")
CDI_PREFIX = "nvidia.com/gpu="
MAX_COUNT = 10_000
PUBLISHED_PORTS = re.compile(r"(?:.*:)?(\d{1,5})(?:-(\d{1,5}))?:[\d-]+(?:/\w+)?")  # [ADDRESS:]HOST:CONTAINER


class ContainerCommand(NamedTuple):
    """A command such as `docker run FLAGS IMAGE COMMAND` or `docker stop NAME`."""

    engine: str
    verb: str  # that of `instance start` is instance-start
    flags: list[tuple[str, str]]  # with their values
    operands: Sequence[str]  # the image or container first
    inside: int  # the position of the first word after the image

    def values(self, *names: str) -> list[str]:
        return [value for flag, value in self.flags if flag in names]

    def has(self, *switches: str) -> bool:
        return any(value != "false" for value in self.values(*switches))

    @property
    def makes_container(self) -> bool:
        return self.verb in RUNNING_VERBS and self.verb != "exec" and (self.engine in CONTAINERS or self.is_instance)

    @property
    def is_instance(self) -> bool:
        return self.verb.startswith("instance-")

    @property
    def is_detached(self) -> bool:
        """Return whether it makes a container, and returns without waiting for it."""
        return self.makes_container and (self.verb != "run" or self.has("-d", "--detach"))

    @property
    def is_chore(self) -> bool:
        """Return whether it only looks at a container or ends one, and so runs none of the user's programs."""
        return self.verb in ENDING_VERBS | LOOKING_VERBS

    @property
    def names(self) -> list[str]:
        """Return the name that it gives its container, or those of the containers that it acts on."""
        if self.makes_container:
            return list(self.operands[1:2]) if self.is_instance else self.values("--name")[-1:]
        if self.verb == "cp":
            return [word.partition(":")[0] for word in self.operands if ":" in word]
        if self.verb not in RUNNING_VERBS:
            return list(self.operands[: 1 if self.verb in ("commit", "port", "top") else None])
        target = self.operands[0]
        is_named = self.engine in CONTAINERS or target.startswith(INSTANCE_PREFIX)
        return [target.removeprefix(INSTANCE_PREFIX)] if is_named else []

    @property
    def command(self) -> Sequence[str]:
        """Return the words that it hands to the container."""
        return self.operands[1 + self.is_instance :]

    @property
    def variables(self) -> dict[str, str]:
        """Return the variables that its flags set in the container."""
        flags = ("-e", "--env") if self.engine in CONTAINERS else ("--env",)
        return {name: text for value in self.values(*flags) for name, text in _fields(value).items() if name}

    def published_ports(self) -> Iterator[int]:
        """Yield the ports that it takes on the host."""
        for value in self.values("-p", "--publish"):
            if match := PUBLISHED_PORTS.fullmatch(value):
                yield from range(int(match[1]), int(match[2] or match[1]) + 1)

    def gpus(self, assigns: Sequence[tuple[str, str]]) -> set[str]:
        """Return the GPUs that it asks for, or none if it takes all. `assigns` are the engine's variables."""
        env = {name.partition("_")[2] if name.startswith(PASSED_IN) else name: value for name, value in assigns}
        if self.engine == "nvidia-docker" and "NV_GPU" in env:
            env["NVIDIA_VISIBLE_DEVICES"] = env["NV_GPU"].replace(" ", ",")
        env |= self.variables
        devices = [value.replace(CDI_PREFIX, "") for value in self.values("--device") if value.startswith(CDI_PREFIX)]
        visible, let_in = (_listed(env.get(name, "")) for name in GPU_VARIABLES)
        return visible or _requested("".join(self.values("--gpus")[-1:])) or _listed(",".join(devices)) or let_in

    def gpu_count(self, assigns: Sequence[tuple[str, str]]) -> int | None:
        """Return how many GPUs it asks for, or None if it names none or all."""
        return len(self.gpus(assigns)) or None


def _fields(value: str) -> dict[str, str]:
    """Return the fields of `a=0,1,b=2`, without quotes. What stands before the first name has an empty one."""
    fields = re.split(r",(?=\w+=)", re.sub("[\"']", "", value))
    return dict(field.rpartition("=")[::2] for field in fields)


def _listed(names: str) -> set[str]:
    gpus = {name.strip() for name in names.split(",")}
    return gpus if all(map(GPU_NAME.fullmatch, gpus)) else set()


def _requested(value: str) -> set[str]:
    """Return the GPUs in a value of `--gpus`, such as `2`, `count=2` or `"device=0,1",capabilities=gpu`."""
    fields = _fields(value)
    count = min(count_in(fields.get("count", fields.get("", ""))), MAX_COUNT)
    return set(map(str, range(count))) or _listed(fields.get("device", ""))


def engine_command(words: Sequence[str]) -> ContainerCommand | None:
    """Return the parts of the command, if it makes a container or acts on one."""
    if not words or (engine := basename(words[0])) not in ALL_CONTAINERS:
        return None
    for position, (before, word) in enumerate(pairwise(words), 2):
        if (verb := f"instance-{word}" if before == "instance" else word) in VERBS:
            if verb in RUNNING_VERBS:
                return _running(engine, verb, words, position)
            return _other(engine, verb, words[position:])
        if word not in GROUPS and not word.startswith("-") and not before.startswith("-"):
            break
    return None


def _running(engine: str, verb: str, words: Sequence[str], position: int) -> ContainerCommand | None:
    flags = []
    while position < len(words) and (word := words[position]).startswith("-"):
        if engine in CONTAINERS and (short := DOCKER_SHORT_FLAGS.fullmatch(word)):
            flags += [(f"-{letter}", "") for letter in short[1]]
            word = f"-{short[2]}={short[3].removeprefix('=')}" if short[3] else f"-{short[2]}"
        flag, has_value, value = word.partition("=")
        takes_value = (
            not DOCKER_SWITCH.fullmatch(flag) if engine in CONTAINERS else APPTAINER_VALUE_FLAG.fullmatch(flag)
        )
        if takes_value and not has_value and position + 1 < len(words):
            position += 1
            value = words[position]
        flags.append((flag, value))
        position += 1
    return ContainerCommand(engine, verb, flags, words[position:], position + 1) if position < len(words) else None


def _other(engine: str, verb: str, words: Sequence[str]) -> ContainerCommand:
    flags, operands = [], []
    for before, word in zip(["", *words], words, strict=False):
        if word.startswith("--"):
            flags.append(word.partition("=")[::2])
        elif word.startswith("-"):
            flags += [(f"-{letter}", "") for letter in word[1:]]
        elif before not in VALUE_FLAGS or (verb, before) == ("logs", "-t"):
            operands.append(word)
    return ContainerCommand(engine, verb, flags, operands, 0)


def container_command(words: Sequence[str]) -> ContainerCommand | None:
    """Return the parts of the command, if it runs something in a container."""
    command = engine_command(words)
    return command if command and command.verb in RUNNING_VERBS else None


def from_program(words: Sequence[str]) -> Sequence[str]:
    """Return a command's words without the keywords, variables and wrappers before its program."""
    return unwrap(list(dropwhile(lambda word: word in KEYWORDS or word == "{" or ASSIGNMENT.match(word), words)))


def commands_in(words: Sequence[str]) -> Iterator[Sequence[str]]:
    """Yield the words of each command, from its program on, in a whole line or in the code of a `bash -c`."""
    for is_operator, group in groupby(words, OPERATORS.__contains__):
        if is_operator or not (command := from_program(list(group))):
            continue
        if basename(command[0]) in SHELLS and WordKind.SHELL_CODE in (kinds := word_kinds(*command)):
            for inner in split_commands(command[kinds.index(WordKind.SHELL_CODE)]):
                yield from commands_in([unquote(word) for word in inner.words])
        else:
            yield command


def innermost(words: Sequence[str]) -> Sequence[str]:
    """Return the command behind any wrappers, and inside any container.

    Where only flags follow the image, the image stands for their program.
    """
    words = unwrap(words)
    if not (container := container_command(words)):
        return words
    inside = container.command
    return unwrap(inside) if inside and not inside[0].startswith("-") else container.operands
