"""Pickles calls, results and exceptions, including those that plain pickle cannot."""

import marshal
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType
from typing import IO, Any

import cloudpickle


def _is_in_main(value: object) -> bool:
    return (
        isinstance(value, type | FunctionType)
        and value.__module__ == "__main__"
        and getattr(sys.modules["__main__"], value.__qualname__, None) is value
    )


class _CallPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Copies the functions and classes of the caller's script, which a job cannot import, and notes their names."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file)
        self.in_main: dict[str, object] = {}

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):  # cloudpickle would drop its file's name, and tracebacks their source lines
            return marshal.loads, (marshal.dumps(value),)
        if _is_in_main(value):
            self.in_main[value.__qualname__] = value
        return super().reducer_override(value)


class _OutcomePickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles the script's functions and classes by name, since a copy would replace the original's methods."""

    def reducer_override(self, value: Any) -> Any:
        return NotImplemented if _is_in_main(value) else super().reducer_override(value)


def dump_call(value: object, file: IO[bytes]) -> None:
    """Write something that a job will load."""
    pickler = _CallPickler(file)
    pickler.dump(value)
    pickler.dump(dict(pickler.in_main))


def load_call(path: str) -> Any:
    """Return what `dump_call` wrote. The script's names join `__main__`, where `torch.save` and the like seek them."""
    with open(path, "rb") as file:
        unpickler = pickle.Unpickler(file)
        value = unpickler.load()
        vars(sys.modules["__main__"]).update(unpickler.load())
    return value


def dump_outcome(value: object, file: IO[bytes]) -> None:
    """Write something that the caller will load with plain pickle."""
    _OutcomePickler(file).dump(value)


class Deferred:
    """An object that is unpickled as the result of a call."""

    def __init__(self, function: Callable[..., object], *args: object) -> None:
        self._recipe = (function, args)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._recipe


def portable_exception(error: BaseException) -> object:
    """Return something that is unpickled as an exception of this class and message, or None if there is no such thing.

    Pickle fails on an exception that holds a lock or an open file, or whose `__init__` has arguments of its own.
    """
    args = tuple(arg if _survives(arg) else str(arg) for arg in error.args)
    fields = {name: value for name, value in vars(error).items() if _survives(value)}
    for candidate in (error, Deferred(partial(_rebuild, type(error)), args, fields)):
        with suppress(Exception):
            if str(_copy(candidate)) == str(error):
                return candidate
    return error if _survives(error) else None  # its message may hold an address, which differs in each copy


def _rebuild(kind: type[BaseException], args: tuple[object, ...], fields: dict[str, object]) -> BaseException:
    error = kind.__new__(kind)
    error.args = args
    vars(error).update(fields)
    return error


def _copy(value: object) -> object:
    return pickle.loads(cloudpickle.dumps(value))


def _survives(value: object) -> bool:
    try:
        _copy(value)
    except Exception:
        return False
    return True
