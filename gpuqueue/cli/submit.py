"""`gpuqueue submit`, and the options that it shares with `run`."""

import gc
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from gpuqueue import config
from gpuqueue.cli import process_title
from gpuqueue.cli.common import job_option, json_option, print_json, say_notes, with_client
from gpuqueue.errors import InputError, Unreachable
from gpuqueue.model.options import DEFAULTS, SETTINGS
from gpuqueue.model.units import format_ids, plural

if TYPE_CHECKING:
    from gpuqueue.client import Client
    from gpuqueue.client.submit import Receipt, Submission

WORDS_AFTER_OPTIONS = {"allow_interspersed_args": False}
MIN_BAR_BYTES = 1024**2  # less is sent before a bar could be read


def job_options(command: Callable[..., None]) -> Callable[..., None]:
    decorators = [
        click.option("-f", "--file", metavar="FILE", help="A bash script, or - for standard input. WORDS are its $1…"),
        *(
            job_option(key, setting, negatable=DEFAULTS.value(key) is True or key == "sync")
            for key, setting in SETTINGS.items()
        ),
        click.option("--like", metavar="ID", help="Repeat this job of mine. WORDS are added, and options overrule."),
        click.option("--same-code", is_flag=True, help="With --like: run that job's code, not the code as it is now."),
        click.option("--sequential", is_flag=True, help="Run the jobs one after another."),
        click.option("--lines", is_flag=True, help="Take each line as a job, with no evaluation."),
        click.option("--sweep", metavar="KEY=a,b", multiple=True, help="One job per value of {KEY}; several multiply."),
        click.option("--dry-run", is_flag=True, help="List the jobs and their order; change nothing."),
        click.option("--wait", is_flag=True, help="Wait until the jobs end, as `run` always does."),
        json_option,
        click.argument("words", nargs=-1),
    ]
    for decorator in reversed(decorators):
        command = decorator(command)
    return command


def _read_script(file: str) -> bytes:
    from gpuqueue.planner import MAX_SCRIPT_BYTES

    try:
        with click.open_file(file, "rb") as stream:
            data: bytes = stream.read(MAX_SCRIPT_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {file} ({error.strerror}).\nGive -f the path of a bash script.") from None
    return data


def prepare(
    client: "Client",
    file: str | None,
    like: str | None,
    same_code: bool,
    words: Sequence[str],
    sequential: bool,
    lines: bool,
    sweep: Sequence[str],
    dry_run: bool,
    before_evaluating: Callable[[], object],
    pool: str = "",
    **settings: Any,
) -> "Submission":
    """Return the planned submission. A script's set-up runs here, so all that can be checked is checked first."""
    from gpuqueue import planner
    from gpuqueue.client.submit import Submission, check_options, working_directory

    if same_code and like is None:
        raise InputError("--same-code is for a copy of a job.\nGive --like ID too.")
    if like is not None:
        from gpuqueue.client.copies import copy_of

        if file is not None or lines or sequential:
            raise InputError("--like repeats one job, so it takes no -f, --lines or --sequential.\nDrop one of them.")
        sweeps = planner.parse_sweeps(sweep)
        submission = copy_of(client.connection, like, words, settings, sweeps, pool, same_code)
        if not dry_run:
            before_evaluating()
        return submission
    if file is None and not words:
        raise InputError("there is nothing to run.\nGive a script with -f FILE, or a command after --.")
    options, env = check_options(settings, sequential), dict(os.environ)
    say_notes(config.ignored_settings())
    common: dict[str, Any] = {
        "cwd": working_directory(),
        "env": env,
        "sequential": sequential,
        "options": options.for_planner,
        "sweep": planner.parse_sweeps(sweep),
    }
    data = b"" if file is None else _read_script(file)
    if not dry_run:
        before_evaluating()
    if file is None:
        plan = planner.plan_command(words, **common)
    else:
        plan = planner.plan_script(data, source=file, args=words, lines=lines, dry_run=dry_run, **common)
    program = next((word for word in words[:3] if word.endswith((".py", ".sh"))), words[0] if words else "")
    name = options.given.get("name") or os.path.basename("standard input" if file == "-" else file or program)
    return Submission(plan, options, env, name, pool, cwd=common["cwd"])


def show_dry_run(submission: "Submission", as_json: bool) -> None:
    from gpuqueue.cli.render.plan import print_plan

    say_notes(submission.notes)
    if as_json:
        print_json({"batch": None, "jobs": [job.to_json() for job in submission.preview()]})
    else:
        print_plan(submission)


def print_batch_json(client: "Client", batch: int, ids: range) -> None:
    from gpuqueue.client import jobs

    try:
        found = jobs.read(client.connection, ids)
    except Unreachable as error:
        raise Unreachable(f"batch {batch} (job {format_ids(ids)}) is queued, but then: {error}") from None
    print_json({"batch": batch, "jobs": [job.to_json() for job in found]})


def announce(receipt: "Receipt", to_stderr: bool) -> None:
    say_notes([*receipt.notes, receipt.begin_note] if receipt.begin_note else receipt.notes)
    ids = receipt.ids
    what = f"job {ids[0]}" if len(ids) == 1 else f"{plural(len(ids), 'job')} ({ids[0]}-{ids[-1]})"
    click.echo(f"Queued {what} as batch {receipt.batch}.", err=to_stderr)


@contextmanager
def _garbage_collector_paused() -> Iterator[None]:
    """Spare a submit the search for garbage among its many objects, which are all in use until it ends."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()  # or the search would only be put off
        gc.enable()


@click.command(context_settings=WORDS_AFTER_OPTIONS)
@job_options
@with_client
def submit(client: "Client", wait: bool, as_json: bool, **arguments: Any) -> None:
    """Queue a script's jobs, or one command.

    \b
      gpuqueue submit -f jobs.sh
      gpuqueue submit --sweep lr=0.1,0.01 -- python train.py --lr {lr}
      gpuqueue submit --like 12 --time-limit 2d -- --epochs 90
    """
    from gpuqueue.cli.render.transfer_bar import transfer_bar
    from gpuqueue.client import keys
    from gpuqueue.client.submit import publish

    process_title.hide(arguments["notify"])
    plan = partial(prepare, client, before_evaluating=lambda: keys.check(client.connection), **arguments)
    if arguments["dry_run"]:
        show_dry_run(plan(), as_json)
        return
    with _garbage_collector_paused(), transfer_bar(MIN_BAR_BYTES) as show:
        receipt = publish(client.connection, plan(), partial(show, "Sending the project"))
    if as_json and not wait:
        say_notes(receipt.notes)
    else:
        announce(receipt, to_stderr=as_json)
    succeeded = True
    if wait:
        from gpuqueue.cli.wait import follow

        succeeded = follow(client, [receipt.ids], None, to_stderr=as_json)
    if as_json:
        print_batch_json(client, receipt.batch, receipt.ids)
    sys.exit(0 if succeeded else 1)
