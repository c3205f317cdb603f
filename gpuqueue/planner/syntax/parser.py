"""Reads bash's grammar. It finds boundaries only: what the words mean is left to bash.

It is written by hand because tree-sitter-bash (0.25) misreads valid lines such as `x=exp/$a/$b/$c/$d` without reporting
an error, and a misread boundary could run a launch at submit. Here, what is not understood is refused.
"""

import re
import shlex
from typing import Any

from gpuqueue.errors import InputError
from gpuqueue.model.options import parse_flags
from gpuqueue.planner.messages import Location
from gpuqueue.planner.syntax.tree import (
    Block,
    Compound,
    Function,
    Pipeline,
    Redirection,
    Simple,
    Stage,
    Statement,
    Word,
)
from gpuqueue.planner.syntax.words import BLANKS, WordReader

END = r"(?=[\s;&|()<>]|\\\n|\Z)"
KEYWORD = re.compile(
    rf"(?:if|then|elif|else|fi|for|select|while|until|do|done|case|esac|function|coproc|\{{|\}}|\[\[){END}"
)
CLOSER = re.compile(rf"(?:then|elif|else|fi|do|done|esac|\}}){END}|\)|;;&?|;&")
PREFIX = re.compile(r"(?:!|time(?:[ \t]+-p)?)(?=[ \t]|\\\n)")
REDIRECTION = re.compile(r"(?:\d+|\{\w+\})?(?:<<<|<<-?|<&|<>|>>|>&|>\||[<>](?!\())|&>>?")
FUNCTION = re.compile(r"function[ \t]+([^\s(){]+)(?:[ \t]*\([ \t]*\))?|([^\s;&|()<>'\"$=`]+)[ \t]*\([ \t]*\)")
ASSIGNMENT = re.compile(r"[A-Za-z_]\w*(?:\[.*\])?\+?=", re.ASCII)
COMMENT = re.compile(r"#.*")
OPTIONS = re.compile(r"#\s*gpuqueue\s*:(.*)")
AND_OR = re.compile(r"&&|\|\|")
PIPE = re.compile(r"\|&|\|(?!\|)")
SEPARATOR = re.compile(r"&|;(?![;&])")
IN = re.compile(rf"in{END}")


class Parser(WordReader):
    def __init__(self, text: str, source: str, first_line: int = 1) -> None:
        super().__init__(text, source, first_line)
        self.options: dict[int, dict[str, Any]] = {}  # by line, from `# gpuqueue:` comments
        self.documents: list[Redirection] = []  # here-documents whose body starts on the next line

    def skip(self, lines: bool = False) -> None:
        while True:
            self.take(BLANKS)
            if self.sees("#"):
                self._comment()
            if not (lines and self.sees("\n")):
                return
            self.at += 1
            while self.documents:
                self._document(self.documents.pop(0))

    def _comment(self) -> None:
        alone = not self.text[self.text.rfind("\n", 0, self.at) + 1 : self.at].strip()
        comment, place = self.take(COMMENT), Location(self.source, self.line)
        if alone and re.match(r"#\s*gpuqueue\s*:\s*-", comment):
            raise place.refusal("these options belong to no command.", "Put the comment at the end of its command.")
        if not alone and (match := OPTIONS.search(comment)):
            try:
                self.options[place.line] = parse_flags(shlex.split(match[1], comments=True))
            except ValueError as error:
                cure = "" if isinstance(error, InputError) else ". Correct the comment."
                raise InputError(f"{place}: {error}{cure}") from None

    def _document(self, redirect: Redirection) -> None:
        mark, line = redirect.target.text, self.line
        end, body = re.sub(r"""['"\\]""", "", mark), []
        while self.at < len(self.text):
            text = self.take(re.compile(".*\n?")).removesuffix("\n")
            text = text.lstrip("\t") if redirect.operator.endswith("-") else text
            if text == end:
                break
            body.append(text)
        redirect.operator = redirect.operator.rstrip("<-") + ("<<<" if body else "<")
        redirect.target = self.here_string("\n".join(body) if body else "/dev/null", end == mark, line)

    def statements(self, *closers: str) -> list[Statement]:
        """Return the statements up to one of the closers, which is left unread."""
        found: list[Statement] = []
        while True:
            self.skip(lines=True)
            closer = CLOSER.match(self.text, self.at)
            if closer[0] in closers if closer else self.at >= len(self.text) and not closers:
                return found
            if closer or self.at >= len(self.text):
                raise self.error(f"`{closer[0]}` is out of place" if closer else f"`{closers[-1]}` is missing")
            statement = Statement([self._pipeline()], [])
            while operator := self.take(AND_OR):
                self.skip(lines=True)
                statement.operators.append(operator)
                statement.pipelines.append(self._pipeline())
            statement.background = self.take(SEPARATOR) == "&"
            found.append(statement)

    def _pipeline(self) -> Pipeline:
        pipeline = Pipeline(self.line, 0, [])
        while prefix := self.take(PREFIX):
            pipeline.negated ^= prefix == "!"
            self.skip()
        while True:
            stage = self._stage()
            pipeline.stages.append(stage)
            self.skip()
            pipeline.last_line = self.line
            if not (pipe := self.take(PIPE)):
                return pipeline
            if pipe == "|&" and not isinstance(stage, Function):
                stage.redirects.append(Redirection("2>&", Word(["1"], "1")))
            self.skip(lines=True)

    def _stage(self) -> Stage:
        line, start = self.line, self.at
        if match := FUNCTION.match(self.text, start):
            self.at = match.end()
            self.skip(lines=True)
            start = self.at
            body = Pipeline(line, line, [self._stage()])
            return Function(line, match[1] or match[2], body, self.text[start : self.at])
        if self.sees("(") or KEYWORD.match(self.text, start):
            compound = self._compound()
            self.skip()
            while self._redirection(compound.redirects):
                self.skip()
            return compound
        simple = Simple(line)
        while True:
            if not self._redirection(simple.redirects):
                if not (word := self.word()):
                    break
                (simple.assigns if not simple.words and ASSIGNMENT.match(word.text) else simple.words).append(word)
            self.skip()
        if self.at == start:
            raise self.error(f"a command is missing before `{self.text[start : start + 2].strip() or 'the end'}`")
        return simple

    def _redirection(self, redirects: list[Redirection]) -> bool:
        if operator := self.take(REDIRECTION):
            redirects.append(Redirection(operator, self._needed_word()))
            if operator.endswith(("<<", "<<-")) and not operator.endswith("<<<"):
                self.documents.append(redirects[-1])
        return bool(operator)

    def _needed_word(self) -> Word:
        self.skip()
        if not (word := self.word()):
            raise self.error("a word is missing")
        return word

    def _block(self, node: Compound, *closers: str, is_condition: bool = False) -> str:
        node.parts.append(Block(self.statements(*closers), is_condition))
        node.parts.append(closer := self.take(CLOSER))
        return closer

    def _arithmetic(self) -> Word:
        word, start = Word([], "", expands=True), self.at
        self.nested(word.parts)
        word.text = self.text[start : self.at]
        return word

    def _compound(self) -> Compound:
        if self.sees("((") and self.is_arithmetic(self.at):
            return Compound(self.line, "((", [self._arithmetic()])
        keyword = self.take(KEYWORD) or self.take(re.compile(r"\("))
        node = Compound(self.line, keyword, [keyword])
        if keyword in ("(", "{"):
            self._block(node, ")" if keyword == "(" else "}")
        elif keyword == "if":
            closer = "elif"
            while closer == "elif":
                self._block(node, "then", is_condition=True)
                closer = self._block(node, "elif", "else", "fi")
            if closer == "else":
                self._block(node, "fi")
        elif keyword in ("while", "until"):
            self._block(node, "do", is_condition=True)
            self._block(node, "done")
        elif keyword == "for":
            self._for(node)
        elif keyword == "case":
            self._case(node)
        elif keyword == "[[":
            self._test(node)
        elif keyword in ("select", "coproc"):
            place = Location(self.source, self.line)
            raise place.refusal(f"`{keyword}` needs someone to talk to.", "Pass the choice as an argument instead.")
        else:
            raise self.error(f"`{keyword}` is out of place")
        return node

    def _for(self, node: Compound) -> None:
        self.skip()
        if self.sees("(("):
            node.keyword = "for(("
            node.parts.append(self._arithmetic())
        else:
            node.parts.append(self._needed_word().text)
            self.skip(lines=True)
            if self.take(IN):
                node.parts.append("in")
                self.skip()
                while word := self.word():
                    node.parts.append(word)
                    self.skip()
        self.skip()
        self.take(SEPARATOR)
        self.skip(lines=True)
        if (opener := self.take(KEYWORD)) not in ("do", "{"):
            raise self.error("`do` is missing")
        node.parts += ["; do", Block(self.statements("done" if opener == "do" else "}")), "done"]
        self.take(CLOSER)

    def _case(self, node: Compound) -> None:
        node.parts += [self._needed_word(), "in"]
        self.skip(lines=True)
        self.take(IN)
        while True:
            self.skip(lines=True)
            if self.take(re.compile(rf"esac{END}")):
                node.parts.append("esac")
                return
            node.parts.append("(")
            self.take(re.compile(r"\("))
            while node.parts[-1] != ")":
                node.parts.append(self._needed_word())
                self.skip()
                node.parts.append(self.take(re.compile(r"[|)]")))
            if self._block(node, ";;", ";&", ";;&", "esac") == "esac":
                return

    def _test(self, node: Compound) -> None:
        while not self.take(re.compile(rf"\]\]{END}")):
            self.skip(lines=True)
            last = node.parts[-1]
            if isinstance(last, Word) and last.text == "=~":
                pattern = Word([], "", expands=True)
                while self.at < len(self.text) and not self.sees(" ", "\t", "\n", ")"):
                    (self.nested if self.sees("(") else self.piece)(pattern.parts)
                node.parts.append(pattern)
            elif not re.compile(rf"\]\]{END}").match(self.text, self.at):
                node.parts.append(self.take(re.compile(r"&&|\|\||[()<>]")) or self._needed_word())
        node.parts.append("]]")
