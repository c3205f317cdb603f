"""Refuses endless and overlong loops early. Bash counts the rounds itself, and reports only at a few of them."""

import re
from dataclasses import dataclass, replace

from gpuqueue.planner.evaluate import loop_length
from gpuqueue.planner.evaluate.bash import Question, ask
from gpuqueue.planner.evaluate.loop_length import HIDDEN, MAX_ROUNDS
from gpuqueue.planner.evaluate.sites import Site
from gpuqueue.planner.messages import MAX_JOBS, too_many_jobs
from gpuqueue.shell.tree import Compound, Word

# Bash reports after so many rounds or questions. A question takes about half a millisecond.
REPORT_ROUNDS = 50
REPORT_QUESTIONS = 500
# A loop may go on for so many before its end must be in sight.
FREE_ROUNDS = 1_000
FREE_QUESTIONS = 2_000
CHANGING = re.compile(rb"^declare -\S+ (?:BASH\w*|S?RANDOM|SECONDS|EPOCH\w+|LINENO|PIPESTATUS|_|__gq\w*)=.*\n", re.M)
CURE = "Give it a list to go through, as in: for seed in {1..100}"


def round_guard(site: Site, loop: Compound) -> tuple[str, str]:
    """Return code to run before a loop, and at the start of each round."""
    count, due, known = (f"__gq_{name}_{site.number}" for name in ("round", "due", "known"))
    postpone = f"{due}=$((__gq_asked + {REPORT_QUESTIONS}))"
    report = ask("round", site.number, f'"${count}"', f'"${known}"')
    guard = f"if ((++{count} % {REPORT_ROUNDS} == 0 || __gq_asked >= {due})); then {report}; {known}=1 {postpone}; fi"
    if loop.keyword == "for":
        size = f"#__gq_list_{site.number}[@]" if any(isinstance(part, Word) for part in loop.parts) else "#"
        site.text = f"__gq_left=$((${{{size}}} - {count}))"
    elif read := loop_length.reading(loop):
        site.text = loop_length.lines_left(read)
    else:
        site.text = loop_length.rounds_left(loop)
        compare = ask("compare", site.number, f'"${count}"', '"$#"')  # with all its variables
        guard += f"; case ${count} in {REPORT_ROUNDS} | {REPORT_ROUNDS + 1}) {compare} ;; esac"
    return f"{count}=0 {known}= {postpone}; ", guard


@dataclass
class Counts:
    """How much a script has done so far."""

    questions: int = 0
    jobs: int = 0
    launches: int = 0
    sleeps: int = 0


@dataclass
class Loop:
    first_round: int  # the first round that was reported
    start: Counts
    variables: object = None
    rounds: int = 0  # how many rounds it will have in all, once that is foreseen


class LoopWatch:
    def __init__(self) -> None:
        self.loops: dict[int, Loop] = {}

    def answer(self, site: Site, question: Question, now: Counts) -> bool:
        """Return whether bash is to count the loop's remaining rounds, and report them as `foreseen`."""
        count, detail = int(question.words[0]), question.words[1]
        if question.kind == "round" and not detail:
            self.loops[site.number] = Loop(count, replace(now))
        loop = self.loops[site.number]
        jobs = now.jobs - loop.start.jobs
        is_polling = not jobs and now.sleeps > loop.start.sleeps
        if question.kind == "compare":
            before, loop.variables = loop.variables, (CHANGING.sub(b"", question.dump), detail)
            if before == loop.variables and not is_polling:
                raise site.place.error("this loop is endless: nothing changes from round to round.", CURE)
        elif question.kind == "foreseen":
            if int(detail) == HIDDEN and count < REPORT_ROUNDS:
                return False
            loop.rounds = count + int(detail)
            _check_length(site, loop.rounds, int(detail) == HIDDEN, is_polling)
        if not loop.rounds:
            return is_polling or count >= FREE_ROUNDS or now.questions - loop.start.questions >= FREE_QUESTIONS
        if count > loop.rounds + FREE_ROUNDS:
            raise site.place.error("this loop is endless: it goes on past the end of its input.", CURE)
        # Later rounds may launch less, so only a wide miss is refused before the jobs are counted.
        if jobs * loop.rounds > 2 * MAX_JOBS * (count - loop.first_round):
            raise too_many_jobs(site.place)
        return False


def _check_length(site: Site, rounds: int, is_hidden: bool, is_polling: bool) -> None:
    if is_polling and (is_hidden or rounds > MAX_ROUNDS):
        cause = "this loop is endless at submit: it waits for something that only jobs or time would bring."
        raise site.place.error(cause, "Drop it: the queue waits for free GPUs, and `wait` for the lines above.")
    if is_hidden:
        raise site.place.error("this loop is endless, or long with an end that only a program can tell.", CURE)
    if rounds > MAX_ROUNDS:
        cause = f"this loop is endless, or has more than {MAX_ROUNDS:,} rounds."
        raise site.place.error(cause, "Correct its end, or submit it in parts.")
