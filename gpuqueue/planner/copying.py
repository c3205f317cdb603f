"""`submit --like`: the plan of a job that repeats another, with words added to its command."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from gpuqueue.errors import InputError
from gpuqueue.model.options import MOST_NAME_CHARS
from gpuqueue.model.text import shorten
from gpuqueue.planner import plan_command, programs
from gpuqueue.planner.commands import Command, Role
from gpuqueue.planner.plan import Plan, Step
from gpuqueue.planner.syntax.parser import Parser
from gpuqueue.planner.syntax.tree import Simple, Stage, Word

PROGRAM = "python"  # stands for the command while the added words are quoted, swept and cleared of secrets
SET_UP = programs.STATE | programs.FOLDERS | programs.table("source . set")


class _CommandFinder(Parser):
    """Notes where each simple command ends."""

    def __init__(self, text: str, source: str, first_line: int = 1) -> None:
        super().__init__(text, source, first_line)
        self.ends: list[tuple[list[str], int]] = []
        self._word_end = 0

    def word(self) -> Word | None:
        if word := super().word():
            self._word_end = self.at
        return word

    def _stage(self) -> Stage:
        stage = super()._stage()
        if isinstance(stage, Simple) and stage.words:
            self.ends.append(([word.literal or word.text for word in stage.words], self._word_end))
        return stage


def _is_launch(words: Sequence[str]) -> bool:
    return words[0] not in SET_UP and programs.role_of(Command(words)) is Role.LAUNCH


def _end_of_launch(command: str) -> int:
    """Return where words reach the job's program, and not a `tee` or an `echo` behind it."""
    finder = _CommandFinder(command, "the job's command")
    finder.statements()
    ends = [end for words, end in finder.ends if len(finder.ends) == 1 or _is_launch(words)]
    if len(ends) != 1:
        raise InputError(
            "the job's command launches several programs, so it is not clear which one the words are for.\n"
            "Leave the words out, or submit the changed script."
        )
    return ends[0]


def plan_copy(original: Step, words: Sequence[str], env: Mapping[str, str], sweep: Mapping[str, Sequence[str]]) -> Plan:
    """Return the plan of the copy, or of one copy for each point of the sweep. `env` is the original's environment."""
    if not words and not sweep:
        return Plan([original])
    at = _end_of_launch(original.command)
    seen = {name: value for name, value in {**env, **original.env}.items() if value is not None}
    added = plan_command([PROGRAM, *words], cwd="/", env=seen, sweep=sweep)
    steps = []
    for step in added.steps:
        text = step.command.removeprefix(PROGRAM)
        name = shorten(original.name + text, MOST_NAME_CHARS) if sweep else original.name
        prelude = "\n".join(filter(None, (original.prelude, step.prelude)))
        command = original.command[:at] + text + original.command[at:]
        steps.append(replace(original, command=command, name=name, prelude=prelude))
    return Plan(steps, notes=added.notes)
