"""Which calls are one kind of job."""

import argparse
import dataclasses
import functools
import shlex
import tempfile
import threading
from collections import namedtuple
from pathlib import Path

import pytest

from gpuqueue.integrations.calls import arguments
from gpuqueue.memory.fingerprint import Kinds


@dataclasses.dataclass
class Settings:
    width: int = 8
    seed: int = 0


@dataclasses.dataclass(slots=True)
class SlotSettings:
    width: int = 8
    seed: int = 0


Pair = namedtuple("Pair", "width seed")


class Array:
    def __init__(self, *values):
        self.values, self.shape, self.dtype = values, (len(values),), "float32"


def fit(data=None, seed=0, lr=0.1, name="", **more):
    pass


def evaluate(data=None):
    pass


def closure(width, seed):
    return lambda: (width, seed)


def kind(function, *args, **kwargs):
    named = {"function": function} | arguments.binder(function)(args, kwargs)
    return Kinds("ada", {}).of(shlex.join(arguments.as_options(named)), "/work", "", {}).name


WAYS_TO_PASS = {
    "arguments": lambda width, seed: kind(fit, width, seed),
    "keywords": lambda width, seed: kind(fit, width=width, random_state=seed),
    "dict": lambda width, seed: kind(fit, {"model": {"width": width}, "seed": seed}),
    "dataclass": lambda width, seed: kind(fit, Settings(width, seed)),
    "slots": lambda width, seed: kind(fit, SlotSettings(width, seed)),
    "namedtuple": lambda width, seed: kind(fit, [Pair(width, seed)]),
    "namespace": lambda width, seed: kind(fit, argparse.Namespace(width=width, output_dir=Path(f"runs/{seed}"))),
    "partial": lambda width, seed: kind(functools.partial(fit, width, seed)),
    "closure": lambda width, seed: kind(closure(width, seed)),
    "default": lambda width, seed: kind(lambda width=width, seed=seed: None),
    "method": lambda width, seed: kind(Settings(width, seed).__repr__),
    "array": lambda width, seed: kind(fit, Array(*[seed] * width)),
    "name": lambda width, seed: kind(fit, name=f"resnet{width}", lr=seed),
    "long list": lambda width, seed: kind(fit, [{"width": width}] * 2000, seed),
}


@pytest.mark.parametrize("way", WAYS_TO_PASS)
def test_a_size_makes_a_new_kind_and_a_seed_does_not(way):
    kind_of = WAYS_TO_PASS[way]
    assert kind_of(8, 1) == kind_of(8, 2) != kind_of(16, 1)


def test_different_functions_are_different_kinds():
    functions = [fit, evaluate, lambda data: data * 2, lambda data: data * 3, len, max]
    assert len({kind(function, 1) for function in functions}) == len(functions)


def test_a_temporary_file_counts_by_what_it_holds(tmp_path):
    def kind_with(text):
        path = Path(tempfile.mkdtemp(dir=tmp_path), "settings.json")
        path.write_text(text)
        return kind(fit, str(path))

    assert kind_with('{"width": 8}') == kind_with('{"width": 8}') != kind_with('{"width": 9}')


def test_a_config_file_counts_by_its_settings(tmp_path):
    def kind_with(text):
        (tmp_path / "a.yaml").write_text(text)
        return kind(fit, tmp_path / "a.yaml")

    assert kind_with("width: 8\nseed: 1") == kind_with("width: 8\nseed: 2") != kind_with("width: 9\nseed: 1")


def test_any_value_can_be_described():
    loop = []
    loop.append(loop)
    values = [loop, threading.Lock(), 10**5000, b"\xff", "it's \"$(x)\0\n\udc80", {1: {2}}, object()]
    assert len({kind(fit, value) for value in values}) == len(values)


def test_a_name_shows_short_values_and_no_secret():
    settings = {"lr": 0.1, "model": "vit", "api_key": "abc123", "text": "x" * 30, "data": [1]}
    assert arguments.job_name("fit", settings) == "fit lr=0.1 model=vit"
