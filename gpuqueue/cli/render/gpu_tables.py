"""The tables of one machine's GPUs and processes, which `gpus`, `pick` and `kill-gpu` print."""

import re
from collections.abc import Callable, Sequence

from gpuqueue.cli.render.table import Column, table_lines, terminal_width
from gpuqueue.devices.processes import MAX_COMMAND_CHARS
from gpuqueue.devices.sensors import Reading, Sensors
from gpuqueue.errors import InputError
from gpuqueue.model.gpus import Gpu, Process
from gpuqueue.model.text import printable, shorten
from gpuqueue.model.units import format_ids, plural

MISSING = "-"
HIGH_UTIL = 50
MAX_WIDTH = 1000
MIN_TEXT_WIDTH = 10
STYLE_PART = re.compile(r"(\|?)([lcr])(?::([0-9]{1,9}))?")  # one column's rule, alignment and width


def _figure(value: object, unit: str = "") -> str:
    return MISSING if value is None else f"{value}{unit}"


def _users(gpu: Gpu) -> str:
    users = [process.user or "?" for process in gpu.processes] + [claim.user for claim in gpu.claims]
    return ", ".join(dict.fromkeys(users))


def _memory_percent(gpu: Gpu) -> int | None:
    return round(100 * gpu.used_mib / gpu.total_mib) if gpu.used_mib is not None and gpu.total_mib else None


COLUMNS: dict[str, Callable[[Gpu, Sensors], str]] = {
    "ID": lambda gpu, _: str(gpu.index),
    "Name": lambda gpu, _: gpu.name.removeprefix("NVIDIA ").removeprefix("GeForce ") or MISSING,
    "Fan": lambda _, sensors: _figure(sensors.fan_percent, "%"),
    "Temp": lambda _, sensors: _figure(sensors.temp_c, " C"),
    "TempMax": lambda _, sensors: _figure(sensors.max_temp_c, " C"),
    "Pwr": lambda _, sensors: _figure(sensors.power_w, " W"),
    "PwrMax": lambda _, sensors: _figure(sensors.max_power_w, " W"),
    "Freq": lambda _, sensors: _figure(sensors.clock_mhz, " MHz"),
    "FreqMax": lambda _, sensors: _figure(sensors.max_clock_mhz, " MHz"),
    "Util": lambda gpu, _: _figure(gpu.util, "%"),
    "Vmem": lambda gpu, _: f"{_figure(gpu.used_mib)}/{_figure(gpu.total_mib, ' MiB')}",
    "UsedMem": lambda gpu, _: _figure(gpu.used_mib, " MiB"),
    "TotalMem": lambda gpu, _: _figure(gpu.total_mib, " MiB"),
    "FreeMem": lambda gpu, _: _figure(gpu.free_mib, " MiB"),
    "Mem%": lambda gpu, _: _figure(_memory_percent(gpu), "%"),
    "Reserved": lambda gpu, _: f"{sum(claim.reserved_mib for claim in gpu.claims)} MiB",
    "Procs": lambda gpu, _: MISSING if gpu.free_mib is None else str(len(gpu.processes)),
    "Users": lambda gpu, _: _users(gpu),
    "Jobs": lambda gpu, _: format_ids(claim.job for claim in gpu.claims if claim.job is not None),
    "Driver": lambda _, sensors: _figure(sensors.driver_version),
    "CUDA": lambda _, sensors: _figure(sensors.cuda_version),
    "UUID": lambda gpu, _: gpu.uuid,
}
TEXT_COLUMNS = {"Name", "Users", "Jobs"}  # these are aligned left, and figures right
DEFAULT_COLUMNS = "ID,Name,Util,Vmem,Mem%,FreeMem,Procs,Users"


def parse_layout(columns: str = "", style: str = "") -> list[Column]:
    """Return the columns that `--cols` and `--style` describe."""
    known = {name.lower(): name for name in COLUMNS}
    names = []
    for word in columns.replace(",", " ").split() or DEFAULT_COLUMNS.split(","):
        if word.lower() not in known:
            raise InputError(f"there is no column {word!r}.\nChoose from {', '.join(COLUMNS)}.")
        names.append(known[word.lower()])
    return _styled(names, style or "".join("l" if name in TEXT_COLUMNS else "r" for name in names))


def _styled(titles: Sequence[str], style: str) -> list[Column]:
    plain = style.replace(" ", "").lower()
    if not re.fullmatch(rf"(?:{STYLE_PART.pattern})+\|?", plain):
        raise InputError(
            f"the style {style!r} is not understood.\n"
            "Give each column l, c or r, with :WIDTH if it should wrap, and | for a rule: '|c|l:15|r|'."
        )
    parts = STYLE_PART.findall(plain)
    if not all(0 < int(width) <= MAX_WIDTH for _, _, width in parts if width):
        raise InputError(f"a width in the style {style!r} is out of range. Give 1 to {MAX_WIDTH}.")
    if len(parts) != len(titles):
        raise InputError(
            f"the style {style!r} has {plural(len(parts), 'column')}, and the table has {len(titles)}.\n"
            f"Give one l, c or r for each of {','.join(titles)}, or change --cols."
        )
    columns = []
    for title, (rule, align, width) in zip(titles, parts, strict=True):
        # Only text gives way in a narrow terminal: a figure that wraps is misread.
        least = MIN_TEXT_WIDTH if align == "l" and not width else 0
        columns.append(Column(title, align, int(width or 0), shrinks_to=least, wraps=True, rule_before=bool(rule)))
    return [*columns[:-1], columns[-1]._replace(rule_after=plain.endswith("|"))]


def _table(columns: Sequence[Column], rows: Sequence[Sequence[str]], heading: bool = True) -> str:
    return "\n".join(table_lines(columns, rows, terminal_width(), heading))


def gpu_table(readings: Sequence[Reading], columns: Sequence[Column], vertical: bool = False) -> str:
    """Return a row for each GPU or, if `vertical`, a block of lines for each."""
    titles = [column.title for column in columns]
    rows = [[COLUMNS[title](*reading) for title in titles] for reading in readings]
    if not vertical:
        return _table(columns, rows) + _problems(readings)
    blocks = [_table(_styled(["", ""], "rl"), list(zip(titles, row, strict=True)), heading=False) for row in rows]
    return "\n\n".join(blocks) + _problems(readings)


def ranked_table(readings: Sequence[Reading]) -> str:
    """Return the table that `pick` shows, with the GPUs in the order given."""
    titles, rows = ["ID", "Name", "Util", "FreeMem", "Users"], []
    for gpu, sensors in readings:
        notes = [
            "busy" if (gpu.util or 0) >= HIGH_UTIL else "",
            "picked" if any(claim.job is None for claim in gpu.claims) else "",
            f"job {jobs}" if (jobs := COLUMNS["Jobs"](gpu, sensors)) else "",
        ]
        rows.append([*(COLUMNS[title](gpu, sensors) for title in titles), ", ".join(filter(None, notes))])
    versions = next((sensors for _, sensors in readings if sensors.driver_version), Sensors())
    footer = f"\n\nDriver {_figure(versions.driver_version)}, CUDA {_figure(versions.cuda_version)}"
    return _table(_styled([*titles, "Note"], "rlrrll"), rows) + _problems(readings) + footer


def process_table(gpus: Sequence[Gpu]) -> str:
    """Return one row for each process, however many GPUs it is on, or "" if there is no process."""
    places: dict[int, list[tuple[int, Process]]] = {}
    for gpu in gpus:
        for process in gpu.processes:
            places.setdefault(process.pid, []).append((gpu.index, process))
    rows = []
    for pid, on in places.items():
        known_mib = [process.mem_mib for _, process in on if process.mem_mib is not None]
        first = on[0][1]
        rows.append(
            [
                str(pid),
                format_ids(index for index, _ in on),
                first.user or "?",
                _figure(sum(known_mib) if known_mib else None, " MiB"),
                "" if first.job is None else str(first.job),
                shorten(first.command or "?", MAX_COMMAND_CHARS),
            ]
        )
    return _table(_styled(["PID", "GPUs", "User", "Memory", "Job", "Command"], "rllrrl"), rows) if rows else ""


def _problems(readings: Sequence[Reading]) -> str:
    return "".join(f"\nGPU {gpu.index} is unavailable: {printable(gpu.problem)}." for gpu, _ in readings if gpu.problem)
