"""Finds and renumbers PyTorch's names for GPUs, such as `cuda:3`, where a command has them as settings."""

import re
from collections.abc import Callable, Mapping, Sequence

from gpuqueue.planner.editing import retyped
from gpuqueue.planner.quoting import substitute
from gpuqueue.shell.arguments import GPU_LIST, WordKind, split_key, word_kinds
from gpuqueue.shell.tokens import split_commands, unquote

DEVICE = re.compile(r"cuda:\d{1,3}(?:,\d{1,3})*(?!\d)")
# A device that is a whole item of a longer value, as in `size=7b,device=cuda:3` or `{"": "cuda:3"}`.
DEVICE_ITEM = re.compile(rf"""(?<![^=:,\[({{'"]){DEVICE.pattern}(?![^,\])}}'"])""")
NUMBER = re.compile(r"\d+")
ALL_TEXT = re.compile(r".+", re.DOTALL)
Edit = Callable[[re.Match[str]], str]


def device_indexes(words: Sequence[str]) -> set[int]:
    """Return the indexes of the GPUs that the words name."""
    indexes: set[int] = set()

    def collect(device: re.Match[str]) -> str:
        indexes.update(map(int, NUMBER.findall(device[0])))
        return device[0]

    _edit_devices(words, collect)
    return indexes


def renumber_devices(words: Sequence[str], new: Mapping[int, int]) -> list[str]:
    """Return the words with the new index of each GPU in place of its old one."""
    return _edit_devices(words, lambda device: NUMBER.sub(lambda index: str(new[int(index[0])]), device[0]))


def _edit_devices(words: Sequence[str], edit: Edit) -> list[str]:
    if not any("cuda:" in word for word in words):
        return list(words)
    return [_edit_word(word, kind, edit) for word, kind in zip(words, word_kinds(*words), strict=True)]


def _edit_word(word: str, kind: WordKind, edit: Edit) -> str:
    if kind is WordKind.TEXT or "cuda:" not in word:
        return word
    if kind is WordKind.SHELL_CODE:
        return substitute(word, ALL_TEXT, lambda code: _edit_shell_code(code[0], edit))
    return substitute(word, DEVICE if GPU_LIST.fullmatch(split_key(word)[1]) else DEVICE_ITEM, edit)


def _edit_shell_code(code: str, edit: Edit) -> str:
    for command in reversed(split_commands(code)):
        words = [unquote(word) for word in command.words]
        code = retyped(code, command.spans, words, _edit_devices(words, edit))
    return code
