"""Dataclasses to JSON and back. Defaults are left out and unknown fields ignored, so versions can mix."""

import dataclasses
import json
from collections.abc import Mapping
from functools import cache
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

T = TypeVar("T")
ERRORS = (ValueError, TypeError, AttributeError)  # what reading damaged text raises


@cache
def _defaults(cls: type) -> dict[str, Any]:
    return {field.name: field.default for field in dataclasses.fields(cls)}


@cache
def _types(cls: type) -> dict[str, Any]:
    return get_type_hints(cls)


def _changed_fields(value: Any) -> dict[str, Any]:
    defaults = _defaults(type(value))  # type: ignore[arg-type]
    return {name: found for name, default in defaults.items() if (found := getattr(value, name)) != default}


_encoder = json.JSONEncoder(default=_changed_fields, separators=(",", ":"))


def dumps(value: object) -> str:
    """ASCII, whatever bytes the text in it came from."""
    return _encoder.encode(value)


def loads(cls: type[T], text: str | bytes) -> T:
    return build(cls, json.loads(text))


def build(cls: type[T], fields: Mapping[str, Any]) -> T:
    types = _types(cls)  # type: ignore[arg-type]
    return cls(**{name: _convert(types[name], value) for name, value in fields.items() if name in types})


def _convert(hint: Any, value: Any) -> Any:
    if isinstance(value, list) and get_origin(hint) is tuple:
        return tuple(_convert(get_args(hint)[0], item) for item in value)
    if isinstance(value, dict) and isinstance(hint, type) and dataclasses.is_dataclass(hint):
        return build(hint, value)
    return value
