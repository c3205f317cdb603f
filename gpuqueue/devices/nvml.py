"""Real GPUs, through NVIDIA's management library. No other module calls it."""

import os
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import psutil
import pynvml

from gpuqueue.devices.ledger import machine_ledger_dir
from gpuqueue.devices.processes import Names, holds_driver
from gpuqueue.devices.sensors import Sensors
from gpuqueue.devices.source import MIG_PROBLEM, PROHIBITED_PROBLEM
from gpuqueue.devices.threads import in_background
from gpuqueue.errors import GpuqueueError
from gpuqueue.hardware import Gpu, Process

MIB = 2**20
INIT_TIMEOUT_S = 30  # without persistence mode, the driver wakes each GPU in turn
HUNG_AFTER_S = 4
TOPOLOGY_WAIT_S = 0.5
UTIL_WINDOW_S = 2
NVLINK_DISTANCE, FAR_DISTANCE = 1, 60  # NVML's own levels go from 0, one board, to 50, across sockets
NVLINK_CAPABILITY = 2
# Errors that mean that the GPU is out of reach, not that it lacks one figure.
GONE = (pynvml.NVML_ERROR_GPU_IS_LOST, pynvml.NVML_ERROR_RESET_REQUIRED, pynvml.NVML_ERROR_UNINITIALIZED)


def _ask(function: str, *arguments: object) -> Any:
    """NVML's answer, or None where this driver or card has none."""
    try:
        return getattr(pynvml, function)(*arguments) if hasattr(pynvml, function) else None
    except pynvml.NVMLError as error:
        if error.value in GONE:
            raise
        return None


def _start() -> int:
    pynvml.nvmlInit()
    return int(pynvml.nvmlDeviceGetCount())


@dataclass
class _Card:
    """What is kept of one GPU between readings."""

    facts: Gpu
    names: Names
    handle: Any = None
    distances: dict[int, int] = field(default_factory=dict)
    mapping: Future[None] | None = None
    lost: bool = False
    mig: bool = False
    reading_since: float | None = None

    @property
    def out_of_reach(self) -> bool:
        since = self.reading_since
        return self.lost or (since is not None and time.monotonic() - since > HUNG_AFTER_S)


class Nvml:
    def __init__(self) -> None:
        try:
            self.count = in_background(_start).result(INIT_TIMEOUT_S)
        except TimeoutError:
            raise GpuqueueError(
                f"the NVIDIA driver has not answered in {INIT_TIMEOUT_S} s.\n"
                "See whether `nvidia-smi` hangs too; if so, the machine needs a restart."
            ) from None
        except pynvml.NVMLError as error:
            raise GpuqueueError(
                f"this machine has no working NVIDIA driver ({error}).\n"
                "Use a server where `nvidia-smi` works. To try things out, `run` and `worker` take --simulate 24G,12G."
            ) from None
        self.job_env: Mapping[str, str] = {}
        self.ledger_dir = machine_ledger_dir()
        # If talking to this driver takes an open device, then each true user of a GPU has one as well.
        by_device = bool(holds_driver(os.getpid()))
        self._cards = [_Card(Gpu(index, f"unknown-{index}"), Names(by_device)) for index in range(self.count)]

    def read(self, index: int) -> Gpu:
        card = self._cards[index]
        card.reading_since = time.monotonic()
        try:
            if card.handle is None:
                self._meet(card)
            gpu = self._measure(card)
        except Exception as error:  # the binding also raises plain errors, on text or layouts that it does not expect
            card.handle, card.lost = None, True
            return replace(card.facts, problem=f"the driver cannot read it ({error})")
        finally:
            card.reading_since = None
        card.lost = False
        return gpu

    def visible_devices(self, gpus: Sequence[Gpu]) -> str:
        """Integers where they are safe, since vLLM and DeepSpeed's launcher fail on UUIDs."""
        before = self._cards[: max((gpu.index for gpu in gpus), default=0)]
        shifted = any(card.out_of_reach for card in before) or any(card.mig for card in self._cards)
        return ",".join(gpu.uuid if shifted else str(gpu.index) for gpu in gpus)

    def sensors(self, index: int) -> Sensors:
        """Call it after `read`. It may hang as well."""
        if (handle := self._cards[index].handle) is None:
            return Sensors()
        try:
            power_mw = _ask("nvmlDeviceGetPowerUsage", handle)
            max_power_mw = _ask("nvmlDeviceGetEnforcedPowerLimit", handle)
            cuda = _ask("nvmlSystemGetCudaDriverVersion")
            return Sensors(
                fan_percent=_ask("nvmlDeviceGetFanSpeed", handle),
                temp_c=_ask("nvmlDeviceGetTemperature", handle, pynvml.NVML_TEMPERATURE_GPU),
                max_temp_c=_ask(
                    "nvmlDeviceGetTemperatureThreshold", handle, pynvml.NVML_TEMPERATURE_THRESHOLD_SHUTDOWN
                ),
                power_w=power_mw and round(power_mw / 1000),
                max_power_w=max_power_mw and round(max_power_mw / 1000),
                clock_mhz=_ask("nvmlDeviceGetClockInfo", handle, pynvml.NVML_CLOCK_GRAPHICS),
                max_clock_mhz=_ask("nvmlDeviceGetMaxClockInfo", handle, pynvml.NVML_CLOCK_GRAPHICS),
                driver_version=_ask("nvmlSystemGetDriverVersion"),
                cuda_version=f"{cuda // 1000}.{cuda % 1000 // 10}" if cuda else None,
            )
        except pynvml.NVMLError:
            return Sensors()

    def close(self) -> None:
        """Leave nothing for a fork to inherit. No `read` or `sensors` may be under way."""
        if all(card.mapping is None or card.mapping.done() for card in self._cards):
            with suppress(pynvml.NVMLError):
                pynvml.nvmlShutdown()

    def _meet(self, card: _Card) -> None:
        handle = pynvml.nvmlDeviceGetHandleByIndex(card.facts.index)
        uuid, name = pynvml.nvmlDeviceGetUUID(handle), _ask("nvmlDeviceGetName", handle)
        card.handle, card.facts = handle, replace(card.facts, uuid=uuid, name=name or "")
        # This asks the other GPUs too, and one of those that hangs must not take this one with it.
        card.mapping = in_background(lambda: self._map_neighbours(card, handle))
        wait([card.mapping], TOPOLOGY_WAIT_S)

    def _map_neighbours(self, card: _Card, handle: Any) -> None:
        card.distances[card.facts.index] = 0
        for index in sorted(set(range(self.count)) - set(card.distances)):
            try:
                other = pynvml.nvmlDeviceGetHandleByIndex(index)
                if _ask("nvmlDeviceGetP2PStatus", handle, other, NVLINK_CAPABILITY) == pynvml.NVML_P2P_STATUS_OK:
                    card.distances[index] = NVLINK_DISTANCE
                else:
                    level = pynvml.nvmlDeviceGetTopologyCommonAncestor(handle, other)
                    card.distances[index] = max(level, NVLINK_DISTANCE + 1)
            except pynvml.NVMLError:
                continue

    def _measure(self, card: _Card) -> Gpu:
        handle = card.handle
        mode = _ask("nvmlDeviceGetComputeMode", handle)
        card.mig = bool((_ask("nvmlDeviceGetMigMode", handle) or [0])[0])
        before, memory, after = _processes(handle), _memory(handle), _processes(handle)
        utils = _process_utils(handle) if after else {}
        processes = [
            replace(process, mem_mib=_lower(before.get(pid), process), util=utils.get(pid, 0) if utils else None)
            for pid, process in after.items()
        ]
        total_mib, used_mib, free_mib = memory or _shared_memory(processes)
        rates = _ask("nvmlDeviceGetUtilizationRates", handle)
        if total_mib != card.facts.total_mib:
            card.facts = replace(card.facts, total_mib=total_mib)
        prohibited = mode == pynvml.NVML_COMPUTEMODE_PROHIBITED
        return replace(
            card.facts,
            problem=MIG_PROBLEM if card.mig else PROHIBITED_PROBLEM if prohibited else None,
            used_mib=used_mib,
            free_mib=free_mib,
            util=None if rates is None else rates.gpu,
            one_process=mode == pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS,
            distances=tuple(card.distances.get(index, FAR_DISTANCE) for index in range(self.count)),
            processes=card.names.fill(processes),
        )


def _processes(handle: Any) -> dict[int, Process]:
    found = {}
    for kind in ("Graphics", "Compute"):  # a process in both lists computes
        function = f"nvmlDeviceGet{kind}RunningProcesses"
        if (rows := _ask(function, handle)) is None:
            rows = _ask(f"{function}_v2", handle)  # drivers before 510
        for row in rows or ():
            mem_mib = row.usedGpuMemory // MIB if row.usedGpuMemory else None
            found[row.pid] = Process(row.pid, mem_mib, graphics=kind == "Graphics")
    return found


def _lower(before: Process | None, after: Process) -> int | None:
    """Free memory was read between the two. Counting growth since then as taken would make room out of nothing."""
    if after.mem_mib is None:
        return None
    return min(after.mem_mib, (before.mem_mib or 0) if before else 0)


def _memory(handle: Any) -> tuple[int, int, int] | None:
    """Total, used and free MiB. The second version leaves out of `used` what the driver keeps for itself."""
    try:
        memory = pynvml.nvmlDeviceGetMemoryInfo(handle, pynvml.nvmlMemory_v2)
    except pynvml.NVMLError:
        try:
            memory = pynvml.nvmlDeviceGetMemoryInfo(handle)
        except pynvml.NVMLError_NotSupported:
            return None
    return memory.total // MIB, memory.used // MIB, memory.free // MIB


def _shared_memory(processes: Sequence[Process]) -> tuple[int, int | None, int]:
    """The same for a board whose GPU uses the host's memory."""
    host = psutil.virtual_memory()
    known = all(process.mem_mib is not None for process in processes)
    used_mib = sum(process.mem_mib or 0 for process in processes) if known else None
    return host.total // MIB, used_mib, host.available // MIB


def _process_utils(handle: Any) -> dict[int, int]:
    samples = _ask("nvmlDeviceGetProcessUtilization", handle, int((time.time() - UTIL_WINDOW_S) * 1e6)) or ()
    by_pid: dict[int, list[int]] = {}
    for sample in samples:
        if sample.pid and sample.smUtil <= 100:
            by_pid.setdefault(sample.pid, []).append(sample.smUtil)
    return {pid: sum(utils) // len(utils) for pid, utils in by_pid.items()}
