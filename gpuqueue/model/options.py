"""The settings of one job. One table serves the command line, `# gpuqueue:` comments, `[defaults]` and Python."""

import difflib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from gpuqueue.errors import InputError
from gpuqueue.model.output import parse_pattern
from gpuqueue.model.signals import check_lead, parse_signal
from gpuqueue.model.units import parse_duration, parse_ranges, parse_size

MOST_GPUS = 64
MOST_NODES = 256
MOST_CPUS = 4096
MOST_NAME_CHARS = 200


@dataclass(frozen=True)
class Options:
    """The options of one job. Sizes are in MiB and times in seconds."""

    mem: int | None = None
    gpus: int = 1
    probe_time: float = 15
    probe: str = "live"
    remeasure: bool = False
    jobs_per_gpu: int | None = None
    devices: tuple[int, ...] = ()
    exclusive: bool = False
    node: tuple[str, ...] = ()
    gpu_type: str = ""
    priority: int = 0
    name: str = ""
    output: str = ""
    time_limit: float | None = None
    retries: int = 0
    restart: str = "auto"
    after: tuple[range, ...] = ()
    stagger: float = 0
    max_running: int | None = None
    parallel: bool = False
    snapshot: bool = False
    resumable: bool = False
    signal: str = ""
    grace: float | None = None
    idle_limit: float | None = None
    nodes: int = 1
    cpus: int | None = None
    ram: int | None = None
    wished_cpus: int = 0  # these two come only from `#SBATCH` lines
    wished_ram: int = 0

    def __post_init__(self) -> None:
        check_lead(self.signal, self.time_limit)


def whole_number(least: int, most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        try:
            if least <= int(text) <= most:
                return int(text)
        except ValueError:
            pass
        raise InputError(f"{text!r} is out of range. Give a whole number from {least} to {most}.")

    return parse


def one_of(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text not in choices:
            raise InputError(f"{text!r} is not known. Choose from {', '.join(choices)}.")
        return text

    return parse


def parse_devices(text: str) -> tuple[int, ...]:
    spans = parse_ranges([text])
    if spans[-1].stop > MOST_GPUS:
        raise InputError(f"{text!r} is out of range. GPU indexes go from 0 to {MOST_GPUS - 1}.")
    return tuple(index for span in spans for index in span)


def parse_limit(text: str) -> float:
    if not (seconds := parse_duration(text)):
        raise InputError("a time of 0 would end the job at once. Give a longer one, such as 2h.")
    return seconds


def _switch(text: str) -> bool:
    return one_of("true", "false")(text.lower()) == "true"


def _names(text: str) -> tuple[str, ...]:
    if not (names := tuple(sorted(set(text.replace(",", " ").split())))):
        raise InputError("no node is named. Write it as a or a,b.")
    return names


def _node_count(text: str) -> int:
    if text[:1].isalpha():
        raise InputError(f"{text!r} is not a number of nodes. To choose nodes by name, use --node.")
    return whole_number(1, MOST_NODES)(text)


def _name(text: str) -> str:
    if len(text) > MOST_NAME_CHARS:
        raise InputError(f"the name is too long. Keep it to {MOST_NAME_CHARS} characters.")
    return text


class OptionSpec(NamedTuple):
    flags: tuple[str, ...]
    metavar: str  # empty for a switch
    parse: Callable[[str], Any]
    help: str


SETTINGS = {
    "mem": OptionSpec(("--mem",), "SIZE", parse_size, "Memory per GPU, such as 8G. Without it, memory is measured."),
    "gpus": OptionSpec(("--gpus",), "N", whole_number(0, MOST_GPUS), "GPUs per job; 0 is a CPU job. Default 1."),
    "nodes": OptionSpec(
        ("--nodes",), "N", _node_count, "Run the command once on each of N nodes, with --gpus on each. Default 1."
    ),
    "cpus": OptionSpec(("--cpus",), "N", whole_number(1, MOST_CPUS), "Cores to reserve, on each node."),
    "ram": OptionSpec(("--ram",), "SIZE", parse_size, "Host memory to reserve on each node, such as 32G."),
    "probe_time": OptionSpec(
        ("-t", "--probe-time"), "S", parse_duration, "How long a job is watched before its GPU is shared. Default 15."
    ),
    "probe": OptionSpec(
        ("--probe",),
        "live|trial|off",
        one_of("live", "trial", "off"),
        "Measure the real attempt, or a throw-away one first; off takes a whole GPU.",
    ),
    "remeasure": OptionSpec(("--remeasure",), "", _switch, "Ignore what was measured for earlier jobs."),
    "jobs_per_gpu": OptionSpec(("-n", "--jobs-per-gpu"), "N", whole_number(1, 1000), "At most N jobs on their GPU."),
    "devices": OptionSpec(("-d", "--devices"), "0,1", parse_devices, "Only these GPU indexes."),
    "exclusive": OptionSpec(("--exclusive",), "", _switch, "Share the GPU with nothing."),
    "node": OptionSpec(("--node",), "A,B", _names, "Only these nodes."),
    "gpu_type": OptionSpec(("--gpu-type",), "TEXT", str, "Only GPUs whose model name contains TEXT."),
    "priority": OptionSpec(("--priority",), "N", whole_number(-(10**6), 10**6), "Higher goes first among my jobs."),
    "name": OptionSpec(("--name",), "TEXT", _name, "What ls calls the job."),
    "output": OptionSpec(
        ("--output",), "PATTERN", parse_pattern, "Also write output here; takes {id}, {name}, {attempt}."
    ),
    "time_limit": OptionSpec(("--time-limit",), "TIME", parse_limit, "End the job after this long, such as 2h."),
    "resumable": OptionSpec(
        ("--resumable",), "", _switch, "It goes on from its own checkpoint, so it may be stopped and queued again."
    ),
    "signal": OptionSpec(
        ("--signal",), "USR1@5m", parse_signal, "Send this signal that long before the time limit or another stop."
    ),
    "grace": OptionSpec(("--grace",), "TIME", parse_duration, "The time from TERM to KILL. Default 10s."),
    "idle_limit": OptionSpec(
        ("--idle-limit",), "TIME", parse_limit, "End the job if it holds GPU memory this long without computing."
    ),
    "retries": OptionSpec(("--retries",), "N", whole_number(0, 1000), "Run a job that fails up to N more times."),
    "restart": OptionSpec(
        ("--restart",),
        "auto|always|never",
        one_of("auto", "always", "never"),
        "After running out of memory or losing a node. auto: only in an attempt's first 10 minutes.",
    ),
    "after": OptionSpec(
        ("--after",), "IDS", lambda text: tuple(parse_ranges([text])), "Wait for these jobs to succeed."
    ),
    "stagger": OptionSpec(("--stagger",), "S", parse_duration, "Start the jobs at least S seconds apart."),
    "snapshot": OptionSpec(("--snapshot",), "", _switch, "Run the code and config files as they are now."),
    "max_running": OptionSpec(("--max-running",), "N", whole_number(1, 10**6), "At most N jobs of the batch at once."),
    "parallel": OptionSpec(("--parallel",), "", _switch, "Run a script's launches side by side, not in its order."),
}
KEY_OF_FLAG = {flag: key for key, setting in SETTINGS.items() for flag in setting.flags}


def parse_settings(given: Mapping[str, object]) -> dict[str, Any]:
    """Return checked values for `Options`, from text, numbers or lists by name. None means not given."""
    values = {}
    for name, value in given.items():
        key = name.replace("-", "_")
        if key not in SETTINGS:
            raise InputError(_unknown(name, list(SETTINGS)))
        if value is None or value in ([], ()):
            continue
        text = ",".join(map(str, value)) if isinstance(value, list | tuple | range) else str(value)
        try:
            values[key] = SETTINGS[key].parse(text)
        except InputError as error:
            raise InputError(f"{SETTINGS[key].flags[-1]}: {error}") from None
    return values


def parse_flags(words: Sequence[str]) -> dict[str, Any]:
    """Return checked values for `Options`, from words such as `--mem 8G --exclusive`."""
    given: dict[str, object] = {}
    rest = iter(words)
    for word in rest:
        flag, has_value, value = word.partition("=")
        if flag not in KEY_OF_FLAG:
            raise InputError(_unknown(flag, list(KEY_OF_FLAG)))
        key = KEY_OF_FLAG[flag]
        given[key] = value if has_value else next(rest, None) if SETTINGS[key].metavar else True
        if given[key] is None:
            raise InputError(f"{flag} has no value. Write it as {flag} {SETTINGS[key].metavar}.")
    return parse_settings(given)


def _unknown(name: str, known: list[str]) -> str:
    close = difflib.get_close_matches(name, known, 1)
    return f"{name!r} is not a job option. " + (
        f"Did you mean {close[0]}?" if close else "See `gpuqueue submit --help`."
    )
