"""Reads a cluster's trace, or makes one up, and picks the jobs to replay."""

import csv
import math
import random
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from gpuqueue.errors import InputError

COLUMNS = ("timestamp", "duration", "num_gpus", "cluster")
WINDOW = timedelta(weeks=4)
LONGEST = timedelta(days=7)
LOAD = 0.85  # the share of the cluster's GPU time that jobs ask for, if no GPU were shared
MADE_UP_WINDOW = timedelta(hours=6)


class TraceRow(NamedTuple):
    """One job of a trace."""

    submitted: datetime
    seconds: float
    gpus: int
    user: str


def parse_time(text: str) -> datetime:
    """Return a date, with or without a time of day. With no zone it is taken as UTC."""
    try:
        moment = datetime.fromisoformat(text.strip())
    except ValueError:
        raise InputError(f"{text!r} is not a date. Write it as 2017-10-09 or 2017-10-09 07:01:55.") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def read(path: Path) -> list[TraceRow]:
    """Return the jobs in a CSV file that has `COLUMNS`, in any order and among any others."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            reader = csv.reader(file, skipinitialspace=True, strict=True)
            lines = [(reader.line_num, cells) for cells in reader if "".join(cells).strip()]
    except (UnicodeDecodeError, csv.Error) as error:
        raise InputError(f"{path} is not CSV in UTF-8 ({error}). Save it as that.") from None
    header = [name.strip().lower() for name in lines[0][1]] if lines else []
    if wrong := [name for name in COLUMNS if header.count(name) != 1]:
        raise InputError(
            f"{path} needs one column named {wrong[0]}. Begin it with the line {','.join(COLUMNS)}, "
            "and put commas between the columns."
        )
    places, rows = [header.index(name) for name in COLUMNS], []
    for number, cells in lines[1:]:
        try:
            if len(cells) != len(header):
                raise InputError(f"it has {len(cells)} columns, and the first line has {len(header)}. Correct it.")
            rows.append(_row(*(cells[place].strip() for place in places)))
        except InputError as error:
            raise InputError(f"{path}, line {number}: {error}") from None
    if not rows:
        raise InputError(f"{path} has no jobs. Add a line for each.")
    return rows


def _row(timestamp: str, duration: str, num_gpus: str, cluster: str) -> TraceRow:
    if not (gpus := _number("num_gpus", num_gpus)).is_integer():
        raise InputError(f"num_gpus is {num_gpus!r}. Give a whole number.")
    if not cluster:
        raise InputError("cluster is empty. Name the job's user or virtual cluster.")
    return TraceRow(parse_time(timestamp), _number("duration", duration), int(gpus), cluster)


def _number(column: str, text: str) -> float:
    try:
        if 0 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise InputError(f"{column} is {text!r}. Give a number that is not negative, such as 2.")


def made_up(start: datetime, gpus: int, seed: int) -> list[TraceRow]:
    """Return some hours of jobs from four users, more than that many GPUs can run. Most are short and on one GPU."""
    draw = random.Random(f"trace {seed}")
    return [
        TraceRow(
            start + MADE_UP_WINDOW * draw.random(),
            round(draw.lognormvariate(math.log(1200), 1.3)),
            draw.choices((1, 2, 4, 8), (93, 3, 2, 2))[0],
            draw.choices(("vision", "speech", "language", "robots"), (4, 3, 2, 1))[0],
        )
        for _ in range(12 * gpus)
    ]


def load(rows: Sequence[TraceRow], window: timedelta, gpus: int) -> float:
    """Return the share of the cluster's GPU time that these jobs ask for."""
    return sum(row.seconds * row.gpus for row in rows) / (window.total_seconds() * gpus)


def chosen(
    rows: Sequence[TraceRow], start: datetime, window: timedelta, gpus: int, widest: int, seed: int
) -> list[TraceRow]:
    """Return the window's jobs in order of submit, thinned at random to `LOAD` if they ask for more."""
    fitting = (row for row in rows if 0 < row.gpus <= widest and 0 < row.seconds < LONGEST.total_seconds())
    found = sorted(row for row in fitting if timedelta() <= row.submitted - start < window)
    if not found:
        first, last = min(rows).submitted, max(rows).submitted
        raise InputError(
            f"no job of 1 to {widest} GPUs and under {LONGEST.days} days was submitted in the {window.days} days from "
            f"{start.date()}. The trace runs from {first.date()} to {last.date()}: choose --start within that."
        )
    random.Random(f"thinning {seed}").shuffle(found)
    kept, asked = [], 0.0
    for row in found:
        if asked >= LOAD:
            break
        kept.append(row)
        asked += load([row], window, gpus)
    return sorted(kept)
