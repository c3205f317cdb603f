"""Reduces container commands to the words that can change a job's use of GPU memory. Its kind is made from those."""

import posixpath
import re
from collections.abc import Collection, Iterator, Sequence

from gpuqueue.shell.container_commands import ContainerCommand, engine_command, from_program
from gpuqueue.shell.flags import flag_values, is_output
from gpuqueue.shell.launchers import CONTAINERS
from gpuqueue.shell.programs import word_set

HARMLESS_FLAGS = word_set("--name -p --publish -h --hostname -l --label --cidfile")
MOUNT_FLAGS = word_set("-v --volume -B --bind")
OUTPUT_FOLDER = re.compile(r"(?:\w+[-_])?(?:out|output|result|log|run|wandb|tensorboard)s?(?:[-_]?dir)?")
GPU_NUMBER = re.compile(r"(?:(?<==)|(?<=,)|^)\d+\b")


def what_counts(commands: Sequence[list[str]]) -> list[list[str]]:
    """Return the commands with each container as two: the engine's part, and the command inside."""
    counted = []
    own_names: set[str] = set()  # the name of another container counts, as it stands for an image
    for words in commands:
        program = from_program(words)
        if not (container := engine_command(program)):
            counted.append(words)
        elif not container.is_chore:
            own_names.update(container.names if container.makes_container else ())
            counted.append([*words[: len(words) - len(program)], *_engine_words(container, own_names)])
            counted += [list(container.command)] if container.inside and container.command else []
    return counted


def _engine_words(container: ContainerCommand, own_names: Collection[str]) -> Iterator[str]:
    yield from (container.engine, container.verb)
    if container.makes_container or not container.names:
        yield from container.operands[:1]
    else:
        yield from (name for name in container.names if name not in own_names)
    yield from (f"{name}={value}" for name, value in container.variables.items())
    for flag, value in container.flags:
        if flag in MOUNT_FLAGS:
            mounts = [value] if container.engine in CONTAINERS else value.split(",")
            value = ",".join(mount for mount in mounts if not _is_output_mount(container, mount))
        elif flag == "--mount":
            fields = dict(field.partition("=")[::2] for field in value.split(","))
            target = fields.get("target") or fields.get("dst") or fields.get("destination", "")
            value = "" if {"ro", "readonly"}.isdisjoint(fields) and _takes_output(container, target) else value
        elif (flag == "--gpus" and "device=" in value) or "/gpu=" in value:
            value = GPU_NUMBER.sub("N", value)
        if flag not in HARMLESS_FLAGS and not (flag in ("-e", "--env") and "=" in value):
            yield f"{flag}={value}"


def _is_output_mount(container: ContainerCommand, mount: str) -> bool:
    source, target, options, *_ = *mount.split(":"), "", ""
    return "ro" not in options.split(",") and _takes_output(container, target or source)


def _takes_output(container: ContainerCommand, target: str) -> bool:
    """Return whether a folder that is mounted there is only written. Any other may hold code, a model or data."""
    target = posixpath.normpath(target)
    words = " ".join(container.command).split()  # the command is often one word, after `bash -c`
    settings = [*flag_values(words), *container.variables.items()]
    settings += [("", folder) for folder in container.values("-w", "--workdir", "--pwd", "--cwd")]
    uses = [(flag, posixpath.normpath(path)) for flag, path in settings if f"{target}/" in f"{path}/"]
    if not all(is_output(flag, follow_up=True) for flag, _ in uses):
        return False
    return bool(OUTPUT_FOLDER.fullmatch(posixpath.basename(target))) or any(path == target for _, path in uses)
