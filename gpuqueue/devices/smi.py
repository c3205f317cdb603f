"""Reads GPUs from a file of `nvidia-smi -q -x`, and the owners of their processes from a file of `ps` output."""

import codecs
import re
from collections.abc import Mapping
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from gpuqueue.devices.sensors import Reading, Sensors
from gpuqueue.devices.source import MIG_PROBLEM, PROHIBITED_PROBLEM
from gpuqueue.errors import InputError
from gpuqueue.model.gpus import Gpu, Process

MAX_BYTES = 32 * 2**20
# Where each figure is, in the layouts from driver 418 to 595. The first that has a number wins.
SENSOR_PATHS = {
    "fan_percent": ("fan_speed",),
    "temp_c": ("temperature/gpu_temp",),
    "max_temp_c": ("temperature/gpu_temp_max_threshold",),
    "power_w": (
        "gpu_power_readings/instant_power_draw",
        "gpu_power_readings/average_power_draw",
        "gpu_power_readings/power_draw",
        "power_readings/power_draw",
    ),
    "max_power_w": (
        "gpu_power_readings/current_power_limit",
        "power_readings/enforced_power_limit",
        "power_readings/power_limit",
    ),
    "clock_mhz": ("clocks/graphics_clock",),
    "max_clock_mhz": ("max_clocks/graphics_clock",),
}
PS_FIELDS = {"pid": ("pid",), "user": ("user", "ruser", "euser", "uid"), "command": ("command", "cmd", "args")}
Owners = Mapping[int, Mapping[str, str]]


def read_smi(path: Path, owners: Owners) -> list[Reading]:
    cure = "Write it again with `nvidia-smi -q -x`, to a new name that you then move into place."
    text = _read_text(path).lstrip()
    try:
        if "<!ENTITY" in text:
            raise ElementTree.ParseError("it declares entities")
        root = ElementTree.fromstring(text)
    except ElementTree.ParseError as error:
        raise InputError(f"{path} is cut off, or is not nvidia-smi's XML ({error}).\n{cure}") from None
    if root.tag != "nvidia_smi_log":
        raise InputError(f"{path} is XML, but not nvidia-smi's.\n{cure}")
    return [
        Reading(
            _gpu(index, card, owners),
            Sensors(
                **{name: _number(card, *paths) for name, paths in SENSOR_PATHS.items()},
                driver_version=_text(root, "driver_version"),
                cuda_version=_text(root, "cuda_version"),
            ),
        )
        for index, card in enumerate(root.findall("gpu"))
    ]


def read_ps(path: Path, renames: Mapping[str, str]) -> Owners:
    """Return each process's `user` and `command`, by pid."""
    names = {alias: field for field, aliases in PS_FIELDS.items() for alias in aliases} | dict(renames)
    header, *lines = [line for line in _read_text(path).split("\n") if line.strip()] or [""]
    columns = [names.get(word, "") for word in header.lower().split()]
    if "pid" not in columns:
        raise InputError(
            f"the first line of {path} names no PID column.\nWrite it with `ps aux`, or use --ps-columns NAME=pid."
        )
    rows = (_cells(line, columns) for line in lines)
    return {int(row["pid"]): row for row in rows if re.fullmatch(r"[0-9]{1,10}", row.get("pid", ""))}


def parse_renames(text: str) -> dict[str, str]:
    """Return the field that each column name stands for, from text such as `cmd=command,username=user`."""
    renames = {}
    for pair in filter(None, text.lower().replace(" ", "").split(",")):
        old, _, new = pair.partition("=")
        if not old or new not in PS_FIELDS:
            raise InputError(f"{pair!r} renames no column. Write NAME=pid, NAME=user or NAME=command.")
        renames[old] = new
    return renames


def _cells(line: str, columns: list[str]) -> dict[str, str]:
    """Split a line of `ps`. Only the command has spaces in it, so later columns are counted from the right."""
    at = columns.index("command") if "command" in columns else len(columns) - 1
    *before, rest = line.strip().split(None, at)
    return dict(zip(columns, before + rest.rsplit(None, len(columns) - 1 - at), strict=False))


def _gpu(index: int, card: Element, owners: Owners) -> Gpu:
    mode, mig = _text(card, "compute_mode"), _text(card, "mig_mode/current_mig") == "Enabled"
    processes = [
        Process(
            pid,
            _number(process, "used_memory"),
            user=owners.get(pid, {}).get("user"),
            command=owners.get(pid, {}).get("command") or _text(process, "process_name"),
            graphics=_text(process, "type") == "G",
        )
        for process in card.findall("processes/process_info")
        if (pid := _number(process, "pid")) is not None
    ]
    return Gpu(
        index,
        uuid=_text(card, "uuid") or f"unknown-{index}",
        name=_text(card, "product_name") or "",
        problem=MIG_PROBLEM if mig else PROHIBITED_PROBLEM if mode == "Prohibited" else None,
        total_mib=_number(card, "fb_memory_usage/total"),
        used_mib=_number(card, "fb_memory_usage/used"),
        free_mib=_number(card, "fb_memory_usage/free"),
        util=_number(card, "utilization/gpu_util"),
        one_process=mode == "Exclusive_Process",
        processes=tuple(processes),
    )


def _text(element: Element, path: str) -> str | None:
    text = (element.findtext(path) or "").strip()
    return None if text in ("", "N/A") else text


def _number(element: Element, *paths: str) -> int | None:
    for path in paths:
        if match := re.match(r"[0-9]{1,12}(\.[0-9]+)?\b", _text(element, path) or ""):
            return round(float(match[0]))
    return None


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path} ({error.strerror}). Check the path.") from None
    if len(data) > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES // 2**20} MiB. Overwrite it each time; do not append to it.")
    utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if utf16 else "utf-8-sig", errors="replace")
