"""Tells what in a command, an environment or a config file can change a job's use of GPU memory.

When in doubt a setting counts: a kind too many costs one probe, a kind too few an out-of-memory error.
"""

import functools
import re
from collections.abc import Iterable, Mapping

# Names are matched in lower case, with `_` for `-`, `.` and `/`, and by their last words: `optim.lr` is an `lr`.
HARMLESS = re.compile(
    r"(?:^|_)(?:"
    r"seed|random_state|lr|learning_?rate|lr_(?:decay|gamma|min|max|init|scheduler|scheduler_type)|weight_?decay|wd"
    r"|(?:out|output|log|logging|save|result|run|exp|experiment|work|tensorboard|tb|sweep|default_root)s?"
    r"_?(?:dir|directory|path|folder|root)|(?:out|output|log|logging|save|result)s?_?file|(?:checkpoint|ckpt)s?_?(?:dir|folder)|dirpath|save_(?:to|name)"
    r"|(?:run|exp|experiment|job|project|log)_?name|(?:run|job|rdzv)_id|logger_(?:name|version|project|group)"
    r"|port|master_addr|rdzv_endpoint|dist_url|report_to|pythonhashseed"
    r")$|(?:^|_)wandb(?:_|$)"
)
# Only as a whole option of the command: `model.name`, or `name` in a model's config file, does count.
HARMLESS_OPTIONS = {"name", "out", "output", "log", "save", "tag", "tags", "comment", "notes", "project"}
HARMLESS_SWITCHES = re.compile(r"(?:^|_)wandb$|wandb_(?:offline|log|enabled?)$|^(?:log|save)$")  # may take no value
HARMLESS_WORDS = {"nohup", "time", "exec", "env", "-u"}
GPU_CHOICE = re.compile(  # not `num_gpu` or `batch_per_device`
    r"^(?:(?:train|trainer|training|run|model|cuda)_)?(?:gpu|device)$"
    r"|(?:^|_)(?:(?:gpu|device)_?(?:ids?|index)|visible_devices|local_rank)$"
)
# A folder of checkpoints is mostly written, but may be the model that is loaded: the size in its name counts.
CHECKPOINT_FOLDER = re.compile(r"(?:^|_)(?:checkpoint|ckpt)s?_?(?:dir|folder)$")
MODEL_SIZE = re.compile(r"(?<![a-z\d])(?:[\d.x]*\d[bm]|tiny|small|base|medium|large|huge|x+l)(?![a-z\d])")
LOG_FILTERS = {"tee", "ts"}

MEMORY_VARIABLES = re.compile(
    r"^(?:CONDA_PREFIX|VIRTUAL_ENV|PYTHONPATH|PYENV_VERSION|LOADEDMODULES)$"
    r"|^(?:PYTORCH|TORCH\w*?|XLA|JAX|TF|KERAS|CUDA|CUBLAS|CUDNN|CUPY|NCCL|VLLM|ACCELERATE|DEEPSPEED|FSDP)_"
    r"|(?:^|_)(?:BATCH|BATCHSIZE|BS|MODEL|ARCH|PRECISION|DTYPE|FP16|BF16|AMP|SEQ|LEN|LAYERS|RESOLUTION|DATASET)(?:_|$)"
)
SHELL_VARIABLES = re.compile(r"(?:_.*|PWD|OLDPWD|PS1|\w*SHLVL|CONDA_PREFIX_\d+|SLURM_(?:ARRAY_)?JOB_ID)$")

# Each program takes most of a card, or differs from run to run, unless the option beside it is given.
WHOLE_GPU_PROGRAMS = {
    r"vllm (?:serve|bench|run-batch)|-m vllm\b|--(?:model|backend)[ =]vllm(?!\S)": r"gpu[-_]memory[-_]utilization",
    r"-m sglang\b|sglang serve": r"mem[-_]fraction[-_]static",
    r"text-generation-launcher": r"cuda[-_]memory[-_]fraction",
    r"lmdeploy serve": r"cache[-_]max[-_]entry[-_]count",
    r"wandb (?:agent|launch-agent)|ollama serve|trtllm-serve": None,
    r"auto[-_](?:find|scale)[-_]batch[-_]size(?![ =][Ff]alse)|batch[-_]size[ =]auto\b": None,
}
WHOLE_GPU_HINTS = ("llm", "sglang", "-launcher", "lmdeploy", "agent", "ollama", "auto")  # spares most lines the table

NOT_PLAIN = re.compile(r"""['"\\$`<>|&;()#\n]""")
QUOTED = re.compile(r"""'([^']*)'|"((?:[^"\\]|\\.)*+)"|\\\n|\\(.)""", re.DOTALL)
WORD = r"""(?:[^\s'"\\$<>|&;()]++|'[^']*+'|"(?:[^"\\]|\\.)*+"|\\.|\$\((?:[^()]|\([^()]*+\))*+\)|['"$])++"""
TOKEN = re.compile(
    rf"\\\n|#[^\n]*|(?:\d{{0,2}}|&)[<>][>&|]?[ \t]*(?:{WORD})?|(?P<end>[|&;()\n]+?)|(?P<word>{WORD})", re.DOTALL
)
OPTION = re.compile(r"--?([A-Za-z][\w.-]*)(?:=(.*))?|\+{0,2}([A-Za-z_][\w./@-]*)=(.*)", re.DOTALL)
PAIR = re.compile(
    r"""(?<![\w.-])["']?([\w.-]++)["']?[ \t]*+[:=][ \t]*+("[^"]*"|'[^']*'|[^\s,()\[\]{}]+(?![^\s,)}])),?"""
)
HEADING = re.compile(r"""\[+([\w.-]+)\]+$|["']?([\w.-]+)["']?\s*[:=]\s*(?:\{|dict\()?$""")

Setting = tuple[str, ...]  # a name and its values; the words that belong to no option have the name ""


def takes_whole_gpu(command: str) -> bool:
    """Return whether measuring the job would tell nothing about what it needs."""
    return any(hint in command for hint in WHOLE_GPU_HINTS) and any(
        re.search(rf"(?<![\w.])(?:{program})", " ".join(command.split())) and not (cure and re.search(cure, command))
        for program, cure in WHOLE_GPU_PROGRAMS.items()
    )


def simple_commands(text: str) -> list[list[str]]:
    """Return the words of each command in a line of bash, less quotes, comments, redirections and `tee`."""
    if not NOT_PLAIN.search(text):
        return [text.split()]
    commands: list[list[str]] = [[]]
    for end, word in TOKEN.findall(text):
        if word:
            quoted = "'" in word or '"' in word or "\\" in word
            commands[-1].append(
                QUOTED.sub(lambda match: match[1] or match[2] or match[3] or "", word) if quoted else word
            )
        elif end:
            commands.append([])
    if "<<" in text:  # a here-document is not bash, so all of it counts
        commands.append([text])
    return [words for words in commands if words and words[0] not in LOG_FILTERS]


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
            if word not in HARMLESS_WORDS:
                current.append(word)
            continue
        skip = harmless if value is None else ""
        if harmless:
            current = plain
        else:
            found.append([name] if value is None else [name, value])
            current = found[-1] if is_flag else plain
    # The sort is stable: of two values for one name, the last wins.
    return tuple(sorted(filter(None, map(_reduced, found)), key=lambda setting: setting[0]))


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


def config_essence(text: str) -> str:
    """Return a config file's text without comments, blank lines and harmless settings.

    It reads YAML, JSON, TOML, INI, gin and Python.
    """
    kept = []
    headings: list[tuple[int, str]] = []  # (indent, name); a [section] has the indent -1

    def blur(pair: re.Match[str]) -> str:
        name = "_".join([*(heading for _, heading in headings[-3:]), pair[1]])
        return "" if _is_harmless(name) or not _without_gpu_numbers([_plain(name), pair[2].strip("\"'")]) else pair[0]

    for line in text.splitlines():
        if '"' not in line and "'" not in line:
            line = line.partition(" #")[0]
        body = line.strip()
        if not body or body.startswith(("#", ";", "//")):
            continue
        indent = len(line) - len(line.lstrip())
        heading = HEADING.match(body)
        if heading and heading[1]:
            indent = -1
        while headings and headings[-1][0] >= indent:
            headings.pop()
        if heading:
            headings.append((indent, heading[1] or heading[2]))
        if rest := PAIR.sub(blur, body).strip(" ,"):
            kept.append(f"{indent} {rest}")
    return "\n".join(kept)


def _plain(name: str) -> str:
    return re.sub(r"[-./]", "_", name.lower())


@functools.lru_cache(maxsize=4096)
def _is_harmless(name: str) -> bool:
    return bool(HARMLESS.search(_plain(name)))


@functools.lru_cache(maxsize=4096)
def _read_name(name: str) -> tuple[str, str]:
    """Return an option's name in one spelling, and "switch" or "value" if it is harmless."""
    plain = _plain(name) if len(name) > 1 else name
    if name in HARMLESS_OPTIONS or (HARMLESS.search(plain) and not CHECKPOINT_FOLDER.search(plain)):
        return plain, "switch" if HARMLESS_SWITCHES.search(plain) else "value"
    return plain, ""


@functools.lru_cache(maxsize=16384)
def _read_word(word: str) -> tuple[str, str | None, bool, str]:
    """Return a word's name, its value, whether it has a dash, and how it is harmless. Only an option has a name."""
    match = OPTION.fullmatch(word)
    if not match or word in HARMLESS_WORDS:
        return "", None, False, ""
    name, harmless = _read_name(match[1] or match[3])
    return name, match[2] if match[1] else match[4], bool(match[1]), harmless


@functools.lru_cache(maxsize=4096)
def _chooses_gpu(name: str) -> bool:
    return bool(GPU_CHOICE.search(name))


def _reduced(setting: list[str]) -> Setting:
    if "c" in setting[0] and CHECKPOINT_FOLDER.search(setting[0]):
        sizes = MODEL_SIZE.findall("".join(setting[1:2]).lower())
        return (setting[0], *sizes, *setting[2:]) if sizes or setting[2:] else ()
    return _without_gpu_numbers(setting)


def _without_gpu_numbers(setting: list[str]) -> Setting:
    """Return the setting without the numbers of the GPUs that it chooses. Their count still matters, as does `cpu`."""
    if len(setting) == 1 or not _chooses_gpu(setting[0]):
        return tuple(setting)
    choice = re.sub(r"(?<![-\w])(?:cuda:)?\d+\b|\bcuda$", "N", ",".join(setting[1:]))
    return () if choice == "N" else (setting[0], choice)
