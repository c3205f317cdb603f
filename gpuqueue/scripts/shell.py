"""The bash process that evaluates a script, and the questions that it asks."""

import codecs
import contextlib
import fcntl
import os
import re
import select
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from gpuqueue.errors import GpuqueueError
from gpuqueue.scripts.jobs import Place, quote, unmarked, variable

MOST_SILENCE_S = 120
MOST_REQUEST_BYTES = 2**23
POLL_S = 0.1
MOST_PID = 7_654_000  # Linux's process ids end below it
DO = 'eval "$__gq_do"'
FIRST_DESCRIPTOR = 220  # above those that scripts pick for themselves
LATE = re.compile(r"\x1e(GPUQUEUE_JOB_ID|GPUQUEUE_ATTEMPT|MASTER_PORT|CUDA_VISIBLE_DEVICES|\?)\x1f")
LATE_CODE = re.compile('\ud800"\\$\\{([\\w?]+)\\}"\ud801')
DECLARED = re.compile(
    rb"""^(?:declare -\w+|export) (\w+)=(?:"((?:[^"\\]|\\.)*)"|\$'((?:[^'\\]|\\.)*)')$""", re.M | re.S
)


def late(name: str) -> str:
    """Stands, while bash evaluates, for a variable that has its value only once the job runs."""
    return f"\x1e{name}\x1f"


def ask(kind: str, site: int, *words: str) -> str:
    """Code for a question that leaves `$?` to the answer, and cannot end a script that has `set -e`."""
    return f"__gq {kind} {site} {' '.join(words)}; {DO} && :"


def _text(data: bytes) -> str:
    text = data.decode("utf-8", "surrogateescape")
    return LATE.sub(lambda match: variable(match[1]), text) if "\x1e" in text else text


def as_text(word: str) -> str:
    """A word as bash would hold it: patterns are text again, and late variables their stand-ins."""
    return unmarked(LATE_CODE.sub(lambda match: late(match[1]), word))


def to_bytes(text: str) -> bytes:
    return (as_text(text) if "\ud800" in text else text).encode("utf-8", "surrogateescape")


class Request(NamedTuple):
    kind: str
    site: int
    words: list[str]
    status: int
    flags: str
    shopts: str
    cwd: str
    last_cwd: str
    pushed_cwd: str
    in_query: bool
    assigned: list[str]
    secrets: list[str]  # NAME=VALUE
    dump: bytes


def _request(data: bytes) -> Request:
    head, _, dump = data.rpartition(b"\0")
    status, flags, shopts, cwd, last, pushed, query, secret_count, kept_count, *rest = _text(head).split("\0")
    kept, (kind, site, *words) = rest[: int(kept_count)], rest[int(kept_count) :]
    cut = len(kept) - int(secret_count)
    state = (int(status), flags, shopts, cwd, last, pushed, bool(query))
    return Request(kind, int(site), words, *state, kept[:cut], kept[cut:], dump)


@lru_cache(maxsize=16)
def exported(dump: bytes) -> dict[str, str]:
    """The variables in the output of `export -p`."""
    return dict(map(_variable, DECLARED.findall(dump)))


@lru_cache(maxsize=4096)
def _variable(declared: tuple[bytes, bytes, bytes]) -> tuple[str, str]:
    name, quoted, escaped = declared
    if escaped:
        plain = re.sub(rb"\\(.)", lambda match: b"\x1b" if match[1] == b"E" else match[0], escaped)
        return name.decode(), _text(codecs.decode(plain, "unicode_escape").encode("latin-1"))
    return name.decode(), _text(re.sub(rb'\\([$`"\\])', rb"\1", quoted))


def bash() -> str:
    if not (path := shutil.which("bash") or shutil.which("bash", path=os.defpath)):
        raise GpuqueueError("bash is not installed here, and scripts need it. Install it, or use --lines.")
    return path


def check_syntax(text: str, source: str) -> None:
    result = subprocess.run([bash(), "-n", "-O", "extglob"], input=to_bytes(text), capture_output=True, env={})
    for line, message in re.findall(r"line (\d+): (.*)", result.stderr.decode(errors="replace")):
        if result.returncode and not message.startswith("warning"):
            raise Place(source, int(line)).refusal(f"{message}.", "Correct the line.")


class Outcome(NamedTuple):
    status: int
    errors: list[str]


def run_shell(code: str, argv: Sequence[str], env: Mapping[str, str], answer: Callable[[Request], str]) -> Outcome:
    """Raises TimeoutError if bash asks nothing for too long. No process outlives the call."""
    with contextlib.ExitStack() as stack:
        requests = stack.enter_context(tempfile.NamedTemporaryFile(buffering=0))
        errors = stack.enter_context(tempfile.TemporaryFile())
        (asked, ask), (hear, tell), (turn, free) = _pipe(), _pipe(), _pipe()
        for descriptor in (asked, tell, turn, free):
            stack.callback(os.close, descriptor)
        os.write(free, b".")
        setup = (
            f"__gq_request={quote(requests.name)} __gq_ask={ask} __gq_answer={hear} __gq_turn={turn} __gq_free={free}; "
            "exec {BASH_XTRACEFD}>/dev/null; "
            f"source {quote(str(Path(__file__).with_name('runtime.bash')))}; {code}"
        )
        try:
            process = subprocess.Popen(
                [bash(), "--norc", "-O", "extglob", "-c", to_bytes(setup), *map(to_bytes, argv)],
                cwd="/",
                env={to_bytes(name): to_bytes(value) for name, value in env.items()},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=errors,
                pass_fds=(ask, hear, turn, free),
                start_new_session=True,
            )
        finally:
            os.close(ask)
            os.close(hear)
        stack.callback(_end, process)
        while _has_asked(asked, process):
            request = _request(requests.read())
            if requests.tell() > MOST_REQUEST_BYTES:  # truncating is slow on some file systems
                requests.truncate(requests.seek(0))
            reply = to_bytes(answer(request)) + b"\0"
            with contextlib.suppress(BrokenPipeError):
                while reply:
                    reply = reply[os.write(tell, reply) :]
        status = process.wait(MOST_SILENCE_S)
        errors.seek(max(0, errors.seek(0, os.SEEK_END) - 2**16))
        return Outcome(status, errors.read().decode(errors="replace").splitlines())


def _pipe() -> tuple[int, int]:
    ends = os.pipe()
    reader, writer = (fcntl.fcntl(end, fcntl.F_DUPFD_CLOEXEC, FIRST_DESCRIPTOR) for end in ends)
    for end in ends:
        os.close(end)
    return reader, writer


def _has_asked(asked: int, process: subprocess.Popen[bytes]) -> bool:
    poll = select.poll()
    poll.register(asked, select.POLLIN)
    for _ in range(int(MOST_SILENCE_S / POLL_S)):
        if poll.poll(POLL_S * 1000):
            return bool(os.read(asked, 1))
        if process.poll() is not None:  # something that it left behind keeps the pipe open
            return False
    raise TimeoutError


def _end(process: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
