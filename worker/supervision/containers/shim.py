"""Runs in place of a container engine's client, or of a sudo that may start one, and then becomes that program."""

import os
import re
import signal
import sys
from contextlib import suppress
from itertools import takewhile

from .. import processes
from . import apptainer, docker
from .engine import CALL_VARIABLE, LABEL, Container, Engine, Visit, Work
from .following import Follower, note_stopping
from .job import Job, ask_library
from .keeper import Keeper
from .options import CLIENT_SWITCHES, SWITCHES, Arguments, Option

LIKE_DOCKER, LIKE_APPTAINER = ("docker", "podman", "nerdctl"), ("apptainer", "singularity")
SUDO_SWITCHES = frozenset("-A -b -E -H -i -k -n -P -S -s --login --non-interactive --preserve-env --set-home".split())  # noqa: SIM905
STOPPING_COMMANDS = ("stop", "kill", "rm", "restart")
JOB_LABEL = "gpuqueue.job"
OTHER_MACHINE = re.compile(r"(?:ssh|tcp)://(?!(?:\S+@)?(?:localhost|127\.|\[::1\]))")
ENGINE_FAILED, CANNOT_RUN = 125, 126  # exit codes, as Docker has them


def main() -> None:
    library, program, *words = sys.argv[1:]
    job = ask_library(library, _own_environment())
    start = _after_sudo(words) if os.path.basename(program) == "sudo" else 0
    name, env = os.path.basename(words[start] if start else program), dict(job.env)
    if name in LIKE_APPTAINER:
        words[start + 1 :], env = apptainer.fill_in(words[start + 1 :], job, keeps_environment=not start)
    elif name in LIKE_DOCKER:
        client = [program, "-n", *words[1 : start + 1]] if start else [program]  # a keeper cannot give a password
        try:
            words[start + 1 :] = _take_on(client, words[start + 1 :], job, _is_podman(name, program))
        except docker.Refusal as refusal:
            print(f"gpuqueue: {refusal}", file=sys.stderr)
            sys.exit(ENGINE_FAILED)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execve(program, words, env)
    except OSError as error:
        print(f"gpuqueue: cannot run {program}: {error.strerror}", file=sys.stderr)
        sys.exit(CANNOT_RUN)


def _own_environment() -> dict[str, str]:
    """Return the environment as it was given, before Python changed its locale."""
    with open("/proc/self/environ", "rb") as file:
        return dict(text.split("=", 1) for text in os.fsdecode(file.read()).split("\0") if "=" in text[1:])


def _after_sudo(words: list[str]) -> int:
    """Return the place of the program that sudo is to run, or 0 if there is none."""
    rest = Arguments(words[1:], SUDO_SWITCHES).rest
    command = rest[len(list(takewhile(lambda word: "=" in word or word in ("--", "env"), rest))) :]
    return len(words) - len(command) if command else 0


def _is_podman(name: str, program: str) -> bool:
    """Return whether the engine is Podman, which may go by Docker's name through a link or a short script."""
    with suppress(OSError), open(program, "rb") as file:
        if (head := file.read(1024)).startswith(b"#!") and b"podman" in head:
            return True
    return "podman" in (name, os.path.basename(os.path.realpath(program)))


def _take_on(client: list[str], words: list[str], job: Job, is_podman: bool) -> list[str]:
    """Start the keepers for a command of Docker's kind, and return the arguments that its client is to have."""
    general = Arguments(words, CLIENT_SWITCHES)
    usual_host = job.env.get("CONTAINER_HOST" if is_podman else "DOCKER_HOST", "")
    if OTHER_MACHINE.match([usual_host, *general.values("-H", "--host", "--url")][-1]) or not general.rest:
        return words
    engine = Engine([*client, *words[: -len(general.rest)]], job.env)
    command, *rest = general.rest[1:] if general.rest[0] == "container" and general.rest[1:] else general.rest
    if command in STOPPING_COMMANDS:
        note_stopping(job.watch_folder, [word for word in rest if not word.startswith("-")])
    arguments = Arguments(rest, SWITCHES | {"-a", "--attach"} if command == "start" else SWITCHES)
    works = _prepare(command, arguments, engine, job, is_podman) if arguments.rest else []

    if command == "start":
        is_detached = not arguments.is_on("-a", "--attach", "-i", "--interactive")
    else:
        is_detached = arguments.is_on("-d", "--detach")
    for work in works:
        Keeper(job.key, work, Follower(work, job.watch_folder) if is_detached else None).fork()
    if not works:
        Keeper(job.key, None).fork()
    processes.mark_as_engine()
    return words[: len(words) - len(rest)] + (arguments.words if command in ("run", "create", "exec") else rest)


def _prepare(command: str, arguments: Arguments, engine: Engine, job: Job, is_podman: bool) -> list[Work]:
    """Change the command's arguments as the job needs, and return what the engine will run for it."""
    label = os.urandom(8).hex()
    if command in ("run", "exec") and not os.isatty(0):
        docker.drop_terminal(arguments)
    if command in ("run", "create"):
        docker.fill_in_run(arguments, job, is_podman)
        _free_name(arguments, engine, job)
        arguments.options[:0] = [
            Option("--label", text) for text in (f"{LABEL}={label}", f"{JOB_LABEL}={job.identity}")
        ]
        return [Container(engine, label=label)] if command == "run" else []
    if command == "exec":
        container = "--latest" if arguments.is_on("--latest") else arguments.rest[0]
        docker.fill_in_exec(arguments, job, engine.gpus_in(container) if job.cards else [], {CALL_VARIABLE: label})
        return [
            Visit(engine, container, label, [word for one in arguments.named("-u", "--user") for word in one.words])
        ]
    if command == "start":  # one that runs already is not the job's to end
        return [
            Container(engine, name) for name in arguments.rest if engine.inspect(name, ".State.Running") == ["false"]
        ]
    return []


def _free_name(arguments: Arguments, engine: Engine, job: Job) -> None:
    """Rename the stopped container that an earlier attempt has left, or this one would fail on its name."""
    if job.attempt > 1 and (names := arguments.values("--name")):
        owner_and_state = engine.inspect(names[-1], f'index .Config.Labels "{JOB_LABEL}"', ".State.Running")
        if owner_and_state == [job.identity, "false"]:
            engine.ask("rename", names[-1], f"{names[-1]}-before-attempt-{job.attempt}")
