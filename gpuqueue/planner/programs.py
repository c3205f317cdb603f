"""Tells what a command is by its name. These are the rules of thumb behind splitting and linking."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache

from gpuqueue.planner.commands import ASSIGNMENT, Command, Draft, Role


def table(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Builtins that change only the shell's own state.
STATE = table(
    "export local declare typeset readonly unset set shopt shift let read readarray mapfile getopts hash unalias"
)
JUMPS = table("exit return break continue")
FOLDERS = table("cd pushd popd")
LIMITS = table("ulimit umask")
ACTIVATORS = table("module ml workon deactivate")
MANAGERS = table("conda mamba micromamba spack pyenv nvm")
ACTIVATING = table("activate deactivate load unload shell use")
LISTING = table("info list freeze show init shell.bash shell.posix shell root prefix which")
GPU_MONITORS = table("nvidia-smi gpustat")
TESTS = table("[ test")
# These only make sense at a terminal, or pace launches that the queue now paces.
LEFT_OUT = table("trap watch tensorboard shutdown poweroff reboot")
IDLE = table("sleep usleep disown clear sync htop top nvtop nvitop vmstat fg bg") | LEFT_OUT
KILLERS = table("kill pkill killall")
TERMINALS = table("tmux screen byobu zellij gnome-terminal xterm konsole")
SHELLS = table("bash sh dash zsh")
NUMBER_STARTS = frozenset("0123456789.")
FILE_TEST = re.compile(r"-[efdsrwxLh]")
ROLES = {
    Role.PRINT: table(
        """: true false echo printf pwd date hostname whoami id uname which whereis type env printenv nvidia-smi gpustat
        free df nproc lscpu uptime seq yes basename dirname realpath readlink expr bc tput jobs ps pgrep tr
        scontrol squeue sinfo getconf times lsof netstat ss dirs tee ts uuidgen
        tty locale groups lspci lsb_release nc"""
    ),
    Role.READ: table(
        """[ test cat ls head tail grep egrep fgrep rg wc sort uniq cut paste awk gawk sed jq yq find du stat diff cmp
        column tree md5sum sha1sum sha256sum shuf rev tac nl comm join file zcat envsubst git less more fold base64"""
    ),
    Role.FILES: table("mkdir rm rmdir mv cp ln touch chmod chown chgrp truncate mktemp split install unlink dos2unix"),
}
ROLE_OF = {name: role for role, names in ROLES.items() for name in names}
# File steps that may take long, so they are jobs even before the first launch.
SLOW = table(
    """mail sendmail wget curl gdown rsync scp tar zip unzip gzip gunzip bzip2 xz 7z unrar pip pip3 apt apt-get
    cmake nvcc gcc g++ aws gsutil rclone kaggle huggingface-cli hf conda mamba micromamba virtualenv"""
)
SLOW_VERBS = {
    "uv": table("sync pip venv add"),
    "poetry": table("install"),
    "pixi": table("install add"),
    "wandb": table("login online offline disabled enabled sync"),
}
GIT_READING = table("rev-parse log show status diff describe branch ls-files rev-list symbolic-ref")
WRITING_FLAGS = {
    "sed": re.compile(r"-[a-zA-Z]*i.*|--in-place.*"),
    "yq": re.compile(r"-i|--inplace"),
    "awk": re.compile(r"inplace"),
    "sort": re.compile(r"-o.*|--output.*"),
    "shuf": re.compile(r"-o.*|--output.*"),
    "find": re.compile(r"-delete"),
}
# Programs that run the rest of their words, with their flags that take a value and the plain words that they take.
WRAPPERS = {
    "env": (table("-u -C --unset"), 0),
    "nohup": (table(""), 0),
    "setsid": (table(""), 0),
    "time": (table("-f -o"), 0),
    "nice": (table("-n"), 0),
    "ionice": (table("-c -n"), 0),
    "stdbuf": (table("-i -o -e"), 0),
    "unbuffer": (table(""), 0),
    "sudo": (table("-u"), 0),
    "timeout": (table("-s -k"), 1),
    "taskset": (table(""), 1),
    "numactl": (table("-C -N -m"), 0),
    "xvfb-run": (table("-s -n"), 0),
    "xargs": (table("-I -n -P -d -L -a"), 0),
}
RUNNERS = table("uv poetry pipenv pdm pixi hatch pyenv conda mamba micromamba")  # followed by `run`
DISTRIBUTED = table("torchrun accelerate deepspeed mpirun mpiexec horovodrun srun colossalai")
LAUNCHER_MODULES = re.compile(r"torch\.distributed\.\w+|accelerate\..*|deepspeed\..*|paddle\.distributed\..*")
INTERPRETER = re.compile(r"i?python[\d.]*|pypy3?|Rscript|julia|lua|th|node|perl|bash|sh|dash|zsh")
SCRIPT_FILE = re.compile(r"[^-=][^=]*\.(?:py|sh|bash|R|jl|lua|js|pl|ipynb)")
CONTAINERS = table("docker podman")
KALDI_RUNNERS = table("run.pl queue.pl slurm.pl")
TRAINS = re.compile(r"(?:pre)?train\w*|finetune\w*|fit")
# Whatever else is in its name, such a program is too heavy to run at submit.
HEAVY = re.compile(rf"{TRAINS.pattern}|eval\w*|test\w*|predict\w*|infer\w*|convert\w*|merge\w*|plot\w*")
SERVER = re.compile(r"serve|server|sglang|xvfb|ollama|controller")
LOCAL_ADDRESS = re.compile(r"(?:https?://|(?:curl|wget) (?:.* )?)(?:localhost|127\.0\.0\.1|0\.0\.0\.0)\b")
QUERY = re.compile(r"parse\w*|config|print|port|version|path|env|ya?ml|json|gpus?")
# Tools and the verbs with which they print code for `eval`, as conda's hook does.
HOOKS = {"pixi": "shell-hook", "poetry": "env", "direnv": "export", "brew": "shellenv", "spack": "load", "mise": "env"}
QUERY_TOOLS = table(
    """getopt getent openssl od xxd hexdump ip ifconfig host dig nslookup ping numfmt stty logname arch sysctl ldconfig
    ldd pkg-config rocm-smi sacct mountpoint pidof dc cksum shyaml iconv fmt strings hostnamectl shasum md5 lsblk"""
)


def base(word: str) -> str:
    return word.rpartition("/")[2]


def after_flags(words: Sequence[str], valued: frozenset[str]) -> Sequence[str]:
    index = 0
    while index < len(words) and words[index].startswith("-"):
        index += 2 if words[index] in valued else 1
    return words[index:]


def unwrapped(words: Sequence[str]) -> Sequence[str]:
    """Return the command behind `timeout 1h`, `env A=1`, `uv run` and the like."""
    while len(words) > 1:
        name = base(words[0])
        if name in WRAPPERS:
            valued, plain = WRAPPERS[name]
            rest = after_flags(words[1:], valued)[plain:]
            while rest and ASSIGNMENT.match(rest[0]):
                rest = rest[1:]
        elif name in RUNNERS and words[1] in ("run", "exec"):
            rest = after_flags(words[2:], table("-n -p -e --name --prefix --with --python --project --extra --group"))
        else:
            break
        if not rest:
            break
        words = rest
    return words


def program(words: Sequence[str]) -> str:
    """Return what the command runs: a script, a module, or a tool with its verb."""
    if len(words) > 1 and words[0] == "python" and words[1].endswith(".py"):  # by far the most common
        return base(words[1])
    words = unwrapped(words)
    if not words:
        return ""
    name = base(words[0])
    if name in DISTRIBUTED or INTERPRETER.fullmatch(name):
        for index, word in enumerate(words[1:], 1):
            if SCRIPT_FILE.fullmatch(word):
                return base(word)
            if words[index - 1] in ("-m", "--module") and not LAUNCHER_MODULES.fullmatch(word):
                return word
            if word == "-c":
                break
    elif len(words) > 1 and words[1].isalpha() and not SCRIPT_FILE.fullmatch(name):
        return f"{name} {words[1]}"
    return name


def launcher(words: Sequence[str]) -> tuple[str, int]:
    """Return the tool that the words start with, and how many of them are its own and not its program's."""
    tool = base(words[0]) if words else ""
    if tool in KALDI_RUNNERS:
        return tool, len(words) - len(after_flags(words[1:], frozenset(words)))
    if tool in CONTAINERS:
        return tool, next((n for n, word in enumerate(words) if SCRIPT_FILE.fullmatch(word)), len(words))
    if tool not in DISTRIBUTED and not INTERPRETER.fullmatch(tool):
        return tool, 1
    name = program(words)
    return tool, next((n + 1 for n, word in enumerate(words) if base(word) == name), 1)


def words_in(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name)]


@lru_cache(maxsize=4096)
def named(pattern: re.Pattern[str], name: str) -> bool:
    """Return whether one of the words in a name such as `run_eval.py` or `plotLoss` fits."""
    return any(map(pattern.fullmatch, words_in(name)))


def launches_in(job: Draft) -> Sequence[Command]:
    """Return the job's commands that are launches, or all of them if none is."""
    commands = job.commands
    return commands if len(commands) == 1 else [c for c in commands if role_of(c) is Role.LAUNCH] or commands


def main_program(job: Draft) -> str:
    return program(launches_in(job)[0].words) if job.commands else ""


def settings(words: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yield (flag, value) for `--flag value`, `--flag=value` and `key=value`. Either may be empty."""
    flag = ""
    for word in words:
        is_flag = (word[:1] == "-" and word[1:2] not in NUMBER_STARTS) or word == "OUTPUT_DIR"  # as yacs takes it
        key, has_value, value = word.partition("=")
        has_key = has_value and " " not in key
        if flag and (is_flag or has_key):
            yield flag, ""
        if has_key:
            yield key, value
        elif not is_flag:
            yield flag, word
        flag = word if is_flag and not has_key else ""
    if flag:
        yield flag, ""


def is_slow(words: Sequence[str]) -> bool:
    words = unwrapped(words)
    name = base(words[0]) if words else ""
    if name in SLOW_VERBS:
        return not SLOW_VERBS[name].isdisjoint(words[1:4])
    if name == "git":
        return GIT_READING.isdisjoint(words[1:4])
    if name == "make":
        return not any(named(HEAVY, word) for word in words[1:])
    return (name in SLOW and not _only_lists(words)) or list(words[1:3]) in (["-m", "pip"], ["-m", "venv"])


def _only_lists(words: Sequence[str]) -> bool:
    return len(words) > 1 and words[1] in LISTING and base(words[0]) in MANAGERS | {"pip", "pip3"}


def role_of(command: Command) -> Role:
    """Return the role of the program itself, whatever its output is redirected to."""
    words = unwrapped(command.words)
    if not words or (len(words) == 2 and words[1] in ("--version", "-V")):
        return Role.PRINT
    name = base(words[0])
    if _only_lists(words):
        return Role.FILES if words[1] == "init" and name != "pyenv" else Role.PRINT
    if "/" in words[0] and not words[0].startswith(("/bin/", "/usr/bin/")) and name not in SLOW:
        return Role.FILES if is_slow(words) else Role.LAUNCH  # ./test is not test
    if is_slow(words) or (name in WRITING_FLAGS and any(map(WRITING_FLAGS[name].fullmatch, words[1:]))):
        return Role.FILES
    if name == "find" and (runs := [i for i, word in enumerate(words) if word in ("-exec", "-execdir")]):
        inner = role_of(Command(words[runs[0] + 1 :]))
        return Role.READ if inner is Role.PRINT else inner
    return Role.PRINT if name in IDLE or name == "xargs" else ROLE_OF.get(name, Role.LAUNCH)


def starts_command(word: str) -> bool:
    """Return whether an argument begins a command of its own, as in `retry python a.py` and `run "./fit 1"`."""
    first = "".join(word.split()[:1])
    return (
        bool(INTERPRETER.fullmatch(base(first))) or first in DISTRIBUTED or (first[:2] == "./" and "." not in first[2:])
    )


def activates(words: Sequence[str]) -> bool:
    """Return whether the command changes the shell's environment, as `conda activate` and `module load` do."""
    return bool(words) and (words[0] in ACTIVATORS or (words[0] in MANAGERS and not ACTIVATING.isdisjoint(words[1:2])))


def follows_file(words: Sequence[str]) -> bool:
    return "tail" in words[:1] and any(re.fullmatch(r"-\w*[fF]\w*|--follow.*", word) for word in words)


def is_server(words: Sequence[str], in_background: bool) -> bool:
    name = program(words)
    return name == "ray start" or (in_background and named(SERVER, name))


def is_query(command: Command) -> bool:
    """Return whether a program whose answer the script needs is light enough to run at submit."""
    words = unwrapped(command.words)
    if role_of(command) is not Role.LAUNCH:
        return True
    name, runs = base(words[0]), program(words)
    if name in HOOKS and HOOKS[name] in words[1:]:
        return True
    if "CUDA_VISIBLE_DEVICES" in dict(command.assigns) and "-c" not in words:
        return False
    if name in DISTRIBUTED or name in TERMINALS or name == "sbatch" or named(HEAVY, runs):
        return False
    if name in SHELLS and "-c" in words:
        return not re.search(r"\.py\b|\.sh\b|python|torchrun|\./", " ".join(words[1:]))
    if INTERPRETER.fullmatch(name) and runs == name:
        return len(words) == 1 or not {"-c", "-e", "-", "-pe", "-ne"}.isdisjoint(words)
    return named(QUERY, runs) or name in QUERY_TOOLS
