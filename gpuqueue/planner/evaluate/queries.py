"""Commands that run at submit because the script needs their answer: tests, and all in $(...)."""

import re
from collections.abc import Sequence
from dataclasses import replace

from gpuqueue.model.text import shorten
from gpuqueue.planner import paths, roles
from gpuqueue.planner.commands import Command, Draft, Role, piped
from gpuqueue.planner.evaluate import analysis, clock
from gpuqueue.planner.evaluate.bash import STAND_IN, Question
from gpuqueue.planner.evaluate.disk import LATER_ADVICE
from gpuqueue.planner.evaluate.doubts import CONTENT_TEST
from gpuqueue.planner.evaluate.loop_length import MAX_ROUNDS
from gpuqueue.planner.evaluate.sites import Site
from gpuqueue.planner.evaluate.state import ScriptState
from gpuqueue.planner.quoting import code_in
from gpuqueue.shell import programs
from gpuqueue.shell.braces import check_items
from gpuqueue.shell.launchers import ALL_CONTAINERS, unwrap
from gpuqueue.shell.slurm import split_flags

READS_ALL_WORDS = programs.word_set("cat ls head tail wc")
ADDRESS_FLAGS = programs.word_set("-i -I --ip-address --all-ip-addresses")
BY_TIME = re.compile(r"ls (?:.* )?(?:-[a-zA-Z1]*t|--sort=time)|find .*(?:%T|-newer|-mmin)")
NUMBER = re.compile(r"-?\d+(?:\.\d*)?(?:e\d+)?")
QUOTED = re.compile(r"""['"]([^'"\s]+)['"]""")


def query(state: ScriptState, site: Site, question: Question, commands: Sequence[Command]) -> str:
    """Return code that runs the pipeline now."""
    commands = [_on_the_node(command, bool(state.script.of_slurm)) for command in commands]
    for command in commands:
        check_query(state, site, question, command)
    if question.in_query:
        state.note_queries(site)
        commands[0] = state.clock.pinned(commands[0], state.counts.launches)
        if state.clock.is_ahead and commands[0].words[:1] == ["date"]:
            state.notes.add("date", site.place, clock.NOTE)
    name = commands[0].words[0] if commands[0].words else ""
    if name == "pwd" and state.disk.is_pretended(question.cwd):
        commands = [Command(["echo", question.cwd], (), commands[0].redirects), *commands[1:]]
    if name == "yes" and len(commands) == 1:
        commands = [*commands, Command(["head", "-n", str(2 * MAX_ROUNDS)])]  # enough to be found endless
    if name == "sleep":
        state.counts.sleeps += 1
        return ""
    changes = any(roles.role_of(c) is Role.FILES and not roles.is_slow(c.words) for c in commands)
    if state.dry_run and (changes or any(map(paths.outputs, commands))):
        return state.disk.pretend(Draft(piped(commands), commands, site.place, question.cwd), only_prints=not changes)
    if changes and state.disk.jobs and name not in ("mkdir", "mktemp"):
        raise site.place.error("this changes files at submit, before the jobs above have run.", LATER_ADVICE)
    return "".join(map(str, piped([state.disk.located(command, question.cwd) for command in commands])))


def _on_the_node(command: Command, is_batch: bool) -> Command:
    """Return the command with `localhost` for a Slurm node's name, since all ranks run on the job's node."""
    words = command.words
    if has_srun := words[:1] == ["srun"]:
        words = split_flags(words[1:])[1]
    if (words[:1] == ["hostname"] and (is_batch or has_srun)) or (words[:1] == ["scontrol"] and "localhost" in words):
        words = ["echo", "localhost" if ADDRESS_FLAGS.isdisjoint(words) else "127.0.0.1"]
    return replace(command, words=words)


def check_query(state: ScriptState, site: Site, question: Question, command: Command) -> None:
    """Refuse a query that is a launch, or that reads a file which a job is yet to write."""
    if not roles.is_query(command):
        shown = shorten(STAND_IN.sub("ID", str(command)), 60)
        cause = f"the script needs the output of `{shown}` at once, but that is a launch."
        advice = "Send its output to a file, and let a later launch read the file."
        if programs.basename(unwrap(command.words)[0]) in ALL_CONTAINERS:
            advice = "Put the container's lines inside bash -c '...', or run the whole script as one job."
        raise site.place.error(cause, advice)

    if state.is_activation_late and programs.INTERPRETER.fullmatch(programs.basename("".join(command.words[:1]))):
        cause = "this runs at submit, but needs the environment that a job above is yet to make."
        raise site.place.error(cause, "Make the environment before you submit.")

    def look(words: Sequence[str], how: str) -> None:
        state.look(site, question, words, how)

    name, *words = unwrap(command.words) or [":"]
    role = roles.role_of(command)
    if roles.follows_file(command.words):
        raise site.place.error("`tail -f` is endless, and the script waits for its output.", "Drop the -f.")
    if name == "seq" and (numbers := [float(word) for word in words if NUMBER.fullmatch(word)]):
        first, step = numbers[0] if numbers[1:] else 1, numbers[-2] if numbers[2:] else 1
        check_items(site.place, (numbers[-1] - first) / (step or 1) + 1)
    look([r.file for r in command.redirects if r.file and r.is_input], "read")
    if name in programs.TEST_BUILTINS:
        look(words, "value")
        for flag, position in analysis.tested_paths(words):
            look([words[position]], flag)
    elif site.test and name in programs.CONTENT_TESTS:
        look(words, "value")
        operands = [word for word in words if not word.startswith("-")]
        look(operands if name == "cmp" else operands[1:], CONTENT_TEST)
    elif role is Role.PRINT:
        look(words if name != "echo" else [], "value")
        look([word for word in words if any(code.text.startswith("*") for code in code_in(word))], "glob")
    else:
        files = [word for word in words if not word.lstrip("+").isdecimal()]
        if BY_TIME.match(" ".join([name, *words])):
            look(
                [word for word in files if not word.startswith("-")][: 1 if name == "find" else None] or ["."], "newest"
            )
        else:
            look(files, "read" if name in READS_ALL_WORDS else "text")
        if name == "find":
            state.looks.add_find(site, question.cwd, words)
        look(QUOTED.findall(" ".join(words)) if role is Role.LAUNCH else [], "text")  # paths inside `python -c`
    if name in programs.GPU_MONITORS:
        text = f"`{name}` ran here at submit, not on the job's node. The queue picks GPUs: ask for several with --gpus."
        state.notes.add("monitor", site.place, text)
