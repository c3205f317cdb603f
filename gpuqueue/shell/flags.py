"""Tables of the flags that users' programs commonly have, by what they mean."""

import re
from collections.abc import Sequence
from functools import lru_cache

from gpuqueue.shell.programs import word_set

GPU_VARIABLE = "CUDA_VISIBLE_DEVICES"

# Outputs. These are matched in lower case, without leading dashes, and with `_` for `-` and `.`.
_PATH_WORD = r"(?:dir|directory|path|file|filename|folder|root|prefix|name|to|json|jsonl|csv|model|ckpt|checkpoint)"
OUTPUT_FLAG = re.compile(
    rf"o|log|(?:\w+_)?(?:out|output|outputs|save|dest|dst|dump|export|write)(?:_?{_PATH_WORD}){{0,2}}"
    r"|(?:\w+_)?(?:log|logs|logging|work|exp|run|results?|answers?|pred|predictions?|default_root)"
    r"_?(?:dir|path|file|folder|root)"
)
INPUT_WORD = re.compile(r"(?:^|_)(?:load|resume|init|pretrained|input|from|restore|teacher)(?:_|$)")
# A training run writes to this folder, and a follow-up such as an evaluation reads it.
MODEL_FOLDER_FLAG = re.compile(r"(?:\w+_)?(?:checkpoints?|ckpt|model|train|snapshot)_?(?:dir|folder|root)")

# These are matched as typed.
RUN_NAME_FLAG = re.compile(r"(?:^|run|exp|experiment|wandb|job)[-_.]?(?:name|id|tag)$", re.IGNORECASE)
TEXT_FLAG = re.compile(  # its value is free text, even if that is one word
    r"[-+]*(?:\S*[-_.])?(?:prompt|query|question|instruction|caption|message|note|comment|description|title|tag)s?"
    r"|[-+]*(?:text|(?:(?:run|exp|experiment|wandb|job)[-_.]?)?name)",
    re.IGNORECASE,
)
PORT_FLAG = re.compile(r"-*(?:master[-_]port|main[-_]process[-_]port|rdzv[-_]endpoint|dist[-_]url|port)", re.IGNORECASE)
NODE_COUNT_FLAG = re.compile(r"[-+]*(?:.*\.)?(?:num[-_]nodes|nnodes)", re.IGNORECASE)
GPU_COUNT_FLAG = re.compile(
    r"-*nproc[-_]per[-_]node|--(?:n(?:um)?[-_]?gpus?|distributed[-_]world[-_]size)"
    r"|[-+]*(?:.*\.)?(?<!launcher\.)(?:n(?:um)?[-_]?)?gpus[-_]per[-_]node"  # Hydra's launcher asks for other jobs
    r"|[-+]*(?:.*\.)?devices|[-+]*(?:.*\.)?\w*trainer\.gpus",
    re.IGNORECASE,
)
GPU_INDEX_FLAG = re.compile(
    r"[-+]*(?:.*\.)?(?:(?:gpu|cuda|device)(?:[-_]?(?:ids?|idx|index|list|no|devices?))?|\w*visible[-_](?:gpus|devices))",
    re.IGNORECASE,
)
GPU_LIST_FLAG = re.compile(r"[-+]*(?:.*\.)?(?:gpus|devices)", re.IGNORECASE)  # one bare number is a count here
CARD_FRACTION_SETTING = re.compile(  # searched for in a command, a config file or a program's source
    r"""(?:gpu[-_]mem(?:ory)?[-_]util(?:ization)?|mem(?:ory)?[-_]frac(?:tion)?(?:[-_]static)?"""
    r"""|cache[-_]max[-_]entry[-_]count)["']?[ =:(]+["']?(0?\.\d+|1(?:\.0*)?)(?![\w.])""",
    re.IGNORECASE,
)
CPU_ONLY_SETTING = re.compile(  # searched for in a whole command
    r" (?:(?:--|\+*)(?:(?:trainer|train|model)\.)?(?:device|accelerator)[ =]cpu"
    r"|--(?:no[-_]?(?:cuda|gpu)|(?:use[-_])?cpu(?:[-_]only)?)(?:[ =][Tt]rue)?(?=$| -))(?= |$)"
)

# The names of kinds depend on the KIND_ tables. They do not build on those above, so that those can grow freely.
# They are matched in lower case, with `_` for `-`, `.` and `/`, and by their last words: `optim.lr` is an `lr`.
KIND_HARMLESS = re.compile(  # these cannot change a job's use of GPU memory
    r"(?:^|_)(?:"
    r"seed|random_state|lr|learning_?rate|lr_(?:decay|gamma|min|max|init|scheduler|scheduler_type)|weight_?decay|wd"
    r"|(?:out|output|log|logging|save|result|run|exp|experiment|work|tensorboard|tb|sweep|default_root)s?"
    r"_?(?:dir|directory|path|folder|root)"
    r"|(?:out|output|log|logging|save|result)s?_?file|(?:checkpoint|ckpt)s?_?(?:dir|folder)|dirpath|save_(?:to|name)"
    r"|(?:run|exp|experiment|job|project|log)_?name|(?:run|job|rdzv)_id|logger_(?:name|version|project|group)"
    r"|port|master_addr|rdzv_endpoint|dist_url|report_to|pythonhashseed"
    r")$|(?:^|_)wandb(?:_|$)"
)
# Harmless only as a whole option of the command: `model.name`, or `name` in a model's config file, does count.
KIND_HARMLESS_OPTIONS = word_set("name out output log save tag tags comment notes project")
KIND_HARMLESS_SWITCH = re.compile(r"(?:^|_)wandb$|wandb_(?:offline|log|enabled?)$|^(?:log|save)$")  # may take no value
KIND_GPU_CHOICE = re.compile(  # not `num_gpu` or `batch_per_device`
    r"^(?:(?:train|trainer|training|run|model|cuda)_)?(?:gpu|device)$"
    r"|(?:^|_)(?:(?:gpu|device)_?(?:ids?|index)|visible_devices|local_rank)$"
)
# A folder of checkpoints is mostly written, but may be the model that is loaded: the size in its name counts.
KIND_CHECKPOINT_FOLDER = re.compile(r"(?:^|_)(?:checkpoint|ckpt)s?_?(?:dir|folder)$")

_NUMBER_STARTS = frozenset("0123456789.")


def count_in(value: str) -> int:
    """Return the whole number that a flag's value is, or 0 if it is none."""
    return int(value[:9]) if value.isdecimal() else 0


def flag_values(words: Sequence[str]) -> list[tuple[str, str]]:
    """Return (flag, value) for each `--flag value`, `--flag=value` and `key=value`.

    A switch has an empty value, and a word that belongs to no flag has an empty flag.
    """
    pairs = []
    flag = ""  # the flag whose value may come next
    for word in words:
        if "=" in word and " " not in (key := word.partition("=")[0]):
            if flag:
                pairs.append((flag, ""))
            pairs.append((key, word[len(key) + 1 :]))
            flag = ""
        elif (word[:1] == "-" and word[1:2] not in _NUMBER_STARTS) or word == "OUTPUT_DIR":  # a flag to yacs
            if flag:
                pairs.append((flag, ""))
            flag = word
        else:
            pairs.append((flag, word))
            flag = ""
    if flag:
        pairs.append((flag, ""))
    return pairs


@lru_cache(maxsize=4096)
def is_output(flag: str, follow_up: bool = False) -> bool:
    """Return whether the flag names a path that the program writes. A follow-up only reads the model's folder."""
    name = re.sub(r"[-.]", "_", flag.lstrip("-+").lower())
    if INPUT_WORD.search(name):
        return False
    return bool(OUTPUT_FLAG.fullmatch(name) or (not follow_up and MODEL_FOLDER_FLAG.fullmatch(name)))
