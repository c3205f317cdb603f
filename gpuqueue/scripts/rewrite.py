"""Rewrites a script so that bash runs its loops and variables, but asks before it runs any command."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gpuqueue.scripts import programs
from gpuqueue.scripts.jobs import MOST_JOBS, NOTHING, Place, Role, quote
from gpuqueue.scripts.parser import Parser
from gpuqueue.scripts.secrets import is_secret_name
from gpuqueue.scripts.shell import late
from gpuqueue.scripts.sites import WORD_END, Shape, Site, Slot
from gpuqueue.scripts.syntax import (
    Block,
    Compound,
    Function,
    Pipeline,
    Redirection,
    Simple,
    Stage,
    Statement,
    Substitution,
    Word,
    names_in,
    stages_in,
    words_of,
)

DO = 'eval "$__gq_do"'
HOLD = "__gq_hold && :; "
CHECKED_ROUNDS = (50, 51)
MOST_PID = 2**22
MOST_ROUNDS = 5_000  # of a while loop that does not read lines
EVERYWHERE = {"$!": "${__gq_pid}", "${!}": "${__gq_pid}"}
# The queue sets these for each job, so a launch gets them then, unless the script has set them itself.
IN_LAUNCHES = EVERYWHERE | {
    form: f"${{{name}-{late(name)}}}"
    for name in ("MASTER_PORT", "CUDA_VISIBLE_DEVICES")
    for form in (f"${name}", f"${{{name}}}")
}
IN_HANDLERS = {"$?": "${__gq_failure:-$?}"}
STATUS = re.compile(r"\$\?|\$\{\?\}|PIPESTATUS")
SIDE_EFFECT = re.compile(r"\$[(\[].*(?:\+\+|--|[^=!<>]=[^=])|\$\{\w+:?=|\[[^\]]*(?:\+\+|--)")
NEVER_A_JOB = programs.STATE | programs.JUMPS | programs.FOLDERS | programs.TESTS | {""}


@dataclass(frozen=True)
class Context:
    options: Mapping[str, Any]
    enclosing: tuple[int | str, ...] = ()
    lists: tuple[str, ...] = ()  # arrays of the loops that are sure to repeat this code
    is_condition: bool = False
    is_tested: bool = False
    is_handler: bool = False  # it follows ||
    background: bool = False


class Rewriter:
    """Rewrites one file, or one text given to `eval`. Each statement follows a comment that holds its line."""

    def __init__(self, parser: Parser, sites: list[Site], *, swept: bool) -> None:
        self.parser = parser
        self.sites = sites
        self.swept = swept
        self.source_variable = f"__gq_source_{len(sites)}"

    def rewritten(self) -> str:
        body = self.block(self.parser.statements(), Context(NOTHING))
        names = set(re.findall(r"\$\{?([A-Za-z_]\w*)", self.parser.text, re.ASCII))
        head = "".join(
            f'[[ " ${{__gq_secrets[*]}} " == *" {name} "* ]] || __gq_secrets+=({name}); '
            for name in sorted(filter(is_secret_name, names))
        )
        if "BASH_SOURCE" in self.parser.text:
            head += f"declare -g {self.source_variable}={quote(self.parser.source)}; "
        return head + body

    def site(self, line: int, context: Context, **more: Any) -> Site:
        site = Site(len(self.sites), Place(self.parser.source, line), context.options, **more)
        site.enclosing, site.background = context.enclosing, context.background
        site.is_condition, site.is_tested = context.is_condition, context.is_tested or context.is_condition
        self.sites.append(site)
        return site

    def ask(self, kind: str, site: Site, *words: str) -> str:
        """A question that leaves `$?` to the answer, and cannot end a script that has `set -e`."""
        return f"__gq {kind} {site.number} {' '.join(words)}; {DO} && :"

    def block(self, statements: Sequence[Statement], context: Context) -> str:
        return "".join(f"\n#@{s.pipelines[0].line}\n{self.statement(s, context)}" for s in statements) + "\n"

    def statement(self, statement: Statement, context: Context) -> str:
        first, line = statement.pipelines[0], statement.pipelines[0].line
        if statement.background:
            return self._background(statement, replace(context, background=True, enclosing=()))
        if not statement.operators:
            return self.pipeline(first, context)
        site = self.site(line, context, text="&&")
        joined = not all(map(_is_never_a_job, statement.pipelines[:-1]))
        context = replace(context, lists=(), enclosing=context.enclosing + (site.number,) * joined)
        pieces = []
        for index, pipeline in enumerate(statement.pipelines):
            before, after = ["", *statement.operators, ""][index : index + 2]
            inside = replace(context, is_tested=context.is_tested or bool(after))
            text = self.pipeline(
                pipeline, replace(inside, is_handler=context.is_handler or (joined and before == "||"))
            )
            if joined and after:
                following = statement.pipelines[index + 1]
                text = f"{{ {text}; {self.ask('then', site, quote(after), _effect(following))}; }}"
            pieces += [text, after]
        text = " ".join(pieces)
        return f"{self.ask('open', site)}; {text}; {self.ask('close', site)}" if joined else text

    def _background(self, statement: Statement, context: Context) -> str:
        """Runs in the foreground, as nothing in it takes time now. `$!` gets a number that no process can have."""
        first = statement.pipelines[0]
        stage = first.stages[0]
        if isinstance(stage, Simple) and stage.name in ("python", "python3", "nohup") and not statement.operators:
            text = self.pipeline(first, context)
        else:
            site = self.site(first.line, context, is_subshell=True, text="&")
            text = self.statement(replace(statement, background=False), context)
            text = f"{self.ask('open', site)}; ( {text} ) && :; {self.ask('close', site)}"
        return f"{text}; __gq_pid=$((${{__gq_pid:-{MOST_PID}}} + 1))"

    def pipeline(self, pipeline: Pipeline, context: Context) -> str:
        stages = pipeline.stages
        lines: Sequence[int] = range(pipeline.line, pipeline.last_line + 1)
        if not all(isinstance(stage, Simple) for stage in stages):
            lines = (pipeline.line, pipeline.last_line)
        if given := [self.parser.options[line] for line in lines if line in self.parser.options]:
            context = replace(context, options={k: v for layer in (context.options, *given) for k, v in layer.items()})
        if pipeline.negated:
            context = replace(context, is_condition=True)
        text = self._in_place(stages[0], context) if len(stages) == 1 else None
        asks = text is None
        text = self._asking(pipeline, context) if text is None else text
        if any(STATUS.search(word.text) for stage in stages for word in words_of(stage)):
            stage = stages[0]
            only_tells = isinstance(stage, Simple) and stage.name in ("echo", "printf", "exit", "return")
            only_tells &= len(stages) == 1 and all(r.operator.endswith("&") for r in getattr(stage, "redirects", ()))
            if not only_tells and not (asks and context.is_handler):
                text = f"{{ {self.ask('status', self.site(pipeline.line, context))}; {text}; }}"
        return f"! {text}" if pipeline.negated else text

    def _in_place(self, stage: Stage, context: Context) -> str | None:
        """The code of a stage that bash may run without asking."""
        if isinstance(stage, Function):
            body = self.pipeline(stage.body, Context(context.options))
            site = self.site(stage.line, context, text=stage.text)
            return f"{{ function {stage.name} {{ {body}; }}; {self.ask('define', site, quote(stage.name))}; }}"
        if any("<" not in r.operator or ">" in r.operator for r in stage.redirects):
            quiet = all(r.operator.endswith("&") or r.target.text == "/dev/null" for r in stage.redirects)
            if not (quiet and isinstance(stage, Simple) and stage.name in programs.STATE):
                return None
        if isinstance(stage, Compound):
            if stage.keyword == "(":
                return None
            before, text = self.compound(stage, context)
        elif stage.name in programs.STATE or not stage.words:
            patterns = [match[1] for w in words_of(stage) if (match := re.fullmatch(r"\w+\+?=\((.*\*.*)\)", w.text))]
            before = self.look(stage.line, context, "glob", [Word([text], text) for text in patterns])
            text = " ".join(map(self.word, [*stage.assigns, *stage.words]))
        else:
            return None
        text += "".join(self._input(stage.line, redirect, context) for redirect in stage.redirects)
        return f"{{ {before}{text}; }}" if before else text

    def _input(self, line: int, redirect: Redirection, context: Context) -> str:
        target = self.word(redirect.target)
        if redirect.operator.endswith("<") and "<<" not in redirect.operator and not target.startswith("<("):
            target = f'"$(__gq input {self.site(line, context).number} {target}; {DO})"'
        return f" {redirect.operator} {target}"

    def look(self, line: int, context: Context, how: str, words: Sequence[Word]) -> str:
        """Shows the planner the paths that bash is about to look at."""
        texts = [self.word(w) for w in words if not re.search(r"\$\(|`|<\(", w.text) and not SIDE_EFFECT.search(w.text)]
        return f"__gq_hold u && :; {self.ask('look', self.site(line, context), how, *texts)}; " if texts else ""

    def compound(self, node: Compound, context: Context) -> tuple[str, str]:
        """Code that must run first, and the command itself without its redirections."""
        words = [part for part in node.parts if isinstance(part, Word)]
        before, each_round, parts = "", "", node.parts
        if self.swept and node.keyword in ("[[", "case"):
            shown = words[:1] if node.keyword == "case" else [word for word in words if word.text]
            before = self.look(node.line, context, "value", shown)
        if node.keyword == "[[":
            for flag, word in zip(words, words[1:], strict=False):
                before += (
                    self.look(node.line, context, flag.text, [word]) if programs.FILE_TEST.fullmatch(flag.text) else ""
                )
        lists = context.lists if node.keyword in ("{", "(") else ()
        if node.keyword in ("for", "for((", "while", "until"):
            site = self.site(node.line, context)
            runs_through = not any(programs.JUMPS & names_in(p.statements) for p in parts if isinstance(p, Block))
            context = replace(context, enclosing=(*context.enclosing, "loop"))
            if node.keyword != "for":
                before, each_round = self._round_guard(node, site, runs_through)
            elif words:
                array = f"__gq_list_{site.number}"
                before = self.look(node.line, context, "glob", [word for word in words if "*" in word.text])
                before += f"{array}=({' '.join(map(self.word, words))}) && :; "
                parts = [*parts[:3], f'"${{{array}[@]}}"', *parts[-3:]]
                lists = (*context.lists, array) if runs_through else ()
        pieces = []
        for part in parts:
            if isinstance(part, Block):
                inside = replace(context, lists=lists, is_condition=context.is_condition or part.is_condition)
                pieces.append(("" if part.is_condition else each_round) + self.block(part.statements, inside))
            else:
                pieces.append(part if isinstance(part, str) else self.word(part))
        return before, " ".join(pieces)

    def _round_guard(self, node: Compound, site: Site, runs_through: bool) -> tuple[str, str]:
        count, head = f"__gq_round_{site.number}", node.parts[1]
        if isinstance(head, Block) and names_in(head.statements) & {"read", "getopts"}:
            return "", ""
        checks = {"|".join(map(str, (1, *CHECKED_ROUNDS))): self.ask("round", site, f'"${count}"', '"$#"')}
        if isinstance(head, Word) and runs_through and (header := re.fullmatch(r"[^;]*(;[^;]*;.*\w.*)", head.text)):
            # Counting on without the body shows quickly whether the end is in reach.
            trial = f"( for (({header[1]}; do ((++{count} <= {2 * MOST_JOBS})) || exit; done )"
            checks["1000"] = f"{trial} || {{ {self.ask('endless', site, str(2 * MOST_JOBS))}; }}"
        else:
            checks[str(MOST_ROUNDS + 1)] = self.ask("endless", site, str(MOST_ROUNDS))
        cases = "".join(f"{rounds}) {check} ;; " for rounds, check in checks.items())
        return f"{count}=0; ", f"case $((++{count})) in {cases}esac"

    def word(self, word: Word, swaps: Mapping[str, str] = EVERYWHERE) -> str:
        text = "".join(
            swaps.get(part, part) if isinstance(part, str) else self._substitution(part) for part in word.parts
        )
        if "BASH_SOURCE" in text:
            text = re.sub(r"(\$\{?#?)BASH_SOURCE\b", rf"\1{self.source_variable}", text)
        return text

    def _substitution(self, substitution: Substitution) -> str:
        body = substitution.body
        stage = body[0].pipelines[0].stages[0] if len(body) == 1 else None
        if isinstance(stage, Simple) and not stage.words and [r.operator for r in stage.redirects] == ["<"]:
            stage.words, stage.redirects = [Word(["cat"], "cat"), stage.redirects[0].target], []
        return f"{substitution.opener} __gq_enter && :{self.block(body, Context(NOTHING))})"

    def _asking(self, pipeline: Pipeline, context: Context) -> str:
        site = self.site(pipeline.line, context)
        first = pipeline.stages[0]
        site.is_subshell = len(pipeline.stages) > 1 or (isinstance(first, Compound) and first.keyword == "(")
        inside = replace(context, enclosing=() if site.is_subshell else (*context.enclosing, site.number))
        if isinstance(first, Simple) and first.name in ("source", ".") and first.words[-1].text.startswith("<("):
            output = replace(first.words[-1].parts[0], opener="$(")  # type: ignore[type-var]
            first.words = [Word(["eval"], "eval"), Word(['"', output, '"'], first.words[-1].text, expands=True)]
        if isinstance(first, Simple) and first.name == "eval":
            site.text = " ".join(word.text for word in first.words)
        before: list[str] = []
        words: list[str] = []
        site.stages = [self._shape(stage, inside, before, words) for stage in pipeline.stages]
        words += [f'"${{#{array}[@]}}"' for array in context.lists]
        asking = f"{''.join(before)}__gq run {site.number} {' '.join(words)}"
        if (len(pipeline.stages) > 1 or context.background) and _has_effects(pipeline):
            return f"( {asking}; {DO} )"  # bash expands these words in a subshell
        return f"{{ {asking}; {DO}; }}"

    def _shape(self, stage: Stage, context: Context, before: list[str], words: list[str]) -> Shape:
        """Adds the code that expands the stage's words to `before` and `words`, in the order that `expand` reads."""
        if isinstance(stage, Function):
            return Shape(body=":")
        name = stage.name if isinstance(stage, Simple) else None
        is_launch = name not in programs.ROLE_OF and name not in NEVER_A_JOB and name != "eval"
        swaps = (IN_LAUNCHES if is_launch else EVERYWHERE) | (IN_HANDLERS if context.is_handler else {})

        def slot(word: Word) -> Slot:
            process = word.parts[0]
            if isinstance(process, Substitution) and process.opener != "$(":
                inner = list(_lone_pipeline(process.body))
                if (
                    inner
                    and (is_launch or process.opener == ">(")
                    and not (isinstance(stage, Compound) and "<" in process.opener)
                ):
                    return Slot(opener=process.opener, stages=[self._shape(s, context, before, words) for s in inner])
                return Slot(code=self._substitution(process))
            if word.globs and HOLD not in before:
                before.append(HOLD)
            words.extend([self.word(word, swaps), WORD_END])
            return Slot(word.globs)

        shape = Shape()
        if isinstance(stage, Compound):
            shape.body = "{{ {}{}; }}".format(*self.compound(stage, context))
        else:
            shape.assigns = [re.split(r"\W", word.text)[0] for word in stage.assigns]
            if stage.assigns:
                assigns = " ".join(self.word(word, swaps) for word in stage.assigns)
                before.append(f"{assigns} __gq_keep {' '.join(shape.assigns)} && :; ")
            shape.words = [slot(word) for word in stage.words]
        redirects = []
        for redirect in stage.redirects:
            if is_text := redirect.operator.endswith("<<<"):
                text = self.word(redirect.target, swaps)
                before.append(f"__gq_text={text} __gq_keep __gq_text && :; ")
            redirects.append((redirect.operator, Slot() if is_text else slot(redirect.target)))
        shape.redirects = redirects
        return shape


def _lone_pipeline(body: Sequence[Statement]) -> Iterator[Stage]:
    if len(body) == 1 and not body[0].operators and all(isinstance(s, Simple) for s in body[0].pipelines[0].stages):
        yield from body[0].pipelines[0].stages


def _has_effects(pipeline: Pipeline) -> bool:
    simple = (stage for stage in pipeline.stages if isinstance(stage, Simple))
    return any(SIDE_EFFECT.search(word.text) for stage in simple for word in words_of(stage))


def _is_never_a_job(pipeline: Pipeline) -> bool:
    stage = pipeline.stages[0]
    if len(pipeline.stages) > 1 or isinstance(stage, Function):
        return False
    if isinstance(stage, Compound):
        return stage.keyword in ("[[", "((")
    return stage.name in NEVER_A_JOB and bool(stage.words or not stage.redirects)


def _effect(pipeline: Pipeline) -> str:
    """What running it would do to the script: `state`, `launch`, or `none` where it only tells and ends."""
    statements = [Statement([pipeline], [])]
    names, stages = names_in(statements), stages_in(statements)
    if names & (programs.STATE | programs.FOLDERS | {""}) or any(getattr(s, "keyword", "") == "((" for s in stages):
        return "state"
    return "none" if names <= programs.ROLES[Role.PRINT] | {"exit", "return"} else "launch"
