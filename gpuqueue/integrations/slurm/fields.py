"""Lays out the columns that `--format` and `--Format` name, for `squeue` and `sinfo`."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

from gpuqueue.errors import InputError
from gpuqueue.model.text import printable

T = TypeVar("T")
DEFAULT_WIDTH = 20  # of a field of `--Format`


class Field(NamedTuple, Generic[T]):
    """One column that a command can print."""

    letter: str  # its letter in `--format`, if it has one
    names: str  # its names in `--Format`
    header: str
    value: Callable[[T], object]


class PlacedField(NamedTuple, Generic[T]):
    """A field with its place in a line."""

    field: Field[T]
    width: int
    aligns_right: bool
    suffix: str

    def cell(self, value: object) -> str:
        text = printable(str(value))[: self.width or None]
        return (text.rjust(self.width) if self.aligns_right else text.ljust(self.width)) + self.suffix


def columns_of(fields: Sequence[Field[T]], letters: str, names: str | None) -> list[PlacedField[T]]:
    """Return the columns of a `--Format` such as `jobid,name:.30` or else of a `--format` such as `%i %.30j`."""
    if names:
        by_name = {name: field for field in fields for name in field.names.split()}
        specs = re.findall(r"([^,:]+)(:?)(\.?)(\d{0,4})([^,]*)", names)
        return [
            PlacedField(
                _known(by_name, name.strip().lower()), int(width or (0 if colon else DEFAULT_WIDTH)), bool(dot), suffix
            )
            for name, colon, dot, width, suffix in specs
        ]
    by_letter = {f"%{field.letter}": field for field in fields if field.letter}
    prefix = letters.partition("%")[0]
    first: Field[T] = Field("", "", prefix, lambda _: prefix)
    return [PlacedField(first, 0, False, "")] + [
        PlacedField(_known(by_letter, f"%{letter}"), int(width or 0), bool(dot), suffix)
        for dot, width, letter, suffix in re.findall(r"%(\.?)(\d{0,4})(.?)([^%]*)", letters)
    ]


def _known(fields: Mapping[str, Field[T]], name: str) -> Field[T]:
    if name not in fields:
        raise InputError(f"the field {name} is not supported.\nChoose from {' '.join(fields)}.")
    return fields[name]


def print_columns(columns: Sequence[PlacedField[T]], items: Iterable[T], header: bool) -> None:
    if header:
        print("".join(column.cell(column.field.header) for column in columns))
    for item in items:
        print("".join(column.cell(column.field.value(item)) for column in columns))
