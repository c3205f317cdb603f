"""Reads arguments and prints messages for all of Slurm's commands."""

import argparse
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from gpuqueue.errors import InputError
from gpuqueue.integrations.slurm import CLUSTER, VERSION
from gpuqueue.model.text import printable

SEE_DOCS = "docs/slurm.md lists what gpuqueue supports."


class UsageError(InputError):
    """An option of `sbatch`, `srun` or `salloc` that cannot be read. Slurm exits with 255 for these."""


def say(message: str) -> None:
    """Print a message on standard error, with the command's name before each line."""
    name = os.path.basename(sys.argv[0])
    sys.stderr.write("".join(f"{name}: {printable(line)}\n" for line in message.split("\n")))
    sys.stderr.flush()


class Arguments(argparse.ArgumentParser):
    """Reads the options of a command that lists or steers jobs. In these, `-h` does not ask for help."""

    def __init__(self, description: str) -> None:
        super().__init__(description=description, add_help=False)
        self.add_argument("--help", action="help")
        self.add_argument("-V", "--version", action="version", version=VERSION)
        self.add_argument("-M", "--clusters", choices=("all", CLUSTER))

    def switches(self, *options: str) -> None:
        """Add options that take no value. Each is given as its flags, such as "-h --noheader"."""
        for flags in options:
            self.add_argument(*flags.split(), action="store_true")

    def lists(self, *options: str) -> None:
        """Add options whose values are separated by commas, and add up if the option is repeated."""
        for flags in options:
            self.add_argument(*flags.split(), action="extend", type=split_list, default=[], metavar="A,B")

    def read(self, words: Sequence[str]) -> argparse.Namespace:
        """Return the options. As for getopt, the word after one that takes a value is that value, as in `-S -t`."""
        joined, rest = [], iter(words)
        for word in rest:
            action = self._option_string_actions.get(word)
            value = next(rest, None) if action and action.nargs != 0 else None
            joined += [word] if value is None else [f"{word}={value}"] if value.startswith("-") else [word, value]
        return self.parse_intermixed_args(joined)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}.\nSee `{self.prog} --help`.")


def split_list(text: str) -> list[str]:
    """Split at the commas that are not in brackets, as those of `7_[1,3]` and `gpu[1,3]` are."""
    parts: list[str] = []
    for part in text.split(","):
        if parts and parts[-1].count("[") > parts[-1].count("]"):
            parts[-1] += f",{part}"
        elif part.strip():
            parts.append(part.strip())
    return parts
