"""`gpuqueue cancel`, `retry`, `requeue`, `update`, `hold`, `release` and `priority`."""

from collections.abc import Callable, Sequence
from typing import Any

import click

from gpuqueue import config
from gpuqueue.cli.common import (
    batch_option,
    job_option,
    json_option,
    print_json,
    say,
    say_notes,
    search_option,
    state_option,
    with_client,
)
from gpuqueue.client import Client, actions, select, wait
from gpuqueue.errors import InputError, WaitTimeout
from gpuqueue.model.options import SETTINGS, Until
from gpuqueue.model.states import ACTIVE_STATES, CANCEL, HOLD, RELEASE, RETRY, UPDATE, Action, JobState
from gpuqueue.model.units import format_ids, plural, spans_of

FILTERS = {"state": "--state", "user": "--user", "text": "--search"}
CANCEL_WAIT_S = 2  # most jobs end on TERM by then, and `ls` shows it


def action_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add what every action takes: ids, --batch, --force, --json and --url."""
    force = click.option("--force", is_flag=True, help="Also other people's jobs. It is recorded on them.")
    return click.argument("ids", nargs=-1)(batch_option(force(json_option(with_client(command)))))


def filter_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add --state, --user and --search, which choose jobs as they do for `ls`."""
    user = click.option("--user", metavar="U", help="This user's jobs. The other filters alone choose among mine.")
    return state_option(user(search_option(command)))


def changeable_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options of `submit` that a stored job can be given."""
    for key, option in reversed(SETTINGS.items()):
        if option.until is Until.SUBMIT:
            continue
        command = job_option(key, option)(command)
    return command


def _apply(
    client: Client,
    action: Action,
    ids: Sequence[str],
    batch: int | None,
    act: Callable[..., list[int]] | None = None,
    **options: Any,
) -> list[int]:
    """Apply an action to the jobs that were named or, with a filter, to those of them that `ls` would list."""
    act = act or getattr(client, action.name)
    filters = {name: options.pop(name) for name in FILTERS}
    if all(value is None for value in filters.values()):
        return act(ids, batch=batch, **options)
    for name, value in filters.items():
        if value is not None and not value.replace(",", " ").strip():  # as from a variable that is not set
            raise InputError(f"{FILTERS[name]} is empty, so nothing was changed.\nGive it a value, or leave it out.")
    spans = select.resolve(client.connection, ids, batch).spans
    user = filters["user"] or (None if spans else config.user_name())
    wanted = select.Filter(filters["state"], user, text=filters["text"])
    targets = actions.targets(client.connection, action, wanted)
    found = [job_id for job_id in targets if not spans or any(job_id in span for span in spans)]
    if not found:
        whose = f" of {wanted.user}" if wanted.user else ""
        say(f"Note: no job{whose} passes the filter in a state that `{action.name}` changes.")
        return []
    done = act(select.Selection.as_seen(dict.fromkeys(found, actions.target_states(action, wanted))), **options)
    if changed := set(found) - set(done):
        say(f"Note: job {format_ids(changed, 10)} changed meanwhile or allows no {action.name}; see `gpuqueue ls`")
    return done


def _note(text: str) -> None:
    say_notes([text])


def _report(verb: str, done: Sequence[int], given: Sequence[str], as_json: bool) -> None:
    if skipped := {int(word) for word in given if word.isdigit()} - set(done):
        say(f"Note: job {format_ids(skipped, 10)} was in no state for that; see `gpuqueue ls`")
    if as_json:
        print_json({"ids": list(done)})
    else:
        listed = f": {format_ids(done, 10)}" if done else ""
        click.echo(f"{verb} {plural(len(done), 'job')}{listed}.")


@click.command()
@filter_options
@action_options
def cancel(client: Client, ids: Sequence[str], as_json: bool, **options: Any) -> None:
    """End jobs: 7, 12-40, --batch B or a filter. A running job's processes get TERM, then KILL."""
    done = _apply(client, CANCEL, ids, **options)
    try:
        wait.until_ended(client.connection, spans_of(done), CANCEL_WAIT_S)
    except WaitTimeout:
        say("Note: some have not ended yet. They get KILL shortly, or when their node returns.")
    _report(CANCEL.past_tense, done, ids, as_json)


@click.command()
@click.option("--failed", is_flag=True, help="Only the failed ones; with no id, all of mine.")
@click.option("--same-code", is_flag=True, help="Run the code that they were submitted with, not as it is now.")
@click.option("--only", is_flag=True, help="Not my jobs that used their results; those are marked as stale.")
@changeable_options
@filter_options
@action_options
def retry(client: Client, ids: Sequence[str], failed: bool, batch: int | None, as_json: bool, **options: Any) -> None:
    """Queue ended jobs again, under the same ids. A range or a batch leaves out those that succeeded.

    They keep their options, except those that are given here, as for `update`. My jobs that needed their success, or
    have read their files, run again after them.
    """
    from gpuqueue.client import retrying

    def act(
        ids: select.Ids, force: bool, same_code: bool, only: bool, batch: int | None = None, **given: Any
    ) -> list[int]:
        return retrying.retry(client.connection, ids, batch, force, given, same_code, _note, only)

    if failed:
        if options["state"] is not None:
            raise InputError("--failed is short for --state failed.\nGive one of the two.")
        options["state"] = JobState.FAILED
    _report(RETRY.past_tense, _apply(client, RETRY, ids, batch, act, **options), () if failed else ids, as_json)


@click.command()
@click.option("--node", metavar="NODE", help="The resumable jobs on this drained node.")
@action_options
def requeue(client: Client, ids: Sequence[str], node: str | None, as_json: bool, **options: Any) -> None:
    """Stop running jobs, with their --signal and --grace, and queue them again. It uses up no retry."""
    done = client.requeue(ids, node=node, **options)
    if skipped := {int(word) for word in ids if word.isdigit()} - set(done):
        say(f"Note: job {format_ids(skipped, 10)} is not running, or is being cancelled; see `gpuqueue ls`")
    if node and (staying := {job.id for job in client.jobs(state=",".join(ACTIVE_STATES), node=node)} - set(done)):
        say(f"Note: job {format_ids(staying, 10)} is not resumable, and stays. To start it afresh, requeue it by id.")
    if as_json:
        print_json({"ids": done})
    elif done:
        click.echo(f"Stopping {plural(len(done), 'job')}, to be queued again: {format_ids(done, 10)}.")
    else:
        click.echo(f"No resumable job runs on {node}.")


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
    _report(UPDATE.past_tense, updated.ids, (), as_json)


@click.command()
@filter_options
@action_options
def hold(client: Client, ids: Sequence[str], as_json: bool, **options: Any) -> None:
    """Keep waiting jobs from starting, until `release`."""
    _report(HOLD.past_tense, _apply(client, HOLD, ids, **options), ids, as_json)


@click.command()
@filter_options
@action_options
def release(client: Client, ids: Sequence[str], as_json: bool, **options: Any) -> None:
    """Let held jobs start."""
    _report(RELEASE.past_tense, _apply(client, RELEASE, ids, **options), ids, as_json)


@click.command(context_settings={"ignore_unknown_options": True})  # so that N can be negative
@click.argument("number", metavar="N", type=int)
@action_options
def priority(client: Client, number: int, ids: Sequence[str], as_json: bool, **options: Any) -> None:
    """Reorder my waiting jobs. Higher goes first; the default is 0."""
    _report(f"Gave priority {number} to", client.set_priority(number, ids, **options), ids, as_json)
