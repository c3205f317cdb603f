"""A kind of job, taken apart so that it can be compared with other kinds of its program."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Signature:
    program: str  # a digest of the user, the directory and the program
    shape: str  # a digest of all that makes the kind, except the values below
    numbers: tuple[tuple[str, float], ...] = ()  # its numeric options and variables; all but batch sizes as digests
    card_fraction: float = 0  # the fraction of each GPU that its settings tell it to take, if they give one
