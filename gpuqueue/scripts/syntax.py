"""The shape of a bash script: as much as it takes to tell statements and words apart."""

from dataclasses import dataclass, field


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
        """Its value, if that is plain to see."""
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
    last_line: int = 0


@dataclass
class Function:
    line: int
    name: str
    body: "Pipeline"
    text: str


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
