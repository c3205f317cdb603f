"""The figures of a GPU that people like to see, and that placement does not need."""

from dataclasses import dataclass
from typing import NamedTuple

from gpuqueue.model.gpus import Gpu


@dataclass(frozen=True)
class Sensors:
    fan_percent: int | None = None
    temp_c: int | None = None
    max_temp_c: int | None = None
    power_w: int | None = None
    max_power_w: int | None = None
    clock_mhz: int | None = None
    max_clock_mhz: int | None = None
    driver_version: str | None = None
    cuda_version: str | None = None


class Reading(NamedTuple):
    gpu: Gpu
    sensors: Sensors
