"""Fills in a job's cards and variables on the command lines of Docker, Podman and nerdctl. It runs nothing."""

import csv
import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial

from .job import CARDS, RUNTIME_CARDS, Card, Job, names, uuids, with_cards_replaced
from .options import Arguments, Option

NO_CARDS = ("", "none", "void")
EVERY_CARD = Card("all", "all")
CDI_PREFIX = "nvidia.com/gpu="
DEVICE_FILE = re.compile(r"/dev/nvidia\d")
# A container with such a command does nothing itself, and waits for `exec`.
ONLY_WAITS = re.compile(r"(?:\S*/)?(?:(?:ba|z)?sh|cat|(?:(?:ba|z)?sh -c )?(?:sleep \w+|tail -[fF] /dev/null))")


class Refusal(Exception):
    """The command cannot be kept to the job's cards. The text names the cause and the next step."""


def fill_in_run(arguments: Arguments, job: Job, is_podman: bool) -> None:
    """Change the arguments of `run` or `create`, so that the container has the job's cards and no others."""
    variables = _variables(arguments, job)
    given = _wanted_cards(arguments, variables, job, is_podman)
    # Each job that enters such a container brings cards of its own, unless this one divides its cards among several.
    opens_all = _waits_for_exec(arguments) and len(given) == len(job.cards)
    _ask_for([EVERY_CARD] if opens_all else given, arguments, variables, is_podman)
    in_bus_order = sorted(given, key=lambda card: int(card.name) if card.name.isdigit() else 0)
    write: Callable[[Sequence[Card]], str] = partial(_places, [card.uuid for card in in_bus_order])
    if opens_all or arguments.is_on("--privileged"):  # it sees every card
        write = names
    if any(map(DEVICE_FILE.match, arguments.values("--device"))):  # there is no telling how those are numbered
        write = uuids
    _pass_variables(arguments, variables, job, given, write)


def fill_in_exec(arguments: Arguments, job: Job, present: Sequence[str], marks: Mapping[str, str]) -> None:
    """Change the arguments of `exec`, so that its program uses the job's cards.

    `present` has the UUIDs of the container's GPUs in their order, as far as they are known. `marks` are set too.
    """
    variables = _variables(arguments, job)
    usable = [card for card in job.cards if card.uuid in present or not present]
    if job.cards and not usable:
        raise Refusal(
            f"the container {arguments.rest[0]} does not have this job's GPU ({names(job.cards)}).\n"
            "Start it with all GPUs, or keep the job to those that it has with `submit -d`."
        )
    is_numbered = present and not any(uuid.startswith("MIG-") for uuid in present)
    _pass_variables(arguments, variables, job, usable, partial(_places, present) if is_numbered else uuids)
    for name, value in marks.items():
        _set_variable(arguments, name, value)
    if arguments.rest[1:3] in (["env", "-i"], ["env", "-"]):  # it would drop them
        arguments.rest[3:3] = [text for text in arguments.values("--env") if text.partition("=")[0] in (CARDS, *marks)]


def drop_terminal(arguments: Arguments) -> None:
    """Take the `t` out of `-it`, with which Docker refuses to start where there is no terminal."""
    if arguments.is_on("-i", "--interactive") and not arguments.is_on("-d", "--detach"):
        arguments.remove(arguments.named("-t", "--tty"))


def _set_variable(arguments: Arguments, name: str, value: str) -> None:
    arguments.remove([one for one in arguments.named("-e", "--env") if (one.value or "").partition("=")[0] == name])
    arguments.options.insert(0, Option("--env", f"{name}={value}"))


def _waits_for_exec(arguments: Arguments) -> bool:
    command = " ".join([*arguments.values("--entrypoint")[-1:], *arguments.rest[1:]])
    if not command and arguments.is_on("-i", "--interactive", "-t", "--tty"):
        command = "sh"  # most images start a shell
    return arguments.is_on("-d", "--detach") and bool(ONLY_WAITS.fullmatch(command))


def _variables(arguments: Arguments, job: Job) -> dict[str, str]:
    """Return the variables that the command line sets."""
    lines: list[str] = []
    for path in filter(os.path.isfile, arguments.values("--env-file")):  # a pipe can be read only once
        with suppress(OSError), open(path, encoding="utf-8-sig", errors="replace") as file:
            lines += map(str.strip, file)
    parts = (line.partition("=") for line in (*lines, *arguments.values("-e", "--env")))
    return {name: value if equals else job.env[name] for name, equals, value in parts if equals or name in job.env}


def _cdi_devices(arguments: Arguments) -> list[Option]:
    return [option for option in arguments.named("--device") if (option.value or "").startswith(CDI_PREFIX)]


def _wanted_cards(arguments: Arguments, variables: dict[str, str], job: Job, is_podman: bool) -> list[Card]:
    """Return the job's cards that stand for those which the command line asks for, in any of its ways."""
    requests, devices = arguments.values("--gpus"), _cdi_devices(arguments)
    wanted = [card for request in requests for card in _requested(request, job, is_podman)]
    if devices:
        wanted += job.cards_for(_joined([(one.value or "").removeprefix(CDI_PREFIX) for one in devices]))
    if not requests and not devices and (by_runtime := variables.get(RUNTIME_CARDS, "all")) not in NO_CARDS:
        wanted = job.cards_for(by_runtime)
    return list(dict.fromkeys(wanted))


def _ask_for(cards: Sequence[Card], arguments: Arguments, variables: dict[str, str], is_podman: bool) -> None:
    """Have the command line ask for these cards, in the ways in which it has asked for any."""
    requests, devices = arguments.named("--gpus"), _cdi_devices(arguments)
    arguments.remove([*requests, *devices])
    if requests and is_podman:
        arguments.options += [Option("--gpus", card.name) for card in cards]
    elif requests and cards:
        others = [f'"{one}"' for one in _fields(requests[-1].value or "") if one.startswith(("cap", "driver", "opt"))]
        chosen = "all" if cards == [EVERY_CARD] else f'"device={uuids(cards)}"'
        arguments.options.append(Option("--gpus", ",".join([chosen, *others])))
    if devices:  # older specifications of CDI have no UUIDs
        arguments.options += [Option("--device", CDI_PREFIX + card.name) for card in cards]
    is_set_by_cdi = devices and cards and RUNTIME_CARDS not in variables
    if not is_set_by_cdi and variables.get(RUNTIME_CARDS) not in NO_CARDS:
        _set_variable(arguments, RUNTIME_CARDS, uuids(cards) or "void")


def _fields(request: str) -> list[str]:
    return next(csv.reader([request]), [])


def _joined(words: Sequence[str]) -> str:
    return "all" if "all" in words or not words else ",".join(words)


def _requested(request: str, job: Job, is_podman: bool) -> list[Card]:
    """Return the job's cards that stand for a value of `--gpus`: `all`, a count, or a list of devices."""
    fields = _fields(request)
    counts = [int(count) for field in fields if (count := field.removeprefix("count=")).isdecimal()]
    if "device=" not in request and len(counts) == 1 and not is_podman:  # to Podman, a number is a card's
        return job.cards_for("all")[: counts[0]]
    listed = (field.removeprefix("device=") for field in fields)
    return job.cards_for(_joined([words for words in listed if "=" not in words and words != "-1"]))


def _places(present: Sequence[str], cards: Sequence[Card]) -> str:
    """Return the cards' numbers in a container that has these UUIDs. vLLM and DeepSpeed fail on UUIDs themselves."""
    return ",".join(str(present.index(card.uuid)) for card in cards)


def _pass_variables(
    arguments: Arguments,
    variables: dict[str, str],
    job: Job,
    usable: list[Card],
    write: Callable[[Sequence[Card]], str],
) -> None:
    """Give the container the queue's variables, and keep it to the `usable` cards, which `write` names for it."""

    def visible(wanted: str | None) -> str:
        numbers = (wanted or "").split(",")
        if len(usable) < len(job.cards) and all(one.isdecimal() and int(one) < len(usable) for one in numbers):
            return write([usable[int(number)] for number in numbers])  # they count within the container's own cards
        chosen = job.cards_for(wanted)
        return write([card for card in chosen if card in usable] or usable) if chosen else ""

    for name, value in job.given_variables.items():
        if name not in variables:
            _set_variable(arguments, name, value)
    _set_variable(arguments, CARDS, visible(variables.get(CARDS)))
    arguments.rest = with_cards_replaced(arguments.rest, visible)
