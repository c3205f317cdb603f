"""Pretend GPUs that real processes use, for trying gpuqueue on a machine that has none.

The processes, such as examples/train.py, and this module share a folder:

    gpus                a line `UUID MIB NAME` for each GPU
    traits              a line `RESERVED_MIB PARENT` for each GPU; the parent is -1 unless it is a MIG slice
    faults              optional; with the word `broken:1`, GPU 1 looks healthy and every process fails on it
    held/PID            a line `INDEX MIB UTIL` for each GPU that the process uses
    held/desktop-PID    present if the process also draws

A process keeps `held/PID` locked, so what it holds is freed however it ends.
"""

import fcntl
import os
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from gpuqueue.devices import desktop, mig, mps
from gpuqueue.devices.processes import Names
from gpuqueue.model.gpus import Gpu, Process

FOLDER_VARIABLE = "GPUQUEUE_SIMULATED_GPUS"
NEAR_DISTANCE, FAR_DISTANCE = 10, 50  # GPUs 0 and 1 are a close pair, then 2 and 3, and so on
DRIVER_RESERVE_MIB = 450


class CardModel(NamedTuple):
    name: str
    advertised_gib: int
    total_mib: int


MODELS = (
    CardModel("TITAN Xp", 12, 12196),
    CardModel("T4", 16, 15360),
    CardModel("4090", 24, 24564),
    CardModel("A6000", 48, 49140),
    CardModel("H100", 80, 81559),
)


class _GpuDescription(NamedTuple):
    """What the folder says about one GPU."""

    total_mib: int
    name: str
    reserved_mib: int = 0
    parent: int = -1


class Simulated:
    def __init__(self, folder: Path, sizes_mib: Sequence[int] | None, slices: Sequence[tuple[int, int]] = ()) -> None:
        """Make GPUs in the folder, or open those that it has if `sizes_mib` is None.

        A size in `MODELS`, advertised or true, gives that card, with its true size and the driver's reserve. Any other
        is exact. Each of `slices` is a card's index and a size in MiB.
        """
        folder = folder.resolve()
        self._specs = _load(folder) if sizes_mib is None else _specs(sizes_mib, slices)
        self.count = len(self._specs)
        self.job_env: Mapping[str, str] = {FOLDER_VARIABLE: str(folder)}
        self.ledger_dir = folder / "ledger"
        self._held = folder / "held"
        self._names = [Names() for _ in self._specs]
        self.listing: Sequence[Gpu] = [self._describe(folder, index) for index in range(self.count)]
        if sizes_mib is not None:
            with suppress(FileExistsError):
                self._held.mkdir(parents=True)
                self._held.chmod(0o1777)
            _write(folder / "traits", "".join(f"{spec.reserved_mib} {spec.parent}\n" for spec in self._specs))
            _write(folder / "gpus", "".join(f"{gpu.uuid} {gpu.total_mib} {gpu.name}\n" for gpu in self.listing))

    @classmethod
    def existing(cls, folder: Path) -> "Simulated":
        return cls(folder, None)

    def read(self, index: int) -> Gpu:
        gpu, spec = self.listing[index], self._specs[index]
        try:
            holders = [(pid, mib, util) for pid, on, mib, util in self._holdings() if on == index]
        except OSError as error:
            return replace(gpu, problem=f"its folder cannot be read ({error.strerror})")
        used_mib, demand = sum(mib for _, mib, _ in holders), sum(util for _, _, util in holders)
        measured = gpu.parent is None and not gpu.sliced  # in MIG mode the driver gives no utilisation
        util = min(100, demand) if measured else None
        processes = self._names[index].fill(
            Process(pid, mib, util=wanted * 100 // max(100, demand) if measured else None)
            for pid, mib, wanted in holders
        )
        drawing = {process.pid for process in processes if (self._held / f"desktop-{process.pid}").exists()}
        return replace(
            gpu,
            used_mib=used_mib,
            free_mib=max(0, spec.total_mib - spec.reserved_mib - used_mib),
            util=util,
            processes=mps.mark(desktop.mark(processes, drawing, util)),
        )

    def visible_devices(self, gpus: Sequence[Gpu]) -> str:
        mig.check_alone(gpus)
        return ",".join(str(gpu.index) if gpu.parent is None else gpu.uuid for gpu in gpus)

    def _describe(self, folder: Path, index: int) -> Gpu:
        spec = self._specs[index]
        slices = [number for number, other in enumerate(self._specs) if other.parent == index]
        identity = uuid.uuid5(uuid.NAMESPACE_URL, f"{folder.as_uri()}#{index}")
        return Gpu(
            index,
            uuid=f"GPU-{identity}" if spec.parent < 0 else f"MIG-{identity}",
            name=spec.name,
            problem=mig.card_problem(slices) if slices else None,
            total_mib=spec.total_mib,
            distances=tuple(_distance(index, other) for other in range(self.count)),
            parent=None if spec.parent < 0 else spec.parent,
            sliced=bool(slices),
        )

    def _holdings(self) -> Iterator[tuple[int, int, int, int]]:
        for name in filter(str.isdigit, os.listdir(self._held)):
            with suppress(FileNotFoundError, PermissionError, ValueError), open(self._held / name, "rb") as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                except BlockingIOError:
                    for line in file:
                        index, mib, util = map(int, line.split())
                        yield int(name), index, mib, util
                else:
                    os.unlink(file.name)
                    os.unlink(self._held / f"desktop-{name}")


def _specs(sizes_mib: Sequence[int], slices: Sequence[tuple[int, int]]) -> list[_GpuDescription]:
    cards = list(map(_card, sizes_mib))
    return cards + [
        _GpuDescription(mib, f"{cards[card].name} MIG {round(mib / 1000)}gb", 0, card) for card, mib in slices
    ]


def _card(size_mib: int) -> _GpuDescription:
    for model in MODELS:
        if size_mib in (model.advertised_gib * 1024, model.total_mib):
            return _GpuDescription(model.total_mib, f"Simulated {model.name}", DRIVER_RESERVE_MIB)
    return _GpuDescription(size_mib, f"Simulated {round(size_mib / 1024)}G")


def _load(folder: Path) -> list[_GpuDescription]:
    rows = [line.split(maxsplit=2) for line in (folder / "gpus").read_text().splitlines()]
    traits = [line.split() for line in (folder / "traits").read_text().splitlines()]
    return [
        _GpuDescription(int(mib), name, int(reserved), int(parent))
        for (_, mib, name), (reserved, parent) in zip(rows, traits, strict=False)
    ]


def _write(path: Path, text: str) -> None:
    if not path.exists() or path.read_text() != text:
        draft = path.with_name(f".{path.name}-{os.getpid()}")
        draft.write_text(text)
        draft.replace(path)


def _distance(one: int, other: int) -> int:
    return 0 if one == other else NEAR_DISTANCE if one // 2 == other // 2 else FAR_DISTANCE
