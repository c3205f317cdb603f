"""One machine's GPUs and processes, as tables."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from gpuqueue.cli.render.gpu_grid import Slot, Style, grid, parse_style
from gpuqueue.devices.processes import MOST_COMMAND_CHARS
from gpuqueue.devices.sensors import Reading, Sensors
from gpuqueue.errors import InputError
from gpuqueue.hardware import Gpu, Process
from gpuqueue.text import printable, shorten
from gpuqueue.units import format_ids, plural

MISSING = "-"
HIGH_UTIL = 50


class Column(NamedTuple):
    align: str
    text: Callable[[Gpu, Sensors], str]


def _figure(value: object, unit: str = "") -> str:
    return MISSING if value is None else f"{value}{unit}"


def _users(gpu: Gpu) -> str:
    users = [process.user or "?" for process in gpu.processes] + [claim.user for claim in gpu.claims]
    return ", ".join(dict.fromkeys(users))


def _memory_percent(gpu: Gpu) -> int | None:
    return round(100 * gpu.used_mib / gpu.total_mib) if gpu.used_mib is not None and gpu.total_mib else None


COLUMNS = {
    "ID": Column("r", lambda gpu, _: str(gpu.index)),
    "Name": Column("l", lambda gpu, _: gpu.name.removeprefix("NVIDIA ").removeprefix("GeForce ") or MISSING),
    "Fan": Column("r", lambda _, sensors: _figure(sensors.fan_percent, "%")),
    "Temp": Column("r", lambda _, sensors: _figure(sensors.temp_c, " C")),
    "TempMax": Column("r", lambda _, sensors: _figure(sensors.max_temp_c, " C")),
    "Pwr": Column("r", lambda _, sensors: _figure(sensors.power_w, " W")),
    "PwrMax": Column("r", lambda _, sensors: _figure(sensors.max_power_w, " W")),
    "Freq": Column("r", lambda _, sensors: _figure(sensors.clock_mhz, " MHz")),
    "FreqMax": Column("r", lambda _, sensors: _figure(sensors.max_clock_mhz, " MHz")),
    "Util": Column("r", lambda gpu, _: _figure(gpu.util, "%")),
    "Vmem": Column("r", lambda gpu, _: f"{_figure(gpu.used_mib)}/{_figure(gpu.total_mib, ' MiB')}"),
    "UsedMem": Column("r", lambda gpu, _: _figure(gpu.used_mib, " MiB")),
    "TotalMem": Column("r", lambda gpu, _: _figure(gpu.total_mib, " MiB")),
    "FreeMem": Column("r", lambda gpu, _: _figure(gpu.free_mib, " MiB")),
    "Mem%": Column("r", lambda gpu, _: _figure(_memory_percent(gpu), "%")),
    "Reserved": Column("r", lambda gpu, _: f"{sum(claim.reserved_mib for claim in gpu.claims)} MiB"),
    "Procs": Column("r", lambda gpu, _: MISSING if gpu.free_mib is None else str(len(gpu.processes))),
    "Users": Column("l", lambda gpu, _: _users(gpu)),
    "Jobs": Column("l", lambda gpu, _: format_ids(claim.job for claim in gpu.claims if claim.job is not None)),
    "Driver": Column("r", lambda _, sensors: _figure(sensors.driver_version)),
    "CUDA": Column("r", lambda _, sensors: _figure(sensors.cuda_version)),
    "UUID": Column("r", lambda gpu, _: gpu.uuid),
}
DEFAULT_COLUMNS = "ID,Name,Util,Vmem,Mem%,FreeMem,Procs,Users"


class Layout(NamedTuple):
    names: list[str]
    style: Style


def parse_layout(columns: str = "", style: str = "") -> Layout:
    known = {name.lower(): name for name in COLUMNS}
    names = []
    for word in columns.replace(",", " ").split() or DEFAULT_COLUMNS.split(","):
        if word.lower() not in known:
            raise InputError(f"there is no column {word!r}.\nChoose from {', '.join(COLUMNS)}.")
        names.append(known[word.lower()])
    parsed = parse_style(style or "".join(COLUMNS[name].align for name in names))
    if len(parsed.slots) != len(names):
        raise InputError(
            f"the style {style!r} has {plural(len(parsed.slots), 'column')}, and the table has {len(names)}.\n"
            f"Give one l, c or r for each of {','.join(names)}, or change --cols."
        )
    return Layout(names, parsed)


def gpu_table(readings: Sequence[Reading], layout: Layout, vertical: bool = False) -> str:
    rows = [[COLUMNS[name].text(*reading) for name in layout.names] for reading in readings]
    if not vertical:
        return grid([layout.names, *rows], layout.style) + _problems(readings)
    pairs = Style((Slot("r"), Slot("l")))
    blocks = [grid(list(zip(layout.names, row, strict=True)), pairs, header=False) for row in rows]
    return "\n\n".join(blocks) + _problems(readings)


def ranked_table(readings: Sequence[Reading]) -> str:
    rows = [["ID", "Name", "Util", "FreeMem", "Users", "Note"]]
    for gpu, sensors in readings:
        notes = [
            "busy" if (gpu.util or 0) >= HIGH_UTIL else "",
            "picked" if any(claim.job is None for claim in gpu.claims) else "",
            f"job {jobs}" if (jobs := COLUMNS["Jobs"].text(gpu, sensors)) else "",
        ]
        rows.append([*(COLUMNS[name].text(gpu, sensors) for name in rows[0][:-1]), ", ".join(filter(None, notes))])
    versions = next((sensors for _, sensors in readings if sensors.driver_version), Sensors())
    footer = f"\n\nDriver {_figure(versions.driver_version)}, CUDA {_figure(versions.cuda_version)}"
    return grid(rows, parse_style("rlrrll")) + _problems(readings) + footer


def process_table(gpus: Sequence[Gpu]) -> str:
    """A process on several GPUs has one row. Empty if there is none."""
    places: dict[int, list[tuple[int, Process]]] = {}
    for gpu in gpus:
        for process in gpu.processes:
            places.setdefault(process.pid, []).append((gpu.index, process))
    rows = [["PID", "GPUs", "User", "Memory", "Job", "Command"]]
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
                shorten(first.command or "?", MOST_COMMAND_CHARS),
            ]
        )
    return grid(rows, parse_style("rllrrl")) if places else ""


def _problems(readings: Sequence[Reading]) -> str:
    return "".join(f"\nGPU {gpu.index} is unavailable: {printable(gpu.problem)}." for gpu, _ in readings if gpu.problem)
