"""Tells from a launch's words what it does: its program, and its stage in a usual experiment."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from gpuqueue.shell import launchers, programs
from gpuqueue.shell.flags import flag_values
from gpuqueue.shell.launchers import program_name

FIRST = "first"
# The one table of names that orders launches which the script's shape would let run side by side.
KINDS = {
    FIRST: re.compile(r"prepare\w*|prep|prepro\w*|download\w*|setup|install"),
    "": programs.TRAINING_WORD,
    "produce": re.compile(r"predict\w*|infer(?:ence)?|generate|decode|synthesi[sz]e"),
    "convert": re.compile(r"convert\w*|merge\w*|export"),
    "measure": re.compile(r"eval\w*|test(?:s|ing|er)?"),
    "report": re.compile(
        r"plot\w*|calc(?:ulat\w+)?|score|agg(?:regate)?|summar(?:y|i[sz]e)|analy[sz]\w+|visuali[sz]\w+|report"
    ),
}
ONLY_TESTS = re.compile(
    r" --(?:(?:(?:eval|test)[-_]only|only[-_](?:eval|test))(?![ =](?:0|[Ff]alse))|is_training[ =]0)\b"
)
# Flags that say what a program is to do. `--task` and its like mostly name a benchmark, so they need a plain verb.
MODE = re.compile(
    r" (?:--|(?=\w+=))(?:mode|phase|stage|action|run[-_](?:mode|type)"
    r"|(?:step|task|job|cmd)(?=.(?:pretrain|train|test|eval|evaluate|predict)(?!\S)))[ =](\S+)"
)
# Flags that tell one program's phases apart, without saying which comes first.
PHASE = re.compile(
    r" (?:--)?(?:stage|phase)[ =]\S+"
    r"| --(?:resume\w*|eval(?:uate)?|test|(?:pre)?train|do_\w+)(?=[ =]|$)(?![ =](?:0|[Ff]alse|[Nn]one)\b)"
)
# Numbered parts of one training, in a flag or a name: --step 2, stage2.yaml. DeepSpeed's ZeRO stages are settings.
NUMBERED = re.compile(
    r"zero\S*|[ /]ds_\S*|--deepspeed[ =]\S+|((?:stage|phase|[ /]step| --step| --session)[ =_-]?1?\d)(?!\.?\d)"
)
# With such a flag, a value that holds the number before it names the last round's result: --round 2 --model out/1
COUNTER = re.compile(r" --(?:round|iter(?:ation)?|generation|cycle)[ =](\d{1,3})(?= |$)")
PRETRAINS = re.compile(r"pretrain(?:ing)?|teacher")
SUBCOMMAND = re.compile(r"[a-z]+(?:[-_][a-z]+)*")
# After a program, these name its data and are no subcommand.
DATA_SETS = programs.word_set(
    """cora citeseer pubmed reddit arxiv flickr ppi chameleon squirrel cornell texas wisconsin mnist fmnist svhn cifar
    imagenet coco voc cityscapes celeba cub kitti squad mnli qnli qqp mrpc rte cola imdb yelp amazon gowalla"""
)


class Task(NamedTuple):
    """The work that a launch does. Two launches with the same task differ only in their settings."""

    program: str  # the program, with its subcommand
    kind: str  # a key of KINDS
    phase: str

    @property
    def is_follow_up(self) -> bool:
        return self.kind not in ("", FIRST)


def task_of(words: Sequence[str], has_subcommands: bool = True) -> Task:
    """Return the task of a launch with these words."""
    name, text = program_name(words).partition(" ")[0], " ".join(words)
    if name in launchers.COMMAND_RUNNERS or programs.INTERPRETER.fullmatch(name):  # as in `bash -c` and `python -c`
        inner = [programs.basename(word) for word in text.split()[1:] if programs.SCRIPT_FILE.fullmatch(word)]
        return Task(" ".join(inner) or text, _kind(" ".join(inner)) or "", "")
    rest = next((words[n + 1 :] for n, word in enumerate(words) if programs.basename(word) == name), ())
    # A word after `train.py` is its argument. After `main.py` it may be a subcommand.
    name = " ".join([name, *_verbs(rest, may_be_first=has_subcommands and _kind(name) is None)])
    mode = " ".join(MODE.findall(text))
    kind = _kind(name) or _kind(mode) or ("measure" if ONLY_TESTS.search(text) else "")
    phases = PHASE.findall(text) + ["pretrain"] * programs.has_word(PRETRAINS, f"{name} {mode}")
    phases += [] if kind else NUMBERED.findall(text)
    if (counter := COUNTER.search(text)) and re.search(rf"[A-Za-z][/_-]?{int(counter[1]) - 1}(?!\d)", " ".join(rest)):
        phases.append(counter[0])
    return Task(name, kind, "".join(phases))


def _verbs(words: Sequence[str], may_be_first: bool) -> Iterator[str]:
    """Yield the subcommands among the words that belong to no flag. A flag in the plural takes all words after it."""
    last = ""
    for flag, value in flag_values(words):
        if not flag and not last.endswith("s"):
            if SUBCOMMAND.fullmatch(value) and value not in DATA_SETS and (may_be_first or _kind(value) is not None):
                yield value
            may_be_first = False
        last = flag or last


@lru_cache(maxsize=4096)
def _kind(name: str) -> str | None:
    """Return the kind of the first word in the name that has one: `train_and_eval.py` is a training."""
    return next(
        (kind for word in programs.name_words(name) for kind, form in KINDS.items() if form.fullmatch(word)), None
    )
