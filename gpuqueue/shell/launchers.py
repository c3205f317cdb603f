"""Knows the programs that start another program, and finds the program that a command really runs."""

import re
from collections.abc import Sequence
from itertools import dropwhile
from typing import NamedTuple

from gpuqueue.shell.programs import INTERPRETER, SCRIPT_FILE, basename, word_set
from gpuqueue.shell.tokens import split_commands, unquote

ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.ASCII | re.DOTALL)


class Wrapper(NamedTuple):
    """A program such as `nice` or `timeout`, which runs the rest of its words as a command."""

    value_flags: frozenset[str] = frozenset()  # its flags that take a value
    arguments: int = 0  # how many words stand between its flags and the command


WRAPPERS = {
    "env": Wrapper(word_set("-u -C --unset")),
    "nohup": Wrapper(),
    "setsid": Wrapper(),
    "time": Wrapper(word_set("-f -o")),
    "nice": Wrapper(word_set("-n")),
    "ionice": Wrapper(word_set("-c -n")),
    "stdbuf": Wrapper(word_set("-i -o -e")),
    "unbuffer": Wrapper(),
    "sudo": Wrapper(word_set("-u")),
    "timeout": Wrapper(word_set("-s -k"), arguments=1),
    "taskset": Wrapper(arguments=1),
    "numactl": Wrapper(word_set("-C -N -m")),
    "xvfb-run": Wrapper(word_set("-s -n")),
    "xargs": Wrapper(word_set("-I -n -P -d -L -a")),
}
# A job does not need these before its command: the queue does their work.
NEEDLESS_PREFIXES = word_set("nohup setsid time command builtin exec")
# These wrap a command when `run` or `exec` follows them.
RUNNERS = word_set("uv poetry pipenv pdm pixi hatch pyenv conda mamba micromamba")
RUNNER_VALUE_FLAGS = word_set("-n -p -e --name --prefix --with --python --project --extra --group")


class Launcher(NamedTuple):
    """A program that starts several processes of another, and what its own flags say about GPUs and ports."""

    gpu_count_flags: frozenset[str] = frozenset()
    gpu_list_flags: frozenset[str] = frozenset()  # their value names GPUs, separated by commas
    overriding_flags: frozenset[str] = frozenset()  # with these it would ignore the GPUs that the job is given
    port_flag: str = ""  # set if it listens on a fixed port unless this flag gives another


LAUNCHERS = {
    "torchrun": Launcher(),
    "accelerate": Launcher(
        gpu_list_flags=word_set("--gpu_ids"),
        overriding_flags=word_set("--gpu_ids"),
        port_flag="--main_process_port",
    ),
    "deepspeed": Launcher(
        gpu_list_flags=word_set("--include -i"),
        overriding_flags=word_set("--num_gpus --include -i --exclude"),
        port_flag="--master_port",
    ),
    "mpirun": Launcher(gpu_count_flags=word_set("-np")),
    "mpiexec": Launcher(gpu_count_flags=word_set("-n")),
    "horovodrun": Launcher(gpu_count_flags=word_set("-np")),
    "srun": Launcher(),
    "colossalai": Launcher(),
}
LAUNCHER_MODULE = re.compile(r"torch\.distributed\.\w+|accelerate\..*|deepspeed\..*|paddle\.distributed\..*")
KALDI_RUNNERS = dict.fromkeys(("run.pl", "queue.pl", "slurm.pl"), Launcher(gpu_count_flags=word_set("--gpu")))
CONTAINERS = word_set("docker nvidia-docker podman nerdctl")
ALL_CONTAINERS = CONTAINERS | word_set("singularity apptainer")  # these two have no `--gpus` of their own
ENGINE_NAME = re.compile("|".join(sorted(ALL_CONTAINERS)))  # text without a match needs no look for containers
# These run a command that stands somewhere among their words.
COMMAND_RUNNERS = ALL_CONTAINERS.union(KALDI_RUNNERS, word_set("ssh nsys parallel"))

# The launchers that can span nodes, and their flags for that. They take `-` as well as the `_` that is written here.
MULTI_NODE_LAUNCHER = re.compile(
    r"torchrun|torch\.distributed\.(?:run|launch)|accelerate(?:-launch|\.commands\.launch)?"
)
NODE_COUNT_FLAGS = ("--nnodes", "--num_machines")
NODE_RANK_FLAGS = ("--node_rank", "--machine_rank")
MASTER_ADDRESS_FLAGS = ("--master_addr", "--main_process_ip")
MASTER_PORT_FLAGS = ("--master_port", "--main_process_port")


def launcher_flags(tool: str) -> Launcher:
    """Return what the tool's own flags mean. A tool that is no launcher has none that matter."""
    return LAUNCHERS.get(tool) or KALDI_RUNNERS.get(tool) or Launcher()


def skip_flags(words: Sequence[str], value_flags: frozenset[str]) -> Sequence[str]:
    """Return the words that follow the leading flags and their values."""
    index = 0
    while index < len(words) and words[index].startswith("-"):
        index += 2 if words[index] in value_flags else 1
    return words[index:]


def unwrap(words: Sequence[str]) -> Sequence[str]:
    """Return the command behind `timeout 1h`, `env A=1`, `uv run` and the like."""
    while len(words) > 1:
        name = basename(words[0])
        if name in WRAPPERS:
            wrapper = WRAPPERS[name]
            rest = skip_flags(words[1:], wrapper.value_flags)[wrapper.arguments :]
            while rest and ASSIGNMENT.match(rest[0]):
                rest = rest[1:]
        elif name in RUNNERS and words[1] in ("run", "exec"):
            rest = skip_flags(words[2:], RUNNER_VALUE_FLAGS)
        else:
            break
        if not rest:
            break
        words = rest
    return words


def program_name(words: Sequence[str]) -> str:
    """Return what the command runs: a script, a module, or a tool with its verb."""
    if len(words) > 1 and words[0] == "python" and words[1].endswith(".py"):  # by far the most common
        return basename(words[1])
    words = unwrap(words)
    if not words:
        return ""
    name = basename(words[0])
    if name in LAUNCHERS or INTERPRETER.fullmatch(name):
        for index, word in enumerate(words[1:], 1):
            if SCRIPT_FILE.fullmatch(word):
                return basename(word)
            if words[index - 1] in ("-m", "--module") and not LAUNCHER_MODULE.fullmatch(word):
                return word
            if word == "-c":
                break
    elif len(words) > 1 and words[1].isalpha() and not SCRIPT_FILE.fullmatch(name):
        return f"{name} {words[1]}"
    return name


def program_in(command: str) -> str:
    """Return the first script or module that a line of bash runs, or else its first tool."""
    commands = ([unquote(word) for word in one.words] for one in split_commands(command))
    names = [name for words in commands if (name := program_name(list(dropwhile(ASSIGNMENT.fullmatch, words))))]
    return next((name for name in names if "." in name), names[0] if names else "")


def split_launcher(words: Sequence[str]) -> tuple[str, int]:
    """Return the tool that the words start with, and the position at which its program's arguments start."""
    tool = basename(words[0]) if words else ""
    if tool in KALDI_RUNNERS:
        return tool, len(words) - len(skip_flags(words[1:], frozenset(words)))  # each of their flags takes a value
    if tool in CONTAINERS:
        return tool, len(words)
    if tool not in LAUNCHERS and not INTERPRETER.fullmatch(tool):
        return tool, 1
    name = program_name(words)
    if name == tool and tool in LAUNCHERS and "-c" in words:  # as in `mpirun -np 2 bash -c CODE`
        return tool, words.index("-c")
    return tool, next((n + 1 for n, word in enumerate(words) if basename(word) == name), 1)
