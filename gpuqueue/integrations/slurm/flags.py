"""Holds the options of `sbatch`, `srun` or `salloc`, and sees to it that none is ignored silently."""

import os
from collections.abc import Callable, Mapping
from typing import TypeVar

from gpuqueue.errors import InputError
from gpuqueue.integrations.slurm import CLUSTER, PARTITION
from gpuqueue.integrations.slurm.terminal import SEE_DOCS, UsageError, say
from gpuqueue.shell.slurm import OPTION_NAMES, check_mpi, unknown_flags

T = TypeVar("T")

# Ignoring these would run something other than what was meant, or run it too early. The last four are supported in
# some commands, and refused in the others.
REFUSED = """--bcast --container --container-image --container-mounts --deadline --epilog --export-file --gid
    --gpus-per-socket --het-group --immediate --multi-prog --no-shell --nodefile --prolog --task-epilog --task-prolog
    --test-only --uid --array --wrap --jobid --dependency""".split()  # noqa: SIM905
# Values that ask for what happens anyway.
DEFAULT_VALUES = {
    "--partition": (PARTITION,),
    "--clusters": (CLUSTER, "all"),
    "--cpu-bind": ("q", "quiet", "no", "none"),
    "--gpu-bind": ("none",),
    "--no-bell": ("",),
    "--distribution": ("block",),
    "--wait-all-nodes": ("0", "1"),
    "--whole": ("",),
}
# Each SBATCH_ or SALLOC_ variable is named after its option, but for these.
VARIABLE_NAMES = {"timelimit": "time", "array-inx": "array", "mem-per-node": "mem"}


class Flags:
    """A command's options by their long names. Reading one, even with `in`, keeps it out of `check_unread`."""

    def __init__(self, given: Mapping[str, str]) -> None:
        if unknown := unknown_flags(given):
            raise UsageError(f"unrecognized option '{unknown[0]}'\n{SEE_DOCS}")
        self.given, self._unread = dict(given), dict(given)

    def __contains__(self, flag: str) -> bool:
        self.mark_read(flag)
        return flag in self.given

    def mark_read(self, flag: str) -> None:
        self._unread.pop(flag, None)

    def text(self, flag: str) -> str:
        return self.read(flag, str) or ""

    def read(self, flag: str, parse: Callable[[str], T]) -> T | None:
        if flag not in self:
            return None
        try:
            if not self.given[flag]:
                raise InputError(f"it has no value. Write it as {flag}=VALUE.")
            return parse(self.given[flag])
        except InputError as error:
            raise UsageError(f"Invalid {flag} specification: {error}") from None

    def check_unread(self) -> None:
        """Refuse each option that nothing has read or, if the job can do without it, warn that it has no effect."""
        check_mpi(self.text("--mpi") or "none")
        rest = [flag for flag, value in self._unread.items() if value not in DEFAULT_VALUES.get(flag, ())]
        if refused := [flag for flag in rest if flag in REFUSED]:
            raise InputError(f"{refused[0]} is not supported here, so nothing was started.\nLeave it out; {SEE_DOCS}")
        if rest:
            say(f"warning: these options have no effect in gpuqueue: {', '.join(rest)}")


def environment_flags(prefix: str) -> dict[str, str]:
    """Return the options that are given by variables such as SBATCH_TIMELIMIT."""
    given = {name.removeprefix(prefix): value for name, value in os.environ.items() if name.startswith(prefix)}
    names = {name.lower().replace("_", "-"): value for name, value in given.items()}
    options = {VARIABLE_NAMES.get(name, name): value for name, value in names.items()}
    return {f"--{name}": value for name, value in options.items() if name in OPTION_NAMES and value}
