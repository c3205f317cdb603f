"""Dataclasses to JSON and back. Defaults are left out and unknown fields are ignored, so stored values outlast a
change of their class.

msgspec checks and builds the values. The text itself is the standard library's work, because msgspec's own JSON refuses
the lone surrogates that stand for a command's bytes where those are not UTF-8.
"""

import dataclasses
import json
from functools import cache
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")
ERRORS = (ValueError, TypeError, msgspec.ValidationError)  # what reading damaged text raises


@cache
def _defaults(cls: type) -> dict[str, Any]:
    return {field.name: field.default for field in dataclasses.fields(cls)}


def _changed_fields(value: Any) -> dict[str, Any]:
    defaults = _defaults(type(value))  # type: ignore[arg-type]
    return {name: found for name, default in defaults.items() if (found := getattr(value, name)) != default}


_encoder = json.JSONEncoder(default=_changed_fields, separators=(",", ":"))


def dumps(value: object) -> str:
    """Return the value as ASCII JSON. Equal values give the same text, and queues are named after it."""
    return _encoder.encode(value)


def loads(cls: type[T], text: str | bytes) -> T:
    return build(cls, json.loads(text))


def loads_or(fallback: T, text: str) -> T:
    """Return the value of `fallback`'s class in the text, or `fallback` itself if the text is damaged."""
    try:
        return loads(type(fallback), text)
    except ERRORS:
        return fallback


def build(cls: type[T], value: object) -> T:
    """Return what `json.loads` gave as an instance of the class. Numbers may be given as text, as Redis does."""
    return msgspec.convert(value, cls, strict=False, dec_hook=_construct)


def _construct(cls: type, value: object) -> object:
    """Build a class that msgspec does not know, such as `Resources`, from its JSON value."""
    return cls(value)
