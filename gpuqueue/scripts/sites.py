"""The places where a rewritten script asks the planner, and how their words come back."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from gpuqueue.scripts.jobs import Command, Place, Redirect, code, piped
from gpuqueue.scripts.shell import Request

WORD_END = "\x1d"  # one word of the script can expand to any number of words


@dataclass
class Slot:
    """One word of the script."""

    globs: str = ""
    opener: str = ""  # <( or >(, for a process substitution
    stages: "Sequence[Shape]" = ()
    code: str = ""  # of a process substitution that only bash at submit can run


@dataclass
class Shape:
    """One stage of a pipeline."""

    assigns: Sequence[str] = ()
    words: Sequence[Slot] = ()
    redirects: list[tuple[str, Slot]] = field(default_factory=list)
    body: str = ""  # the rewritten code of a loop or a group


@dataclass
class Site:
    number: int
    place: Place
    options: Mapping[str, Any] = field(default_factory=dict)
    stages: Sequence[Shape] = ()
    enclosing: Sequence[int | str] = ()  # scopes by number, and `loop`, up to the function or subshell around it
    is_condition: bool = False  # its status steers the script
    is_tested: bool = False  # or is at least looked at, by && or ||
    is_subshell: bool = False
    background: bool = False
    text: str = ""  # of a function; & for the background; for a loop, the code that counts its remaining rounds


@dataclass
class Expanded:
    commands: list[Command]
    inner: list[Command]  # those in process substitutions
    sizes: list[str]  # of the loops that are sure to repeat it
    hints: Mapping[str, Any] = field(default_factory=dict)  # from the flags of `srun`
    ends: bool = False  # it is run by `exec`
    skips_functions: bool = False  # as after `command`


def expand(site: Site, request: Request) -> Expanded:
    words, assigned = iter(request.words), iter(request.assigned)
    inner: list[Command] = []

    def fields(slot: Slot) -> list[str]:
        if slot.code:
            return [code(slot.code)]
        if slot.opener:
            inner.extend(found := commands(slot.stages))
            return [code(slot.opener + "".join(map(str, piped(found))) + ")")]
        found_words = list(iter(words.__next__, WORD_END))
        return [_with_globs(word, slot.globs) for word in found_words] if slot.globs and globbing else found_words

    def redirects(shape: Shape) -> Iterator[Redirect]:
        for operator, slot in shape.redirects:
            targets = [next(assigned)] if operator.endswith("<<<") else fields(slot)
            if len(targets) != 1 or not (targets[0] or operator.endswith("<<<")):
                cause = f"`{operator}` is followed by {len(targets) if any(targets) else 'no'} file names."
                raise site.place.refusal(cause, "Check the variables in the name, and put it in double quotes.")
            yield Redirect(operator, targets[0])

    def commands(shapes: Sequence[Shape]) -> list[Command]:
        found = []
        for shape in shapes:
            assigns = [(name, next(assigned)) for name in shape.assigns]
            argv = [word for slot in shape.words for word in fields(slot)]
            found.append(Command(argv, assigns, list(redirects(shape))))
        return found

    globbing = "f" not in request.flags
    return Expanded(commands(site.stages), inner, list(words))


def _with_globs(word: str, globs: str) -> str:
    """Leaves a pattern for the job to expand: its files may not be there yet."""
    if not re.search(r"[*?]|\[.+\]" + (r"|[+@!]\(" if "(" in globs else ""), word):
        return word
    return re.sub(f"\ud800[^\ud801]*\ud801|([{re.escape(globs)}]+)", lambda m: code(m[1]) if m[1] else m[0], word)
