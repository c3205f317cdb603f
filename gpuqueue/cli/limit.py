"""`gpuqueue limit`."""

import re
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import click

from gpuqueue.cli.common import admin_force_option, json_option, print_json, with_client
from gpuqueue.client import Client, admin
from gpuqueue.errors import InputError
from gpuqueue.model.parsers import parse_limit, whole_number
from gpuqueue.model.text import printable
from gpuqueue.model.units import format_duration, parse_duration

MAX_GPUS = 10**6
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


@click.command()
@click.option("--gpus", metavar="N|none", help="The most GPUs that one user's jobs may be on at once.")
@click.option("--user", metavar="NAME", help="With --gpus: this user's own limit, in place of the lab's.")
@click.option("--time-limit", metavar="TIME|none", help="For jobs that start from now on and have none of their own.")
@click.option("--max-time", metavar="TIME|none", help="The longest time limit that a job may ask for.")
@click.option("--preempt-after", metavar="TIME|none", help="How long a resumable job runs before it may give way.")
@click.option("--admins", metavar="A,B|none", help="Others need --force to change limits, drain, resume or forget.")
@admin_force_option
@json_option
@with_client
def limit(client: Client, user: str | None, force: bool, as_json: bool, **texts: str | None) -> None:
    """Show or set the lab's limits. They apply at once. No running job is ended for being over one."""
    own = {}
    if user is not None:
        if (gpus := texts.pop("gpus")) is None or any(text is not None for text in texts.values()):
            raise InputError("--user goes with --gpus, and with nothing else.\nWrite it as --user NAME --gpus N.")
        own[_user(user)] = _parsed("--gpus", gpus, whole_number(0, MAX_GPUS))
    fields: dict[str, tuple[str, Callable[[str], Any]]] = {  # the fields of `Limits`, by option
        "gpus": ("max_gpus", whole_number(1, MAX_GPUS)),
        "time_limit": ("time_limit_s", parse_limit),
        "max_time": ("max_time_s", parse_limit),
        "preempt_after": ("preempt_after_s", parse_duration),
        "admins": ("admins", _users),
    }
    changes = {
        fields[key][0]: _parsed(f"--{key.replace('_', '-')}", text, fields[key][1])
        for key, text in texts.items()
        if text is not None
    }
    if changes or own:
        admin.set_limits(client.connection, changes, own, force)
    limits, drains = admin.limits(client.connection), admin.drain_orders(client.connection)
    if as_json:
        orders = {name: {"reason": order.reason, "at": order.at} for name, order in drains.items()}
        print_json(asdict(limits) | {"drains": orders})
        return
    after_s = limits.preempt_after_s
    rows = [
        ("GPUs per user:", limits.max_gpus or "no limit"),
        *((f"  for {name}:", gpus) for name, gpus in sorted(limits.user_gpus.items())),
        ("Default time limit:", _time(limits.default_time_s)),
        ("Longest time limit:", _time(limits.max_time_s)),
        ("Pre-emption:", "off" if after_s is None else f"after {format_duration(after_s)}"),
        ("Admins:", ", ".join(limits.admins) or "everyone"),
        *((name, order.describe("drained")) for name, order in drains.items()),
    ]
    click.echo("\n".join(printable(f"{label:<20} {value}") for label, value in rows))
