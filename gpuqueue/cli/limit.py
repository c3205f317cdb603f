"""`gpuqueue limit`."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict
from typing import Any

import click

from gpuqueue.cli.common import admin_force_option, json_option, print_json, with_client
from gpuqueue.client import Client, admin
from gpuqueue.errors import InputError
from gpuqueue.model.parsers import parse_limit, whole_number
from gpuqueue.model.resources import RESOURCES
from gpuqueue.model.rules import Limits
from gpuqueue.model.text import printable
from gpuqueue.model.units import format_duration, parse_duration, parse_size

MAX_COUNT = 10**6
USER_NAME = re.compile(r"[^\s,:\x00-\x1f\x7f]{1,64}")


def _user(text: str) -> str:
    if not USER_NAME.fullmatch(text) or not text.isprintable():
        raise InputError(f"{text!r} is not a user's name. Give a login name, as `id -un` prints it.")
    return text


def _users(text: str) -> tuple[str, ...]:
    return tuple(sorted({_user(name) for name in text.replace(",", " ").split() or [text]}))


def _parsed(flag: str, text: str, parse: Callable[[str], Any]) -> Any:
    try:
        return None if text.lower() == "none" else parse(text)
    except InputError as error:
        raise InputError(f"{flag}: {error}") from None


def _time(seconds: float | None) -> str:
    return format_duration(seconds) if seconds else "none"


def _resource_options(command: Callable[..., None]) -> Callable[..., None]:
    for resource in reversed(RESOURCES):
        metavar = "SIZE|none" if resource.is_size else "N|none"
        help = f"The most {resource.label} that one user's jobs may reserve."
        command = click.option(f"--{resource.option}", metavar=metavar, help=help)(command)
    return command


def _changes(given: Mapping[str, str], user: str | None) -> dict[str, Any]:
    """Return the checked values of the options that were given, under the names of their limits."""
    count = whole_number(1, MAX_COUNT)
    per_user: dict[str, tuple[str, Callable[[str], Any]]] = {
        "gpus": ("max_gpus", whole_number(int(user is None), MAX_COUNT)),
        **{one.option: (f"max_{one.key}", parse_size if one.is_size else count) for one in RESOURCES},
    }
    if user is not None and (not given or given.keys() - per_user.keys()):
        flags = ", ".join(f"--{option}" for option in per_user)
        raise InputError(f"--user goes with {flags}, and with nothing else.\nWrite it as --user NAME --gpus N.")
    known = per_user | {
        "short_gpus": ("short_gpus", whole_number(0, MAX_COUNT)),
        "short_time": ("short_time_s", parse_limit),
        "time_limit": ("time_limit_s", parse_limit),
        "max_time": ("max_time_s", parse_limit),
        "preempt_after": ("preempt_after_s", parse_duration),
        "admins": ("admins", _users),
    }
    return {known[key][0]: _parsed(f"--{key.replace('_', '-')}", text, known[key][1]) for key, text in given.items()}


def _resource_rows(limits: Limits) -> Iterator[tuple[str, str]]:
    for resource in RESOURCES:
        most = limits.max_resources[resource.key]
        yield f"{resource.label.capitalize()} per user:", resource.figure(most) if most else "no limit"
        for name, own in sorted(limits.user_resources.items()):
            if resource.key in own:
                yield f"  for {name}:", resource.figure(own[resource.key])


@click.command()
@click.option("--gpus", metavar="N|none", help="The most GPUs that one user's jobs may be on at once.")
@_resource_options
@click.option("--user", metavar="NAME", help="With those: this user's own limits, in place of the lab's.")
@click.option("--short-gpus", metavar="N", help="Keep this many GPUs for short jobs. Default 0.")
@click.option("--short-time", metavar="TIME", help="A short job ends within this time. Default 15m.")
@click.option("--time-limit", metavar="TIME|none", help="For jobs that start from now on and have none of their own.")
@click.option("--max-time", metavar="TIME|none", help="The longest time limit that a job may ask for.")
@click.option("--preempt-after", metavar="TIME|none", help="How long a resumable job runs before it may give way.")
@click.option("--admins", metavar="A,B|none", help="Others need --force to change limits, drain, resume or forget.")
@admin_force_option
@json_option
@with_client
def limit(client: Client, user: str | None, force: bool, as_json: bool, **texts: str | None) -> None:
    """Show or set the lab's limits. They apply at once. No running job is ended for being over one."""
    user = None if user is None else _user(user)
    if changes := _changes({key: text for key, text in texts.items() if text is not None}, user):
        admin.set_limits(client.connection, changes, user, force)
    limits, drains = admin.limits(client.connection), admin.drain_orders(client.connection)
    if as_json:
        orders = {name: {"reason": order.reason, "at": order.at} for name, order in drains.items()}
        print_json(asdict(limits) | {"drains": orders})
        return
    after_s = limits.preempt_after_s
    rows = [
        ("GPUs per user:", limits.max_gpus or "no limit"),
        *((f"  for {name}:", gpus) for name, gpus in sorted(limits.user_gpus.items())),
        *_resource_rows(limits),
        ("GPUs for short jobs:", limits.short_gpus),
        ("Short time:", _time(limits.short_time_s)),
        ("Default time limit:", _time(limits.default_time_s)),
        ("Longest time limit:", _time(limits.max_time_s)),
        ("Pre-emption:", "off" if after_s is None else f"after {format_duration(after_s)}"),
        ("Admins:", ", ".join(limits.admins) or "everyone"),
        *((name, order.describe("drained")) for name, order in drains.items()),
    ]
    click.echo("\n".join(printable(f"{label:<21} {value}") for label, value in rows))
