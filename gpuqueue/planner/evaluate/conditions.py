"""Finds the places where a script chooses by a test of files, and gives them all one form: a test and two arms."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from gpuqueue.planner.evaluate import analysis
from gpuqueue.shell import programs
from gpuqueue.shell.tree import (
    Block,
    Compound,
    Function,
    Pipeline,
    Simple,
    Span,
    Stage,
    Statement,
    Substitution,
    Word,
    names_in,
    stages_in,
    words_of,
)

QUIET_BUILTINS = analysis.PRINT_ONLY | analysis.NEVER_A_JOB | programs.word_set("sleep wait source . conda module")
TEST_PROGRAMS = programs.TEST_BUILTINS | programs.CONTENT_TESTS
TEST_OPERATORS = ("&&", "||", "(", ")", "!")


@dataclass
class Choice:
    test: Statement
    arms: tuple[list[Statement], list[Statement]]  # what runs if the test holds, and if it fails
    keyword: str = "if"  # or `while`, `until`, or nothing for a chain, whose status may be that of its test
    jumps: dict[int, Statement] = field(default_factory=dict)  # by arm, the `continue` or `return` that ends it

    @property
    def is_bare(self) -> bool:
        return not any(self.arms) and not self.jumps

    @property
    def span(self) -> Span:
        """Return where its commands start and end in the script's text."""
        spans = [stage.span for stage in stages_in([self.test, *self.arms[0], *self.arms[1]]) if stage.span[1]]
        return min(spans)[0], max(end for _, end in spans)

    @property
    def shape(self) -> str:
        """Return a text that is the same for the lines of a sweep that is written out, and differs for others."""
        flags = [word.text for word in _words_in([self.test]) if word.text.startswith(("-", "!"))]
        return repr([flags, *(list(map(_program, _steps(arm))) for arm in self.arms)])

    @property
    def names(self) -> set[str | None]:
        """Return the names of the commands in its arms."""
        return names_in([*self.arms[0], *self.arms[1]])

    @cached_property
    def is_per_round(self) -> bool:
        """Return whether the test may be about each round: its path has a variable, or it ends the loop."""
        return any("$" in word.text for word in _words_in([self.test])) or "break" in self.names

    @property
    def is_simple(self) -> bool:
        """Return whether one job can take its place at no loss: each arm is a launch at most, with small steps."""
        return all(map(_is_simple, self.arms))

    def has_steps(self, arm: int) -> bool:
        """Return whether the arm may come to a job."""
        return bool(_steps(self.arms[arm]))

    def leaves(self, arm: int) -> bool:
        """Return whether the arm may skip lines outside it."""
        return not programs.JUMP_BUILTINS.isdisjoint(names_in(self.arms[arm]))


def _words_in(statements: list[Statement]) -> Iterator[Word]:
    return (word for stage in stages_in(statements) for word in words_of(stage))


def _steps(arm: list[Statement]) -> list[Simple]:
    simple = (stage for stage in stages_in(arm) if isinstance(stage, Simple))
    return [stage for stage in simple if stage.name not in QUIET_BUILTINS or _writes_file(stage)]


def _writes_file(stage: Simple | Compound) -> bool:
    return any(">" in r.operator and r.operator[-1] != "&" and r.target.text != "/dev/null" for r in stage.redirects)


def _program(stage: Simple) -> list[str]:
    return [word.text for n, word in enumerate(stage.words) if not n or programs.SCRIPT_FILE.fullmatch(word.text)]


def _is_simple(arm: list[Statement]) -> bool:
    stages = list(stages_in(arm))
    if any(isinstance(stage, Function) or (isinstance(stage, Compound) and stage.keyword != "{") for stage in stages):
        return False
    if any(word.text.endswith((".sh", ".bash")) or analysis.SIDE_EFFECT.search(word.text) for word in _words_in(arm)):
        return False
    changes_shell = names_in(arm) & (analysis.NEVER_A_JOB | {"eval", "source", ".", "exec", "wait"})
    return not changes_shell and sum(map(analysis.may_launch, _steps(arm))) <= 1


def _only_tests(pipeline: Pipeline) -> bool:
    """Return whether it changes nothing, so that it may be made again by a job."""
    stage = pipeline.stages[0]
    if len(pipeline.stages) > 1 or isinstance(stage, Function) or _writes_file(stage):
        return False
    if isinstance(stage, Simple):
        is_test = stage.name in TEST_PROGRAMS
    elif stage.keyword in ("{", "("):
        inner = _blocks(stage)[0]
        return len(inner) == 1 and all(map(_only_tests, inner[0].pipelines))
    else:
        is_test = stage.keyword in ("[[", "((")
    return is_test and all(map(_is_settled, words_of(stage))) and not analysis.needs_status(pipeline)


def _is_settled(word: Word) -> bool:
    """Return whether expanding the word reads no file and changes no variable."""
    inner = (part for part in word.parts if isinstance(part, Substitution))
    code = f"${word.text}" if word.text.startswith("((") else word.text
    return not analysis.SIDE_EFFECT.search(code) and all(names_in(part.body) <= programs.PRINTERS for part in inner)


def _tests_files(pipeline: Pipeline) -> bool:
    stages = list(stages_in([Statement([pipeline], [])]))
    return any(isinstance(stage, Simple) and stage.name in programs.CONTENT_TESTS for stage in stages) or any(
        programs.FILE_TEST.fullmatch(word.text) or word.text in programs.FILE_COMPARISONS
        for stage in stages
        for word in words_of(stage)
    )


def _is_file_test(statements: Sequence[Statement]) -> bool:
    if len(statements) != 1 or statements[0].background:
        return False
    return all(map(_only_tests, statements[0].pipelines)) and any(map(_tests_files, statements[0].pipelines))


def _blocks(node: Compound) -> list[list[Statement]]:
    return [part.statements for part in node.parts if isinstance(part, Block)]


def _alone(stage: Stage) -> Statement:
    return Statement([Pipeline(stage.line, stage.line, [stage])], [])


def _from(statement: Statement, index: int) -> Statement:
    return Statement(statement.pipelines[index:], statement.operators[index:])


def without_elif(node: Compound) -> Compound:
    """Return an `if` whose `elif` is an `if` of its own inside `else`, if any of its conditions tests files."""
    conditions = (part.statements for part in node.parts if isinstance(part, Block) and part.is_condition)
    if node.keyword != "if" or node.parts[4] != "elif" or not any(map(_is_file_test, conditions)):
        return node
    inner = Compound(_blocks(node)[2][0].pipelines[0].line, "if", ["if", *node.parts[5:]])
    return replace(node, parts=[*node.parts[:4], "else", Block([_alone(inner)]), "fi"])


def choice_in_compound(node: Compound) -> Choice | None:
    """Return an `if`, `while` or `until` as a choice. Call `without_elif` first."""
    if node.keyword not in ("if", "while", "until") or not _is_file_test(_blocks(node)[0]):
        return None
    (test,), first, *rest = _blocks(node)
    second = rest[0] if rest else []
    return Choice(test, (second, first) if node.keyword == "until" else (first, second), node.keyword)


def choice_in_chain(statement: Statement) -> Choice | None:
    """Return a test of files as a choice, with whatever follows it after && and ||."""
    first = statement.pipelines[0].stages[0]
    if isinstance(first, Simple) and first.name not in TEST_PROGRAMS:  # as for most lines
        return None
    count = sum(1 for _ in itertools.takewhile(_only_tests, statement.pipelines))
    if not any(map(_tests_files, statement.pipelines[:count])):
        return None
    if not statement.operators and names_in([statement]) & programs.CONTENT_TESTS:
        return None  # on its own, `grep` shows files
    test = Statement(statement.pipelines[:count], statement.operators[: count - 1])
    following = statement.operators[count - 1 :]

    def arm(operator: str) -> list[Statement]:
        return [_from(statement, count + following.index(operator))] if operator in following else []

    return Choice(test, (arm("&&"), arm("||")), "")


def regrouped(statement: Statement) -> Statement:
    """Return `a && TEST && b` as `a && { TEST && b; }`, in which the test opens a chain of its own."""
    pipelines = statement.pipelines
    for index in range(1, len(pipelines) - 1):
        if "||" not in statement.operators and _only_tests(pipelines[index]) and _tests_files(pipelines[index]):
            group = _alone(Compound(pipelines[index].line, "{", ["{", Block([_from(statement, index)]), "}"]))
            return Statement([*pipelines[:index], *group.pipelines], statement.operators[:index])
    return statement


def choice_in_statement(statement: Statement) -> Choice | None:
    """Return the choice that is all of the statement."""
    if statement.background:
        return None
    first = statement.pipelines[0]
    stage = first.stages[0]
    is_alone = not statement.operators and len(first.stages) == 1 and not first.negated
    if is_alone and isinstance(stage, Compound) and stage.keyword == "if":
        return None if stage.redirects else choice_in_compound(without_elif(stage))
    return choice_in_chain(statement)


def with_rest(choice: Choice, rest: Sequence[Statement], jump: str) -> Choice | None:
    """If one arm ends in the jump, which skips the rest of a round or function, move that rest into the other."""
    arms = [_flattened(arm) for arm in choice.arms]
    jumping = [number for number, arm in enumerate(arms) if arm and _is_jump(arm[-1], jump)]
    if len(jumping) != 1:
        return None
    (number,) = jumping
    last = arms[number].pop()
    arms[1 - number] += rest
    return replace(choice, arms=(arms[0], arms[1]), jumps={number: last})


def _flattened(arm: list[Statement]) -> list[Statement]:
    """Return the arm with its last `{ a; b; }` or `echo a && b` as separate statements."""
    if not arm or arm[-1].background:
        return list(arm)
    *before, last = arm
    messages, final = last.pipelines[:-1], last.pipelines[-1]
    if "||" in last.operators or not names_in([Statement(messages, [])]) <= {"echo", "printf"}:
        return list(arm)
    before += [Statement([message], []) for message in messages]
    stage = final.stages[0]
    if len(final.stages) == 1 and isinstance(stage, Compound) and stage.keyword == "{" and not stage.redirects:
        return [*before, *_flattened(_blocks(stage)[0])]
    return [*before, Statement([final], [])]


def _is_jump(statement: Statement, jump: str) -> bool:
    stages = analysis.plain_stages([statement])
    words = [word.text for stage in stages for word in words_of(stage)]
    return words == [jump] or (jump == "return" and words == ["return", "0"])


class Leaf(NamedTuple):
    """A part of a test, with the command whose expansion gives its words."""

    stage: Simple
    form: Sequence[str] = ()  # inside [[ ]]: its words, with "" for the value of each of the stage's assignments


def layout(test: Statement) -> Iterator[str | Leaf]:
    """Yield the code of the test as a job is to make it."""
    for operator, pipeline in zip(["", *test.operators], test.pipelines, strict=True):
        yield from [f" {operator} "] if operator else []
        yield from ["! "] if pipeline.negated else []
        stage = pipeline.stages[0]
        if isinstance(stage, Simple):
            yield Leaf(stage)
        elif isinstance(stage, Compound) and stage.keyword == "[[":
            yield from ["[[ ", *_primaries(stage), " ]]"]
        elif isinstance(stage, Compound) and stage.keyword == "((":
            yield from ("[[ ", _answered(stage.line, stage.parts), " ]]")
        elif isinstance(stage, Compound):
            yield from ["{ ", *layout(_blocks(stage)[0][0]), "; }"]


def _text(part: str | Word | Block) -> str:
    return part.text if isinstance(part, Word) else str(part)


def _primaries(node: Compound) -> Iterator[str | Leaf]:
    for is_operator, group in itertools.groupby(node.parts[1:-1], lambda part: _text(part) in TEST_OPERATORS):
        parts = list(group)
        texts = list(map(_text, parts))
        words = [part for part in parts if isinstance(part, Word)]
        if is_operator:
            yield from (f" {text} " if text in ("&&", "||", ")") else f"{text} " for text in texts)
        elif len(parts) == 2 and programs.FILE_TEST.fullmatch(texts[0]):
            yield Leaf(_values(node.line, words[1].parts), (texts[0], ""))
        elif len(parts) == 3 and texts[1] in programs.FILE_COMPARISONS:
            yield Leaf(_values(node.line, words[0].parts, words[2].parts), ("", texts[1], ""))
        else:
            yield _answered(node.line, ["[[", *parts, "]]"])


def _answered(line: int, test: Sequence[str | Word | Block]) -> Leaf:
    """Return a test of the script's variables, which the job does not have, as its answer."""
    code = [piece for part in test for piece in (*(part.parts if isinstance(part, Word) else [str(part)]), " ")]
    return Leaf(_values(line, ["$( ", *code, "&& builtin echo true)"]), ("-n", ""))


def _values(line: int, *operands: Sequence[str | Substitution]) -> Simple:
    """Return assignments of the operands. Bash expands those as inside [[ ]]: with no splitting and no patterns."""
    names = (f"__gq_operand{number}=" for number in itertools.count())
    return Simple(line, [Word([name, *parts], name) for name, parts in zip(names, operands, strict=False)])
