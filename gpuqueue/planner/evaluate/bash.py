"""Runs the bash process that evaluates a script, and passes on the questions that it asks."""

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
from gpuqueue.planner.quoting import pieces_of, quote, substitute, variable

MAX_SILENCE_S = 120
MAX_REQUEST_BYTES = 2**23
MAX_MEMORY_MIB = 1024
POLL_S = 0.1
MAX_PID = 7_654_000  # Linux's process ids end below it
DO = 'eval "$__gq_do"'
FIRST_DESCRIPTOR = 220  # above those that scripts pick for themselves
# The variables of which each job has its own value. It gets the others of GIVEN_TO_JOBS only if it runs across nodes.
OF_EACH_JOB = re.compile("GPUQUEUE_[A-Z_]+|MASTER_PORT|MASTER_ADDR|NODE_RANK|CUDA_VISIBLE_DEVICES")
GIVEN_TO_JOBS = f"{OF_EACH_JOB.pattern}|RANK|WORLD_SIZE|PET_[A-Z_]+"
LATE = re.compile(rf"\x1e({GIVEN_TO_JOBS}|\?)\x1f")
# What stands for a container's id, which the script may cut short. The command that prints it writes to /dev/STAND_IN.
STAND_IN = re.compile(r"(?P<sink>/dev/)?(?P<id>(?P<key>c1d[0-9a-f]{5})e{0,56})")
FUNCTION = re.compile(r"^(?:function )?(\S+) \(\) \n(.*?)\ndeclare -\w+ \1$", re.M | re.S)
DECLARED = re.compile(
    rb"""^(?:declare -\w+|export) (\w+)=(?:"((?:[^"\\]|\\.)*)"|\$'((?:[^'\\]|\\.)*)')$""", re.M | re.S
)


def late(name: str) -> str:
    """Return the text that stands, while bash evaluates, for a variable that has a value only once the job runs."""
    return f"\x1e{name}\x1f"


def ask(kind: str, site: int, *words: str) -> str:
    """Return code that asks a question. It leaves `$?` to the answer, and cannot end a script under `set -e`."""
    return f"__gq {kind} {site} {' '.join(words)}; {DO} && :"


def _word(text: str) -> str:
    """Return a word from bash, with code in place of each stand-in."""
    return substitute(text, LATE, lambda match: variable(match[1])) if "\x1e" in text else text


def as_text(word: str) -> str:
    """Return a word as bash would hold it: patterns are text again, and late variables their stand-ins."""
    return "".join(p if isinstance(p, str) else late(p.variable) if p.variable else p.text for p in pieces_of(word))


def to_bytes(text: str) -> bytes:
    return os.fsencode(as_text(text))


class Question(NamedTuple):
    kind: str
    site: int
    words: list[str]
    status: int
    flags: str
    shopts: str
    cwd: str
    last_cwd: str
    cd_path: str  # CDPATH
    in_query: bool
    around: list[str]  # in a $(...), the site and the rounds of the line that holds it
    assigned: list[str]
    secrets: list[str]  # NAME=VALUE
    dump: bytes


def _question(data: bytes) -> Question:
    head, _, dump = data.rpartition(b"\0")
    fields = map(_word, os.fsdecode(head).split("\0"))
    status, flags, shopts, cwd, last, cd_path, query, secret_count, kept_count, *rest = fields
    kept, (kind, site, *words) = rest[: int(kept_count)], rest[int(kept_count) :]
    cut = len(kept) - int(secret_count)
    state = (int(status), flags, shopts, cwd, last, cd_path, bool(query), query.split())
    return Question(kind, int(site), words, *state, kept[:cut], kept[cut:], dump)


@lru_cache(maxsize=16)
def exported(dump: bytes) -> dict[str, str]:
    """Return the environment that the output of `export -p` and `declare -fx` comes to."""
    variables, _, functions = dump.partition(b"\n\x1c\n")
    bodies = {f"BASH_FUNC_{name}%%": f"() {body}" for name, body in FUNCTION.findall(os.fsdecode(functions))}
    return dict(map(_variable, DECLARED.findall(variables))) | bodies


@lru_cache(maxsize=2**13)
def _variable(declared: tuple[bytes, bytes, bytes]) -> tuple[str, str]:
    name, quoted, escaped = declared
    if escaped:
        plain = re.sub(rb"\\(.)", lambda match: b"\x1b" if match[1] == b"E" else match[0], escaped)
        return name.decode(), _word(os.fsdecode(codecs.decode(plain, "unicode_escape").encode("latin-1")))
    return name.decode(), _word(os.fsdecode(re.sub(rb'\\([$`"\\])', rb"\1", quoted)))


def bash() -> str:
    if not (path := shutil.which("bash") or shutil.which("bash", path=os.defpath)):
        raise GpuqueueError("bash is not installed here, and scripts need it. Install it, or use --lines.")
    return path


class BashResult(NamedTuple):
    status: int
    errors: list[str]


def run_shell(code: str, argv: Sequence[str], env: Mapping[str, str], answer: Callable[[Question], str]) -> BashResult:
    """Run the code under bash, and answer its questions. No process outlives the call.

    It raises TimeoutError if bash asks nothing for too long, and MemoryError if bash grows too large.
    """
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
            question = _question(requests.read())
            if requests.tell() > MAX_REQUEST_BYTES:  # truncating is slow on some file systems
                requests.truncate(requests.seek(0))
            reply = to_bytes(answer(question)) + b"\0"
            with contextlib.suppress(BrokenPipeError):
                while reply:
                    reply = reply[os.write(tell, reply) :]
        status = process.wait(MAX_SILENCE_S)
        errors.seek(max(0, errors.seek(0, os.SEEK_END) - 2**16))
        return BashResult(status, errors.read().decode(errors="replace").splitlines())


def _pipe() -> tuple[int, int]:
    ends = os.pipe()
    reader, writer = (fcntl.fcntl(end, fcntl.F_DUPFD_CLOEXEC, FIRST_DESCRIPTOR) for end in ends)
    for end in ends:
        os.close(end)
    return reader, writer


def _has_asked(asked: int, process: subprocess.Popen[bytes]) -> bool:
    poll = select.poll()
    poll.register(asked, select.POLLIN)
    for _ in range(int(MAX_SILENCE_S / POLL_S)):
        if poll.poll(POLL_S * 1000):
            return bool(os.read(asked, 1))
        if process.poll() is not None:  # something that it left behind keeps the pipe open
            return False
        if _memory_mib(process.pid) > MAX_MEMORY_MIB:
            raise MemoryError
    raise TimeoutError


def _memory_mib(pid: int) -> float:
    """Return the memory of the shell and its subshells."""
    import psutil  # only for a script that is slow to answer

    with contextlib.suppress(psutil.Error):
        shell = psutil.Process(pid)
        shells = [each for each in (shell, *shell.children(recursive=True)) if each.name() == shell.name()]
        return sum(each.memory_info().rss for each in shells) / 2**20
    return 0


def _end(process: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
