"""Turns a bash script, or one command, into jobs and the order between them.

A script passes through four phases:
1. Read: `decode`, then `lines` for a bare list of commands, or else `parser` (with `words` and `syntax`).
2. Rewrite: `rewrite` makes each command ask before it runs, at one of its `sites`. `loops` guards each loop.
3. Evaluate: bash runs the result (`shell`, `runtime.bash`) and `evaluate` answers, through `builtins`, `queries` and
   `runner`. The jobs collect in `scopes`.
4. Build: `build` adds `sweeps`, `hints`, `links` and `names`, and returns a `plan`.
The rules of thumb are in `programs` and `paths`.
"""

import os
from collections.abc import Mapping, Sequence
from shutil import which

from gpuqueue.errors import InputError
from gpuqueue.scripts.build import build
from gpuqueue.scripts.decode import MOST_SCRIPT_BYTES, decode
from gpuqueue.scripts.hints import give_way, unpinned
from gpuqueue.scripts.jobs import MOST_JOBS, NOTHING, Event, Job, Notes, Place, command_of
from gpuqueue.scripts.plan import Gate, Plan, Step
from gpuqueue.scripts.secrets import hide_secrets, secrets_in
from gpuqueue.scripts.sweeps import Sweep, parse_sweeps
from gpuqueue.text import printable, shorten

__all__ = ["MOST_JOBS", "MOST_SCRIPT_BYTES", "Gate", "Plan", "Step", "parse_sweeps", "plan_command", "plan_script"]


def plan_script(
    data: bytes,
    *,
    source: str,
    args: Sequence[str],
    cwd: str,
    env: Mapping[str, str],
    lines: bool = False,
    sequential: bool = False,
    sweep: Mapping[str, Sequence[str]] = NOTHING,
    dry_run: bool = False,
) -> Plan:
    """The launches that bash would make. Unless `dry_run`, the script's set-up is carried out."""
    from gpuqueue.scripts.lines import each_line, plain_lines

    name = "standard input" if source == "-" else source
    text = decode(data, name)
    notes, swept = Notes(), Sweep(sweep)
    runs: Sequence[Sequence[Event]]
    said = ""
    if lines:
        if args:
            raise InputError("--lines evaluates nothing, so the script's arguments would be lost. Drop one of the two.")
        runs = [each_line(text, name, cwd, notes, swept)]
    elif (jobs := plain_lines(text, name, cwd, notes)) is not None:
        runs = [jobs]
    else:
        from gpuqueue.scripts.evaluate import evaluate
        from gpuqueue.scripts.files import Call

        runs, said = evaluate(Call(text, name, args), cwd, env, notes, swept, dry_run)
    if not any(isinstance(event, Job) for run in runs for event in run):
        last = f" Its last words: {printable(shorten(said, 200))}" if said else ""
        raise InputError(
            f"{printable(name)} launches nothing, so there is no job to queue.{last}\n"
            "Check the file and its arguments, or use --lines to make each line a job."
        )
    return build(runs, notes, swept, link=not lines, sequential=sequential)


def plan_command(
    words: Sequence[str],
    *,
    cwd: str,
    env: Mapping[str, str],
    sequential: bool = False,
    sweep: Mapping[str, Sequence[str]] = NOTHING,
) -> Plan:
    """One command, with its words kept exactly."""
    if not words or not words[0].strip() or any("\0" in word or "\ud800" in word for word in words):
        raise InputError("the command is empty or not text. Write it as: gpuqueue submit -- python train.py")
    if (
        "/" not in words[0]
        and os.path.isfile(os.path.join(cwd, words[0]))
        and not which(words[0], path=env.get("PATH"))
    ):
        name = printable(words[0])
        cure = f"`-- python {name}`" if name.endswith(".py") else f"`-f {name}` for a job per launch, or `-- ./{name}`"
        raise InputError(f"{name} is a file here, not a command.\nWrite {cure}.")
    notes = Notes()
    command, choice = unpinned(command_of(words))
    job = Job([command], [command], Place("the command", 0), cwd)
    give_way(job, choice, notes)
    if len(words) == 1 and " " in words[0]:
        notes.add("one word", None, "the whole command is one word. Drop its quotes, or put `bash -c` before it.")
    job = hide_secrets(job, secrets_in(env), env)
    return build([[job]], notes, Sweep(sweep), link=False, sequential=sequential)
