"""Reads real GPUs through NVIDIA's management library. No other module calls it."""

import os
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

from gpuqueue.devices import binding, desktop, mig, mps, unified
from gpuqueue.devices.ledger import machine_ledger_dir
from gpuqueue.devices.processes import Names, holds_driver
from gpuqueue.devices.sensors import Sensors
from gpuqueue.devices.source import MIG_PROBLEM, PROHIBITED_PROBLEM
from gpuqueue.devices.threads import in_background
from gpuqueue.errors import GpuqueueError
from gpuqueue.model.gpus import Gpu, Process

MIB = 2**20
INIT_TIMEOUT_S = 30  # without persistence mode, the driver wakes each GPU in turn
HUNG_AFTER_S = 4
TOPOLOGY_WAIT_S = 0.5
LISTING_WAIT_S = 2  # a card that takes longer to name itself is listed without its slices
UTIL_WINDOW_S = 2
NVLINK_DISTANCE, FAR_DISTANCE = 1, 60  # NVML's own levels go from 0, one board, to 50, across sockets
NVLINK_CAPABILITY = 2
# Drivers before 510 have only the `_v2` lists, and NVIDIA has deprecated the older call for the temperature.
COMPUTE_LISTS = ("nvmlDeviceGetComputeRunningProcesses", "nvmlDeviceGetComputeRunningProcesses_v2")
GRAPHICS_LISTS = ("nvmlDeviceGetGraphicsRunningProcesses", "nvmlDeviceGetGraphicsRunningProcesses_v2")
TEMPERATURE_CALLS = ("nvmlDeviceGetTemperature", "nvmlDeviceGetTemperatureV")

pynvml = binding.load()


def _ask(function: str, *arguments: object) -> Any:
    """Return NVML's answer, or None where this binding, driver or card has none."""
    if not hasattr(pynvml, function):
        return None
    try:
        return getattr(pynvml, function)(*arguments)
    except pynvml.NVMLError as error:
        # These mean that the GPU is out of reach, not that it lacks one figure.
        gone = (pynvml.NVML_ERROR_GPU_IS_LOST, pynvml.NVML_ERROR_RESET_REQUIRED, pynvml.NVML_ERROR_UNINITIALIZED)
        if error.value in gone:
            raise
        return None


def _ask_first(functions: Sequence[str], *arguments: object) -> Any:
    """Return the answer of the first of these versions of a call that has one, or None."""
    return next((answer for function in functions if (answer := _ask(function, *arguments)) is not None), None)


def _start() -> int:
    pynvml.nvmlInit()
    return int(pynvml.nvmlDeviceGetCount())


class _Slice(NamedTuple):
    uuid: str
    instance: int | None  # slices of one GPU instance share its memory


class _Layout(NamedTuple):
    """A card's identity, and how it is cut up."""

    uuid: str
    mig: bool = False
    slices: Sequence[_Slice] = ()


def _in_mig_mode(handle: Any) -> bool:
    return bool((_ask("nvmlDeviceGetMigMode", handle) or [0])[0])


def _layout(index: int) -> _Layout:
    handle = pynvml.nvmlDeviceGetHandleByIndex(index)
    uuid = pynvml.nvmlDeviceGetUUID(handle)
    if not _in_mig_mode(handle):
        return _Layout(uuid)
    places = range(_ask("nvmlDeviceGetMaxMigDeviceCount", handle) or 0)  # any of them may be empty
    handles = filter(None, (_ask("nvmlDeviceGetMigDeviceHandleByIndex", handle, place) for place in places))
    slices = [_Slice(pynvml.nvmlDeviceGetUUID(one), _ask("nvmlDeviceGetGpuInstanceId", one)) for one in handles]
    return _Layout(uuid, True, slices)


def _listing(layouts: Sequence[_Layout]) -> list[Gpu]:
    """Return the cards and then their slices, with the problems that follow from how they are cut up."""
    cards: list[Gpu] = []
    slices: list[Gpu] = []
    for card, layout in enumerate(layouts):
        first_of: dict[object, int] = {}
        for uuid, instance in layout.slices:
            index = len(layouts) + len(slices)
            first = first_of.setdefault(uuid if instance is None else instance, index)
            problem = None if first == index else f"it shares its memory with GPU {first}, which takes the jobs"
            slices.append(Gpu(index, uuid, problem=problem, parent=card))
        problem = mig.card_problem(first_of.values()) if first_of else None
        cards.append(Gpu(card, layout.uuid, problem=problem, sliced=bool(first_of)))
    return cards + slices


@dataclass
class _Device:
    """What is kept of one card or slice between readings."""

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
        if not pynvml:
            raise binding.NoBinding
        try:
            self._card_count = in_background(_start).result(INIT_TIMEOUT_S)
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
        self._wsl = desktop.is_wsl()
        # If talking to this driver takes an open device, then each true user of a GPU has one as well.
        by_device = bool(holds_driver(os.getpid()))
        self._layouts = [in_background(partial(_layout, index)) for index in range(self._card_count)]
        wait(self._layouts, LISTING_WAIT_S)
        layouts = [
            call.result() if call.done() and not call.exception() else _Layout(f"unknown-{index}")
            for index, call in enumerate(self._layouts)
        ]
        self.listing: Sequence[Gpu] = _listing(layouts)
        self.count = len(self.listing)
        self._devices = [_Device(gpu, Names(by_device)) for gpu in self.listing]
        for device, layout in zip(self._devices, layouts, strict=False):
            device.mig = layout.mig

    def read(self, index: int) -> Gpu:
        device = self._devices[index]
        device.reading_since = time.monotonic()
        try:
            if device.handle is None:
                self._meet(device)
            gpu = self._measure(device)
        except Exception as error:  # the binding also raises plain errors, on text or layouts that it does not expect
            device.handle, device.lost = None, True
            return replace(device.facts, problem=f"the driver cannot read it ({error})", sliced=False)
        finally:
            device.reading_since = None
        device.lost = False
        return gpu

    def visible_devices(self, gpus: Sequence[Gpu]) -> str:
        """Return indexes where CUDA counts as NVML does, since vLLM and DeepSpeed's launcher fail on UUIDs."""
        mig.check_alone(gpus)
        before = self._devices[: max((gpu.index for gpu in gpus), default=0)]
        shifted = any(device.out_of_reach for device in before) or any(device.mig for device in self._devices)
        return ",".join(gpu.uuid if shifted else str(gpu.index) for gpu in gpus)

    def sensors(self, index: int) -> Sensors:
        """Return the figures for display of a GPU that has been read. Like `read`, it may hang."""
        if (handle := self._devices[index].handle) is None:
            return Sensors()
        try:
            power_mw = _ask("nvmlDeviceGetPowerUsage", handle)
            max_power_mw = _ask("nvmlDeviceGetEnforcedPowerLimit", handle)
            cuda = _ask("nvmlSystemGetCudaDriverVersion")
            return Sensors(
                fan_percent=_ask("nvmlDeviceGetFanSpeed", handle),
                temp_c=_ask_first(TEMPERATURE_CALLS, handle, pynvml.NVML_TEMPERATURE_GPU),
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
        except (pynvml.NVMLError, AttributeError):  # the GPU is gone, or the binding has dropped a constant
            return Sensors()

    def close(self) -> None:
        """Shut NVML down, since its state does not survive a fork. No `read` or `sensors` may be under way."""
        mappings = [device.mapping for device in self._devices if device.mapping]
        if all(call.done() for call in self._layouts) and all(call.done() for call in mappings):
            with suppress(pynvml.NVMLError):
                pynvml.nvmlShutdown()

    def _meet(self, device: _Device) -> None:
        if device.facts.parent is not None:
            handle = pynvml.nvmlDeviceGetHandleByUUID(device.facts.uuid)
            device.handle, device.facts = (
                handle,
                replace(device.facts, name=_ask("nvmlDeviceGetName", handle) or "MIG slice"),
            )
            device.distances[device.facts.index] = 0
            return
        handle = pynvml.nvmlDeviceGetHandleByIndex(device.facts.index)
        uuid, name = pynvml.nvmlDeviceGetUUID(handle), _ask("nvmlDeviceGetName", handle)
        device.handle, device.facts = handle, replace(device.facts, uuid=uuid, name=name or "")
        # This asks the other GPUs too, and one of those that hangs must not take this one with it.
        device.mapping = in_background(lambda: self._map_neighbours(device, handle))
        wait([device.mapping], TOPOLOGY_WAIT_S)

    def _map_neighbours(self, device: _Device, handle: Any) -> None:
        device.distances[device.facts.index] = 0
        for index in sorted(set(range(self._card_count)) - set(device.distances)):
            try:
                other = pynvml.nvmlDeviceGetHandleByIndex(index)
                if _ask("nvmlDeviceGetP2PStatus", handle, other, NVLINK_CAPABILITY) == pynvml.NVML_P2P_STATUS_OK:
                    device.distances[index] = NVLINK_DISTANCE
                elif (level := _ask("nvmlDeviceGetTopologyCommonAncestor", handle, other)) is not None:
                    device.distances[index] = max(level, NVLINK_DISTANCE + 1)
            except pynvml.NVMLError:
                continue

    def _measure(self, device: _Device) -> Gpu:
        handle = device.handle
        mode = _ask("nvmlDeviceGetComputeMode", handle)
        device.mig = device.facts.parent is None and _in_mig_mode(handle)
        distances = tuple(device.distances.get(index, FAR_DISTANCE) for index in range(self.count))
        if device.mig:
            return _mig_card(replace(device.facts, distances=distances), handle)
        before, memory, after = _lists(handle).processes, _memory(handle), _lists(handle)
        utils = _process_utils(handle) if after.processes else {}
        processes = [
            replace(process, mem_mib=_lower(before.get(pid), process), util=utils.get(pid, 0) if utils else None)
            for pid, process in after.processes.items()
        ]
        total_mib, used_mib, free_mib = memory or unified.memory(processes if after.is_given else None)
        rates = _ask("nvmlDeviceGetUtilizationRates", handle)
        if total_mib != device.facts.total_mib:
            device.facts = replace(device.facts, total_mib=total_mib)
        if device.facts.sliced:  # MIG mode has been turned off since the start
            device.facts = replace(device.facts, problem=None, sliced=False)
        util = None if rates is None else rates.gpu
        return replace(
            device.facts,
            problem=PROHIBITED_PROBLEM if mode == pynvml.NVML_COMPUTEMODE_PROHIBITED else device.facts.problem,
            used_mib=used_mib,
            free_mib=free_mib,
            util=util,
            one_process=mode == pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS,
            distances=distances,
            processes=mps.mark(desktop.mark(device.names.fill(processes), after.drawing, util), after.mps_clients),
            unified=memory is None,
            wsl=self._wsl,
        )


def _mig_card(facts: Gpu, handle: Any) -> Gpu:
    """Return the reading of a card in MIG mode. Its processes are listed on its slices."""
    memory = None
    with suppress(pynvml.NVMLError_NoPermission):  # the driver may tell only root
        memory = _memory(handle)
    total_mib, used_mib, free_mib = memory or (None, None, None)
    problem = facts.problem or f"{MIG_PROBLEM}; restart the worker once it has slices"
    return replace(facts, problem=problem, total_mib=total_mib, used_mib=used_mib, free_mib=free_mib)


class _Lists(NamedTuple):
    """What the driver lists on one GPU."""

    processes: dict[int, Process]  # by pid; only one that draws and does nothing else is `graphics`
    drawing: set[int]
    mps_clients: set[int]
    is_given: bool  # False if this driver keeps no list of computations


def _lists(handle: Any) -> _Lists:
    drawing = _ask_first(GRAPHICS_LISTS, handle) or []
    clients = _ask("nvmlDeviceGetMPSComputeRunningProcesses", handle) or []
    computing = _ask_first(COMPUTE_LISTS, handle)
    processes = {
        row.pid: Process(row.pid, row.usedGpuMemory // MIB if row.usedGpuMemory else None, graphics=graphics)
        for rows, graphics in ((drawing, True), (clients, False), (computing or [], False))
        for row in rows
    }
    return _Lists(processes, {row.pid for row in drawing}, {row.pid for row in clients}, computing is not None)


def _lower(before: Process | None, after: Process) -> int | None:
    """Return the lower of a process's figures from before and after the GPU's free memory was read.

    Growth that the free figure does not show yet would otherwise count as room.
    """
    if after.mem_mib is None:
        return None
    return min(after.mem_mib, (before.mem_mib or 0) if before else 0)


def _memory(handle: Any) -> tuple[int, int, int] | None:
    """Return total, used and free MiB. The call's second version leaves the driver's reserve out of `used`."""
    try:
        memory = pynvml.nvmlDeviceGetMemoryInfo(handle, pynvml.nvmlMemory_v2)
    except pynvml.NVMLError:
        try:
            memory = pynvml.nvmlDeviceGetMemoryInfo(handle)
        except pynvml.NVMLError_NotSupported:
            return None
    return memory.total // MIB, memory.used // MIB, memory.free // MIB


def _process_utils(handle: Any) -> dict[int, int]:
    samples = _ask("nvmlDeviceGetProcessUtilization", handle, int((time.time() - UTIL_WINDOW_S) * 1e6)) or ()
    by_pid: dict[int, list[int]] = {}
    for sample in samples:
        if sample.pid and sample.smUtil <= 100:
            by_pid.setdefault(sample.pid, []).append(sample.smUtil)
    return {pid: sum(utils) // len(utils) for pid, utils in by_pid.items()}
