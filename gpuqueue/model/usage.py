"""The figures of the usage report, and the whole days (UTC) over which they are summed."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import date, timedelta
from enum import StrEnum
from typing import Any

from gpuqueue.model.resources import RESOURCES

DAY_S = 86400
KEEP_DAYS = 400
EPOCH = date(1970, 1, 1)  # days are numbered from this one
UNKNOWN, NO_GPU = "(unknown)", "(no GPU)"  # these stand in for a name


class Grouping(StrEnum):
    """What a row of the report stands for."""

    USER = "user"
    NODE = "node"
    MODEL = "model"


class Figure(StrEnum):
    """What is summed, as an amount times seconds. Each resource is summed too, under its key. Redis stores these words.

    Each job or outside user on a shared GPU counts in full, so these sums may exceed the time that the GPUs had.
    """

    GPUS = "gpu"
    GPU_MEMORY = "mem"  # in MiB
    FAILED = "failed"  # the part of GPUS that went to failed attempts
    IDLE = "idle"  # the part of GPUS in which the job did not compute on that GPU
    OUTSIDE = "outside"


class GpuState(StrEnum):
    """What a GPU is doing. It is in one state at a time, so these sums add up to the time in which it was online."""

    COMPUTING = "gpu_computing"  # for a job
    OUTSIDE = "gpu_outside"  # it is used outside the queue, and no job computes on it
    HELD = "gpu_held"  # only jobs have it, and none of them computes
    FREE = "gpu_free"


Sums = Mapping[str, float]  # by `Figure`, `GpuState` or resource; one that is left out is 0


def day_of(moment: float) -> int:
    return int(moment // DAY_S)


def date_of(day: int) -> date:
    return EPOCH + timedelta(day)


def split_by_day(start: float, end: float) -> Iterator[tuple[int, float, float]]:
    """Yield the day, the start and the end of each part of a stretch of time that is cut at midnight."""
    for day in range(day_of(start), day_of(end) + 1):
        part_start, part_end = max(start, day * DAY_S), min(end, (day + 1) * DAY_S)
        if part_end > part_start:
            yield day, part_start, part_end


def hours(sums: Sums, *names: str) -> float:
    """Return the sum of these figures in hours, to the second."""
    return round(sum(sums.get(name, 0) for name in names)) / 3600


def in_hours(sums: Sums, by: Grouping) -> dict[str, float]:
    """Return one row's sums as the fields of `usage --json`, with memory in GiB."""
    gpu_hours = hours(sums, Figure.GPUS)
    fields = {
        "gpu_hours": gpu_hours,
        "failed_gpu_hours": hours(sums, Figure.FAILED),
        # Idle time is sampled, so that of a job which never computes can come out a moment longer than the job.
        "idle_gpu_hours": min(gpu_hours, hours(sums, Figure.IDLE)),
        "outside_gpu_hours": hours(sums, Figure.OUTSIDE),
        "gib_hours": hours(sums, Figure.GPU_MEMORY) / 1024,
        **{one.usage_field: hours(sums, one.key) / (1024 if one.is_size else 1) for one in RESOURCES},
    }
    if by is not Grouping.USER:
        fields["in_use_gpu_hours"] = hours(sums, GpuState.COMPUTING, GpuState.OUTSIDE, GpuState.HELD)
        fields["online_gpu_hours"] = hours(sums, *GpuState)
    return fields


@dataclass(frozen=True)
class Report:
    """The lab's use over some days."""

    by: Grouping
    days: range
    by_name: Mapping[str, Sums]
    by_day: Mapping[int, Sums]  # a day without use is left out

    @property
    def since(self) -> date:
        return date_of(self.days[0])

    @property
    def until(self) -> date:
        return date_of(self.days[-1])

    @property
    def rows(self) -> dict[str, dict[str, float]]:
        """Return the hours of each user, node or model. The one with the most use is first."""
        rows = {name: in_hours(sums, self.by) for name, sums in sorted(self.by_name.items())}
        return dict(sorted(rows.items(), key=lambda row: -row[1]["gpu_hours"] - row[1]["outside_gpu_hours"]))

    @property
    def total(self) -> dict[str, float]:
        rows = self.rows.values()
        return {field: sum(row[field] for row in rows) for field in in_hours({}, self.by)}

    def to_json(self) -> dict[str, Any]:
        return {
            f"{self.by}s": [{self.by: name, **row} for name, row in self.rows.items()],
            "total": self.total,
            "since": str(self.since),
            "until": str(self.until),
        }
