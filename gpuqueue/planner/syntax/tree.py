"""The shape of a bash script: as much as it takes to tell statements and words apart."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)


@dataclass
class Substitution:
    opener: str  # $( or <( or >(
    body: "list[Statement]"


@dataclass
class Word:
    parts: list[str | Substitution]  # code
    text: str
    globs: str = ""  # the pattern characters that would be at work in what it expands to
    expands: bool = False

    @property
    def literal(self) -> str | None:
        """Return the word's value, or None if bash must work it out."""
        return None if self.expands or self.globs or "\\" in self.text else self.text.strip("'\"")


@dataclass
class Redirection:
    operator: str
    target: Word  # a here-document is turned into a here-string


@dataclass
class Simple:
    line: int
    assigns: list[Word] = field(default_factory=list)
    words: list[Word] = field(default_factory=list)
    redirects: list[Redirection] = field(default_factory=list)

    @property
    def name(self) -> str | None:
        return self.words[0].literal if self.words else ""


@dataclass
class Block:
    statements: "list[Statement]"
    is_condition: bool = False


@dataclass
class Compound:
    line: int
    keyword: str  # `for((` for the arithmetic loop
    parts: list[str | Word | Block]
    redirects: list[Redirection] = field(default_factory=list)


@dataclass
class Function:
    line: int
    name: str
    body: "Pipeline"
    text: str  # the text of its body


Stage = Simple | Compound | Function


@dataclass
class Pipeline:
    line: int
    last_line: int
    stages: list[Stage]
    negated: bool = False


@dataclass
class Statement:
    """Pipelines joined by && and ||."""

    pipelines: list[Pipeline]
    operators: list[str]
    background: bool = False


def words_of(stage: Stage) -> list[Word]:
    """Return the stage's own words, without those of the statements in it."""
    if isinstance(stage, Function):
        return []
    words = stage.assigns + stage.words if isinstance(stage, Simple) else stage.parts
    return [word for word in words if isinstance(word, Word)] + [redirect.target for redirect in stage.redirects]


def stages_in(statements: list[Statement]) -> Iterator[Stage]:
    for stage in (stage for statement in statements for p in statement.pipelines for stage in p.stages):
        yield stage
        for part in stage.parts if isinstance(stage, Compound) else ():
            yield from stages_in(part.statements) if isinstance(part, Block) else ()


def names_in(statements: list[Statement]) -> set[str | None]:
    return {stage.name for stage in stages_in(statements) if isinstance(stage, Simple)}
