"""Runs the Lua scripts in lua/, and reads their replies."""

import hashlib
import json
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec
import redis

from gpuqueue.model import codec
from gpuqueue.model.resources import RESOURCES
from gpuqueue.model.states import ACTIONS, ENDED_STATES, FAIL_FAST_MARK, STATE_INFO, STORED_STATES, stored_states

FORMAT = 2  # of the data in Redis; migrate.py brings older data up to it
MAX_CALLS = 40_000  # a script leaves what it has not done after this many Redis commands to a later call
SUMMARY_EVERY_S = 900  # the least time from a batch's last message to a summary of its starts and failures
LUA = Path(__file__).parent / "lua"
# The files of lua/lib/. Each uses only those before it.
LIBRARY = """basics rq workers queues notices service_users states snapshots attempts usage undoing gathering
    fail_fast dependencies services rules actions conclude"""

T = TypeVar("T")


class Reply(msgspec.Struct):
    """The base of the tables that scripts return. A script leaves out a field that is false or empty, so it needs a
    default. These are no dataclasses, since each of those adds half a millisecond to the start of every command.
    """


class Result(NamedTuple, Generic[T]):
    reply: T
    has_backlog: bool  # the script has left work for later calls


def run(client: redis.Redis, name: str, reply_type: type[T], arguments: Mapping[str, object], raw: bytes) -> Result[T]:
    """Run lua/NAME.lua. It sees the arguments that are not None in `args`, and `raw` as ARGV[2].

    A script returns a word, a number, a boolean, or a table with the fields of a `Reply`.
    """
    given = {key: value for key, value in arguments.items() if value is not None}
    document = json.dumps(given | {"max_calls": MAX_CALLS}, ensure_ascii=False)
    try:
        answer: Any = client.evalsha(_sha(name), 0, document, raw)
    except redis.exceptions.NoScriptError:
        # This loads and runs it in one step. Redis could restart between two, and forget the script again.
        answer = client.eval(_source(name), 0, document, raw)
    result = json.loads(answer)
    return Result(codec.build(reply_type, result["reply"]), result["has_backlog"])


@cache
def _sha(name: str) -> str:
    """Return the name under which Redis keeps the script."""
    return hashlib.sha1(_source(name).encode(), usedforsecurity=False).hexdigest()


@cache
def _source(name: str) -> str:
    return f"{_library()}\nreturn conclude((function()\n{(LUA / f'{name}.lua').read_text()}\nend)())"


@cache
def _library() -> str:
    constants = {
        "FORMAT": FORMAT,
        "FAIL_FAST_MARK": FAIL_FAST_MARK,
        "SUMMARY_EVERY_S": SUMMARY_EVERY_S,
        "RESOURCES": [resource.key for resource in RESOURCES],
        "STATES": {
            state: {"rq_status": STATE_INFO[state].rq_status, "ended": state in ENDED_STATES} for state in STORED_STATES
        },
        "ACTIONS": {
            name: dict.fromkeys(stored_states(action.states + action.if_named), True)
            for name, action in ACTIONS.items()
        },
    }
    lines = [f"local {name} = cjson.decode('{json.dumps(value)}')" for name, value in constants.items()]
    return "\n".join([*lines, *((LUA / "lib" / f"{part}.lua").read_text() for part in LIBRARY.split())])
