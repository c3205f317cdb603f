"""Pretend GPUs that real processes use, for trying gpuqueue on a machine that has none.

The folder holds `gpus`, with a line `UUID MIB NAME` for each GPU, and `held/PID`, with a line `INDEX MIB UTIL` for each
GPU that the process uses. The process keeps its file locked, so what it holds is freed however it ends.
examples/train.py is such a process.
"""

import fcntl
import os
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from gpuqueue.devices.processes import Names
from gpuqueue.hardware import Gpu, Process

FOLDER_VARIABLE = "GPUQUEUE_SIMULATED_GPUS"
NEAR_DISTANCE, FAR_DISTANCE = 10, 50  # GPUs 0 and 1 are a close pair, then 2 and 3, and so on


class Simulated:
    def __init__(self, folder: Path, sizes_mib: Sequence[int]) -> None:
        folder = folder.resolve()
        self.count = len(sizes_mib)
        self.job_env: Mapping[str, str] = {FOLDER_VARIABLE: str(folder)}
        self.ledger_dir = folder / "ledger"
        self._held = folder / "held"
        self._names = [Names() for _ in sizes_mib]
        self._gpus = [
            Gpu(
                index,
                uuid=f"GPU-{uuid.uuid5(uuid.NAMESPACE_URL, f'{folder.as_uri()}#{index}')}",
                name=f"Simulated {round(size_mib / 1024)}G",
                total_mib=size_mib,
                distances=tuple(_distance(index, other) for other in range(self.count)),
            )
            for index, size_mib in enumerate(sizes_mib)
        ]
        with suppress(FileExistsError):
            self._held.mkdir(parents=True)
            self._held.chmod(0o1777)
        listing, path = "".join(f"{gpu.uuid} {gpu.total_mib} {gpu.name}\n" for gpu in self._gpus), folder / "gpus"
        if not path.exists() or path.read_text() != listing:
            draft = folder / f".gpus-{os.getpid()}"
            draft.write_text(listing)
            draft.replace(path)

    @classmethod
    def existing(cls, folder: Path) -> "Simulated":
        return cls(folder, [int(line.split()[1]) for line in (folder / "gpus").read_text().splitlines()])

    def read(self, index: int) -> Gpu:
        gpu = self._gpus[index]
        try:
            holders = [(pid, mib, util) for pid, on, mib, util in self._holdings() if on == index]
        except OSError as error:
            return replace(gpu, problem=f"its folder cannot be read ({error.strerror})")
        used_mib, demand = sum(mib for _, mib, _ in holders), sum(util for _, _, util in holders)
        processes = (Process(pid, mib, util=util * 100 // max(100, demand)) for pid, mib, util in holders)
        return replace(
            gpu,
            used_mib=used_mib,
            free_mib=max(0, (gpu.total_mib or 0) - used_mib),
            util=min(100, demand),
            processes=self._names[index].fill(processes),
        )

    def visible_devices(self, gpus: Sequence[Gpu]) -> str:
        return ",".join(str(gpu.index) for gpu in gpus)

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


def _distance(one: int, other: int) -> int:
    return 0 if one == other else NEAR_DISTANCE if one // 2 == other // 2 else FAR_DISTANCE
