"""Describes a call as the options of a command, so that the queue can tell its kind as it does any other job's.

`fit(cfg={"seed": 1}, batch=32)` becomes `--cfg.seed=1 --batch=32`. The queue knows which of those cannot change the
need for memory. Here, when in doubt, a value counts.
"""

import hashlib
import inspect
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import cloudpickle

from gpuqueue.model.secrets import is_secret_name
from gpuqueue.model.text import printable, shorten

MAX_WORDS = 1000  # an argument with more words than this counts as one value
MAX_VALUE_CHARS = 500
MAX_NAME_CHARS = 80
MAX_TEMPORARY_BYTES = 256 * 1024
SCALARS = (type(None), bool, int, float, complex, str, bytes)
# On a command line these only label the run. As arguments they often choose the model.
COUNTING_NAMES = {"name": "argument.name", "tag": "argument.tag"}
TEMPORARY_NAME = re.compile(r"(?<=/)tmp(?:[a-z0-9_]{8}|\.[A-Za-z0-9]{10})(?![A-Za-z0-9_])")  # tempfile, mktemp
SETTINGS_SUFFIXES = (".yaml", ".yml", ".json", ".toml", ".gin", ".ini", ".cfg", ".py", ".txt", "")
SHOWN_VALUE = re.compile(r"[\w.,/+-]{1,24}")


def binder(function: Callable[..., object]) -> Callable[[Sequence[object], Mapping[str, object]], dict[str, object]]:
    """Return a function that gives a call's arguments by the names of their parameters, as far as those are known."""
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        signature = inspect.Signature()

    def bind(args: Sequence[object], kwargs: Mapping[str, object]) -> dict[str, object]:
        try:
            return dict(signature.bind(*args, **kwargs).arguments)
        except TypeError:
            return {f"arg{position}": value for position, value in enumerate(args)} | dict(kwargs)

    return bind


def function_name(function: Callable[..., object]) -> str:
    while isinstance(function, partial):
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__)).strip("<>")


def job_name(title: str, settings: Mapping[str, object]) -> str:
    """Return a name for `ls`. Everyone can read it, so it has only short values, and none that is named as a secret."""
    shown = (
        f"{name}={value}"
        for name, value in settings.items()
        if isinstance(value, int | float | str) and SHOWN_VALUE.fullmatch(_text(value)) and not is_secret_name(name)
    )
    return shorten(printable(" ".join([title, *shown])), MAX_NAME_CHARS)


def as_options(arguments: Mapping[Any, object]) -> list[str]:
    """Return a word such as `--cfg.model.width=512` for each setting in these arguments."""
    words = []
    for key, value in arguments.items():
        name = COUNTING_NAMES.get(key, str(key))
        try:
            found = list(islice(_settings(name, value, set()), MAX_WORDS + 1))
        except Exception:  # looking into an object runs its own code, which may raise anything
            found = []
        if not 0 < len(found) <= MAX_WORDS:
            found = [(name, _pickle_digest(value))]
        words += [f"--{name}={text}" for name, text in found]
    return words


def _settings(name: str, value: Any, parents: set[int]) -> Iterator[tuple[str, str]]:
    if isinstance(value, (*SCALARS, os.PathLike)):
        yield name, _text(value)
    elif isinstance(value, ModuleType | type):
        yield name, _full_name(value)
    elif isinstance(getattr(value, "shape", None), tuple) and value.shape:  # an array's content takes no more room
        yield name, f"{type(value).__name__}{tuple(value.shape)}{getattr(value, 'dtype', '')}"
    elif isinstance(value, list | tuple) and not hasattr(value, "_fields") and set(map(type, value)) <= {*SCALARS}:
        yield name, _text(f"[{','.join(map(_text, value))}]")
    elif id(value) in parents:
        yield name, "itself"
    else:
        label, parts = _parts(value)
        yield name, label
        for key, part in parts:
            yield from _settings(f"{name}.{key}", part, parents | {id(value)})


def _parts(value: Any) -> tuple[str, list[tuple[object, object]]]:
    """Return what an object is, and the named values that it is made of."""
    label = _full_name(type(value))
    match value:
        case Mapping():
            return label, list(value.items())
        case tuple() if hasattr(value, "_fields"):
            return label, list(zip(value._fields, value, strict=True))
        case list() | tuple():
            return label, list(enumerate(value))
        case set() | frozenset():
            return label, [("items", sorted(value, key=repr))]
        case partial():
            return label, [("function", value.func), *binder(value.func)(value.args, value.keywords).items()]
        case MethodType():
            return label, [("function", value.__func__), ("self", value.__self__)]
        case FunctionType():
            return _function_parts(value)
    recipe = value.__reduce_ex__(4)  # what pickle would keep of it
    if isinstance(recipe, str):
        return f"{getattr(value, '__module__', '')}.{recipe}", []
    _, args, state, items, pairs = (*recipe, None, None, None)[:5]
    return label, [("new", args), ("state", state), ("items", list(items or ())), ("pairs", dict(pairs or ()))]


def _function_parts(function: FunctionType) -> tuple[str, list[tuple[object, object]]]:
    """Return what identifies a function: its name if a job can import it, and otherwise its code and its values."""
    if function.__module__ != "__main__" and "<" not in function.__qualname__:
        return _full_name(function), []
    codes = list(_with_nested(function.__code__))
    constants = [[c for c in code.co_consts if isinstance(c, (*SCALARS, tuple))] for code in codes]
    text = repr([(code.co_code, code.co_names) for code in codes] + constants)
    parameters = inspect.signature(function).parameters.values()
    values = {name: function.__globals__[name] for c in codes for name in c.co_names if name in function.__globals__}
    values |= {one.name: one.default for one in parameters if one.default is not one.empty}
    values |= zip(function.__code__.co_freevars, (c.cell_contents for c in function.__closure__ or ()), strict=True)
    return f"{_full_name(function)}:{_digest(text.encode())}", list(values.items())


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_nested(constant)


def _full_name(value: Any) -> str:
    if isinstance(value, ModuleType):
        return value.__name__
    script = getattr(sys.modules["__main__"], "__file__", "")
    return f"{script if value.__module__ == '__main__' else value.__module__}:{value.__qualname__}"


def _text(value: object) -> str:
    if isinstance(value, int) and value.bit_length() > 64:  # Python refuses to spell out the longest in decimal
        value = hex(value)
    if isinstance(value, bytes):
        return _digest(value)
    text = os.fsdecode(value) if isinstance(value, os.PathLike) else str(value)
    if len(text) > MAX_VALUE_CHARS:
        return _digest(text.encode(errors="surrogatepass"))
    return _without_temporary_name(text) if TEMPORARY_NAME.search(text) else text


def _without_temporary_name(path: str) -> str:
    """Return a path that names a temporary file by its content, if that may be settings, or else by its size."""
    content = ""
    with suppress(OSError, ValueError):
        if (file := Path(path)).is_file():
            size = file.stat().st_size
            has_settings = size <= MAX_TEMPORARY_BYTES and file.suffix in SETTINGS_SUFFIXES
            content = _digest(file.read_bytes()) if has_settings else str(size)
    return f"{TEMPORARY_NAME.sub('tmp', path)}#{content}"


def _pickle_digest(value: object) -> str:
    try:
        return _digest(cloudpickle.dumps(value))
    except Exception:  # writing the call will fail as well, and say why
        return ""


def _digest(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=8).hexdigest()
