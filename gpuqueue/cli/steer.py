"""`gpuqueue cancel`, `retry`, `requeue`, `update`, `hold`, `release` and `priority`."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import click

from gpuqueue import config
from gpuqueue.cli.common import (
    batch_option,
    confirm,
    folded,
    job_option,
    json_option,
    print_json,
    say,
    say_notes,
    search_option,
    state_option,
    with_client,
    yes_option,
)
from gpuqueue.client import Client, actions, select, steering
from gpuqueue.client.select import Selection
from gpuqueue.errors import InputError
from gpuqueue.model.options import SETTINGS, Until
from gpuqueue.model.outcome import LOSES_WORK, MAX_REASONS_SHOWN, Outcome, summary
from gpuqueue.model.states import ACTIVE_STATES, CANCEL, HOLD, RELEASE, REQUEUE, RETRY, UPDATE, Action, JobState
from gpuqueue.model.text import printable
from gpuqueue.model.units import format_ids


def action_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add what every action takes: ids, --batch, --force, --json and --url."""
    force = click.option("--force", is_flag=True, help="Also other people's jobs. It is recorded on them.")
    return click.argument("ids", nargs=-1)(batch_option(force(json_option(with_client(command)))))


def filter_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add --state, --user and --search, which choose jobs as they do for `ls`."""
    user = click.option("--user", metavar="U", help="This user's jobs. The other filters alone choose among mine.")
    return state_option(user(search_option(command)))


def preview_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add --dry-run and --yes, for an action that can change other jobs than those that it is given."""
    dry_run = click.option("--dry-run", is_flag=True, help="Only say which jobs would change.")
    return dry_run(yes_option(command))


def changeable_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options of `submit` that a stored job can be given."""
    for key, option in reversed(SETTINGS.items()):
        if option.until is Until.SUBMIT:
            continue
        command = job_option(key, option)(command)
    return command


def _steer(
    client: Client,
    action: Action,
    ids: Sequence[str],
    batch: int | None,
    state: str | None,
    user: str | None,
    text: str | None,
    **options: Any,
) -> None:
    """Apply an action to the jobs that were named or, with a filter, to those of them that `ls` would list."""
    store, wanted = client.connection, select.Filter(state, user, text=text)
    if wanted == select.Filter():
        outcome = _carry_out(client, action, select.required(store, ids, batch), **options)
        _note_skipped(ids, outcome.ids, "was in no state for that")
    else:
        named = select.resolve(store, ids, batch)
        wanted = select.for_a_change(wanted, mine=not named.spans)
        found = named.narrow(actions.targets(store, action, wanted))
        selection = Selection.as_seen(dict.fromkeys(found, actions.target_states(action, wanted)))
        outcome = _carry_out(client, action, selection, **options)
        if not found:
            whose = f" of {wanted.user}" if wanted.user else ""
            say(f"Note: no job{whose} passes the filter in a state that `{action.name}` changes.")
        elif left := set(found) - set(outcome.ids):
            say(f"Note: job {format_ids(left, 10)} changed meanwhile or allows no {action.name}; see `gpuqueue ls`")


def _carry_out(
    client: Client,
    action: Action,
    selection: Selection,
    force: bool,
    as_json: bool,
    dry_run: bool = False,
    yes: bool = False,
    same_code: bool = False,
    only: bool = False,
    **changes: Any,
) -> Outcome:
    """Name the other jobs that will change, apply the action, and print what has happened."""
    store, me = client.connection, config.user_name()

    def look_ahead() -> steering.Preview:
        return steering.preview(store, action, selection, force, only, new_after=changes.get("after") is not None)

    previewed = look_ahead()
    outcome = previewed.expected
    if dry_run:
        lines = [summary(f"Would {action.name}", outcome.ids), *outcome.warnings(me)]
    else:
        for warning in outcome.warnings(me):
            say(warning)
        if not (yes or force or as_json) and _deserves_a_question(outcome):
            confirm("Go ahead?", yes)
            previewed = look_ahead()
        outcome = steering.carry_out(store, previewed, changes, same_code, _note)
        lines = outcome.report(me)
    if as_json:
        print_json(outcome.to_json())
    else:
        click.echo("\n".join(part for line in lines for part in folded(printable(line), sys.stdout)))
    return outcome


def _deserves_a_question(expected: Outcome) -> bool:
    """Return whether someone else's job would change or a running one be stopped, and a person is there to answer."""
    if not any(change.user != config.user_name() or change.effect in LOSES_WORK for change in expected.others):
        return False
    from gpuqueue.cli.prompt import is_typed_at_a_prompt

    return is_typed_at_a_prompt()


def _note(text: str) -> None:
    say_notes([text])


def _note_skipped(given: Sequence[str], done: Sequence[int], why: str) -> None:
    if skipped := {int(word) for word in given if word.isdigit()} - set(done):
        say(f"Note: job {format_ids(skipped, 10)} {why}; see `gpuqueue ls`")


def _report(verb: str, done: Sequence[int], as_json: bool) -> None:
    if as_json:
        print_json({"ids": list(done)})
    else:
        click.echo(summary(verb, done))


@click.command()
@filter_options
@preview_options
@action_options
def cancel(client: Client, ids: Sequence[str], **options: Any) -> None:
    """End jobs: 7, 12-40, --batch B or a filter. A running job's processes get TERM, then KILL.

    The jobs that need them are cancelled too, and are named.
    """
    _steer(client, CANCEL, ids, **options)


@click.command()
@click.option("--failed", is_flag=True, help="Only the failed ones; with no id, all of mine.")
@click.option("--same-code", is_flag=True, help="Run the code that they were submitted with, not as it is now.")
@click.option("--only", is_flag=True, help="Not my jobs that used their results; those are marked as stale.")
@changeable_options
@filter_options
@preview_options
@action_options
def retry(client: Client, ids: Sequence[str], failed: bool, **options: Any) -> None:
    """Queue ended jobs again, under the same ids. A range or a batch leaves out those that succeeded.

    They keep their options, except those that are given here, as for `update`. My jobs that needed their success, or
    have read their files, run again after them.
    """
    if failed:
        if options["state"] is not None:
            raise InputError("--failed is short for --state failed.\nGive one of the two.")
        options["state"] = JobState.FAILED
    _steer(client, RETRY, ids, **options)


@click.command()
@click.option("--node", metavar="NODE", help="The resumable jobs on this drained node.")
@preview_options
@action_options
def requeue(client: Client, ids: Sequence[str], batch: int | None, node: str | None, **options: Any) -> None:
    """Stop running jobs, with their --signal and --grace, and queue them again. It uses up no retry."""
    selection = actions.to_requeue(client.connection, select.resolve(client.connection, ids, batch), node)
    done: Sequence[int] = ()
    if selection.spans:
        done = _carry_out(client, REQUEUE, selection, **options).ids
    elif options["as_json"]:
        print_json(Outcome(REQUEUE, done).to_json())
    else:
        click.echo(f"No resumable job runs on {node}.")
    _note_skipped(ids, done, "is not running, or is being cancelled")
    if node and (staying := {job.id for job in client.jobs(state=",".join(ACTIVE_STATES), node=node)} - set(done)):
        say(f"Note: job {format_ids(staying, 10)} is not resumable, and stays. To start it afresh, requeue it by id.")


@click.command()
@click.option("--new-code", is_flag=True, help="Run the code as it is now, not as it was submitted.")
@changeable_options
@action_options
def update(
    client: Client, ids: Sequence[str], batch: int | None, force: bool, new_code: bool, as_json: bool, **options: Any
) -> None:
    """Change the options of waiting jobs. Of a running job, its limits and --resumable can change.

    The value `none` gives an option its default again.
    """
    from gpuqueue.client.update import update as update_jobs

    updated = update_jobs(client.connection, ids, batch, force, options, new_code, _note)
    if updated.left_running:
        say(f"Note: job {format_ids(updated.left_running, 10)} was left as it is: it cannot take that while it runs")
    _report(UPDATE.past_tense, updated.ids, as_json)
    if options.get("after") is not None:
        for job in steering.cancelled_by_dependency(client.connection, updated.ids)[:MAX_REASONS_SHOWN]:
            say(f"Note: job {job.id} is now cancelled: {job.reason}")


@click.command()
@filter_options
@action_options
def hold(client: Client, ids: Sequence[str], **options: Any) -> None:
    """Keep waiting jobs from starting, until `release`."""
    _steer(client, HOLD, ids, **options)


@click.command()
@filter_options
@preview_options
@action_options
def release(client: Client, ids: Sequence[str], **options: Any) -> None:
    """Let held jobs start."""
    _steer(client, RELEASE, ids, **options)


@click.command(context_settings={"ignore_unknown_options": True})  # so that N can be negative
@click.argument("number", metavar="N", type=int)
@action_options
def priority(client: Client, number: int, ids: Sequence[str], as_json: bool, **options: Any) -> None:
    """Reorder my waiting jobs. Higher goes first; the default is 0."""
    done = client.set_priority(number, ids, **options)
    _note_skipped(ids, done, "was in no state for that")
    _report(f"Gave priority {number} to", done, as_json)
