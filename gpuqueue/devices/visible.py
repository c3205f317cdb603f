"""Works out which GPUs CUDA_VISIBLE_DEVICES and `--devices` name."""

from collections.abc import Sequence

from gpuqueue.devices.mig import with_slices
from gpuqueue.errors import InputError
from gpuqueue.model.gpus import Gpu
from gpuqueue.model.text import shorten
from gpuqueue.model.units import format_ids

VISIBLE = "CUDA_VISIBLE_DEVICES"
UUID_PREFIXES = ("GPU-", "MIG-")
END_WORDS = ("", "-1", "NoDevFiles")  # the usual ways to say "no more GPUs"; the last is Slurm's
MAX_SHOWN_CHARS = 60
CURE = "Correct or unset it, or choose GPUs with -d. `gpuqueue gpus -c ID,UUID` lists them."


def visible(gpus: Sequence[Gpu], variable: str) -> list[Gpu]:
    """Return the GPUs that a value of the variable names. As in CUDA, the list ends at a word that names none."""
    found = []
    for word in _words(variable):
        if len(named := _named(gpus, word)) != 1:
            break
        found += named
    return found


def offered(gpus: Sequence[Gpu], devices: Sequence[int], variable: str | None) -> tuple[int, ...]:
    """Return the indexes that a worker offers: `devices` if given, else those that the variable names, else all.

    A card brings its MIG slices. Where CUDA would silently see fewer GPUs than were meant, or none, this raises
    `InputError`.
    """
    if devices:
        check_indexes(gpus, devices)
    elif variable is None:
        devices = [gpu.index for gpu in gpus]
    else:
        devices = [gpu.index for gpu in visible(gpus, variable)]
        rest = _words(variable)[len(devices) :]
        if rest and rest[0] not in END_WORDS:
            names = "more than one GPU" if _named(gpus, rest[0]) else "no GPU of this machine"
            raise InputError(f"{shorten(rest[0], MAX_SHOWN_CHARS)!r} in {VISIBLE} names {names}.\n{CURE}")
        if not devices:
            raise InputError(f"{VISIBLE} is {shorten(variable, MAX_SHOWN_CHARS)!r}, which hides every GPU.\n{CURE}")
    return tuple(sorted(with_slices(gpus, devices)))


def check_indexes(gpus: Sequence[Gpu], indexes: Sequence[int]) -> None:
    """Raise `InputError` if one of the indexes belongs to none of the GPUs."""
    present = {gpu.index for gpu in gpus}
    for index in indexes:
        if index not in present:
            raise InputError(f"there is no GPU {index} here. This machine has {format_ids(present) or 'none'}.")


def _words(variable: str) -> list[str]:
    return [word.strip() for word in variable.split(",")]


def _named(gpus: Sequence[Gpu], word: str) -> list[Gpu]:
    if word.startswith(UUID_PREFIXES):
        return [gpu for gpu in gpus if gpu.uuid.lower().startswith(word.lower())]
    return [gpu for gpu in gpus if word == str(gpu.index)]
