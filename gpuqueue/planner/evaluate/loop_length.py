"""Code that counts the rounds which a running loop has left, without launching anything. It sets `__gq_left`."""

import re
from collections.abc import Sequence

from gpuqueue.shell import programs
from gpuqueue.shell.tree import NAME, Block, Compound, Simple, Stage, Statement, Word, stages_in, words_of

MAX_ROUNDS = 100_000
HIDDEN = -1  # in place of the count, if a program takes part in ending the loop
SETTERS = programs.word_set("let declare local export unset") | {""}
ASKERS = programs.word_set("[ test true false :")
STEERERS = programs.JUMP_BUILTINS | {"shift"}
EXPR = re.compile(r"(?:\$\(|`) *expr ((?:[\w${}+ -]|\\\*)+)[)`]")
READ_FROM = re.compile(r"(?:-\w*u|<&) ?(\d+)")


def reading(loop: Compound) -> Simple | None:
    """Return the `read` that feeds the loop."""
    head = loop.parts[1] if loop.keyword in ("while", "until") else None
    stages = stages_in(head.statements) if isinstance(head, Block) else ()
    return next((stage for stage in stages if isinstance(stage, Simple) and stage.name == "read"), None)


def lines_left(read: Simple) -> str:
    """Move the input to the file `$__gq_spool`, where it can be counted and still be read."""
    text = " ".join([*(word.text for word in read.words), *(r.operator + r.target.text for r in read.redirects)])
    descriptor = match[1] if (match := READ_FROM.search(text)) else "0"
    zero = "-z" if re.search(r"-\w*d ?(?:''|\"\"|\$'\\0')", text) else ""
    return (
        f'command -p head {zero} -n {MAX_ROUNDS} <&{descriptor} >"$__gq_spool"; exec {descriptor}<"$__gq_spool"; '
        f"""__gq_left=$(command -p grep {zero} -ac '' "$__gq_spool") && :"""
    )


def rounds_left(loop: Compound) -> str:
    """Run the loop's skeleton in a subshell: its tests and jumps, and the assignments that these depend on."""
    head, body = loop.parts[1], loop.parts[-2]
    assert isinstance(head, Word | Block) and isinstance(body, Block)
    skeleton = Skeleton()
    if isinstance(head, Word):
        skeleton.is_partial = not _text(head)
        opening = f"for ((;{(_text(head) or ';;))').partition(';')[2]}"
    else:
        opening = f"{loop.keyword} {test}" if (test := skeleton.whole(head.statements)) else "while :"
    while True:
        code = f"{opening}; do ((++__gq_left <= {MAX_ROUNDS})) || exit; {skeleton.block(body.statements) or ':'}; done"
        if skeleton.needed >= (names := set(NAME.findall(code))):
            break
        skeleton.needed |= names
    endless = HIDDEN if skeleton.is_partial else MAX_ROUNDS
    tell = f"echo $((__gq_left > {MAX_ROUNDS} ? {endless} : __gq_left - (__gq_left > 0)))"  # this round is not counted
    return f"__gq_left=$(exec 2>/dev/null; set +eu; __gq_left=0; trap '{tell}' EXIT; {code}) && :"


class Skeleton:
    """Cuts a loop down to its tests and jumps. Each method returns code that runs only builtins, or nothing."""

    def __init__(self) -> None:
        self.needed: set[str] = set()
        self.is_partial = False

    def block(self, statements: Sequence[Statement]) -> str:
        return "; ".join(filter(None, (self.whole([s]) for s in statements if self._matters(s))))

    def whole(self, statements: Sequence[Statement]) -> str:
        pieces = []
        for statement in statements:
            for pipeline, after in zip(statement.pipelines, [*statement.operators, ";"], strict=True):
                if len(pipeline.stages) > 1 or not (text := self._stage(pipeline.stages[0])):
                    self.is_partial = True
                    return ""
                pieces += ["!" * pipeline.negated, text, after]
        return " ".join(pieces[:-1])

    def _matters(self, statement: Statement) -> bool:
        for stage in stages_in([statement]):
            name = stage.name if isinstance(stage, Simple) else None
            sets = name in SETTERS or (isinstance(stage, Compound) and stage.keyword == "((")
            texts = (word.text.partition("=")[0] if name == "" else word.text for word in words_of(stage))
            if name in STEERERS or (sets and self.needed.intersection(NAME.findall(" ".join(texts)))):
                return True
        return False

    def _stage(self, stage: Stage) -> str:
        if isinstance(stage, Simple):
            texts = [_text(word) for word in (*stage.assigns, *stage.words)]
            return " ".join(texts) if stage.name in SETTERS | ASKERS | STEERERS and all(texts) else ""
        if not isinstance(stage, Compound) or stage.keyword not in ("if", "case", "{", "((", "[["):
            return ""
        texts = [part if isinstance(part, str) else self._part(part) for part in stage.parts]
        return " ".join(texts) if all(texts) else ""

    def _part(self, part: Word | Block) -> str:
        if isinstance(part, Word):
            return _text(part)
        text = self.whole(part.statements) if part.is_condition else self.block(part.statements) or ":"
        return text and text + "\n"


def _text(word: Word) -> str:
    """Return the word's code, or nothing if it would start a program. Bash can do the sums of `expr` itself."""
    if all(isinstance(part, str) for part in word.parts):
        return "".join(map(str, word.parts))
    text = EXPR.sub(lambda match: "$((" + match[1].replace("\\", "") + "))", word.text)
    return "" if re.search(r"\$\((?!\()|`|[<>]\(", text) else text
