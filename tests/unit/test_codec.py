"""The stored form of values."""

from dataclasses import dataclass
from enum import StrEnum

import pytest

from gpuqueue.model import codec
from gpuqueue.model.jobs import Queue, Request, Spec
from gpuqueue.model.resources import Resources
from gpuqueue.security.envelope import Private


class Colour(StrEnum):
    RED = "red"


@dataclass(frozen=True)
class Nested:
    colour: Colour
    request: Request | None = None


def test_a_value_is_written_as_ascii_without_its_defaults():
    text = '{"batch":3,"request":{"mem_mib":2048,"devices":[0,1],"stagger_s":1.5,"user":"u"},"cwd":"/caf\\u00e9"}'
    queue = Queue(3, Request("u", mem_mib=2048, devices=(0, 1), stagger_s=1.5), "/café")
    assert codec.dumps(queue) == text and codec.loads(Queue, text) == queue


@pytest.mark.parametrize(
    "value",
    [
        Spec("echo \udcff", "/\udce9", configs=("\udc80",)),
        Private(env={"\udcff": "\udcfe", "UNSET": None}),
        Nested(Colour.RED, Request("u", node_names=("a",), resources=Resources(ram_mib=64, cpus=2))),
    ],
)
def test_a_value_comes_back_whole(value):
    assert repr(codec.loads(type(value), codec.dumps(value).encode("ascii"))) == repr(value)


def test_an_unknown_field_is_ignored():
    assert codec.loads(Request, '{"user":"u","later":[1]}') == Request("u")


@pytest.mark.parametrize("text", ["", "[]", "null", "{}", '{"user":5}', '{"user":"u","gpus":"many"}', b"\xff"])
def test_damaged_text_raises_one_of_the_named_errors(text):
    with pytest.raises(codec.ERRORS):
        codec.loads(Request, text)
