"""Tells what in a command, an environment or a config file can change a job's use of GPU memory.

When in doubt a setting counts: a kind too many costs one probe, a kind too few an out-of-memory error.
"""

import functools
import re
from collections.abc import Iterable, Mapping
from operator import itemgetter

from gpuqueue.shell import flags, programs
from gpuqueue.shell.launchers import ENGINE_NAME
from gpuqueue.shell.tokens import split_commands, strip_quotes

MODEL_SIZE = re.compile(r"(?<![a-z\d])(?:[\d.x]*\d[bm]|tiny|small|base|medium|large|huge|x+l)(?![a-z\d])")

MEMORY_VARIABLES = re.compile(
    r"^(?:CONDA_PREFIX|VIRTUAL_ENV|PYTHONPATH|PYENV_VERSION|LOADEDMODULES)$"
    r"|^(?:PYTORCH|TORCH\w*?|XLA|JAX|TF|KERAS|CUDA|CUBLAS|CUDNN|CUPY|NCCL|VLLM|ACCELERATE|DEEPSPEED|FSDP)_"
    r"|(?:^|_)(?:BATCH|BATCHSIZE|BS|MODEL|ARCH|PRECISION|DTYPE|FP16|BF16|AMP|SEQ|LEN|LAYERS|RESOLUTION|DATASET)(?:_|$)"
)
SHELL_VARIABLES = re.compile(r"(?:_.*|PWD|OLDPWD|PS1|\w*SHLVL|CONDA_PREFIX_\d+|SLURM_(?:ARRAY_)?JOB_ID)$")

SHELL_SYNTAX = re.compile(r"""['"\\$`<>|&;()#\n]""")
OPTION = re.compile(r"--?([A-Za-z][\w.-]*)(?:=(.*))?|\+{0,2}([A-Za-z_][\w./@-]*)=(.*)", re.DOTALL)
CONFIG_PAIR = re.compile(
    r"""(?<![\w.-])["']?([\w.-]++)["']?[ \t]*+[:=][ \t]*+("[^"]*"|'[^']*'|[^\s,()\[\]{}]+(?![^\s,)}])),?"""
)
CONFIG_HEADING = re.compile(r"""\[+([\w.-]+)\]+$|["']?([\w.-]+)["']?\s*[:=]\s*(?:\{|dict\()?$""")

Setting = tuple[str, ...]  # a name and its values; the words that belong to no option have the name ""


def takes_whole_gpu(command: str) -> bool:
    """Return whether measuring the job would tell nothing about what it needs."""
    if not programs.WHOLE_GPU_HINT.search(command):
        return False
    text = " ".join(command.split())
    for program, limiting_option in programs.WHOLE_GPU_PROGRAMS.items():
        is_limited = limiting_option and re.search(limiting_option, command)
        if not is_limited and re.search(rf"(?<![\w.])(?:{program})", text):
            return True
    return False


def card_fraction(text: str) -> float:
    """Return the largest fraction of a GPU that the text sets, as vLLM's `--gpu-memory-utilization` does, or 0."""
    return max(map(float, flags.CARD_FRACTION_SETTING.findall(text)), default=0)


def command_words(code: str) -> list[list[str]]:
    """Return the words of each command in some bash code, without quotes, comments, redirections and `tee`."""
    if not ENGINE_NAME.search(code):
        return _split(code)
    from gpuqueue.shell.container_settings import what_counts

    return what_counts(_split(code))


def _split(code: str) -> list[list[str]]:
    if not SHELL_SYNTAX.search(code):
        return [code.split()]
    commands = [[strip_quotes(word) for word in command.words] for command in split_commands(code)]
    if "<<" in code:  # a here-document is not bash, so all of it counts
        commands.append([code])
    return [words for words in commands if words and words[0] not in programs.KIND_IGNORED_PROGRAMS]


def settings(words: Iterable[str]) -> tuple[Setting, ...]:
    """Return what counts among one command's words, the same whatever the order and style of its options."""
    plain = [""]
    found, current = [plain], plain
    skip = ""  # the harmless option whose value comes next
    for word in words:
        name, value, is_flag, harmless = _read_word(word)
        if skip and not is_flag:
            switch, skip = skip == "switch", ""
            if not switch or word.lower() in ("true", "false", "0", "1") or ("/" in word and "." not in word):
                continue
        if not name:
            if word not in programs.KIND_IGNORED_WORDS:
                current.append(word)
            continue
        skip = harmless if value is None else ""
        if harmless:
            current = plain
        else:
            found.append([name] if value is None else [name, value])
            current = found[-1] if is_flag else plain
    # The sort is stable: of two values for one name, the last wins.
    return tuple(sorted(filter(None, map(_reduced, found)), key=itemgetter(0)))


def variables(env: Mapping[str, str], changes: Mapping[str, str | None]) -> list[Setting]:
    """Return what counts of the submitter's environment, and of the script's changes to it."""
    values = {name: value for name, value in env.items() if MEMORY_VARIABLES.search(name)}
    for name, value in changes.items():
        if name.endswith("PATH") and name not in values and value:  # what a login put there differs between logins
            value = ":".join(entry for entry in value.split(":") if entry not in env.get(name, "").split(":"))
        values[name] = value or ""
    counted = (
        _without_gpu_numbers([name.lower(), value])
        for name, value in values.items()
        if value and not SHELL_VARIABLES.match(name) and not _is_harmless(name)
    )
    return sorted(filter(None, counted))


def normalized_config(text: str) -> str:
    """Return a config file's text without comments, blank lines and harmless settings.

    It reads YAML, JSON, TOML, INI, gin and Python.
    """
    kept = []
    headings: list[tuple[int, str]] = []  # (indent, name); a [section] has the indent -1

    def drop_if_harmless(pair: re.Match[str]) -> str:
        name = "_".join([*(heading for _, heading in headings[-3:]), pair[1]])
        return (
            ""
            if _is_harmless(name) or not _without_gpu_numbers([_normalized_name(name), pair[2].strip("\"'")])
            else pair[0]
        )

    for line in text.splitlines():
        if '"' not in line and "'" not in line:
            line = line.partition(" #")[0]
        body = line.strip()
        if not body or body.startswith(("#", ";", "//")):
            continue
        indent = len(line) - len(line.lstrip())
        heading = CONFIG_HEADING.match(body)
        if heading and heading[1]:
            indent = -1
        while headings and headings[-1][0] >= indent:
            headings.pop()
        if heading:
            headings.append((indent, heading[1] or heading[2]))
        if rest := CONFIG_PAIR.sub(drop_if_harmless, body).strip(" ,"):
            kept.append(f"{indent} {rest}")
    return "\n".join(kept)


def _normalized_name(name: str) -> str:
    return re.sub(r"[-./]", "_", name.lower())


@functools.lru_cache(maxsize=4096)
def _is_harmless(name: str) -> bool:
    return bool(flags.KIND_HARMLESS.search(_normalized_name(name)))


@functools.lru_cache(maxsize=4096)
def _read_name(name: str) -> tuple[str, str]:
    """Return an option's name in one spelling, and "switch" or "value" if it is harmless."""
    plain = _normalized_name(name) if len(name) > 1 else name
    if name in flags.KIND_HARMLESS_OPTIONS or (
        flags.KIND_HARMLESS.search(plain) and not flags.KIND_CHECKPOINT_FOLDER.search(plain)
    ):
        return plain, "switch" if flags.KIND_HARMLESS_SWITCH.search(plain) else "value"
    return plain, ""


@functools.lru_cache(maxsize=16384)
def _read_word(word: str) -> tuple[str, str | None, bool, str]:
    """Return a word's name, its value, whether it has a dash, and how it is harmless. Only an option has a name."""
    match = OPTION.fullmatch(word)
    if not match or word in programs.KIND_IGNORED_WORDS:
        return "", None, False, ""
    name, harmless = _read_name(match[1] or match[3])
    return name, match[2] if match[1] else match[4], bool(match[1]), harmless


@functools.lru_cache(maxsize=4096)
def _chooses_gpu(name: str) -> bool:
    return bool(flags.KIND_GPU_CHOICE.search(name))


def _reduced(setting: list[str]) -> Setting:
    """Return the setting with only what counts of its values, or an empty tuple if nothing does."""
    if "c" in setting[0] and flags.KIND_CHECKPOINT_FOLDER.search(setting[0]):
        sizes = MODEL_SIZE.findall("".join(setting[1:2]).lower())
        return (setting[0], *sizes, *setting[2:]) if sizes or setting[2:] else ()
    return _without_gpu_numbers(setting)


def _without_gpu_numbers(setting: list[str]) -> Setting:
    """Return the setting without the numbers of the GPUs that it chooses. Their count still matters, as does `cpu`."""
    if len(setting) == 1 or not _chooses_gpu(setting[0]):
        return tuple(setting)
    choice = re.sub(r"(?<![-\w])(?:cuda:)?\d+\b|\bcuda$", "N", ",".join(setting[1:]))
    return () if choice == "N" else (setting[0], choice)
