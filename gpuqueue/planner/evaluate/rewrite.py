"""Rewrites a script so that bash runs its loops and variables, but asks before it runs any command."""

import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gpuqueue.model.secrets import is_secret_name
from gpuqueue.planner.commands import EMPTY, Frame, FrameKind
from gpuqueue.planner.evaluate import analysis, conditions, loops
from gpuqueue.planner.evaluate.bash import DO, GIVEN_TO_JOBS, ask, late
from gpuqueue.planner.evaluate.conditions import Choice, Leaf
from gpuqueue.planner.evaluate.sites import WORD_END, ChoiceSite, Site, StageShape, WaitSite, WordShape, round_words
from gpuqueue.planner.evaluate.waiting import MAY_WAIT, Wait, WaitFinder
from gpuqueue.planner.quoting import quote
from gpuqueue.shell.location import Location
from gpuqueue.shell.parser import Parser
from gpuqueue.shell.tree import (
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
    words_of,
)

MAX_NESTED_TESTS = 20  # how often the rest of a round may move into the arm of a test
HOLD = "__gq_hold && :; "
BASH_SOURCE = re.compile(r"(\$\{?#?)BASH_SOURCE\b")
EVERYWHERE = {"$!": "${__gq_pid}", "${!}": "${__gq_pid}"}
JOB_VARIABLE = re.compile(rf"\$(?:{GIVEN_TO_JOBS})|\$\{{(?:{GIVEN_TO_JOBS})\}}")
IN_HANDLERS = {"$?": "${__gq_failure:-$?}"}


@dataclass(frozen=True)
class Surroundings:
    options: Mapping[str, Any]
    enclosing: tuple[int | str, ...] = ()
    frames: tuple[Frame, ...] = ()  # the loops and background groups around it, up to its function or file
    lists: tuple[str, ...] = ()  # arrays of the loops that are sure to repeat this code
    changing: frozenset[str] = frozenset()  # the variables that those loops set
    is_condition: bool = False
    is_tested: bool = False
    is_handler: bool = False  # it stands after ||
    guards_mkdir: bool = False
    background: bool = False
    detaches: bool = False
    spawning: Pipeline | None = None  # the pipeline that is all of a statement with `&`
    status_use: str = "other"  # what the `if` around it does with `$?`
    function: Stage | None = None  # the body of the function that it is in
    test: ChoiceSite | None = None  # the choice whose test it is a part of


def _in_list(context: Surroundings, loop: Compound, array: str) -> Surroundings:
    """Return the surroundings inside a `for` loop, with the lists that are sure to repeat its body."""
    outer = context.lists if context.changing.isdisjoint(analysis.names_used(loop)) else ()
    lists = (*outer, array) if analysis.runs_through(loop) else ()
    return replace(context, lists=lists, changing=context.changing | analysis.names_set(loop))


class Rewriter:
    """Rewrites one file, or one text given to `eval`. Each statement follows a comment that holds its line."""

    def __init__(self, parser: Parser, sites: list[Site], *, swept: bool) -> None:
        self.parser = parser
        self.sites = sites
        self.swept = swept
        self.source_variable = f"__gq_source_{len(sites)}"
        self.around = (1, Surroundings(EMPTY))  # the line and surroundings of the pipeline that is being rewritten
        self.waits: WaitFinder | None = None
        if MAY_WAIT.search(parser.text):
            defined = (
                stage for pipeline in parser.pipelines for stage in pipeline.stages if isinstance(stage, Function)
            )
            self.waits = WaitFinder(parser.text, {each.name: [Statement([each.body], [])] for each in defined})
        self.top: Sequence[Statement] = ()

    def rewritten(self, statements: Sequence[Statement]) -> str:
        names = set(re.findall(r"\$\{?([A-Za-z_]\w*)", self.parser.text, re.ASCII))
        head = "".join(f"__gq_secrets[{name}]=; " for name in names if is_secret_name(name))
        if "BASH_SOURCE" in self.parser.text:
            head += f"{self.source_variable}={quote(self.parser.source)}; "
        self.top = statements
        return head + self.block(statements, Surroundings(EMPTY))

    def site(self, line: int, context: Surroundings, text: str = "") -> Site:
        site = Site(len(self.sites), Location(self.parser.source, line), context.options, text=text)
        site.enclosing, site.background, site.frames = context.enclosing, context.background, context.frames
        site.is_condition, site.is_tested = context.is_condition, context.is_tested or context.is_condition
        site.guards_mkdir, site.test, site.detaches = context.guards_mkdir, context.test, context.detaches
        self.sites.append(site)
        return site

    def block(self, statements: Sequence[Statement], context: Surroundings, jump: str = "") -> str:
        """Return the code of the statements. `jump` is the builtin that skips just the rest of them, if one does."""
        ending = "exit" if statements is self.top else "return" * (jump == "return")
        if context.is_condition or sum(frame.kind is FrameKind.TEST for frame in context.frames) > MAX_NESTED_TESTS:
            jump = ""
        code, done = [], 0
        for index, statement in enumerate(statements):
            if index < done:
                continue
            first = statement.pipelines[0]
            code.append(f"\n#@{first.line}\n")
            if self.waits and not context.is_condition and (wait := self.waits.at(statements, index, ending)):
                code.append(self._wait(wait, context))
                done = index + len(wait.statements)
                continue
            has_options = first.line in self.parser.options or first.last_line in self.parser.options
            choice = conditions.choice_in_statement(statement) if jump and not has_options else None
            if choice and (whole := conditions.with_rest(choice, statements[index + 1 :], jump)):
                code.append(self._choice(whole, context, jump))
                break
            code.append(self.statement(statement, context))
        return "".join(code) + "\n"

    def _wait(self, wait: Wait, context: Surroundings) -> str:
        """Return code that runs the statements, unless the planner hands them to a server's job."""
        site = WaitSite(**vars(self.site(wait.statements[0].pipelines[0].line, context)), wait=wait)
        self.sites[site.number] = site
        code = "".join(f"\n#@{each.pipelines[0].line}\n{self.statement(each, context)}" for each in wait.statements)
        return f"{ask('wait', site.number)}; if [[ $__gq_polled ]]; then __gq_polled=; else {code}\nfi"

    def statement(self, statement: Statement, context: Surroundings) -> str:
        if statement.background:
            frames = (*context.frames, Frame(FrameKind.BACKGROUND, str(len(self.sites))))
            context = replace(context, detaches=analysis.redirects_output(statement.pipelines[-1]))
            return self._background(statement, replace(context, background=True, enclosing=(), frames=frames))
        if analysis.only_guards_mkdir(statement):
            context = replace(context, guards_mkdir=True)
        if not context.is_condition:
            if choice := conditions.choice_in_chain(statement):
                return self._choice(choice, context)
            statement = conditions.regrouped(statement)
        if not statement.operators:
            return self.pipeline(statement.pipelines[0], context)
        number = self.site(statement.pipelines[0].line, context).number
        joined = not all(map(analysis.is_never_a_job, statement.pipelines[:-1]))
        context = replace(context, lists=(), enclosing=context.enclosing + (number,) * joined)
        pieces = []
        for index, (before, after) in enumerate(itertools.pairwise(["", *statement.operators, ""])):
            inside = replace(context, is_tested=context.is_tested or bool(after))
            inside = replace(inside, is_handler=True) if joined and before == "||" else inside
            pipeline = statement.pipelines[index]
            choice = conditions.choice_in_chain(Statement([pipeline], [])) if not context.is_condition else None
            text = self._choice(choice, inside) if choice else self.pipeline(pipeline, inside)
            if joined and after:
                effect = analysis.effect(statement.pipelines[index + 1])
                text = f"{{ {text}; {ask('then', number, quote(after), effect)}; }}"
            pieces += [text, after]
        return f"{ask('open', number)}; {' '.join(pieces)}; {ask('close', number)}" if joined else " ".join(pieces)

    def _choice(self, choice: Choice, context: Surroundings, jump: str = "") -> str:
        """Return code that runs the arm that the test picks at submit, or both arms if the planner puts it off."""
        site, test, inside = self._choice_test(choice, context)
        cases = []
        for number, arm in enumerate(choice.arms):
            # A chain leaves the status of its test to what follows, and does not stop the script under `set -e`.
            status = "__gq_return 1 && :" if number and (arm or choice.jumps or not choice.keyword) else ":"
            if choice.is_bare and number and not choice.test.operators and not choice.test.pipelines[0].negated:
                status = "[[ $__gq_way = 2 ]]"  # but a test on its own does
            cases.append(f"{number} | 2) {status}; {self.block(arm, inside, jump) if arm else ''}")
            if number in choice.jumps:
                cases.append(f"{number}) {self.statement(choice.jumps[number], context)}")
            cases.append(f"2) {site.arm_question}")
        return f"{{ {test}; case $__gq_way in {' ;;& '.join(cases)} ;; esac; }}"

    def _choice_loop(self, choice: Choice, context: Surroundings, each_round: str) -> str:
        """Return a `while` or `until` loop. If the planner puts its test off, one more round stands for all."""
        site, test, inside = self._choice_test(choice, context)
        arm, way = int(choice.keyword == "until"), f"__gq_way_{site.number}"
        body = f"{each_round}{self.block(choice.arms[arm], inside, 'continue')}"
        ending = f"if [[ ${way} = 2 ]]; then {site.arm_question}; break; fi"
        return f"while {test}; {way}=$__gq_way; [[ ${way} != {1 - arm} ]]; do {body}{ending}; done"

    def _choice_test(self, choice: Choice, context: Surroundings) -> tuple[ChoiceSite, str, Surroundings]:
        """Return the choice's site, code that sets __gq_way to 0, 1 or 2 for both arms, and the arms' surroundings."""
        line = choice.test.pipelines[0].line
        site = ChoiceSite(**vars(self.site(line, context, self.parser.text[slice(*choice.span)])), choice=choice)
        self.sites[site.number] = site
        frames = (*context.frames, Frame(FrameKind.TEST, choice.shape, site.number))
        inside = replace(context, frames=frames, lists=(), enclosing=(*context.enclosing, site.number))
        testing = replace(inside, is_condition=True, test=site)
        site.describe = lambda: self._description(choice, testing)
        choose = ask("choose", site.number, '"$__gq_way"')
        test = f"if {self.statement(choice.test, testing)}; then __gq_way=0; else __gq_way=1; fi"
        return site, f"{test}; [[ -z $__gq_doubt ]] || {{ __gq_doubt=; {choose}; }}", inside

    def _description(self, choice: Choice, context: Surroundings) -> str:
        """Return code that hands the planner the words of all parts of a test, and makes none of them."""
        stages: list[Stage] = [piece.stage for piece in conditions.layout(choice.test) if isinstance(piece, Leaf)]
        return self._asking(Pipeline(stages[0].line, stages[-1].line, stages), context, "describe")

    def _background(self, statement: Statement, context: Surroundings) -> str:
        """Return code for a statement with `&`. It is waited for at once, and `$!` gets an id of no process."""
        first = statement.pipelines[0]
        stage = first.stages[0]
        is_plain = (
            isinstance(stage, Simple) and stage.name in ("python", "python3", "nohup") and not statement.operators
        )
        if is_plain and not analysis.has_side_effects(first):
            return self.pipeline(first, replace(context, spawning=first))
        site = self.site(first.line, context, "&")
        site.is_subshell = site.spawns = True
        context = replace(context, lists=())  # its launches may be joined into one job
        text = self.statement(replace(statement, background=False), context)
        return f"{ask('open', site.number)}; ( {text} ) & wait $! && :; {ask('close', site.number)}"

    def pipeline(self, pipeline: Pipeline, context: Surroundings) -> str:
        stages = pipeline.stages
        lines: Sequence[int] = range(pipeline.line, pipeline.last_line + 1)
        if not all(isinstance(stage, Simple) for stage in stages):
            lines = (pipeline.line, pipeline.last_line)
        if given := [self.parser.options[line] for line in lines if line in self.parser.options]:
            context = replace(context, options={k: v for layer in (context.options, *given) for k, v in layer.items()})
        if pipeline.negated:
            context = replace(context, is_condition=True)
        outer, self.around = self.around, (pipeline.line, context)
        in_place = self._in_place(stages[0], context) if len(stages) == 1 else None
        text = in_place or self._asking(pipeline, context)
        self.around = outer
        if context.status_use != "tell" and analysis.needs_status(pipeline) and (in_place or not context.is_handler):
            text = f"{{ {ask('status', self.site(pipeline.line, context).number, context.status_use)}; {text}; }}"
        return f"! {text}" if pipeline.negated else text

    def _in_place(self, stage: Stage, context: Surroundings) -> str | None:
        """Return the code of a stage that bash may run without asking."""
        if isinstance(stage, Function):
            body = self.pipeline(stage.body, Surroundings(context.options, function=stage.body.stages[0]))
            number = self.site(stage.line, context, stage.text).number
            return f"{{ function {stage.name} {{ {body}; }}; {ask('define', number, quote(stage.name))}; }}"
        if context.test and isinstance(stage, Compound) and stage.keyword == "(":  # it would lose __gq_doubt
            stage = replace(stage, keyword="{", parts=["{", stage.parts[1], "}"])
        if not analysis.runs_in_place(stage):
            return None
        if isinstance(stage, Compound):
            before, text = self.compound(stage, context)
        else:
            arrays = [re.fullmatch(r"\w+\+?=\((.*\*.*)\)", word.text) for word in words_of(stage)]
            before = self.look(
                stage.line, context, "glob", [Word([m[1]], m[1]) for m in arrays if m and "#" not in m[1]]
            )
            text = " ".join(map(self.word, [*stage.assigns, *stage.words]))
        text += "".join(self._input(stage.line, redirect, context) for redirect in stage.redirects)
        return f"{{ {before}{text}; }}" if before else text

    def _input(self, line: int, redirect: Redirection, context: Surroundings) -> str:
        target = self.word(redirect.target)
        if redirect.operator.endswith("<") and "<<" not in redirect.operator and not target.startswith("<("):
            target = f'"$(__gq input {self.site(line, context).number} {target}; {DO})"'
        return f" {redirect.operator} {target}"

    def look(self, line: int, context: Surroundings, how: str, words: Sequence[Word]) -> str:
        """Show the planner the paths that bash is about to look at."""
        texts = [self.word(word) for word in words if analysis.can_expand_twice(word, with_queries=how[0] == "-")]
        if not texts:
            return ""
        question = ask("look", self.site(line, context).number, how, *round_words(context.frames), *texts)
        return f"__gq_hold u && :; {question}; "

    def compound(self, node: Compound, context: Surroundings) -> tuple[str, str]:
        """Return code that must run first, and the command itself without its redirections."""
        node = conditions.without_elif(node)
        words = [part for part in node.parts if isinstance(part, Word)]
        before, each_round, parts = "", "", node.parts
        if self.swept and node.keyword in ("[[", "case"):
            before = self.look(node.line, context, "value", words[:1] if node.keyword == "case" else words)
        if node.keyword == "[[":
            for flag, position in analysis.tested_paths([word.text for word in words]):
                before += self.look(node.line, context, flag, [words[position]])
        if node.keyword == "if":
            context = replace(context, status_use=analysis.status_use(node))
        context = context if node.keyword in ("{", "(", "for") else replace(context, lists=())
        if node.keyword in ("for", "for((", "while", "until"):
            site = self.site(node.line, context)
            frames = (*context.frames, Frame(FrameKind.LOOP, str(site.number)))
            context = replace(context, enclosing=(*context.enclosing, "loop"), frames=frames)
            before, each_round = loops.round_guard(site, node)
            if node.keyword == "for" and words:
                array = f"__gq_list_{site.number}"
                before += self.look(node.line, context, "glob", [word for word in words if "*" in word.globs])
                before += f"{array}=({' '.join(map(self.word, words))}) && :; "
                parts = [*parts[:3], f'"${{{array}[@]}}"', *parts[-3:]]
                context = _in_list(context, node, array)
        if not context.is_condition and (choice := conditions.choice_in_compound(node)):
            return before, self._choice_loop(choice, context, each_round) if each_round else self._choice(
                choice, context
            )
        jump = "continue" if each_round else "return" if node is context.function and node.keyword == "{" else ""
        pieces = []
        for part in parts:
            if isinstance(part, Block):
                inside = replace(context, is_condition=context.is_condition or part.is_condition)
                pieces.append(("" if part.is_condition else each_round) + self.block(part.statements, inside, jump))
            else:
                pieces.append(part if isinstance(part, str) else self.word(part))
        return before, " ".join(pieces)

    def word(self, word: Word, swaps: Mapping[str, str] = EVERYWHERE, in_launch: bool = False) -> str:
        def swapped(part: str) -> str:
            if in_launch and JOB_VARIABLE.fullmatch(part):
                # The queue sets it for the job, so a launch gets it then, unless the script has set it itself.
                name = part.strip("${}")
                return f"${{{name}-{late(name)}}}"
            return swaps.get(part, part)

        text = ""
        for expands, parts in itertools.groupby(word.parts, _expands):
            code = "".join(swapped(p) if isinstance(p, str) else self._substitution(p) for p in parts)
            text += BASH_SOURCE.sub(rf"\1{self.source_variable}", code) if expands and "BASH_S" in code else code
        return text

    def _substitution(self, substitution: Substitution) -> str:
        body = substitution.body
        stage = body[0].pipelines[0].stages[0] if len(body) == 1 else None
        if isinstance(stage, Simple) and not stage.words and [r.operator for r in stage.redirects] == ["<"]:
            stage.words, stage.redirects = [Word(["cat"], "cat"), stage.redirects[0].target], []
        site = self.site(*self.around)
        around = "' '".join([str(site.number), *round_words(site.frames)])
        return f"{substitution.opener} __gq_enter {around} && :{self.block(body, Surroundings(EMPTY))})"

    def _asking(self, pipeline: Pipeline, context: Surroundings, kind: str = "") -> str:
        site = self.site(pipeline.line, context)
        site.spawns = context.spawning is pipeline
        first = pipeline.stages[0]
        site.is_subshell = len(pipeline.stages) > 1 or (isinstance(first, Compound) and first.keyword == "(")
        inside = replace(context, enclosing=() if site.is_subshell else (*context.enclosing, site.number))
        if isinstance(first, Simple) and first.name in ("source", "."):
            process = first.words[-1].parts[0]
            if isinstance(process, Substitution) and process.opener == "<(":
                first.words = [Word(["eval"], "eval"), Word(['"', Substitution("$(", process.body), '"'], "")]
        before: list[str] = []
        words: list[str] = []
        site.stages = [self._shape(stage, inside, before, words) for stage in pipeline.stages]
        site.inner = range(site.number, len(self.sites))
        words += round_words(context.frames)
        words += [f'"${{#{array}[@]}}"' for array in context.lists]
        if has_effects := analysis.has_side_effects(pipeline):  # bash expands the words before the assignments
            before.insert(HOLD in before, f"__gq_words=({' '.join(words)}) && :; ")
            words = ['"${__gq_words[@]}"']
        is_test = (
            context.is_condition
            and len(pipeline.stages) == 1
            and isinstance(first, Simple)
            and first.name == "["
            and not first.redirects
        )
        kind = kind or ("test" if is_test else "run")  # a test needs no copy of the environment
        asking = f"{''.join(before)}__gq {kind} {site.number} {' '.join(words)}; {DO}"
        in_subshell = (len(pipeline.stages) > 1 or context.background) and has_effects
        return f"( {asking} )" if in_subshell else f"{{ {asking}; }}"

    def _shape(self, stage: Stage, context: Surroundings, before: list[str], words: list[str]) -> StageShape:
        """Add the code that expands the stage's words to `before` and `words`, in the order that `expand` reads."""
        if isinstance(stage, Function):
            return StageShape(body=":")
        may_launch = isinstance(stage, Simple) and analysis.may_launch(stage)
        swaps = EVERYWHERE | (IN_HANDLERS if context.is_handler else {})

        def slot(word: Word) -> WordShape:
            process = word.parts[0]
            if isinstance(process, Substitution) and process.opener != "$(":
                if (inner := analysis.plain_stages(process.body)) and (may_launch or process.opener == ">("):
                    return WordShape(
                        opener=process.opener, stages=[self._shape(s, context, before, words) for s in inner]
                    )
                return WordShape(code=self._substitution(process))
            if word.globs and HOLD not in before:
                before.insert(0, HOLD)
            words.extend([self.word(word, swaps, may_launch), WORD_END])
            return WordShape(word.globs)

        shape = StageShape()
        if isinstance(stage, Compound):
            shape.body = "{{ {}{}; }}".format(*self.compound(stage, context))
        else:
            shape.assigns = [re.split(r"\W", word.text)[0] for word in stage.assigns]
            if stage.assigns:
                assigns = " ".join(self.word(word, swaps, may_launch) for word in stage.assigns)
                before.append(f"{assigns} __gq_keep {' '.join(shape.assigns)} && :; ")
            shape.words = [slot(word) for word in stage.words]
        for redirect in stage.redirects:
            if is_text := redirect.operator.endswith("<<<"):
                before.append(f"__gq_text={self.word(redirect.target, swaps, may_launch)} __gq_keep __gq_text && :; ")
            shape.redirects.append((redirect.operator, WordShape() if is_text else slot(redirect.target)))
        return shape


def _expands(part: str | Substitution) -> bool:
    """Return whether bash expands the variables in this part of a word. A substitution's words are rewritten apart."""
    return isinstance(part, str) and not part.startswith(("'", "$'", "\\"))
